package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/reflection"
)

func init() { register(newDemoCommand) }

// demoView has the jobs that are open, which each is for ten seconds.
var demoView = client.View{Name: "jobs", Key: []string{"job_id"}, Expire: client.Duration(10 * time.Second), Local: true}

// A demo is a broker, a firm that publishes jobs to it, and the couriers who are on duty.
type demo struct {
	env          *environment
	listen, http string
	duration     time.Duration
	sites        bool

	broker *broker.Broker
	firm   *demoFirm
	// branches lists the other sites' addresses, a line each.
	branches string
	// shown is the last version of the tree that was printed, where the output is not a terminal.
	shown *uint64
}

func newDemoCommand(env *environment) *cobra.Command {
	d := &demo{env: env}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a real broker grow its tree for couriers who come and go",
		Long: `Run a real broker on free ports, publish made-up courier jobs to it, and let two crowds
of couriers take turns. Each subscribes to the jobs that it could do, and the tree follows
them. Each also takes its own jobs from a queue. Every delivery is checked. Open the
console's address to see it drawn. With --sites the broker is one of three linked sites
that share feeds, objects and a market. Ctrl-C stops it, and nothing is left on disk.`,
		Example: `  coppice demo
  coppice demo --sites
  coppice demo --listen 127.0.0.1:4222 --for 1m`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return d.run(cmd.Context()) },
	}
	cmd.Flags().StringVar(&d.listen, "listen", "127.0.0.1:0", "the `HOST:PORT` for NATS clients; port 0 picks a free one")
	cmd.Flags().StringVar(&d.http, "http", "127.0.0.1:0", "the `HOST:PORT` for the console")
	lengthVar(cmd.Flags(), &d.duration, "for", 0, "stop after this `time`, such as 30s")
	cmd.Flags().BoolVar(&d.sites, "sites", false, "run three linked sites, with feeds, objects and a market")
	return cmd
}

// config is the default but for its clock, which runs fast enough to watch, its vocabulary, and the retention that a view and a queue need.
func (d *demo) config() broker.Config {
	return broker.Config{
		Listen: d.listen, HTTP: d.http, Retain: time.Minute, Retention: broker.RetentionConfig{Sync: "interval"},
		Log: slog.New(slog.NewTextHandler(d.env.stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Reflection: reflection.Config{
			Limits: reflection.Limits{RewritesPerMinute: 60}, CheckAfter: 2 * time.Second,
			Policies: map[string]reflection.Settings{"filters": {"settle": "500ms", "prune_after": "3s"}, "traffic": {"depth": 1}},
			Vocabulary: reflection.Vocabulary{
				{Name: "under_10_kg", Means: "weight < 10", Description: "fits a bicycle"},
				{Name: "express", Means: "days <= 2", Description: "due within two days"},
				{Name: "rush", Means: "hours <= 2", Description: "due within two hours"},
			},
		},
	}
}

func (d *demo) run(interrupted context.Context) (err error) {
	if d.duration < 0 {
		return usagef("--for %v cannot be negative", d.duration)
	}
	ctx, config := interrupted, d.config()
	if d.sites {
		config.Site = demoHome
	}
	if d.broker, err = broker.Start(ctx, config); err != nil {
		return err
	}
	defer d.broker.Close()
	if d.sites {
		var sites *demoSites
		if sites, ctx, err = startDemoSites(ctx, d.broker, config); err != nil {
			return err
		}
		defer sites.close()
		d.branches = sites.addresses
	}
	if d.firm, err = newDemoFirm(d.broker.URL()); err != nil {
		return err
	}
	defer d.firm.close()
	if _, err := d.firm.office.AddView(ctx, demoView); err != nil {
		return err
	}
	if _, err := d.firm.office.AddDurable(ctx, demoQueue); err != nil {
		return err
	}
	d.env.notef("%s", d.addresses())

	end := time.Now().Add(d.duration)
	for tick, ticks := 0, time.Tick(demoTick); err == nil && (d.duration == 0 || time.Now().Before(end)); tick++ {
		if err = d.firm.step(ctx, tick); err == nil && tick%5 == 0 {
			err = d.show(ctx)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if interrupted.Err() != nil { // Ctrl-C is how the demo ends
		err = nil
	}
	d.env.notef("%s", d.firm.score())
	if err == nil && d.firm.faults.Load() > 0 {
		return errors.New("some deliveries were wrong, which is a fault in Coppice; please report it")
	}
	return err
}

func (d *demo) addresses() string {
	return fmt.Sprintf("broker   %s\nconsole  %s%s\njoin in  coppice sub -s %[1]s 'city == \"Cork\" && weight < 10'\n"+
		"a view   coppice watch -s %[1]s jobs 'hours <= 2' --count-by city\n"+
		"a queue  coppice take -s %[1]s jobs 'country == \"ES\"' --count 3",
		d.broker.URL(), d.broker.HTTPURL(), d.branches)
}

// show redraws a terminal. Elsewhere it prints each new tree, once.
func (d *demo) show(ctx context.Context) error {
	tree, err := d.firm.office.Tree(ctx, client.TreeRequest{Brief: true})
	if err != nil {
		return err
	}
	live := isTerminal(d.env.stdout) && !d.env.json
	if !live && d.shown != nil && *d.shown == tree.Version {
		return nil
	}
	d.shown = &tree.Version
	if d.env.json {
		return d.env.printJSON(tree)
	}
	history, err := operator.History(ctx, d.firm.office, "")
	if err != nil {
		return err
	}
	var text bytes.Buffer
	page := &environment{stdout: &text, stderr: io.Discard}
	if live {
		page.printf("%s\n%s\n\n", d.addresses(), d.firm.score())
	}
	page.printf("%s\n", d.firm.caption)
	if n := len(history.Rewrites); n > 0 {
		last := history.Rewrites[n-1]
		page.printf("Last rewrite: %s.\n", last.Reason)
	}
	if err := printTree(page, demoBusy(tree), false); err != nil {
		return err
	}
	if live {
		d.redraw(text.String())
	} else {
		d.env.printf("%s\n", &text)
	}
	return nil
}

// demoBusy drops the channels that no job takes, to leave room on the screen for the rest.
func demoBusy(tree client.Tree) client.Tree {
	var kept []client.Channel
	for _, c := range tree.Channels {
		if c.Depth == 0 || c.Share > 0 {
			kept = append(kept, c)
		}
	}
	tree.Channels = kept
	return tree
}

// redraw writes over the last page, as much of it as fits, so that the screen neither scrolls nor flickers.
func (d *demo) redraw(page string) {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	width, height, err := term.GetSize(int(d.env.stdout.(*os.File).Fd()))
	if err != nil || width < 10 || height < 3 {
		width, height = 80, 24
	}
	lines := strings.Split(strings.TrimRight(page, "\n"), "\n")
	if len(lines) >= height {
		lines = append(lines[:height-2], "…")
	}
	screen := home
	for _, line := range lines {
		screen += clip(line, width-1) + clearLine + "\n"
	}
	_, _ = io.WriteString(d.env.stdout, screen+clearBelow) // a terminal that has gone sends a signal
}
