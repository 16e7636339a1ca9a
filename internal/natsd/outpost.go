package natsd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd/border"
	"github.com/coppice-mq/coppice/internal/stream"
)

const (
	outpostUser = "broker"
	// outpostPayload is the most that any NATS carries.
	outpostPayload = 64 << 20
	// With outpostPending bytes waiting for the attached NATS, the broker's own server is made to hold the rest, and slows the sorter.
	outpostPending = 16 << 20
)

// Crossing is what may pass between Coppice's account and the NATS that it has joined, besides the answers to that.
type Crossing struct {
	Inward, Outward []string
	// NotInward and NotOutward are the exceptions.
	NotInward, NotOutward []string
	// Queued come inward only for a queue group. The attached NATS sends each node of a cluster a copy, and names a group in one.
	Queued []string
}

// An Outpost is the broker's presence on an attached NATS: a second server, with no JetStream and no client but the broker.
//
//	clients ─ the broker's server ─ border ─ outpost ─ the attached NATS
//
// It makes the leaf node connection, with whatever TLS and credentials that takes, so the border has only plain protocol to
// read. And having no JetStream of its own, it is where the broker can ask that of the attached NATS.
type Outpost struct {
	owner  *Server
	nats   *server.Server
	secret string
	// listener is the border's, and leafPort where that leads.
	listener net.Listener
	leafPort int
	payload  payloadLimit
	// hubs are the servers that it has joined, and leaves its connections to them.
	hubs    atomic.Pointer[[]string]
	leaves  atomic.Pointer[[]pointer]
	changes atomic.Uint64
	running loop.Group
	pumps   sync.WaitGroup
}

// startOutpost moves the remotes of Coppice's account to an outpost.
func startOutpost(s *Server, setup *Setup) (o *Outpost, err error) {
	o = &Outpost{owner: s, secret: rand.Text()}
	o.hubs.Store(&[]string{})
	o.leaves.Store(new([]pointer))
	o.payload.most.Store(server.MAX_PAYLOAD_SIZE)
	if o.listener, err = listen(net.JoinHostPort(loopback, "0")); err != nil {
		return nil, err
	}
	if o.nats, err = server.NewServer(o.takeOver(setup)); err != nil {
		return nil, errors.Join(fmt.Errorf("NATS configuration: %w", err), o.listener.Close())
	}
	logs := &logger{log: s.log, alarms: &s.Alarms, hear: o.payload.hear}
	o.nats.SetLoggerV2(logs, setup.options.Debug, false, false)
	o.nats.Start()
	if !o.nats.ReadyForConnections(time.Minute) {
		o.close()
		return nil, errors.Join(cmp.Or(logs.failure(), errors.New("the connection to the attached NATS could not be set up")), o.listener.Close())
	}
	if state, err := o.nats.Varz(nil); err == nil {
		o.leafPort = state.LeafNode.Port
	}
	o.running.Go(func(ctx context.Context) {
		acceptAll(ctx, o.listener, func(socket net.Conn) { o.pumps.Go(func() { o.guard(ctx, socket) }) })
	})
	o.running.Go(o.follow)
	return o, nil
}

// takeOver has a setup's server dial the border in place of its remotes, and returns the outpost's options.
func (o *Outpost) takeOver(setup *Setup) *server.Options {
	own, remotes := &setup.options.LeafNode, setup.remotes()
	own.Remotes = slices.DeleteFunc(own.Remotes, func(r *server.RemoteLeafOpts) bool { return slices.Contains(remotes, r) })
	uncompressed := server.CompressionOpts{Mode: server.CompressionOff}
	own.Remotes = append(own.Remotes, &server.RemoteLeafOpts{
		URLs:         []*url.URL{{Scheme: "nats", Host: o.listener.Addr().String(), User: url.UserPassword(outpostUser, o.secret)}},
		LocalAccount: setup.account.Name, Compression: uncompressed, IgnoreDiscoveredServers: true,
		DenyImports: setup.crossing.NotInward, DenyExports: setup.crossing.NotOutward,
	})
	for _, remote := range remotes {
		remote.LocalAccount = server.DEFAULT_GLOBAL_ACCOUNT
		setup.opaque = setup.opaque || remote.TLSHandshakeFirst || remote.Proxy.URL != "" ||
			slices.ContainsFunc(remote.URLs, func(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" })
	}
	return &server.Options{
		ServerName: setup.Name(), Host: loopback, Port: server.RANDOM_PORT, Username: outpostUser, Password: o.secret,
		NoSigs: true, NoSystemAccount: true, Debug: setup.options.Debug, MaxPayload: outpostPayload, MaxPending: maxPending,
		MaxControlLine: setup.options.MaxControlLine, PingInterval: setup.options.PingInterval, MaxPingsOut: setup.options.MaxPingsOut,
		// The outposts of a site's nodes pass for one cluster, or the attached NATS would connect them in a ring.
		Cluster:            server.ClusterOpts{Name: cmp.Or(setup.options.Cluster.Name, setup.Name()) + "-attached"},
		JsAccDefaultDomain: map[string]string{server.DEFAULT_GLOBAL_ACCOUNT: ""},
		LeafNode: server.LeafNodeOpts{
			Host: loopback, Port: server.RANDOM_PORT, Username: outpostUser, Password: o.secret, Compression: uncompressed, Remotes: remotes,
			AuthTimeout: handshakeTimeout.Seconds(), ReconnectInterval: own.ReconnectInterval, WriteDeadline: own.WriteDeadline, DialTimeout: own.DialTimeout,
		},
		AuthTimeout: handshakeTimeout.Seconds(),
	}
}

func (o *Outpost) reload(options *server.Options) error {
	options.LeafNode.Port = o.leafPort
	if err := o.nats.ReloadOptions(options); err != nil {
		return fmt.Errorf("all was reloaded but the connection to the attached NATS: %s", Redact(err.Error()))
	}
	return nil
}

// guard passes a connection from the broker's server through a border, until either end hangs up.
func (o *Outpost) guard(ctx context.Context, inner net.Conn) {
	defer inner.Close()
	outer, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(o.leafPort)))
	if err != nil {
		return
	}
	defer outer.Close()
	defer context.AfterFunc(ctx, func() { // what the stopping server has written last is still passed on
		deadline := time.Now().Add(writingTime)
		_, _ = inner.SetDeadline(deadline), outer.SetDeadline(deadline)
	})()
	crossing := o.owner.setup.Load().crossing
	outward, inward := border.New(
		border.Rule{Subjects: crossing.Outward, Fits: o.Fits, Oversize: func(subject string) { o.payload.drop(subject, false) }},
		border.Rule{
			Subjects: crossing.Inward, Queued: crossing.Queued, Fits: func(bytes int) bool { return bytes <= o.owner.MaxPayload() },
			Oversize: func(subject string) { o.payload.drop(subject, true) },
		})
	var other sync.WaitGroup
	other.Go(func() { pump(inner, outer, inward, func() {}) })
	pump(outer, inner, outward, func() {
		for o.pending() > outpostPending && loop.Rest(ctx, time.Millisecond) {
			continue
		}
	})
	other.Wait()
}

// pump copies one direction, and calls pace before each write. It reads to the end even if nothing more can be written,
// since a socket that is closed unread loses what it had yet to deliver.
func pump(to, from net.Conn, direction *border.Direction, pace func()) {
	const readAhead = 256 << 10
	defer func() { _ = to.(*net.TCPConn).CloseWrite() }() // fails only if it has gone
	buffer, out := make([]byte, 0, readAhead), []byte(nil)
	for {
		n, err := from.Read(buffer[len(buffer):cap(buffer)])
		if err != nil {
			return
		}
		buffer = buffer[:len(buffer)+n]
		var used, needed int
		if out, used, needed, err = direction.Pass(out[:0], buffer); err != nil || needed > outpostPayload+readAhead {
			return
		}
		if len(out) > 0 {
			pace()
			_, _ = to.Write(out) // the other direction finds out
		}
		rest := buffer[used:]
		if needed > cap(buffer) {
			buffer = make([]byte, 0, needed+readAhead)
		}
		buffer = append(buffer[:0], rest...)
	}
}

// pending returns the bytes that wait for the attached NATS.
func (o *Outpost) pending() (bytes int64) {
	for _, leaf := range *o.leaves.Load() {
		lock := clientLock.of(leaf)
		lock.RLock()
		bytes += *clientPending.of(leaf)
		lock.RUnlock()
	}
	return bytes
}

// follow keeps up with the servers that the outpost has joined, until ctx ends.
func (o *Outpost) follow(ctx context.Context) {
	var known []uint64
	for every := loop.Beat / 10; loop.Rest(ctx, loop.UntilBeat(every)); {
		list, err := o.nats.Leafz(nil)
		if err != nil {
			continue
		}
		var hubs []*server.LeafInfo
		var ids []uint64
		for _, leaf := range list.Leafs {
			if leaf.Name != o.owner.setup.Load().Name() || leaf.IsSpoke {
				hubs, ids = append(hubs, leaf), append(ids, leaf.ID)
			}
		}
		if len(hubs) == len(list.Leafs) { // the broker's own server is not here yet
			hubs, ids = nil, nil
		}
		if slices.Sort(ids); slices.Equal(ids, known) {
			every = min(every+loop.Beat/10, 2*loop.Beat)
			continue
		}
		names, leaves := []string{}, []pointer(nil)
		for _, hub := range hubs {
			if leaf := addressOf(o.nats.GetLeafNode(hub.ID)); leaf != nil {
				names, leaves = append(names, hub.Name), append(leaves, leaf)
			}
		}
		if len(hubs) > 0 && !o.owner.setup.Load().opaque {
			o.payload.learn(ctx, hubs)
		}
		known = ids
		o.leaves.Store(&leaves)
		o.hubs.Store(&names)
		o.changes.Add(1)
	}
}

// Changes counts the times that a connection to the attached NATS has begun or ended.
func (o *Outpost) Changes() uint64 { return o.changes.Load() }

// OpenStore connects to the JetStream of the attached NATS, with the rights of the leaf node's login. The caller closes
// the connection of its JS.
func (o *Outpost) OpenStore(name string) (*stream.Store, error) {
	log := o.owner.log
	nc, err := nats.Connect(o.nats.ClientURL(), nats.Name(name), nats.UserInfo(outpostUser, o.secret), nats.Timeout(handshakeTimeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(loop.Beat), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Error("one of the broker's own connections failed", "connection", name, "error", err)
		}))
	if err != nil {
		return nil, fmt.Errorf("opening the broker's connection %q: %w", name, err)
	}
	js, _ := jetstream.New(nc) // it fails only for an option
	return &stream.Store{JS: js, Replicas: 1, Dial: o.dial, Log: log}, nil
}

// dial is like Server.DialFenced.
func (o *Outpost) dial(name string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: handshakeTimeout}).DialContext(context.Background(), "tcp", o.nats.Addr().String())
	if err == nil {
		err = shakeHands(conn, name, func(hello map[string]any, _ string) error {
			hello["user"], hello["pass"], hello["no_responders"] = outpostUser, o.secret, true
			return nil
		})
	}
	if err != nil {
		return nil, fmt.Errorf("opening the broker's connection %q: %w", name, err)
	}
	return fencedConn{conn, o.owner}, nil
}

// close is for after the broker's server has stopped.
func (o *Outpost) close() {
	o.running.Stop()
	o.pumps.Wait()
	o.nats.Shutdown()
	o.nats.WaitForShutdown()
}

// Hubs names the servers that this one has joined as a leaf node.
func (s *Server) Hubs() []string {
	if s.Outpost == nil {
		return []string{}
	}
	return *s.Outpost.hubs.Load()
}
