package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/records"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { register(newGrepCommand) }

type grepCommand struct {
	inputs
	headers    []string
	count, raw bool
	typed      typedInputs
	stream     streamFlags

	filter  *filter.Filter
	header  filter.Header
	out     *payloadPrinter
	matches int
	first   []byte // the first record, by which to explain an empty result
}

func newGrepCommand(env *environment) *cobra.Command {
	g := &grepCommand{inputs: inputs{env: env}}
	cmd := &cobra.Command{
		Use:   "grep FILTER [FILE...]",
		Short: "Print the records of files, or the messages of a stream, that match a filter, with no broker",
		Long: `Print each record that matches a filter, one a line. It reads what pub reads and
matches as the broker does. The exit status is 0 whether or not anything matches,
and 1 if a record is bad.

With --stream it searches a JetStream stream or a bucket on any NATS, which the
connection flags or the nats context name. It changes nothing there.`,
		Example: `  coppice grep 'origin == "SFO" && delay > 30' flights.jsonl
  coppice grep --count "state = 'CA'" airports.csv
  coppice grep --element job 'job.weight < 10' jobs.xml.gz
  coppice grep 'total > 100' --stream ORDERS --since 7d
  coppice grep --proto shop.proto -H 'Content-Type: application/protobuf; proto=shop.Order' 'total > 100' *.pb`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return oneFilter(cmd, args)
			}
			return g.run(cmd.Context(), args[0], args[1:])
		},
	}
	cmd.Flags().BoolVarP(&g.count, "count", "c", false, "print only the number of matches")
	cmd.Flags().StringArrayVarP(&g.headers, "header", "H", nil, "match as if each record had the header `NAME:VALUE`")
	cmd.Flags().BoolVar(&g.raw, "raw", false, "print each record's bytes unchanged, line breaks and all")
	g.stream.add(cmd.Flags())
	g.typed.types.addFlags(cmd.Flags())
	g.addFlags(cmd.Flags())
	cmd.Flags().SortFlags = false
	return cmd
}

func (g *grepCommand) run(ctx context.Context, src string, files []string) error {
	err := g.typed.prepare(g.headers, files, g.options.Format)
	if err != nil {
		return err
	}
	g.header = filter.NewHeader(g.typed.header)
	if g.filter, err = parseFilterArgument(filter.Limits{PayloadBytes: g.options.MaxRecord, Types: g.typed.types.local}, src); err != nil {
		return err
	}
	g.out = g.env.newPayloadPrinter(ctx, g.raw)
	g.out.types, g.out.decodes = &g.typed.types, true
	if wanted, err := g.stream.wanted(files); err != nil {
		return err
	} else if wanted {
		return g.searchStream(ctx)
	}
	if err := cmp.Or(g.check(files), g.checkType()); err != nil {
		return err
	}
	g.beforeRead = g.out.Flush

	err = g.typed.each(ctx, &g.inputs, files, func(name string, record records.Record, _ bool) error { return g.match(name, record) })
	if g.count && err == nil {
		_, err = fmt.Fprintln(g.out, g.matches)
	}
	if g.matches == 0 && g.first != nil {
		g.explainEmptyResult(g.message(g.first))
	}
	return errors.Join(cmp.Or(err, g.out.Flush()), g.skipped())
}

// checkType refuses to search files of Protobuf whose type is not at hand, where no field would ever match.
func (g *grepCommand) checkType() error {
	types, name := g.typed.types.local, g.typed.media.Proto
	switch {
	case name == "" && types != nil:
		return usagef("a file does not say which type it holds; add -H 'Content-Type: application/protobuf; proto=PACKAGE.TYPE'")
	case name != "" && types.Find(name) == nil:
		return usageError{protofile.NotFound(types.Files(), name)}
	}
	return nil
}

func (g *grepCommand) message(payload []byte) filter.Message {
	return filter.Message{Subject: wire.Inbox, Header: g.header, Payload: payload, Time: time.Now()}
}

func (g *grepCommand) match(name string, record records.Record) error {
	matched, err := g.filter.Match(g.message(record.Data))
	if err != nil {
		return &records.BadRecord{Name: name, Line: record.Line, Reason: err.Error()}
	}
	if g.first == nil {
		g.first = bytes.Clone(record.Data)
	}
	if !matched {
		return nil
	}
	g.matches++
	if g.count {
		return nil
	}
	if g.out.terminal && g.out.Buffered() == 0 {
		g.clearProgress()
	}
	return g.out.print(record.Data, printedMessage{File: name, Line: record.Line, unlisted: g.header})
}

// explainEmptyResult tells of the terms that could not be decided, since a
// misspelt field or a number held as text looks just like having no matches.
func (g *grepCommand) explainEmptyResult(first filter.Message) {
	explanation, err := g.filter.Explain(first)
	if err != nil {
		return
	}
	var visit func(filter.Explanation)
	visit = func(e filter.Explanation) {
		if len(e.Terms) == 0 && e.Result == filter.Unknown {
			g.env.notef("note: nothing matched; in the first record, %s is unknown: %s", clip(e.Term, 80), e.Why)
		}
		for _, term := range e.Terms {
			visit(term)
		}
	}
	visit(explanation)
}
