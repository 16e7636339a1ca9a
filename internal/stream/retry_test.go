package stream

import (
	"context"
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestOnlyRefusalsThatPassAreRepeated(t *testing.T) {
	for refusal, repeated := range map[*jetstream.APIError]bool{
		{Code: 400, ErrorCode: 10005, Description: "no suitable peers for placement, peer offline"}:         true,
		{Code: 503, ErrorCode: 10008, Description: "JetStream system temporarily unavailable"}:              true,
		{Code: 400, ErrorCode: 10005, Description: "no suitable peers for placement, insufficient storage"}: false,
		{Code: 400, ErrorCode: 10164, Description: "wrong last sequence"}:                                   true,
		{Code: 409, ErrorCode: 10158, Description: "duplicate message id is in process"}:                    true,
		{Code: 400, ErrorCode: 10071, Description: "wrong last sequence: 2"}:                                false,
		{Code: 500, ErrorCode: 10047, Description: "insufficient storage resources available"}:              false,
	} {
		attempts := 0
		_, err := Persist(t.Context(), &Store{Replicas: 3}, func(context.Context) (int, error) {
			if attempts++; attempts == 1 {
				return 0, refusal
			}
			return 0, nil
		})
		if repeated && err != nil || !repeated && !errors.Is(err, refusal) {
			t.Errorf("%q: got %v after %d attempts", refusal.Description, err, attempts)
		}
	}
}

func TestEachWayOfSayingThatNobodyLeadsIsWaitedOut(t *testing.T) {
	for err, want := range map[error]bool{nats.ErrNoResponders: true, jetstream.ErrNoStreamResponse: true, jetstream.ErrStreamNotFound: false} {
		if got := passing(err, 0); got != want {
			t.Errorf("%v is taken to be passing: %t", err, got)
		}
	}
}
