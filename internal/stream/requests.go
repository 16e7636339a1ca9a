package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Next returns the first message of a stream on a subject after a sequence, or nil.
func (s *Store) Next(ctx context.Context, stream jetstream.Stream, subject string, after uint64) (*jetstream.RawStreamMsg, error) {
	return s.get(ctx, subject, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(subject))
	})
}

// Last returns the last message of a stream on a subject, or nil.
func (s *Store) Last(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	return s.get(ctx, subject, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
}

func (s *Store) get(ctx context.Context, subject string, request func(context.Context) (*jetstream.RawStreamMsg, error)) (*jetstream.RawStreamMsg, error) {
	msg, err := Persist(ctx, s, request)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", subject, err)
	}
	return msg, nil
}

// FromLeader returns the first message of a stream from a sequence on, on a subject that may have wildcards, or nil. The
// jetstream package would ask any copy of a stream that allows that, and such a request does not cross a leaf node connection.
func (s *Store) FromLeader(ctx context.Context, name, subject string, sequence uint64) (*jetstream.RawStreamMsg, error) {
	request, _ := json.Marshal(map[string]any{"seq": sequence, "next_by_subj": subject}) // a string and a number always encode
	return s.get(ctx, "stream "+name, func(ctx context.Context) (_ *jetstream.RawStreamMsg, err error) {
		var reply struct {
			Message struct {
				Subject    string
				Seq        uint64
				Hdrs, Data []byte
				Time       time.Time
			}
		}
		if err := Ask(ctx, s.JS.Conn(), s.api()+"STREAM.MSG.GET."+name, request, &reply); err != nil {
			return nil, err
		}
		m := reply.Message
		msg := &jetstream.RawStreamMsg{Subject: m.Subject, Sequence: m.Seq, Data: m.Data, Time: m.Time}
		if len(m.Hdrs) > 0 {
			msg.Header, _ = nats.DecodeHeadersMsg(m.Hdrs) // a consumer too gives none for those that are malformed
		}
		return msg, nil
	})
}

// Open returns a stream, with its description as it is now.
func (s *Store) Open(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := Persist(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return s.JS.Stream(ctx, name) })
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", name, err)
	}
	return stream, nil
}

// Purge deletes a stream's messages on a subject.
func (s *Store) Purge(ctx context.Context, stream jetstream.Stream, subject string) error {
	return s.Do(ctx, func(ctx context.Context) error { return stream.Purge(ctx, jetstream.WithPurgeSubject(subject)) })
}

// Names lists the streams. A list of their descriptions would leave out those that have no leader.
func (s *Store) Names(ctx context.Context) ([]string, error) {
	names, err := Persist(ctx, s, func(ctx context.Context) (names []string, err error) {
		lister := s.JS.StreamNames(ctx)
		for name := range lister.Name() {
			names = append(names, name)
		}
		return names, lister.Err()
	})
	if err != nil {
		return nil, fmt.Errorf("list the streams: %w", err)
	}
	return names, nil
}

// Ask makes a request of JetStream, and decodes any answer into reply unless that is nil.
func Ask(ctx context.Context, nc *nats.Conn, subject string, request []byte, reply any) error {
	const answerTimeout = 2 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := nc.RequestWithContext(ctx, subject, request)
	if err != nil || len(answer.Data) == 0 && reply == nil {
		return err
	}
	var failure struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(answer.Data, &failure); err != nil {
		return fmt.Errorf("JetStream answered %.200q", answer.Data)
	}
	if failure.Error != nil {
		return failure.Error
	}
	if reply == nil {
		return nil
	}
	return json.Unmarshal(answer.Data, reply)
}
