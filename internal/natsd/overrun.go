package natsd

import (
	"math"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Only the clients of the client port can be held. These bound what the rest pile up for the intake.
const (
	// Beyond overrunBytes the fastest client of WebSocket or MQTT is cut off in each round, if it sent over fastBytes in it.
	overrunBytes = 2 * intakePending
	fastBytes    = 16 << 10
	// Beyond floodBytes so are all that sent more than the average.
	floodBytes = 4 * intakePending
	// Beyond hopelessBytes the backlog is given up, which the reader reports as a gap.
	hopelessBytes = 16 * intakePending

	reasonFast = "fast: it published more than the broker could sort, and cannot be slowed"
)

// cutOffFast bounds the intake's backlog, and reports whether there is one to watch.
func (w *watchdog) cutOffFast() bool {
	in := w.server.Intake
	if in == nil {
		return false
	}
	backlog, before := in.Backlog(), w.published
	if w.published = nil; backlog < overrunBytes {
		return backlog > 0
	}
	if socket := socketOf(in.current()); backlog > hopelessBytes && socket != nil {
		w.server.log.Error("giving up the messages that wait to be sorted", "bytes", backlog)
		socket.Close()
	}
	w.published = map[uint64]int64{}
	sent, total, most := map[*server.ConnInfo]int64{}, int64(0), int64(fastBytes)
	for _, conn := range w.server.unheld() {
		w.published[conn.Cid] = conn.InBytes + 64*conn.InMsgs
		if earlier, known := before[conn.Cid]; known && w.published[conn.Cid] > earlier {
			sent[conn] = w.published[conn.Cid] - earlier
			total, most = total+sent[conn], max(most, sent[conn])
		}
	}
	for conn, bytes := range sent {
		if bytes == most || backlog > floodBytes && len(sent) > 1 && bytes*int64(len(sent)) >= total {
			w.server.CutOff(conn.Cid, reasonFast)
		}
	}
	return true
}

// unheld lists the clients of WebSocket and MQTT.
func (s *Server) unheld() []*server.ConnInfo {
	list, err := s.nats.Connz(&server.ConnzOptions{Limit: math.MaxInt32})
	if err != nil {
		return nil
	}
	var others []*server.ConnInfo
	for _, conn := range list.Conns {
		if conn.Type == "mqtt" || conn.Type == "websocket" {
			others = append(others, conn)
		}
	}
	return others
}

// CutOffMQTTPublishers disconnects the MQTT clients that have published. It is the one way to refuse them.
func (s *Server) CutOffMQTTPublishers(reason string) {
	for _, conn := range s.unheld() {
		if conn.Type == "mqtt" && conn.InMsgs > 0 {
			s.CutOff(conn.Cid, reason)
		}
	}
}

// CutOff disconnects a client and names it among the CutOffs. It reports false if there is no such client.
func (s *Server) CutOff(connection uint64, reason string) bool {
	if s.nats.GetClient(connection) == nil {
		return false
	}
	list, err := s.nats.Connz(&server.ConnzOptions{CID: connection, Username: true})
	if err != nil || len(list.Conns) == 0 || s.nats.DisconnectClientByID(connection) != nil {
		return false
	}
	s.watchdog.record(list.Conns[0], time.Now(), reason)
	return true
}
