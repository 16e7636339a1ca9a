package stream

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
)

// A cluster's errors for a write whose expected subject, or whose Nats-Msg-Id, is that of one that it is still committing.
const (
	codeSubjectUnderWay jetstream.ErrorCode = 10164
	codeIDUnderWay      jetstream.ErrorCode = 10158
)

// Persist is the way to wait out an election. It repeats an idempotent request to a cluster until it gets a lasting answer. JetStream drops a request that
// meets an election, a dead node, or another node's request to make the same stream, so the first attempts are short.
// A write with an expectation is idempotent only with a Nats-Msg-Id, since an attempt that was given up may have been stored.
func Persist[T any](ctx context.Context, s *Store, request func(context.Context) (T, error)) (T, error) {
	if s.Replicas <= 1 {
		return request(ctx)
	}
	const giveUpAfter = 45 * time.Second
	retry := loop.Backoff{First: 50 * time.Millisecond, Last: 200 * time.Millisecond}
	for began := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, time.Second+time.Since(began)/4)
		result, err := request(attempt)
		cancel()
		if !passing(err, time.Since(began)) || time.Since(began) > giveUpAfter || !retry.Wait(ctx) {
			return result, err
		}
	}
}

// passing reports whether an error that has lasted so long may yet go away.
func passing(err error, lasted time.Duration) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		// A node that has just joined counts as offline until JetStream's leader has its first report.
		unheard := refusal.ErrorCode == codeNoPeers && strings.Contains(refusal.Description, "peer offline") && lasted < 10*time.Second
		// An earlier attempt at the same write has yet to be committed, and a later one will be told how that went.
		underWay := refusal.ErrorCode == codeSubjectUnderWay || refusal.ErrorCode == codeIDUnderWay
		if unheard || underWay || refusal.Code == http.StatusServiceUnavailable {
			return true
		}
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) ||
		errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
}

// Do is Persist for a request with no result.
func (s *Store) Do(ctx context.Context, request func(context.Context) error) error {
	_, err := Persist(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
	return err
}
