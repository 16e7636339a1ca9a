package reflection

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// namedKey holds the stored named channels, in the bucket of the trees.
	namedKey  = "named"
	maxStored = 4096
)

// names serves the named channels. Each is an interest that every node puts in its own table, and the sorter publishes on
// its subject. Like any interest it is fetched from linked sites, but only while it has a subscriber.
type names struct {
	node   *node.Node
	bucket jetstream.KeyValue
	// changed is rung when a channel comes or goes.
	changed chan struct{}

	mu         sync.Mutex
	configured map[string]namedChannel
	stored     map[string]namedChannel
	revision   uint64
	// inForce is the two together. It is replaced, and never changed.
	inForce map[string]namedChannel
	plain   map[string]sorter.Listeners
}

func namedID(name string) string { return "named-" + name }

func (ns *names) all() map[string]namedChannel {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.inForce
}

func (ns *names) configure(channels map[string]namedChannel) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	ns.configured = channels
	ns.join()
}

// listen takes the subjects that have plain subscribers.
func (ns *names) listen(plain map[string]sorter.Listeners) {
	plain = maps.Clone(plain)
	maps.DeleteFunc(plain, func(subject string, _ sorter.Listeners) bool { return !natsd.Collide(subject, wire.NamedPrefix+">") })
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if !maps.Equal(plain, ns.plain) {
		ns.plain = plain
		ns.serve()
	}
}

// join puts in force what is configured and stored. The config prevails over the store, and the store over a word.
func (ns *names) join() {
	joined := map[string]namedChannel{}
	maps.Copy(joined, ns.configured)
	for name, channel := range ns.stored {
		if joined[name].from != fromConfig {
			joined[name] = channel
		}
	}
	for name := range ns.inForce {
		if joined[name].filter == nil {
			ns.node.Interests.Remove(namedID(name))
		}
	}
	ns.inForce = joined
	ns.serve()
	loop.Ring(ns.changed)
}

// serve brings the table up to date. A new filter takes the place of the old between two messages.
func (ns *names) serve() {
	var patterns []string
	for subject := range ns.plain {
		if strings.ContainsAny(subject, "*>") {
			patterns = append(patterns, subject)
		}
	}
	for name, channel := range ns.inForce {
		id, subject := namedID(name), wire.NamedPrefix+name
		subscribers := ns.plain[subject].Subscribers
		for _, pattern := range patterns {
			if natsd.Collide(pattern, subject) {
				subscribers += ns.plain[pattern].Subscribers
			}
		}
		switch in := ns.node.Interests.Get(id); {
		case in == nil || in.Source != channel.Filter:
			ns.node.Interests.Put(&interest.Interest{Filter: channel.filter, Spec: interest.Spec{
				ID: id, Kind: interest.Named, Space: wire.Events, Source: channel.Filter, Subject: subject, Name: name, Payer: id,
				Subscribers: subscribers, Local: subscribers == 0,
			}})
		case in.Subscribers != subscribers:
			ns.node.Interests.Update(id, func(in *interest.Interest) { in.Subscribers, in.Local = subscribers, subscribers == 0 })
		}
	}
}

// load puts in force what is stored now.
func (ns *names) load(ctx context.Context) error {
	entry, err := stream.Persist(ctx, ns.node.Store, func(ctx context.Context) (jetstream.KeyValueEntry, error) {
		return ns.bucket.Get(ctx, namedKey)
	})
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the named channels: %w", err)
	}
	return ns.read(entry.Value(), entry.Revision())
}

func (ns *names) read(value []byte, revision uint64) error {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if revision <= ns.revision {
		return nil
	}
	var list []Named
	if err := json.Unmarshal(value, &list); err != nil {
		return fmt.Errorf("key %s of bucket %s: %w", namedKey, bucketName, err)
	}
	// What was accepted stays served, even if the limits on a filter's size have been lowered since.
	stored, limits := map[string]namedChannel{}, ns.node.Limits.Again()
	limits.FilterBytes, limits.ListItems = anyLimits.FilterBytes, anyLimits.ListItems
	for _, named := range list {
		if stored[named.Name] = ns.stored[named.Name]; stored[named.Name].Named == named {
			continue
		}
		var err error
		if stored[named.Name], err = named.compile(fromCommand, nil, limits); err != nil {
			return fmt.Errorf("the stored channel %s%s: %w", wire.NamedPrefix, named.Name, err)
		}
	}
	ns.stored, ns.revision = stored, revision
	ns.join()
	return nil
}

func (ns *names) current() (map[string]namedChannel, uint64) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.stored, ns.revision
}

// update stores a changed copy of the stored channels, and returns once every node serves it.
func (ns *names) update(ctx context.Context, change func(map[string]namedChannel) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for {
		if err := ns.load(ctx); err != nil {
			return err
		}
		present, revision := ns.current()
		changed := map[string]namedChannel{}
		maps.Copy(changed, present)
		if err := change(changed); err != nil {
			return err
		}
		list := []Named{}
		for _, name := range slices.Sorted(maps.Keys(changed)) {
			list = append(list, changed[name].Named)
		}
		value, err := wire.Encode(list)
		if err != nil {
			return err
		}
		if len(list) > maxStored || len(value) > maxRecordBytes {
			return wire.Errorf(wire.CodeLimit, "at most %d named channels are stored, in %d KiB; unname some, or move them to reflection.named",
				maxStored, maxRecordBytes>>10)
		}
		if revision, err = ns.bucket.Update(ctx, namedKey, value, revision); err == nil {
			err = ns.read(value, revision)
			awaitPeers(ctx, ns.node, storedRevision{namedKey, revision})
			return err
		}
		if !isConflict(err) {
			return wire.Errorf(wire.CodeUnavailable, "store the named channels: %v", err)
		}
		loop.Rest(ctx, 10*time.Millisecond) // this node's replica may be a moment behind
	}
}

func (s *service) name(ctx context.Context, caller access.Caller, request wire.NameRequest) (client.NamedChannel, error) {
	named := Named{strings.TrimPrefix(request.Name, wire.NamedPrefix), request.Filter, request.Description}
	channel, err := named.compile(fromCommand, s.spaces[wire.Events].settings.Load().vocabulary, s.node.Limits)
	if _, badFilter := errors.AsType[*filter.Error](err); err != nil && !badFilter {
		err = wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	if err != nil {
		return client.NamedChannel{}, err
	}
	if s.names.all()[named.Name].from == fromConfig {
		return client.NamedChannel{}, errConfigured(named.Name, fromConfig)
	}
	err = s.names.update(ctx, func(stored map[string]namedChannel) error {
		channel.Description = cmp.Or(channel.Description, stored[named.Name].Description)
		stored[named.Name] = channel
		return nil
	})
	if err != nil {
		return client.NamedChannel{}, err
	}
	s.node.Log.Info("named a channel", "name", named.Name, "user", caller.User)
	reply, sp := s.names.describe(channel), s.spaces[wire.Events]
	sp.drawSoon()
	reply.Warnings = sp.catalogue(nil).Warnings(channel.filter)
	return reply, nil
}

func (s *service) unname(ctx context.Context, caller access.Caller, request wire.UnnameRequest) (reply client.NamedChannel, err error) {
	name := strings.TrimPrefix(request.Name, wire.NamedPrefix)
	err = s.names.update(ctx, func(stored map[string]namedChannel) error {
		channel, found := stored[name]
		if from := s.names.all()[name].from; !found && from != "" {
			return errConfigured(name, from)
		}
		if !found {
			return wire.Errorf(wire.CodeNotFound, "%s", noSuchName(name))
		}
		reply = s.names.describe(channel)
		delete(stored, name)
		return nil
	})
	if err == nil {
		s.node.Log.Info("unnamed a channel", "name", name, "user", caller.User)
	}
	return reply, err
}

func errConfigured(name, from string) error {
	key := map[string]string{fromConfig: "named", fromVocabulary: "vocabulary"}[from]
	return wire.Errorf(wire.CodeBadRequest, "the channel %s comes from reflection.%s in the config; change it there, and reload", name, key)
}

func noSuchName(name string) string {
	return fmt.Sprintf("there is no named channel %s; `coppice tree` lists them, and `coppice tree name` makes one", wire.Clip(name, maxNameBytes))
}

func (ns *names) describe(channel namedChannel) client.NamedChannel {
	described := client.NamedChannel{
		Name: channel.Name, Subject: wire.NamedPrefix + channel.Name, Filter: wire.Clip(channel.Filter, longestFilter),
		Description: channel.Description, From: channel.from,
	}
	if in := ns.node.Interests.Get(namedID(channel.Name)); in != nil {
		described.Subscribers, described.Suspended = in.Subscribers, in.Suspended
	}
	return described
}

// listNamed returns the named channels at or beneath a name that a caller may subscribe to, each before those beneath it.
func (s *service) listNamed(caller access.Caller, beneath string, bytes int) (listed []client.NamedChannel, partial bool) {
	all, flows := s.names.all(), s.spaces[wire.Events].namedFlows()
	page := node.NewPage[client.NamedChannel](0, bytes)
	byParts := func(a, b string) int { return slices.Compare(strings.Split(a, "."), strings.Split(b, ".")) }
	for _, name := range slices.SortedFunc(maps.Keys(all), byParts) {
		if beneath != "" && !strings.HasPrefix(name+".", beneath+".") || !s.node.Policy().MayHear(caller, wire.NamedPrefix+name) {
			continue
		}
		described := s.names.describe(all[name])
		described.Messages, described.Rate = flows[name].Messages, round(flows[name].Rate, 100)
		if !page.Add(described) {
			return page.Items, true
		}
	}
	return page.Items, false
}
