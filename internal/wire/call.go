package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// Error codes, with the meanings that HTTP gives them.
const (
	CodeBadRequest  = 400
	CodeForbidden   = 403
	CodeNotFound    = 404
	CodeConflict    = 409
	CodeLimit       = 429
	CodeInternal    = 500
	CodeUnavailable = 503
)

// An Error is a refusal from the broker.
type Error struct {
	Code        int    `json:"code"`
	Description string `json:"description"`
	// Column is the place in a filter, from 1, at which the fault lies. It is 0 for other faults.
	Column int `json:"column,omitempty"`
}

func (e *Error) Error() string { return e.Description }

// Errorf makes an Error.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Description: fmt.Sprintf(format, args...)}
}

// Failure is the body of a reply that reports an Error. JetStream's has the same shape.
type Failure struct {
	Error *Error `json:"error"`
}

// Empty is the body of a request or reply that has nothing to say.
type Empty struct{}

// callTimeout bounds a Call whose context has no deadline.
const callTimeout = 30 * time.Second

// Call sends a JSON request and decodes the reply into reply, which may be nil. A refusal is an *Error.
func Call(ctx context.Context, nc *nats.Conn, subject string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return fmt.Errorf("encode the request to %s: %w", subject, err)
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	msg, err := nc.RequestWithContext(ctx, subject, body)
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("nothing answers %s: %w; check that this server is a Coppice broker, or has one attached", subject, err)
	}
	if err != nil {
		return fmt.Errorf("ask %s: %w", subject, err)
	}
	return Decode(msg, reply)
}

// Decode reads the broker's reply into reply, which may be nil. A refusal is an *Error.
func Decode(msg *nats.Msg, reply any) error {
	if reason := msg.Header.Get(HeaderServiceError); reason != "" {
		var failure Failure
		if json.Unmarshal(msg.Data, &failure) != nil || failure.Error == nil {
			code, _ := strconv.Atoi(msg.Header.Get(HeaderServiceErrorCode)) // another service's may be any text
			return &Error{Code: cmp.Or(code, CodeInternal), Description: reason}
		}
		return failure.Error
	}
	if reply == nil {
		return nil
	}
	if err := json.Unmarshal(msg.Data, reply); err != nil {
		return fmt.Errorf("read the broker's reply: %w", err)
	}
	return nil
}
