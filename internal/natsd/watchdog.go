package natsd

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	watchEvery  = loop.Beat
	keptCutOffs = 100
	// After this many rounds in which nothing was sent, rounds are as far apart as an idle broker's other polls.
	dozeAfter = 10

	// reasonSlow and reasonStuck say why a subscriber was cut off.
	reasonSlow  = "slow: it fell too far behind"
	reasonStuck = "stuck: it stopped reading"
)

// watchdog disconnects slow subscribers before the server starts to stall publishers for them.
// The server itself disconnects stuck ones, at its write deadline; the watchdog reports those too.
type watchdog struct {
	server *Server

	timeouts  uint64           // the server's count of missed write deadlines, when last seen
	rescans   int              // how many more rounds should look at closed connections
	sent      int64            // to all connections, at the last round
	quiet     int              // how many rounds have found that unchanged
	safe      int64            // until so much has been sent, no subscriber can be too far behind
	published map[uint64]int64 // by each client that cannot be held, at the last round of an overrun
	closing   atomic.Bool      // the clients have been seen off

	mu     sync.Mutex
	total  uint64
	forgot time.Time // when the last cut-off to fall out of latest happened
	latest []wire.CutOff
}

func (w *watchdog) run(ctx context.Context) {
	timer := time.NewTimer(watchEvery)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		began := time.Now()
		every := watchEvery
		w.cutOffSlow()
		if !w.cutOffFast() && w.quiet > dozeAfter {
			every = loop.IdleBeat
		}
		if w.closing.Load() {
			w.server.turnAwayOthers()
		}
		w.noteStuck()
		// A round visits every connection, so with very many of them it runs less often.
		timer.Reset(min(max(loop.UntilBeat(every), 10*time.Since(began)), 5*watchEvery))
	}
}

func (w *watchdog) cutOffSlow() {
	const lineBytes = 128 // for the subject and the rest of a message's line
	whole := addressOf(w.server.nats)
	sent := atomic.LoadInt64(serverOutBytes.of(whole)) + lineBytes*atomic.LoadInt64(serverOutCount.of(whole))
	if w.quiet++; sent != w.sent {
		w.sent, w.quiet = sent, 0
	}
	if sent <= w.safe {
		return
	}
	// The list leaves out the users, since the server sets that of a connection that is logging in without its lock.
	list, err := w.server.nats.Connz(&server.ConnzOptions{Sort: server.ByPending})
	if err != nil {
		return
	}
	backlog := w.server.setup.Load().backlog
	w.safe = sent + backlog/4
	for _, conn := range list.Conns {
		if room := backlog - int64(conn.Pending); room >= 0 {
			w.safe = sent + room/4
			return
		}
		if !w.server.own.has(conn.IP, conn.Port) {
			w.server.CutOff(conn.Cid, reasonSlow)
		}
	}
}

func (w *watchdog) noteStuck() {
	if n := w.server.nats.NumSlowConsumersClients(); n != w.timeouts {
		// The server lists a closed connection a moment after counting it.
		w.timeouts, w.rescans = n, 20
	}
	if w.rescans == 0 {
		return
	}
	w.rescans--
	list, err := w.server.nats.Connz(&server.ConnzOptions{State: server.ConnClosed, Sort: server.ByStop, Username: true})
	if err != nil {
		return
	}
	for _, conn := range slices.Backward(list.Conns) {
		if conn.Stop == nil {
			continue
		}
		switch conn.Reason {
		case server.SlowConsumerWriteDeadline.String():
			w.record(conn, *conn.Stop, reasonStuck)
		case server.SlowConsumerPendingBytes.String():
			w.record(conn, *conn.Stop, reasonSlow)
		}
	}
}

func (w *watchdog) record(conn *server.ConnInfo, at time.Time, reason string) {
	const longestName = 200
	cut := wire.CutOff{
		Node:         w.server.Name(),
		Time:         at.UTC(),
		Name:         strings.ToValidUTF8(conn.Name[:min(len(conn.Name), longestName)], ""),
		User:         conn.AuthorizedUser,
		Address:      net.JoinHostPort(conn.IP, strconv.Itoa(conn.Port)),
		Reason:       reason,
		DroppedBytes: conn.Pending,
		Connection:   conn.Cid,
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !at.After(w.forgot) || slices.ContainsFunc(w.latest, func(c wire.CutOff) bool { return c.Connection == cut.Connection }) {
		return
	}
	w.server.log.Warn("cut off a client", "name", cut.Name, "user", cut.User, "address", cut.Address,
		"reason", reason, "dropped_bytes", cut.DroppedBytes)
	w.total++
	w.latest = append(w.latest, cut)
	if len(w.latest) > keptCutOffs {
		w.forgot = w.latest[0].Time
		w.latest = slices.Delete(w.latest, 0, 1)
	}
}

func (w *watchdog) report() (uint64, []wire.CutOff) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.total, slices.Clone(w.latest)
}
