package reflection_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/reflection"
)

// depots is a policy that keeps a channel for each depot named in the config, whether or not anyone subscribes.
type depots struct {
	Names []string `yaml:"names"`
}

func (*depots) Name() string { return "depots" }

func (d *depots) Tune(decode func(any) error) error { return decode(d) }

// Plan may ask for the same thing every time: a plan that would change nothing is ignored.
func (d *depots) Plan(context.Context, *reflection.View) (*hierarchy.Plan, error) {
	depot, err := filter.ParseField("depot")
	if err != nil || len(d.Names) == 0 {
		return nil, err
	}
	var names []filter.Value
	for _, name := range d.Names {
		names = append(names, filter.StringValue(name))
	}
	return &hierarchy.Plan{Root: hierarchy.ByValue(depot, names...), Reason: "a channel for each depot"}, nil
}

func ExamplePolicy() {
	ctx := context.Background()
	b, err := broker.Start(ctx, broker.Config{
		Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler),
		Reflection: reflection.Config{
			Custom: []func(space string) reflection.Policy{func(space string) reflection.Policy {
				if space != "events" {
					return nil
				}
				return &depots{}
			}},
			Policies: map[string]reflection.Settings{"depots": {"names": []string{"Cork", "Sligo"}}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	c, err := client.Connect(b.URL())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	var tree client.Tree
	for ; err == nil && tree.Version == 0; time.Sleep(10 * time.Millisecond) {
		tree, err = c.Tree(ctx, client.TreeRequest{})
	}
	for _, channel := range tree.Channels {
		fmt.Printf("%-22s holds %s\n", channel.Subject, channel.Filter)
	}
	// Output:
	// coppice.ch             holds true
	// coppice.ch.depot=Cork  holds depot == "Cork"
	// coppice.ch.depot=Sligo holds depot == "Sligo"
	// coppice.ch.depot=other holds depot not in ["Cork", "Sligo"]
	// coppice.ch.depot=none  holds depot == nil
}
