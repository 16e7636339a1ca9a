// Package view keeps the latest record for each key of the retained messages, and serves watches: the records that match
// a filter, and then what enters, changes and leaves.
//
// Package broker runs it. A program gives it a [Config], and uses views with package client.
package view

import (
	"cmp"
	"context"
	"errors"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Config bounds the views, which the lease holder keeps in memory. Each setting that is 0 has its default.
type Config struct {
	// Max bounds the site's views: 100. PerUser bounds those of a user who is no admin: 4.
	Max     int `yaml:"max"`
	PerUser int `yaml:"per_user"`
	// QuotaKeys and QuotaBytes are a view's quota unless it asks for another, and the most that any user but an admin may
	// ask for: 5,000,000 and 1 GiB.
	QuotaKeys  int64     `yaml:"quota_keys"`
	QuotaBytes wire.Size `yaml:"quota_bytes"`
}

// Check reports a setting that cannot work.
func (c Config) Check() error {
	if c.Max < 0 || c.PerUser < 0 || c.QuotaKeys < 0 || c.QuotaBytes < 0 {
		return errors.New("a limit under views is negative; leave it out to get its default")
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Max, c.PerUser = cmp.Or(c.Max, 100), cmp.Or(c.PerUser, 4)
	c.QuotaKeys, c.QuotaBytes = cmp.Or(c.QuotaKeys, 5_000_000), cmp.Or(c.QuotaBytes, 1<<30)
	return c
}

// A service is one node's part in the views.
type service struct {
	Config
	node         *node.Node
	retained     node.Retained
	maxInterests int
	keeper       *node.Duty[*keeper]
}

// Start is how package broker runs this part. Where nothing is retained, retained is nil and every request is refused.
// Views and watches count against maxInterests.
func Start(n *node.Node, retained node.Retained, config Config, maxInterests int) error {
	if retained == nil {
		return startOff(n)
	}
	svc := &service{Config: config.withDefaults(), node: n, retained: retained, maxInterests: maxInterests}
	d := node.AddDuty(n, node.Work[*keeper]{Name: "the views", Run: svc.keep})
	d.Serve("views", "Add, change, list and remove views",
		node.HandleOnDuty(d, wire.ViewAddSubject, access.Subscriber, (*keeper).add),
		node.HandleOnDuty(d, wire.ViewUpdateSubject, access.Subscriber, (*keeper).update),
		node.HandleOnDuty(d, wire.ViewRemoveSubject, access.Subscriber, (*keeper).remove),
		node.HandleOnDuty(d, wire.ViewListSubject, access.Subscriber, (*keeper).list),
		node.HandleOnDuty(d, wire.ViewDeleteSubject, access.Subscriber, (*keeper).deleteRecords))
	d.Serve("watches", "Declare and change watches",
		node.HandleOnDuty(d, wire.WatchDeclareSubject, access.Subscriber, (*keeper).declareWatch),
		node.HandleOnDuty(d, wire.WatchStartSubject, access.Subscriber, (*keeper).startWatch),
		node.HandleOnDuty(d, wire.WatchChangeSubject, access.Subscriber, (*keeper).changeWatch))
	// These have room of their own, since the others wait for a view that is behind.
	d.Serve("watch-leases", "Renew and end watches",
		node.HandleOnDuty(d, wire.WatchRenewSubject, access.Subscriber, (*keeper).renewWatches).AtMost(interest.RenewBytes),
		node.HandleOnDuty(d, wire.WatchEndSubject, access.Subscriber, (*keeper).endWatch))
	svc.keeper = d
	n.OnRights(func() {
		if k, running := d.Current(); running {
			k.followRights()
		}
	})
	if n.Cluster != nil {
		pendingCall.Answer(n.Cluster, svc.answerPending)
	}
	svc.report()
	return nil
}

var errOff = wire.Errorf(wire.CodeBadRequest, "this broker keeps no messages, so it has no views; start it with --retain, as in --retain 1h")

func startOff(n *node.Node) error {
	n.Chore("the refusal of watches", func(ctx context.Context, ready func()) error {
		defer n.Subjects.OnWatch(func(subject string, present plain.Watchers) {
			if present.Count > 0 {
				n.Sorters[wire.Events].Refuse(subject, errOff.Description)
			}
		})()
		ready()
		<-ctx.Done()
		return nil
	})
	var endpoints []node.Endpoint
	for _, subject := range []string{
		wire.ViewAddSubject, wire.ViewUpdateSubject, wire.ViewRemoveSubject, wire.ViewListSubject, wire.ViewDeleteSubject,
		wire.WatchDeclareSubject, wire.WatchStartSubject, wire.WatchChangeSubject, wire.WatchRenewSubject, wire.WatchEndSubject,
	} {
		endpoints = append(endpoints, node.HandleRaw(subject, access.Subscriber, func(context.Context, access.Caller, []byte) (any, error) {
			return nil, errOff
		}))
	}
	return n.Serve("views", "Refuse what needs --retain", endpoints...)
}
