package main

import (
	"context"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func init() { register(newRejectedCommand) }

func newRejectedCommand(env *environment) *cobra.Command {
	var payloads bool
	cmd := &cobra.Command{
		Use:   "rejected",
		Short: "Show the messages that could not be sorted, and why",
		Long: `Show the rejected messages that a broker with --retain has kept, oldest first. Without
--retain they can only be watched as they happen, on the subject coppice.rejected.`,
		Example: `  coppice rejected
  coppice rejected --payloads > to-mend.txt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printKept(cmd.Context(), env, payloads, (*client.Client).Rejected)
		},
	}
	cmd.Flags().BoolVar(&payloads, "payloads", false, "print only the payloads, one a line")
	return cmd
}

func newInterestDeadCommand(env *environment) *cobra.Command {
	var name client.DurableName
	var payloads bool
	cmd := &cobra.Command{
		Use:   "dead NAME",
		Short: "Show the messages that workers terminated, or never acknowledged",
		Example: `  coppice interest dead billing
  coppice interest dead billing --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name.Name = args[0]
			return printKept(cmd.Context(), env, payloads, func(c *client.Client, ctx context.Context, after uint64) ([]client.Kept, error) {
				return c.DeadLetters(ctx, name, after)
			})
		},
	}
	cmd.Flags().BoolVar(&payloads, "payloads", false, "print only the payloads, one a line")
	addOwnerFlag(cmd.Flags(), &name.Owner)
	return cmd
}

// printKept prints every page of kept messages, one message a line.
func printKept(ctx context.Context, env *environment, payloads bool,
	page func(*client.Client, context.Context, uint64) ([]client.Kept, error),
) error {
	c, err := env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	out := env.newPayloadPrinter(ctx, false)
	out.types.broker = c
	for after := uint64(0); ; {
		messages, err := page(c, ctx, after)
		if len(messages) == 0 {
			if err == nil && after == 0 {
				env.notef("there are none")
			}
			return err
		}
		for _, m := range messages {
			after = m.Sequence
			if m.Size > len(m.Payload) {
				env.notef("warning: message %d has %d bytes, and is cut short here", m.Sequence, m.Size)
			}
			if err := printOneKept(out, m, payloads); err != nil {
				return err
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
}

func printOneKept(out *payloadPrinter, m client.Kept, payloadOnly bool) error {
	if payloadOnly {
		return out.print(m.Payload, printedMessage{Headers: m.Header})
	}
	if !out.json {
		_, err := out.WriteString(m.Time.UTC().Format(time.RFC3339) + "  " + harmless(m.Reason) + "  " + harmless(clip(string(m.Payload), 200)) + "\n")
		return err
	}
	line := struct {
		Sequence uint64    `json:"sequence"`
		Time     time.Time `json:"time"`
		Reason   string    `json:"reason"`
		printedMessage
	}{m.Sequence, m.Time, m.Reason, printedMessage{Headers: m.Header}}
	if utf8.Valid(m.Payload) {
		line.Text = new(string(m.Payload))
	} else {
		line.Base64 = m.Payload
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(line)
}
