package door

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// leastBatch is how many messages share a sync before that pays for staging them.
	leastBatch = 12
	batchBytes = 8 << 20
	// admittedTogether splits a lot in a cluster, so that its publisher is held for as long as the sorter takes over it.
	admittedTogether = 128
	// ackTimeout is what JetStream's own clients wait. In a cluster, what is in flight at an election is never answered.
	ackTimeout  = 5 * time.Second
	reportEvery = 2 * loop.IdleBeat
)

// Retention is the retained stream, as the door needs it.
type Retention struct {
	Store *stream.Store
	// Chain and Limits are the sorter's, so that nothing is stored that it would reject.
	Chain  *sorter.Chain
	Limits filter.Limits
	// Duplicates is how long the stream remembers a Nats-Msg-Id.
	Duplicates time.Duration
	// Refusal says why nothing can be stored just now, or returns nil.
	Refusal func() *wire.Error
	// Admit may wait a little until the sorter has time for so many more messages.
	Admit func(messages int)
	// Pace may wait a little while live subscribers are far behind a sequence, and AwaitSorted until they have had all.
	Pace        func(sequence uint64)
	AwaitSorted func(context.Context) error
}

// A store puts messages in the retained stream. A broker that stands alone stores all that has arrived as one atomic batch,
// for one sync, while the next gathers. A cluster's log shares its syncs by itself, so there they go one by one, many in flight.
type store struct {
	Retention
	door *Door
	// inbox is the subject under which this node stores what comes by the inbox.
	inbox string
	pipe  *pipe
	owed  owed
	// ids and writer are nil in a cluster.
	ids    *recentIDs
	writer *stream.Writer
	// refusingMQTT says that an MQTT client has been acknowledged what could not be stored.
	refusingMQTT atomic.Bool
	// used says that something has been stored since the last Drain.
	used atomic.Bool
	// ofStream says that this is a Checker's, and stores nothing itself.
	ofStream bool

	mu      sync.Mutex
	checker *sorter.Matcher[struct{}]
	entries []entry
	lines   []byte
	header  []byte
	// leaderless is since when no node has led the stream, if none does.
	leaderless time.Time
}

// Retain has the door store what it takes in, until owner stops. Call it before Open.
func (d *Door) Retain(ctx context.Context, owner *loop.Group, retention Retention) (err error) {
	s := &store{
		Retention: retention, door: d, inbox: wire.OnNode(wire.Inbox, d.config.Server.Name()),
		checker: newChecker(retention.Limits),
	}
	if s.pipe, err = openPipe(d.config.Server, s.inbox, d.config.Log, s.settle); err != nil {
		return err
	}
	owner.OnStop(s.pipe.close)
	own := []string{d.inbox}
	if !d.config.Server.Clustered() {
		s.ids, own = newRecentIDs(retention.Duplicates), append(own, d.config.Sources...)
		if s.writer, err = retention.Store.NewWriter("door's batches"); err != nil {
			return err
		}
		owner.OnStop(s.writer.Close)
	}
	d.store = s
	owner.Go(s.report)
	net, err := d.spreadNet(ctx, "coppice_door_"+wire.OwnerToken(d.config.Server.Name()), own, d.started)
	if err == nil {
		owner.Go(net)
	}
	return err
}

// newChecker returns a matcher with no filters, which only reads.
func newChecker(limits filter.Limits) *sorter.Matcher[struct{}] {
	return sorter.NewMatcher(limits, func(struct{}) sorter.Remedy { return sorter.Suspend })
}

func (s *store) report(ctx context.Context) {
	logged := uint64(0)
	for more := true; more; {
		more = loop.Rest(ctx, loop.UntilBeat(reportEvery))
		s.pipe.expire()
		s.door.reportLosses()
		if total := s.door.Refused(); total > logged {
			s.door.config.Log.Warn("refused messages", "count", total-logged, "reason", "there was no room to store them")
			logged = total
		}
		if s.refusingMQTT.Swap(false) {
			s.door.config.Server.CutOffMQTTPublishers("refused: there is no room to store what it publishes")
		}
	}
}

// take checks messages, and stores or refuses each.
func (s *store) take(at *desk, frames []raw.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries, s.lines = s.entries[:0], s.lines[:0]
	refusal := s.Refusal()
	for i := range frames {
		f := &frames[i]
		if f.Subscription == kindCredit {
			continue
		}
		if !at.mayAnswer(f.Reply) {
			f.Reply = nil
		}
		if refusal != nil {
			s.refuse(at, f, refusal)
		} else if e, err := s.check(at, f); err != nil {
			s.reject(at, f, err)
		} else {
			s.entries = append(s.entries, e)
		}
	}
	if len(s.entries) > 0 {
		s.used.Store(true)
	}
	if s.writer == nil {
		for portion := range slices.Chunk(s.entries, admittedTogether) {
			s.Admit(len(portion))
			s.replicate(portion)
		}
		return
	}
	for rest := s.entries; len(rest) > 0; {
		rest = rest[s.commit(rest):]
	}
}

func (s *store) refuse(at *desk, f *raw.Frame, why *wire.Error) {
	s.door.refused.Add(1)
	at.answer(f.Reply, wire.Failure{Error: why})
	r := receipt{silent: len(f.Reply) == 0, mqtt: mqttKey(f)}
	if r.mqtt != 0 {
		s.refusingMQTT.Store(true)
	}
	s.unstored(r, why.Description)
}

// unstored sees to a message that was not stored, or may not have been.
func (s *store) unstored(r receipt, reason string) {
	if r.mqtt != 0 {
		s.owed.add(r.mqtt)
	} else if r.silent {
		s.door.losses.add(reason)
	}
}

// settle takes JetStream's answer to a flight. It is nil if none came in time.
func (s *store) settle(r receipt, answer []byte) {
	switch {
	case answer == nil:
		s.unstored(r, "JetStream did not confirm that it had stored some messages, as happens at an election")
	case bytes.HasPrefix(answer, []byte(`{"error"`)):
		s.unstored(r, "JetStream refused messages: "+wire.HeaderValue(string(answer)))
	}
}

// replicate sends messages to a cluster's stream. While that has no leader, a publisher that waits for an answer hears so
// at once, and the messages of the others wait for the election.
func (s *store) replicate(entries []entry) {
	const election = 10 * time.Second
	for len(entries) > 0 && !s.door.config.Server.Subscribed(s.inbox) {
		if s.leaderless.IsZero() {
			s.leaderless = time.Now()
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool {
			if !e.silent {
				s.header = raw.AppendPublish(s.header[:0], e.reply, []byte(wire.NoResponders), nil)
				s.door.config.Events.Send(s.header)
				return true
			}
			if time.Since(s.leaderless) > election {
				s.unstored(e.receipt, "no node could store messages, as most of the cluster was out of reach")
				return true
			}
			return false
		})
		if len(entries) > 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}
	if len(entries) > 0 {
		s.leaderless = time.Time{}
		s.pipe.send(entries)
	}
}

// commit stores the first of entries, answers their publishers, and returns how many they were.
func (s *store) commit(entries []entry) int {
	n := 0
	for bytes := 0; n < min(len(entries), stream.BatchMessages-1) && bytes < batchBytes && !entries[n].expects; n++ {
		bytes += len(entries[n].payload)
	}
	n = max(n, 1)
	if s.Admit(n); n < leastBatch || !s.commitTogether(entries[:n]) {
		s.pipe.send(entries[:n])
		s.pipe.awaitFlights(context.Background()) // so that more gathers meanwhile
	}
	return n
}

// commitTogether stores entries as one batch. It reports false if JetStream refuses that, as it does for a single ID that it
// has had before. So the IDs that are known to be repeats are left out, and answered as JetStream would.
func (s *store) commitTogether(entries []entry) bool {
	s.pipe.awaitSent(context.Background()) // the batch must not overtake
	began, places := time.Now(), map[idKey]int{}
	for i := range entries {
		e := &entries[i]
		if e.id != (idKey{}) {
			if e.sequence, e.duplicate = s.ids.find(e.id, began); e.duplicate {
				continue
			}
			if e.place, e.duplicate = places[e.id]; e.duplicate {
				continue
			}
			places[e.id] = s.writer.Len()
		}
		e.place = s.writer.Len()
		s.writer.Add(e.subject, e.lines, e.payload)
	}
	first, count := uint64(0), uint64(s.writer.Len()) //nolint:gosec // never negative
	if count > 0 {
		ack, err := s.writer.Commit(context.Background())
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			return false
		}
		if err != nil { // nobody knows, so like JetStream the door says nothing
			for _, e := range entries {
				s.unstored(e.receipt, err.Error())
			}
			return true
		}
		first = ack.Sequence + 1 - count
		if ack.Duplicate { // of a batch that had come down to one message
			return false
		}
	}
	var answers, body []byte
	for _, e := range entries {
		if e.sequence == 0 {
			e.sequence = first + uint64(e.place) //nolint:gosec // never negative
		}
		if e.id != (idKey{}) && !e.duplicate {
			s.ids.add(e.id, e.sequence, began)
		}
		if !e.silent {
			body = s.appendAck(body[:0], e.sequence, e.duplicate)
			answers = raw.AppendPublish(answers, e.reply, nil, body)
		}
	}
	s.pipe.write(answers)
	s.Pace(first + count)
	return true
}

func (s *store) appendAck(body []byte, sequence uint64, duplicate bool) []byte {
	body = append(body, `{"stream":"`+wire.InboxStream+`",`...)
	if domain := s.door.config.Server.Domain(); domain != "" {
		body = fmt.Appendf(body, `"domain":%q,`, domain)
	}
	body = strconv.AppendUint(append(body, `"seq":`...), sequence, 10)
	if duplicate {
		body = append(body, `,"duplicate":true`...)
	}
	return append(body, '}')
}
