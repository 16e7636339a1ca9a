package natsd

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/coppice-mq/coppice/internal/wire"
)

// inboxPrefix is where the broker's own connections receive replies. No role may subscribe there.
const inboxPrefix = wire.RepliesPrefix + "~broker"

const handshakeTimeout = time.Minute

// ownKey is the broker's own login. It is made at each start and never leaves memory.
type ownKey struct {
	nkeys.KeyPair
	public string
}

func newOwnKey() (ownKey, error) {
	pair, err := nkeys.CreateUser()
	if err != nil {
		return ownKey{}, err
	}
	public, err := pair.PublicKey()
	return ownKey{pair, public}, err
}

// Connect opens a connection that may do anything in Coppice's account and is never cut off.
func (s *Server) Connect(name string, opts ...nats.Option) (*nats.Conn, error) {
	all := []nats.Option{
		nats.Name(name),
		nats.InProcessServer(fencedDialer{s}),
		nats.CustomInboxPrefix(inboxPrefix),
		nats.IgnoreAuthErrorAbort(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, errFenced) {
				s.log.Error("one of the broker's own connections failed", "connection", name, "error", err)
			}
		}),
		nats.Timeout(handshakeTimeout),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(50 * time.Millisecond),
	}
	if s.Clustered() {
		all = append(all, nats.ReconnectBufSize(-1)) // what is written behind the fence must not be sent later
	}
	if s.setup.Load().Logins {
		all = append(all, nats.Nkey(s.key.public, s.key.Sign))
	}
	nc, err := nats.Connect("", append(all, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("opening the broker's connection %q: %w", name, err)
	}
	return nc, nil
}

// Dial opens a connection like Connect's for a caller that speaks the protocol itself. It has
// headers and echo on, and is past CONNECT, PING and PONG. The caller answers later PINGs.
func (s *Server) Dial(name string) (net.Conn, error) {
	conn, err := s.open()
	if err == nil {
		err = shakeHands(conn, name, s.logIn)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the broker's connection %q: %w", name, err)
	}
	if _, tcp := conn.(*ownConn); !tcp {
		conn = drain(conn)
	}
	return conn, nil
}

func (s *Server) logIn(hello map[string]any, nonce string) error {
	if !s.setup.Load().Logins {
		return nil
	}
	signature, err := s.key.Sign([]byte(nonce))
	hello["nkey"], hello["sig"] = s.key.public, base64.RawURLEncoding.EncodeToString(signature)
	return err
}

// shakeHands closes the connection if it fails.
func shakeHands(conn net.Conn, name string, logIn func(hello map[string]any, nonce string) error) (err error) {
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // fails only if closed, as the read then does
	lines := bufio.NewReader(bytewise{conn})
	line, err := lines.ReadString('\n')
	if err != nil {
		return err
	}
	var info struct{ Nonce string }
	if err := json.Unmarshal([]byte(strings.TrimPrefix(line, "INFO ")), &info); err != nil {
		return fmt.Errorf("reading the server's greeting: %w", err)
	}
	hello := map[string]any{"name": name, "lang": "go", "verbose": false, "pedantic": false, "headers": true, "echo": true}
	if err := logIn(hello, info.Nonce); err != nil {
		return err
	}
	text, _ := json.Marshal(hello) // only strings and booleans
	if _, err := fmt.Fprintf(conn, "CONNECT %s\r\nPING\r\n", text); err != nil {
		return err
	}
	for line != "PONG\r\n" {
		if line, err = lines.ReadString('\n'); err != nil {
			return err
		}
		if strings.HasPrefix(line, "-ERR") {
			return fmt.Errorf("the server answered %s", strings.TrimSpace(line))
		}
	}
	return conn.SetDeadline(time.Time{})
}

// bytewise stops a buffered reader from taking more than it hands on.
type bytewise struct{ conn net.Conn }

func (b bytewise) Read(p []byte) (int, error) { return b.conn.Read(p[:1]) }

// open prefers TCP, which moves hundreds of kilobytes a read where the server's pipe moves 512
// bytes. Under TLS it takes the pipe, since the broker holds no client certificate.
func (s *Server) open() (net.Conn, error) {
	if !s.setup.Load().plainTCP {
		return s.nats.InProcessConn()
	}
	conn, err := s.entrance.dialOwn()
	if err != nil {
		return nil, err
	}
	local, err := netip.ParseAddrPort(conn.LocalAddr().String())
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	s.own.Store(local, true)
	return &ownConn{conn, sync.OnceFunc(func() { s.own.Delete(local) })}, nil
}

// ownPorts holds the local address of each of the broker's TCP connections. Unlike a
// connection's name, a client cannot imitate it.
type ownPorts struct{ sync.Map }

// has reports whether the client at ip and port is the broker. Only the broker has pipes, which have no port.
func (o *ownPorts) has(ip string, port int) bool {
	address, _ := netip.ParseAddr(ip)
	_, found := o.Load(netip.AddrPortFrom(address, uint16(port))) //nolint:gosec // a port fits
	return found || port == 0
}

type ownConn struct {
	*net.TCPConn
	forget func()
}

func (c *ownConn) Close() error {
	c.forget()
	return c.TCPConn.Close()
}
