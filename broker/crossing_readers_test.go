package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A reader is one filter, read through one way out at one place.
type reader struct {
	loop.Group
	name     string
	filter   crossingFilter
	retained bool
	// dropped and suspended are set for a durable interest, and ask the broker.
	dropped   func() uint64
	suspended func() string

	mu       sync.Mutex
	messages []*nats.Msg
	told     []string
}

func (r *reader) take(header nats.Header, payload []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, &nats.Msg{Header: header, Data: payload})
}

func (r *reader) tell(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = append(r.told, what)
}

func (r *reader) has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.messages, func(m *nats.Msg) bool { return m.Header.Get("Case") == name })
}

func (r *reader) wasTold(words string) bool {
	_, told := r.received()
	if r.suspended != nil {
		told = append(told, r.suspended())
	}
	return slices.ContainsFunc(told, func(what string) bool { return strings.Contains(what, words) })
}

func isProbe(m *nats.Msg) bool { return strings.HasSuffix(m.Header.Get("Case"), ": probe") }

// received leaves out the probes.
func (r *reader) received() (messages []*nats.Msg, told []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.messages), isProbe), slices.Clone(r.told)
}

func (r *reader) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	met := false
	defer func() {
		if _, told := r.received(); !met {
			t.Logf("%s was told %q", r.name, told)
		}
	}()
	testkit.Eventually(t, r.name+": "+what, done)
	met = true
}

// A wayOut starts a reader, or reports false where it is not offered.
type wayOut struct {
	name  string
	start func(t *testing.T, r *reader, at place, retained bool) bool
}

var waysOut = []wayOut{
	{"a where subject", func(t *testing.T, r *reader, at place, _ bool) bool {
		if r.filter.thinned || r.filter.user == "bounded" {
			return false
		}
		r.listen(t, at.stock(t, r.filter.user), wire.Where(r.filter.source))
		return true
	}},
	{"a named channel", func(t *testing.T, r *reader, at place, _ bool) bool {
		if r.filter.thinned || r.filter.user == "bounded" {
			return false
		}
		admin, name := cmp.Or(at.broker, &at).client(t, "admin"), r.filter.name+"."+strings.ReplaceAll(at.name, " ", "_")
		named, err := admin.Name(testkit.Context(t), name, r.filter.source, "")
		testkit.Must(t, err)
		r.listen(t, at.stock(t, r.filter.user), named.Subject)
		return true
	}},
	{"the API", func(t *testing.T, r *reader, at place, _ bool) bool {
		nc, request := at.stock(t, r.filter.user), wire.Declare{Filter: r.filter.source, Notices: true, Lease: wire.Duration(time.Hour)}
		if r.filter.thinned {
			request.Rate, request.Per = 1, []string{`$header["Case"]`}
		}
		var declared wire.Declared
		testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.DeclareSubject, request, &declared))
		r.listen(t, nc, declared.Subject)
		r.OnStop(func() { _ = wire.Call(testkit.Context(t), nc, wire.EndSubject, wire.Named{ID: declared.ID}, nil) })
		return true
	}},
	{"the Go client", func(t *testing.T, r *reader, at place, _ bool) bool {
		r.subscribe(t, at)
		return true
	}},
	{"a durable interest", func(t *testing.T, r *reader, at place, retained bool) bool {
		if !retained || !at.durables || r.filter.thinned {
			return false
		}
		r.work(t, at, client.Start{})
		return true
	}},
	{"a queue's taker", func(t *testing.T, r *reader, at place, retained bool) bool {
		if !retained || r.filter.thinned {
			return false
		}
		c, name := at.client(t, r.filter.user), r.filter.name+"-taken-at-"+strings.ReplaceAll(at.name, " ", "-")
		durableAdd(t, c, client.Durable{Name: name, Filter: "true", Queue: true, AckWait: client.Duration(time.Hour)})
		r.OnStop(func() { _ = c.RemoveDurable(testkit.Context(t), client.DurableName{Name: name}) })
		taker, err := c.Take(testkit.Context(t), client.DurableName{Name: name}, r.filter.source)
		testkit.Must(t, err)
		taker.Ahead = 100
		r.follow(func(ctx context.Context) (client.Message, error) {
			job, err := taker.Next(ctx)
			return job.Message, err
		})
		r.askAfter(t, c, name)
		return true
	}},
	{"a forwarded stream", func(t *testing.T, r *reader, at place, retained bool) bool {
		if name := r.filter.name; !retained || !at.durables || name != "bounded" && name != tooCostly.name && (name != "all" || at.logins) {
			return false
		}
		r.forward(t, at)
		return true
	}},
	{"a watch", func(t *testing.T, r *reader, at place, retained bool) bool {
		if !retained {
			return false
		}
		var options []client.WatchOption
		if r.filter.thinned {
			options = append(options, client.KeyRate(1))
		}
		w := watchView(t, at.client(t, r.filter.user), r.view(t, at), r.filter.source, options...)
		r.OnStop(w.Close)
		r.follow(func(ctx context.Context) (client.Message, error) {
			e, err := w.Next(ctx)
			if e.Kind == client.Ready {
				e, err = w.Next(ctx)
			}
			if err == nil && e.Key == "" {
				err = errors.New(e.Reason)
			}
			return e.Message, err
		})
		return true
	}},
	{"a watch subject", func(t *testing.T, r *reader, at place, retained bool) bool {
		if !retained || r.filter.name != "all" && r.filter.name != tooCostly.name {
			return false
		}
		r.listen(t, at.stock(t, r.filter.user), wire.WatchSubject(r.view(t, at), strings.ReplaceAll(at.name, " ", "_"), r.filter.source))
		return true
	}},
}

// view returns the name of one in which each message has a key of its own.
func (r *reader) view(t *testing.T, at place) string {
	name := fmt.Sprint("suspending-", r.filter.name == tooCostly.name)
	return addView(t, at.client(t, "subscriber"), client.View{Name: name, Key: []string{`$header["Case"]`}}).Name
}

// replayOut starts only once everything has been published.
var replayOut = wayOut{"a replay", func(t *testing.T, r *reader, at place, retained bool) bool {
	if !retained {
		return false
	}
	r.subscribe(t, at, client.Since(time.Hour))
	return true
}}

// catchUpOut starts then too, so it gets everything by catching up.
var catchUpOut = wayOut{"a durable interest that is behind", func(t *testing.T, r *reader, at place, retained bool) bool {
	if !retained || !at.durables || r.filter.thinned || at.name == "another site" {
		return false
	}
	r.work(t, at, client.Start{Age: time.Hour})
	return true
}}

func (c *crossing) startReaders(t *testing.T, filters []crossingFilter, ways ...wayOut) (readers []*reader) {
	for _, at := range c.places {
		for _, f := range filters {
			for _, way := range ways {
				r := &reader{name: fmt.Sprintf("%s at %s, with the filter %q", way.name, at.name, f.name), filter: f, retained: c.retained}
				if (at.logins || f.user != "bounded") && way.start(t, r, at, c.retained) {
					readers = append(readers, r)
					t.Cleanup(r.Stop)
				}
			}
		}
	}
	return readers
}

// listen reads a subject as a stock client does.
func (r *reader) listen(t *testing.T, nc *nats.Conn, subject string) {
	sub, err := nc.Subscribe(subject, func(m *nats.Msg) {
		switch notice := m.Header.Get(wire.HeaderNotice); {
		case notice == wire.NoticeAgreed:
		case notice != "" || m.Header.Get(wire.HeaderServiceError) != "":
			r.tell(string(m.Data) + m.Header.Get(wire.HeaderReason))
		case m.Header.Get(wire.HeaderEvent) != "" && m.Header.Get(wire.HeaderKey) == "":
		default:
			m.Header.Del(wire.HeaderEvent)
			m.Header.Del(wire.HeaderKey)
			r.take(m.Header, m.Data)
		}
	})
	testkit.Must(t, errors.Join(err, nc.Flush()))
	r.OnStop(func() { _ = sub.Unsubscribe() })
}

func (r *reader) subscribe(t *testing.T, at place, options ...client.Option) {
	if r.filter.thinned {
		options = append(options, client.Rate(0, 1), client.Per(`$header["Case"]`))
	}
	sub := subscribe(t, at.client(t, r.filter.user), r.filter.source, options...)
	r.OnStop(sub.Close)
	r.follow(sub.Next)
}

func (r *reader) work(t *testing.T, at place, from client.Start) {
	c := at.client(t, r.filter.user)
	name := r.filter.name + "-at-" + strings.ReplaceAll(at.name, " ", "-") + "-since-" + from.Age.String()
	worker, err := c.Work(durableAdd(t, c, client.Durable{Name: name, Filter: r.filter.source, From: from, AckWait: client.Duration(time.Hour)}))
	testkit.Must(t, err)
	worker.Ahead = 100
	r.OnStop(worker.Close)
	r.follow(func(ctx context.Context) (client.Message, error) {
		delivery, err := worker.Next(ctx)
		return delivery.Message, err
	})
	r.askAfter(t, c, name)
}

// forward reads a stream that a durable interest forwards to.
func (r *reader) forward(t *testing.T, at place) {
	c, name, theirs := at.client(t, r.filter.user), r.filter.name+"-from-"+strings.ReplaceAll(at.name, " ", "-"), at.jetStream(t)
	theirs.add("FORWARDED")
	durableAdd(t, c, client.Durable{Name: name, Filter: r.filter.source, To: "forwarded." + name})
	opened, err := source.Open(testkit.Context(t), &stream.Store{JS: theirs.JetStream}, "FORWARDED")
	testkit.Must(t, err)
	r.Go(func(ctx context.Context) {
		r.tell(opened.Scan(ctx, source.Scan{Subjects: []string{"forwarded." + name}, Follow: true, Visit: func(m stream.Stored) error {
			m.Header.Del(jetstream.MsgIDHeader)
			r.take(m.Header, m.Data)
			return nil
		}}).Error())
	})
	r.askAfter(t, c, name)
}

func (r *reader) askAfter(t *testing.T, c *client.Client, name string) {
	info := func() client.DurableInfo {
		all, err := c.Durables(testkit.Context(t))
		testkit.Must(t, err)
		return all[slices.IndexFunc(all, func(d client.DurableInfo) bool { return d.Name == name })]
	}
	r.dropped, r.suspended = func() uint64 { return info().Dropped }, func() string { return info().Suspended }
}

// follow takes what next returns, until that fails with anything but a gap.
func (r *reader) follow(next func(context.Context) (client.Message, error)) {
	r.Go(func(ctx context.Context) {
		for {
			m, err := next(ctx)
			if err == nil {
				r.take(m.Header, m.Payload)
				continue
			}
			r.tell(err.Error())
			if _, isGap := errors.AsType[*client.Gap](err); !isGap {
				return
			}
		}
	})
}
