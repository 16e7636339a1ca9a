package natsd

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/nats-io/nats.go/jetstream"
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

// Domain is JetStream's, if it has one.
func (s *Server) Domain() string { return s.setup.Load().Domain() }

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

// MQTTStream describes the stream in which the server stores what MQTT clients publish at QoS 1 and 2, before it
// acknowledges that, and reports whether there can be such clients. The stream keeps a message only for a consumer that is
// there already, and the server makes it only for its first client.
func (s *Server) MQTTStream() (jetstream.StreamConfig, bool) {
	return jetstream.StreamConfig{
		Name: "$MQTT_msgs", Subjects: []string{MQTTStored + ">"}, Retention: jetstream.InterestPolicy, Replicas: s.setup.Load().options.MQTT.StreamReplicas,
	}, s.setup.Load().mqtt
}

// MQTTStored comes before a message's subject in that stream.
const MQTTStored = "$MQTT.msgs."
