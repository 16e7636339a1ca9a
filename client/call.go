package client

import (
	"context"
	"errors"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// An Error is a refusal from the broker.
type Error struct {
	// Code has the meaning that HTTP gives it.
	Code        int    `json:"code"`
	Description string `json:"description"`
	// Column is the place in a filter, from 1, at which the fault lies. It is 0 for other faults.
	Column int `json:"column,omitempty"`
}

func (e *Error) Error() string { return e.Description }

// Unwrap returns the refusal as the broker's own packages know it.
func (e *Error) Unwrap() error { return (*wire.Error)(e) }

func refusef(code int, format string, args ...any) *Error {
	return (*Error)(wire.Errorf(code, format, args...))
}

// public makes a refusal from an internal package into an *Error. Every error that leaves those passes through here.
func public(err error) error {
	refusal, refused := errors.AsType[*wire.Error](err)
	if !refused {
		return err
	}
	return &Error{Code: refusal.Code, Description: err.Error(), Column: refusal.Column}
}

// A Duration is a time.Duration that JSON spells as text, such as "1m30s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return wire.Duration(d).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error { return (*wire.Duration)(d).UnmarshalText(text) }

func (d Duration) String() string { return time.Duration(d).String() }

// Call makes any JSON request of the protocol, such as "coppice.api.explain", and decodes the answer into reply, which
// may be nil. A refusal is an *Error.
func (c *Client) Call(ctx context.Context, subject string, request, reply any) error {
	return c.whileOnline(ctx, func(ctx context.Context) error { return wire.Call(ctx, c.nc, subject, request, reply) })
}

// whileOnline runs do, and fails it at once if the connection breaks or the server forbids a subject.
func (c *Client) whileOnline(ctx context.Context, do func(context.Context) error) error {
	online := c.connection()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(online, cancel)()
	err := do(ctx)
	if err != nil && online.Err() != nil {
		return context.Cause(online)
	}
	return public(err)
}

// allPages reads a list that the broker gives a page at a time.
func allPages[T any](page func(offset int) (items []T, total int, err error)) ([]T, error) {
	all := []T{}
	for {
		items, total, err := page(len(all))
		if err != nil {
			return nil, err
		}
		if all = append(all, items...); len(items) == 0 || len(all) >= total {
			return all, nil
		}
	}
}
