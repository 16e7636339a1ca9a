package main

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func init() { register(newWatchCommand) }

// shapeFlags say what is to be sent of a view's records.
type shapeFlags struct {
	fields  []string
	countBy string
}

func (f *shapeFlags) add(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().Var((*fieldsFlag)(&f.fields), "select", "send only `FIELD` and the key; repeat it for more")
	cmd.Flags().StringVar(&f.countBy, "count-by", "", "give the number of records for each value of `FIELD`")
}

func (f *shapeFlags) options() []client.WatchOption {
	return []client.WatchOption{client.Fields(f.fields...), client.CountBy(f.countBy), client.AsJSON()}
}

func newWatchCommand(env *environment) *cobra.Command {
	var shape shapeFlags
	var limit readLimit
	var rate float64
	cmd := &cobra.Command{
		Use:   "watch NAME [FILTER]",
		Short: "Print the records of a view that match, and then what enters, changes and leaves",
		Long: `Print one line of JSON for each event: an enter for each record that matches now, then
ready, and then enter, update and leave as they happen. After a reset, forget every
record: another snapshot follows. "subscribed" appears on standard error once the watch is in effect.`,
		Example: `  coppice watch ships 'SOG > 10'
  coppice watch ships 'distance(LAT, LON, 40.6892, -74.0445) < 3000' --select LAT --select LON --rate 1
  coppice watch ships --count-by VesselType`,
		Args: viewAndFilter,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(limit.check(cmd.Flags()), checkSelected(shape.fields)); err != nil {
				return err
			}
			if cmd.Flags().Changed("rate") && (!(rate > 0) || math.IsInf(rate, 0)) {
				return usagef("--rate %v should be events a second for each key, as in 10 or 0.5", rate)
			}
			ctx := cmd.Context()
			return env.withClient(ctx, func(c *client.Client) error {
				w, err := c.Watch(ctx, args[0], filterAfterName(args), append(shape.options(), client.KeyRate(rate))...)
				if err != nil {
					return interestRefusal(err)
				}
				for _, warning := range w.Warnings() {
					env.notef("warning: %s", warning)
				}
				env.notef("subscribed")
				out := env.newPayloadPrinter(ctx, false)
				return readAll(ctx, env, limit, w.Next, out.printEvent, out.Flush)
			})
		},
	}
	shape.add(cmd)
	cmd.Flags().Float64Var(&rate, "rate", 0, "merge each key's changes, to send at most `N` a second")
	limit.addLimits(cmd.Flags(), "event")
	return cmd
}

// A printedEvent has the record in one of Record, Text and Base64.
type printedEvent struct {
	Event  client.EventKind `json:"event,omitempty"`
	Key    json.RawMessage  `json:"key,omitempty"`
	Reason string           `json:"reason,omitempty"`
	Record json.RawMessage  `json:"record,omitempty"`
	Text   *string          `json:"text,omitempty"`
	Base64 []byte           `json:"base64,omitempty"`
}

func (p *payloadPrinter) printEvent(e client.Event) error {
	line := printedEvent{Event: e.Kind, Key: json.RawMessage(e.Key), Reason: e.Reason}
	if len(e.Payload) > 0 {
		line.Record, line.Text, line.Base64 = spellPayload(e.Payload)
	}
	return p.encode(line)
}
