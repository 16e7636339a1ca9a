package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/seen"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() { register(newExplainCommand) }

func newExplainCommand(env *environment) *cobra.Command {
	var space string
	var headers []string
	var types protoTypes
	cmd := &cobra.Command{
		Use:   "explain FILTER [JSON]",
		Short: "Say why a message does or does not match, and how a filter is served",
		Long: `Say how a filter would be served and what looks wrong with it, going by the traffic
that the broker has seen. Given a message, also show the value of each term.

JSON may be XML too, the name of a file, or - to read the message from standard input.
With a message this works without a broker, and with --proto it asks none. If -H says
that the message is Protobuf, MessagePack or CBOR, JSON given here is encoded as that.`,
		Example: `  coppice explain 'dealy > 30'
  coppice explain 'origin == "SFO" && delay > 30' '{"origin":"SFO","delay":"45"}'
  coppice explain '$header["X-Type"] == "order"' '{}' -H X-Type:order
  coppice explain 'status == "PAID"' order.pb --proto shop.proto -H 'Content-Type: application/protobuf; proto=shop.Order'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 2 {
				return usagef("explain takes a filter and a message, not %d arguments; put single quotes around each", len(args))
			}
			return oneFilter(cmd, args[:min(len(args), 1)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := types.load(); err != nil {
				return err
			}
			request, err := explainRequest(env, args, space, headers)
			if err != nil {
				return err
			}
			explanation, err := explainFilter(cmd.Context(), env, request, strings.Join(args[1:], ""), &types)
			if err != nil {
				return err
			}
			if env.json {
				return env.printJSON(explanation)
			}
			return printExplanation(env, explanation)
		},
	}
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "a header of the message, as `NAME:VALUE`; may be repeated")
	cmd.Flags().StringVar(&space, "space", "", "go by the traffic and the tree of `SPACE`: events (the default), objects or bids")
	types.addFlags(cmd.Flags())
	return cmd
}

func explainRequest(env *environment, args []string, space string, headers []string) (request wire.ExplainRequest, err error) {
	request.Filter = args[0]
	if request.Space, err = wire.ParseSpace(space); err != nil {
		return request, usagef("--space: %w", err)
	}
	if request.Headers, err = parseHeaderFlags(headers); err != nil || len(args) == 1 {
		return request, err
	}
	payload, err := readMessage(env, args[1])
	if utf8.Valid(payload) {
		request.Payload = new(string(payload))
	} else {
		request.Base64 = payload
	}
	return request, err
}

// readMessage returns the message that an argument is, or names.
func readMessage(env *environment, arg string) ([]byte, error) {
	source := env.stdin
	if arg != "-" {
		if info, err := os.Stat(arg); err != nil || !info.Mode().IsRegular() || json.Valid([]byte(arg)) {
			return []byte(arg), nil //nolint:nilerr // what names no file is the message itself
		}
		file, err := os.Open(arg)
		if err != nil {
			return nil, fmt.Errorf("read the message: %w", err)
		}
		defer file.Close()
		source = file
	}
	payload, err := io.ReadAll(io.LimitReader(source, mostPayload+1))
	if err != nil {
		return nil, fmt.Errorf("read the message: %w", err)
	}
	return payload, nil
}

// encodeLiteral turns JSON that was typed on the command line into what the headers say that the message is.
func encodeLiteral(ctx context.Context, request *wire.ExplainRequest, arg string, types *protoTypes) error {
	media := filter.NewHeader(request.Headers).MediaType()
	if !isLiteral(arg) || !media.Format.IsBinary() && media.Encoding == "" || media.Format == filter.FormatProtobuf && media.Proto == "" {
		return nil
	}
	encode, err := newEncoder(ctx, media, types)
	if err != nil {
		return err
	}
	request.Payload = nil
	request.Base64, err = encode.packing(media.Encoding)([]byte(arg))
	return err
}

// explainFilter asks the broker. A message can still be explained here if there is none, and must be if it has types of its own.
func explainFilter(ctx context.Context, env *environment, request wire.ExplainRequest, arg string, types *protoTypes) (wire.Explanation, error) {
	limits := brokerMayAllow
	limits.Types = types.local
	f, err := parseFilterArgument(limits, request.Filter)
	if err != nil {
		return wire.Explanation{}, err
	}
	if _, given := wire.Explained(request); !given || types.local == nil {
		if types.broker, err = env.connect(ctx); given && errors.Is(err, errNoBroker) {
			env.notef("No broker answers, so this goes by the message alone.")
		} else if err != nil {
			return wire.Explanation{}, err
		} else {
			defer types.broker.Close()
		}
	}
	if err := encodeLiteral(ctx, &request, arg, types); err != nil {
		return wire.Explanation{}, err
	}
	if types.broker == nil {
		return seen.New(limits).Explain(f, request)
	}
	return operator.Explain(ctx, types.broker, request)
}

func printExplanation(env *environment, e wire.Explanation) error {
	if e.Terms != nil {
		env.printf("%s\n\n", map[bool]string{true: "The message matches.", false: "The message does not match."}[*e.Matches])
		table := env.newTable()
		explainTerms(table, *e.Terms, 0)
		if err := table.flush(); err != nil {
			return err
		}
		env.printf("\n")
	}
	table := env.newTable()
	table.row("filter", clip(e.Filter, 200))
	if e.Channel != "" {
		table.row("channel", e.Channel)
	}
	if e.Served != "" {
		table.row("served", e.Served)
	}
	for _, subject := range e.Cover {
		table.row("cover", subject)
	}
	if s := e.Sample; s != nil {
		table.row("traffic", fmt.Sprintf("of %s, it selects %d and cannot judge %d", countOf(s.True+s.False+s.Unknown, "sampled message"), s.True, s.Unknown))
	} else if e.Served != "" {
		table.row("traffic", "none seen yet")
	}
	for _, warning := range e.Warnings {
		table.row("warning", warning)
	}
	return table.flush()
}

func explainTerms(t *table, term wire.Term, depth int) {
	t.row(term.Result, strings.Repeat("  ", depth)+clip(term.Term, 100), term.Why)
	for _, part := range term.Terms {
		explainTerms(t, part, depth+1)
	}
}
