package durable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
)

// mostUnacknowledged is how many messages the workers of one interest may have in flight.
const mostUnacknowledged = 10_000

// A user stream's consumers, and the deletion of its messages, lie outside the atomic batches. The records decide what they should be.

func (s *userStream) consumerConfig(r record) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: r.Name, FilterSubject: s.copySubject(r.Name), Description: "A durable interest of Coppice",
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: time.Duration(r.AckWait), MaxDeliver: r.MaxDeliver,
		MaxAckPending: mostUnacknowledged,
	}
	if r.To != "" || r.Queue { // the consumer only counts, as a worker would take messages from the forwarder or the takers
		config.PauseUntil = new(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	}
	return config
}

// consumers returns the stream's consumers by name.
func (s *userStream) consumers(ctx context.Context) (map[string]*jetstream.ConsumerInfo, error) {
	all, err := stream.Persist(ctx, s.store, func(ctx context.Context) (map[string]*jetstream.ConsumerInfo, error) {
		all := map[string]*jetstream.ConsumerInfo{}
		lister := s.js.ListConsumers(ctx)
		for info := range lister.Info() {
			all[info.Name] = info
		}
		return all, lister.Err()
	})
	if err != nil {
		return nil, fmt.Errorf("list the consumers of stream %s: %w", s.name(), err)
	}
	return all, nil
}

// repair finishes what a crash cut short, and brings back a consumer that someone has deleted. The cursor is written
// before anything else, so that a node which has been deposed meanwhile changes nothing.
func (s *userStream) repair(ctx context.Context, w *stream.Writer) error {
	consumers, err := s.consumers(ctx)
	if err != nil {
		return err
	}
	held, err := s.held(ctx, "*")
	if err != nil {
		return err
	}
	var steps []func() error
	// Only a failing disk stops a batch halfway. Its messages are about to be sorted again.
	for _, subject := range []string{s.copySubject("*"), s.recordSubject("*")} {
		for after := s.revision; after < s.end; {
			msg, err := s.store.Next(ctx, s.js, subject, after)
			if err != nil {
				return err
			}
			if after = s.end; msg != nil && msg.Sequence <= s.end {
				after, steps = msg.Sequence, append(steps, func() error { return s.delete(ctx, msg.Sequence) })
			}
		}
	}
	for name, r := range s.records {
		want := s.consumerConfig(r)
		if has := consumers[name]; has == nil || has.Config.AckWait != want.AckWait || has.Config.MaxDeliver != want.MaxDeliver {
			steps = append(steps, func() error { return s.putConsumer(ctx, r) })
		}
	}
	for name := range consumers {
		held[s.copySubject(name)]++
	}
	for subject := range held {
		if name := s.nameOf(subject); s.records[name].ID == "" {
			steps = append(steps, func() error { return s.clear(ctx, name) })
		}
	}
	// In a cluster a deposed leader may have answered with the past. Only a write shows that, by failing.
	if len(steps) > 0 || s.store.Replicas > 1 {
		err = s.commit(ctx, w)
	}
	for _, step := range steps {
		if err == nil {
			err = step()
		}
	}
	return err
}

// recall puts the messages that were in flight when the broker stopped back at the front of their interests. Those that
// never reached a worker would otherwise come late, and out of order. A long time to acknowledge means long jobs, which
// are better left to finish.
func (s *userStream) recall(ctx context.Context) error {
	consumers, err := s.consumers(ctx)
	for name, info := range consumers {
		if info.NumAckPending > 0 && info.Config.AckWait <= defaultAckWait {
			if _, err := s.js.ResetConsumer(ctx, name); err != nil {
				return fmt.Errorf("reset the consumer %s: %w", name, err)
			}
		}
	}
	return err
}

// held counts the messages of the interests that match a name or "*", by subject.
func (s *userStream) held(ctx context.Context, name string) (map[string]uint64, error) {
	info, err := stream.Persist(ctx, s.store, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return s.js.Info(ctx, jetstream.WithSubjectFilter(s.copySubject(name)))
	})
	if err != nil {
		return nil, fmt.Errorf("count the messages in stream %s: %w", s.name(), err)
	}
	held := map[string]uint64{}
	maps.Copy(held, info.State.Subjects)
	return held, nil
}

func (s *userStream) putConsumer(ctx context.Context, r record) error {
	_, err := stream.Persist(ctx, s.store, func(ctx context.Context) (jetstream.Consumer, error) {
		return s.js.CreateOrUpdateConsumer(ctx, s.consumerConfig(r))
	})
	if err != nil {
		return fmt.Errorf("make the consumer %s: %w", r.Name, err)
	}
	return nil
}

// delete removes a message, unless it has gone already.
func (s *userStream) delete(ctx context.Context, sequence uint64) error {
	return s.store.Do(ctx, func(ctx context.Context) error {
		err := s.js.DeleteMsg(ctx, sequence)
		if err != nil {
			if _, getErr := s.js.GetMsg(ctx, sequence); errors.Is(getErr, jetstream.ErrMsgNotFound) {
				return nil
			}
		}
		return err
	})
}

// clear deletes all that is kept under a name which has no record.
func (s *userStream) clear(ctx context.Context, name string) error {
	err := s.store.Do(ctx, func(ctx context.Context) error { return s.js.DeleteConsumer(ctx, name) })
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return fmt.Errorf("delete the consumer %s: %w", name, err)
	}
	for _, subject := range []string{s.copySubject(name), s.journalSubject(name), s.recordSubject(name)} {
		if err := s.store.Purge(ctx, s.js, subject); err != nil {
			return fmt.Errorf("delete the messages of %s: %w", name, err)
		}
	}
	return nil
}

// findMissedStreams throws the snapshot away if it lacks a user's stream. A deposed leader of JetStream lists only those
// that it knew before its pause. Their cursors have not moved meanwhile, so nothing is lost.
func (k *keeper) findMissedStreams(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	names, err := userStreamNames(ctx, k.service.node.Store)
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && k.snapshot != nil && len(names) > len(k.snapshot.streams) {
		k.forget()
		loop.Ring(k.added)
	}
}
