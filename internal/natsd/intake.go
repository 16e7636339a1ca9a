package natsd

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// intakeCluster is the cluster of every node's intake, so that none is told what the others take.
	intakeCluster = "coppice-doors"
	// From three quarters of intakePending the server slows each client that publishes to the intake, to about 6 MB a second.
	intakePending = 16 << 20
	// The server dials the intake within intakeTimeout, or something is wrong.
	intakeTimeout = 30 * time.Second
)

// A Claim is a subject that the intake takes, in a queue group if it names one.
type Claim struct{ Subject, Queue string }

// Claim has the intake take a subject from the start. A server with no claim has no intake.
func (s *Setup) Claim(claim Claim) { s.claims = append(s.claims, claim) }

// An Intake is where the broker reads what is published. To the server it is a leaf node, which unlike a client is told
// of subscriptions, in order with the messages, and is never cut off for being slow.
type Intake struct {
	server       *Server
	name, secret string
	listener     net.Listener
	// sockets brings each connection that has given the secret, and first is the one that Read begins with.
	sockets       chan net.Conn
	first         net.Conn
	greeters      sync.WaitGroup
	stopAccepting func()
	conn          atomic.Pointer[raw.Conn]

	reading sync.Mutex
	stopped bool

	mu      sync.Mutex
	leaf    pointer
	claims  []Claim
	claimed SubjectSet
}

func newIntake(s *Server, claims []Claim) (*Intake, error) {
	listener, err := listen(net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	in := &Intake{
		server: s, name: "door-" + rand.Text()[:8], secret: rand.Text(), listener: listener, sockets: make(chan net.Conn), claimed: NewSubjectSet(),
	}
	for _, claim := range claims {
		in.Claim(claim)
	}
	in.stopAccepting = loop.Background(in.accept)
	return in, nil
}

// offer has the server dial the intake. Without Hub it would keep back what comes over routes.
func (in *Intake) offer(setup *Setup) {
	setup.options.LeafNode.Remotes = append(setup.options.LeafNode.Remotes, &server.RemoteLeafOpts{
		URLs:         []*url.URL{{Scheme: "nats", Host: in.listener.Addr().String(), User: url.UserPassword("door", in.secret)}},
		LocalAccount: setup.account.Name, Hub: true, Compression: server.CompressionOpts{Mode: server.CompressionOff},
	})
}

func (in *Intake) accept(ctx context.Context) {
	defer in.greeters.Wait()
	acceptAll(ctx, in.listener, func(socket net.Conn) {
		in.greeters.Go(func() {
			release := context.AfterFunc(ctx, func() { socket.Close() })
			if in.greet(socket) && release() {
				select {
				case in.sockets <- socket:
					return
				case <-ctx.Done():
				}
			}
			release()
			socket.Close()
		})
	})
}

// greet reports whether it is the server that has dialled, and not some other process of the machine.
func (in *Intake) greet(socket net.Conn) bool {
	_ = socket.SetDeadline(time.Now().Add(intakeTimeout)) // fails only if closed, as the read then does
	_, _ = fmt.Fprintf(socket, `INFO {"server_id":%[1]q,"server_name":%[1]q,"cluster":%q,"client_id":1,"leafnode_urls":[],"headers":true,"proto":1}`+"\r\n",
		in.name, intakeCluster)
	line, err := bufio.NewReader(bytewise{socket}).ReadSlice('\n')
	var hello struct{ Pass string }
	return err == nil && json.Unmarshal([]byte(strings.TrimPrefix(string(line), "CONNECT ")), &hello) == nil &&
		subtle.ConstantTimeCompare([]byte(hello.Pass), []byte(in.secret)) == 1 && socket.SetDeadline(time.Time{}) == nil
}

// await returns the server's next connection, once that takes all that is claimed.
func (in *Intake) await(most time.Duration) (net.Conn, error) {
	var socket net.Conn
	select {
	case socket = <-in.sockets:
	case <-time.After(most):
		return nil, errors.New("the NATS server did not connect to the broker's door; its log says why")
	}
	in.mu.Lock()
	_, err := socket.Write(appendClaims(nil, in.claims...))
	claims := len(in.claims)
	in.mu.Unlock()
	for began := time.Now(); err == nil && !in.adopt(claims); time.Sleep(time.Millisecond) {
		if time.Since(began) > intakeTimeout {
			err = errors.New("the NATS server turned the broker's door away; it needs room for one leaf node in Coppice's account")
		}
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// adopt finds the server's side of the connection, if that has so many claims by now, and lets it wait for as long as it takes.
func (in *Intake) adopt(claims int) bool {
	leaves, err := in.server.nats.Leafz(&server.LeafzOptions{Account: in.server.account.Name})
	if err != nil {
		return false
	}
	i := slices.IndexFunc(leaves.Leafs, func(l *server.LeafInfo) bool { return l.Name == in.name && int(l.NumSubs) >= claims })
	if i < 0 {
		return false
	}
	leaf := addressOf(in.server.nats.GetLeafNode(leaves.Leafs[i].ID))
	if leaf == nil {
		return false
	}
	in.mu.Lock()
	in.leaf = leaf
	in.mu.Unlock()
	lock := clientLock.of(leaf)
	lock.Lock()
	defer lock.Unlock()
	*clientMostPending.of(leaf), *clientWriteDeadline.of(leaf) = intakePending, 24*time.Hour
	*clientPermissions.of(leaf) = nil // they only keep JetStream's subjects away, at a cost to each message
	timer := *clientPingTimer.of(leaf)
	return timer != nil && timer.Stop()
}

// Read calls receive with all that arrives, in order, until Stop. It calls broke before the first frames that follow a
// break, when the server tells of every subscription anew.
func (in *Intake) Read(receive func([]raw.Frame), broke func()) error {
	conn, err := raw.Open(raw.Config{
		Name: "door", Leaf: true, Log: in.server.log, Dial: in.dial,
		Receive: func(_ *raw.Conn, frames []raw.Frame) {
			in.reading.Lock()
			defer in.reading.Unlock()
			if !in.stopped {
				receive(frames)
			}
		},
		Connected: func(conn *raw.Conn, afterBreak bool) {
			if in.conn.Store(conn); afterBreak {
				broke()
			}
		},
	})
	in.conn.Store(conn)
	return err
}

func (in *Intake) dial(string) (net.Conn, error) {
	if socket := in.first; socket != nil {
		in.first = nil
		return socket, nil
	}
	return in.await(loop.Beat)
}

// Claim takes another subject. Sync says when the server knows.
func (in *Intake) Claim(claim Claim) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.claims = append(in.claims, claim)
	in.claimed.Add(claim.Subject)
	if conn := in.conn.Load(); conn != nil {
		conn.Queue(func(waiting []byte) []byte { return appendClaims(waiting, claim) })
	}
}

// Release gives up the claims that concerned accepts.
func (in *Intake) Release(concerned func(Claim) bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.claims = slices.DeleteFunc(in.claims, func(claim Claim) bool {
		if !concerned(claim) {
			return false
		}
		in.claimed.Remove(claim.Subject)
		in.conn.Load().Queue(func(waiting []byte) []byte {
			return fmt.Appendf(waiting, "LS- %s\r\n", strings.TrimSpace(claim.Subject+" "+claim.Queue))
		})
		return true
	})
}

func appendClaims(commands []byte, claims ...Claim) []byte {
	for _, claim := range claims {
		if commands = fmt.Append(commands, "LS+ ", claim.Subject); claim.Queue != "" {
			commands = fmt.Append(commands, " ", claim.Queue, " 1")
		}
		commands = append(commands, "\r\n"...)
	}
	return commands
}

// Sync returns once the reader has had all that the server held for it.
func (in *Intake) Sync(ctx context.Context) error { return in.conn.Load().Flush(ctx) }

// Backlog returns the bytes that the server holds for the reader. It falls in steps, so it may be twice too high.
func (in *Intake) Backlog() int64 {
	leaf := in.current()
	lock := clientLock.of(leaf)
	lock.RLock()
	defer lock.RUnlock()
	return *clientPending.of(leaf)
}

func (in *Intake) current() pointer {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.leaf
}

// Stop returns once the reader has had its last frames. The connection lasts as long as the server, which would complain.
func (in *Intake) Stop() {
	in.reading.Lock()
	defer in.reading.Unlock()
	in.stopped = true
}

func (in *Intake) close() {
	if conn := in.conn.Load(); conn != nil {
		conn.Close()
	} else if in.first != nil {
		in.first.Close()
	}
	in.stopAccepting()
}
