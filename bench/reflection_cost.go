package main

import (
	"context"
	"fmt"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/reflection"
)

func init() {
	register("cost", "the constants of the cost model, for reflection.cost in the config", benchCost)
}

const (
	costGroups = 50
	costLevels = 6
	// With this many lanes above the groups, more channels carry traffic than the server remembers.
	costLanes = 100
)

// A costTree is a policy that holds the tree to a fixed shape: levels of lanes, and then the groups.
type costTree struct {
	Levels int `yaml:"levels"`
	Lanes  int `yaml:"lanes"`
}

func (*costTree) Name() string { return "fixed" }

func (t *costTree) Tune(decode func(any) error) error { return decode(t) }

func (t *costTree) Plan(_ context.Context, v *reflection.View) (*hierarchy.Plan, error) {
	if v.Own() != nil || t.Levels == 0 {
		return nil, nil
	}
	var root *hierarchy.Split
	for level := range t.Levels {
		name, branches := fmt.Sprint("lane", level), t.Lanes
		if level == 0 {
			name, branches = "group", costGroups
		}
		field, err := filter.ParseField(name)
		if err != nil {
			return nil, err
		}
		values := make([]filter.Value, branches)
		for i := range values {
			values[i] = filter.IntValue(int64(i))
		}
		above := hierarchy.ByValue(field, values...)
		above.Next, root = root, above
	}
	return &hierarchy.Plan{Root: root}, nil
}

// costLoad gives every message the same number of subscribers.
func costLoad(matches int) (load crowdLoad) {
	const messages = 2 * costGroups * costLanes
	for i := range messages {
		load.payloads = append(load.payloads, fmt.Appendf(nil,
			`{"group":%d,"lane1":%d,"lane2":0,"lane3":0,"lane4":0,"lane5":0,"sent":"2026-03-01T09:30:00Z"}`, i%costGroups, i/costGroups%costLanes))
		load.matches = append(load.matches, matches)
	}
	for i := range costGroups * matches {
		load.filters, load.due = append(load.filters, fmt.Sprint("group == ", i/matches)), append(load.due, messages/costGroups)
	}
	return load
}

// benchCost solves the model from the broker's CPU time for a message in seven set-ups.
func benchCost(ctx context.Context) error {
	const few, some, many = 2, 6, crowdConnections
	flat, deep, warm, cold := costTree{}, costTree{costLevels, 1}, costTree{2, 1}, costTree{2, costLanes}
	setups := []struct {
		tree            costTree
		matches, passes int
	}{{flat, 0, 8}, {deep, 0, 8}, {flat, many, 1}, {warm, few, 4}, {warm, many, 1}, {warm, some, 2}, {cold, some, 2}}
	var contenders []func() (float64, error)
	for _, setup := range setups {
		c, err := startCrowd(ctx, costLoad(setup.matches), 1, fmt.Sprintf(
			"reflection: {check_after: 1h, policies: {filters: {off: true}, traffic: {off: true}, fixed: {levels: %d, lanes: %d}}}",
			setup.tree.Levels, setup.tree.Lanes))
		if err != nil {
			return err
		}
		defer c.close()
		if _, err := c.settle(ctx); err != nil {
			return err
		}
		contenders = append(contenders, func() (float64, error) {
			micros, err := c.cost(ctx, 5*setup.passes)
			return 1000 * micros, err
		})
	}
	ns, err := inTurns(5, contenders...)
	if err != nil {
		return err
	}
	fmt.Printf("nanoseconds a message: %.0f\n", ns)
	message, level, delivery := ns[0], (ns[1]-ns[0])/costLevels, (ns[4]-ns[3])/(many-few)
	private, channel := (ns[2]-message)/many-delivery, ns[3]-message-2*level-few*delivery
	// A small difference of large times can drown in noise, but a channel's publish does all that a private one does.
	channel = max(channel, private)
	fmt.Printf("at best, %d subscribers of one warm channel take %.2f of the CPU time of private subjects\n", many, ns[4]/ns[2])
	fmt.Printf("one publish on a private subject takes %.0f ns; in those units:\n", private)
	fmt.Printf("cost: {message: %.2f, level: %.2f, delivery: %.2f, channel: %.2f, cold_channel: %.2f}\n",
		message/private, max(level, 0)/private, delivery/private, channel/private, (channel+max(ns[6]-ns[5], 0))/private)
	return nil
}
