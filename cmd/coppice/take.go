package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func init() { register(newTakeCommand) }

const (
	// takeAhead is how many jobs are fetched at a time. It is few, since no other taker can have them meanwhile.
	takeAhead = 16
	// readerTime is how long a pipe's reader has to read a line, before the command stops waiting for it.
	readerTime = 2 * time.Second
)

type takeCommand struct {
	readLimit
	env   *environment
	queue client.DurableName
	raw   bool
	types protoTypes
}

func newTakeCommand(env *environment) *cobra.Command {
	t := &takeCommand{env: env}
	cmd := &cobra.Command{
		Use:   "take NAME [FILTER]",
		Short: "Print the jobs of a queue that match a filter, sharing them with its other takers",
		Long: `Print the payload of each job, one a line, and acknowledge it once it is written. No
other taker gets that job. "subscribed" appears on standard error once the queue is found.`,
		Example: `  coppice interest add jobs 'type == "job"' --queue
  coppice take jobs 'city == "Cork" && weight < 10'
  coppice take jobs --count 1`,
		Args: func(cmd *cobra.Command, args []string) error { return nameAndFilter(cmd, args, "queue", "interest ls") },
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(t.check(cmd.Flags()), t.types.load()); err != nil {
				return err
			}
			t.queue.Name = args[0]
			return env.withClient(cmd.Context(), func(c *client.Client) error { return t.run(cmd.Context(), c, filterAfterName(args)) })
		},
	}
	cmd.Flags().SortFlags = false
	t.addLimits(cmd.Flags(), "job")
	cmd.Flags().BoolVar(&t.raw, "raw", false, "print each payload's bytes as they are, line breaks and all")
	cmd.Flags().StringVar(&t.queue.Owner, "owner", "", "take from `USER`'s queue, if several have that name")
	t.types.addFlags(cmd.Flags())
	return cmd
}

func (t *takeCommand) run(ctx context.Context, c *client.Client, filter string) error {
	taker, err := c.Take(ctx, t.queue, filter)
	if err != nil {
		return interestRefusal(err)
	}
	defer taker.Close()
	out := t.env.newPayloadPrinter(ctx, t.raw)
	out.types, t.types.broker = &t.types, c
	t.env.notef("subscribed")

	var written []client.Job
	flush := func() error {
		done := written
		written = nil
		if err := taker.Ack(context.WithoutCancel(ctx), done...); err != nil {
			return fmt.Errorf("a job that was printed may go to another taker too: %w", err)
		}
		return nil
	}
	// What lies unread in a pipe is lost if the reader ends, as head does. But some readers begin only when this command has ended.
	awaitRead, taken := pipeOf(t.env.stdout), 0
	write := func(job client.Job) error {
		err := cmp.Or(out.print(job.Payload, printedMessage{Headers: job.Header}), out.Flush())
		if err == nil && awaitRead != nil {
			var read bool
			if read, err = awaitRead(min(readerTime, time.Until(job.Until)/takeAhead/2)); !read {
				awaitRead = nil
			}
		}
		if err != nil {
			_ = taker.Retry(context.WithoutCancel(ctx), job, 0) // otherwise it comes back when its time is up
			return fmt.Errorf("write a job: %w; it and the rest stay in the queue", err)
		}
		written, taken = append(written, job), taken+1
		return nil
	}
	return readAll(ctx, t.env, t.readLimit, func(ctx context.Context) (client.Job, error) {
		if taker.Ahead = takeAhead; t.count > 0 {
			taker.Ahead = min(takeAhead, t.count-taken) // what is fetched and not printed would use up a delivery
		}
		return taker.Next(ctx)
	}, write, flush)
}
