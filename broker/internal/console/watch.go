package console

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// refillEvery is the least time for which a snapshot stands before another is taken to fill a table.
const refillEvery = time.Second

// watch watches a view as the user, and streams the changes to its table for as long as the page reads them.
func (c *console) watch(w http.ResponseWriter, r *http.Request, user login, wish Wish) error {
	conn, err := c.connectAs(user)
	if err != nil {
		return err
	}
	defer conn.Close()

	rows := newTable(c.node.Limits)
	var watch *client.Watch
	var begunAt time.Time
	begin := func() (err error) {
		// A page drops this request at the next keystroke. Only the reply names the watch to end, so wait for it.
		ctx, cancel := context.WithTimeout(c.running, requestTimeout)
		defer cancel()
		begunAt = time.Now()
		if watch, err = conn.Watch(ctx, wish.View, wish.Filter, client.KeyRate(float64(time.Second/frameEvery))); err == nil {
			rows.apply(client.Event{Kind: client.Reset})
			rows.frame.Warnings = watch.Warnings()
		}
		return err
	}
	if err := begin(); err != nil {
		return err
	}
	stream(c, w, r, user, func(due time.Time) (TableFrame, bool, error) {
		// A large view's snapshots are kept to a tenth of the time.
		if rows.starved() && time.Since(rows.readyAt) > max(refillEvery, 10*rows.readyAt.Sub(begunAt)) {
			watch.Close()
			if err := begin(); err != nil {
				return TableFrame{}, false, err
			}
		}
		ctx, cancel := context.WithDeadline(r.Context(), due)
		defer cancel()
		for ctx.Err() == nil {
			event, err := watch.Next(ctx)
			if err == nil {
				rows.apply(event)
			} else if !errors.Is(err, ctx.Err()) {
				return TableFrame{}, false, err
			}
		}
		frame, news := rows.take()
		return frame, news, nil
	})
	return nil
}

// connectAs opens a client within the process that logs in to NATS as the user, so the server itself holds it to their rights.
func (c *console) connectAs(user login) (*client.Client, error) {
	name, secret := user.credentials()
	options := []nats.Option{
		nats.Name("console"), nats.InProcessServer(c.node.Conn.Opts.InProcessServer), nats.NoReconnect(), nats.Timeout(requestTimeout),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), nats.UserInfo(name, secret),
	}
	if !c.node.Policy().Named() {
		options = append(options, nats.Token(secret))
	}
	conn, err := client.Connect("", options...)
	if err != nil {
		return nil, wire.Errorf(wire.CodeUnavailable, "%v", err)
	}
	return conn, nil
}
