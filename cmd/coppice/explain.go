package main

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	cmd := &cobra.Command{
		Use:   "explain FILTER [JSON]",
		Short: "Say why a message does or does not match, and how a filter is served",
		Long: `Say how a filter would be served and what looks wrong with it, going by the traffic
that the broker has seen. Given a message, also show the value of each term.

JSON may be XML too, or - to read the message from standard input. With a message,
this works without a broker.`,
		Example: `  coppice explain 'dealy > 30'
  coppice explain 'origin == "SFO" && delay > 30' '{"origin":"SFO","delay":"45"}'
  coppice explain '$header["X-Type"] == "order"' '{}' -H X-Type:order`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 2 {
				return usagef("explain takes a filter and a message, not %d arguments; put single quotes around each", len(args))
			}
			return oneFilter(cmd, args[:min(len(args), 1)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := parseFilterArgument(brokerMayAllow, args[0])
			if err != nil {
				return err
			}
			request, err := explainRequest(env, args, space, headers)
			if err != nil {
				return err
			}
			explanation, err := explainFilter(cmd.Context(), env, f, request)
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
	cmd.Flags().StringVar(&space, "space", "", "go by the traffic and the tree of `events` (the default), objects or bids")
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
	payload := args[1]
	if payload == "-" {
		const most = 32 << 20 // no broker takes more
		read, err := io.ReadAll(io.LimitReader(env.stdin, most+1))
		if err != nil {
			return request, fmt.Errorf("read the message: %w", err)
		}
		payload = string(read)
	}
	if !utf8.ValidString(payload) {
		return request, errors.New("the message is not UTF-8 text; convert it, or give only its headers with -H")
	}
	request.Payload = &payload
	return request, nil
}

// explainFilter asks the broker. If there is none, a message can still be explained here.
func explainFilter(ctx context.Context, env *environment, f *filter.Filter, request wire.ExplainRequest) (wire.Explanation, error) {
	c, err := env.connect(ctx)
	if _, given := wire.Explained(request); given && errors.Is(err, errNoBroker) {
		env.notef("No broker answers, so this goes by the message alone.")
		return seen.New(brokerMayAllow).Explain(f, request)
	}
	if err != nil {
		return wire.Explanation{}, err
	}
	defer c.Close()
	return operator.Explain(ctx, c, request)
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
