package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func init() {
	register(newAskCommand)
	register(newAnswerCommand)
}

func newAskCommand(env *environment) *cobra.Command {
	var headers []string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "ask JSON",
		Short: "Send a request to one responder whose filter matches, and print its answer",
		Long: `Send a request to one responder whose filter matches, and print its answer. The request
is JSON or XML, or - for any bytes on standard input. The exit status is 1 if no
responder matches, or it answers with an error.`,
		Example: `  coppice ask '{"op":"quote","city":"Cork","weight":4}'
  coppice ask - -H 'Content-Type: application/cbor' < request.cbor`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("ask takes one request, such as '{\"op\":\"quote\"}', not %d arguments; put single quotes around all of it", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			header, err := parseHeaderFlags(headers)
			if err != nil {
				return err
			}
			if timeout <= 0 {
				return usagef("--timeout %v should be a time such as 10s", timeout)
			}
			payload, err := env.readRequest(args[0])
			if err != nil {
				return err
			}
			return env.withClient(cmd.Context(), func(c *client.Client) error { return env.ask(cmd.Context(), c, payload, header, timeout) })
		},
	}
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "give the request the header `NAME:VALUE`")
	lengthVar(cmd.Flags(), &timeout, "timeout", 5*time.Second, "wait `DUR` for the answer")
	return cmd
}

func (env *environment) readRequest(arg string) ([]byte, error) {
	switch {
	case arg == "-":
		const overAnyMaxPayload = 64<<20 + 1
		payload, err := io.ReadAll(io.LimitReader(env.stdin, overAnyMaxPayload))
		if err != nil {
			return nil, fmt.Errorf("read the request: %w", err)
		}
		return payload, nil
	case isLiteral(arg) || json.Valid([]byte(arg)):
		return []byte(arg), nil
	}
	return nil, usagef("%q is neither JSON nor XML; give a file or other text on standard input, as in 'coppice ask - < FILE'", clip(arg, 60))
}

func (env *environment) ask(ctx context.Context, c *client.Client, payload []byte, header nats.Header, timeout time.Duration) error {
	asking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := c.Ask(asking, payload, header)
	refusal, refused := errors.AsType[*client.Error](err)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return errors.New("no responders: no filter matches the request; 'coppice status' lists the responders")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer came within %v; the responder may be slow or gone, so raise --timeout or try again", timeout)
	case errors.Is(err, nats.ErrMaxPayload):
		return errors.New("the request is larger than the server's max_payload; store it as an object, and send its name")
	case refused:
		return fmt.Errorf("error %d: %s", refusal.Code, harmless(refusal.Description))
	case err != nil:
		return err
	}
	out := env.newPayloadPrinter(ctx, false)
	out.types.broker = c
	return cmp.Or(out.print(answer.Payload, printedMessage{Headers: answer.Header}), out.Flush())
}

func newAnswerCommand(env *environment) *cobra.Command {
	var limit readLimit
	cmd := &cobra.Command{
		Use:   "answer FILTER ANSWER",
		Short: "Give one answer to the requests that match a filter, and print them",
		Long: `Stand in for a service: print each request that it is given, one a line, and answer with
the same text. "subscribed" appears on standard error once requests can come.`,
		Example: `  coppice answer 'op == "quote" && city == "Cork"' '{"price":12}'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return usagef("answer takes a filter and an answer, not %s; put single quotes around each", countOf(len(args), "argument"))
			}
			_, err := parseFilterArgument(brokerMayAllow, args[0])
			return err
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := limit.check(cmd.Flags()); err != nil {
				return err
			}
			ctx := cmd.Context()
			return env.withClient(ctx, func(c *client.Client) error {
				responder, err := c.Answer(ctx, args[0])
				if err != nil {
					return interestRefusal(err)
				}
				out := env.newPayloadPrinter(ctx, false)
				out.types.broker = c
				env.notef("subscribed")
				return readAll(ctx, env, limit, responder.Next, func(r client.Request) error {
					return cmp.Or(r.Respond([]byte(args[1]), nil), out.print(r.Payload, printedMessage{Headers: r.Header}))
				}, out.Flush)
			})
		},
	}
	limit.addLimits(cmd.Flags(), "request")
	return cmd
}
