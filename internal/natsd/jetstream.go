package natsd

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// StoreLimit is JetStream's max_file_store on this server, or 0 while JetStream is stopped.
func (s *Server) StoreLimit() int64 {
	if config := s.nats.JetStreamConfig(); config != nil {
		return config.MaxStore
	}
	return 0
}

// AccountSpace returns what is left of the max_file of Coppice's account, and that limit, which is 0 if there is none.
// In a cluster each replica counts against it.
func (s *Server) AccountSpace() (left, limit int64) {
	if limit = s.setup.Load().accountStore; limit <= 0 {
		return 0, 0
	}
	return limit - int64(s.account.JetStreamUsage().Store), limit //nolint:gosec // bytes on a disk
}

// Stored returns the bytes that count against StoreLimit.
func (s *Server) Stored() int64 {
	info, err := s.nats.Jsz(nil)
	if err != nil {
		return 0
	}
	return int64(info.Store) //nolint:gosec // bytes on a disk
}

// Syncs reports whether JetStream writes to disk before it acknowledges.
func (s *Server) Syncs() bool { return s.setup.Load().options.SyncAlways }

// StopJetStream closes the store, and returns what opens it again from its files. A stream that has failed a write
// refuses all others until then.
func (s *Server) StopJetStream() (start func() error, err error) {
	config := *s.nats.JetStreamConfig()
	config.StoreDir = filepath.Dir(config.StoreDir) // the server appends its own folder again
	s.endFlushers()
	if err := s.nats.ShutdownJetStream(); err != nil {
		return nil, fmt.Errorf("stop JetStream: %w", err)
	}
	return func() error {
		if err := finishUpdates(config.StoreDir); err != nil {
			return err
		}
		if err := s.nats.EnableJetStream(new(config)); err != nil {
			return errors.Join(fmt.Errorf("start JetStream: %w", err), s.nats.ShutdownJetStream())
		}
		s.CleanDeliveries()
		return nil
	}, nil
}

// An Intake is the publishes that have reached a stream on this server.
type Intake struct {
	// Subscriptions changes whenever Arrived starts again. It is empty if the stream does not listen here.
	Subscriptions string
	Arrived       int64
	// Queued is how many of them wait to be stored.
	Queued int
}

// Intake measures a stream's intake on its subjects, of which the first must have no other subscriber.
func (s *Server) Intake(stream string, subjects []string) (Intake, error) {
	var intake Intake
	var connection uint64 // by which the stream subscribes
	for _, subject := range subjects {
		literal := strings.NewReplacer("*", "x", ">", "x").Replace(subject)
		subs, err := s.nats.Subsz(&server.SubszOptions{Subscriptions: true, Account: s.account.Name, Test: literal})
		if err != nil {
			return Intake{}, err
		}
		i := slices.IndexFunc(subs.Subs, func(d server.SubDetail) bool { return d.Subject == subject && (connection == 0 || d.Cid == connection) })
		if i < 0 {
			return Intake{}, nil
		}
		connection = subs.Subs[i].Cid
		intake.Subscriptions += fmt.Sprint(connection, ".", subs.Subs[i].Sid, " ")
		intake.Arrived += subs.Subs[i].Msgs
	}
	for _, queue := range *s.nats.Ipqueuesz(&server.IpqueueszOptions{Filter: s.queueName(stream)}) {
		intake.Queued += queue.Pending + queue.InProgress
	}
	return intake, nil
}

func (s *Server) queueName(stream string) string {
	return "[ACC:" + s.account.Name + "] stream '" + stream + "' messages"
}
