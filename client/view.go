package client

import (
	"context"
	"slices"

	"github.com/coppice-mq/coppice/internal/wire"
)

// AddView makes a view. Adding one that is there already, with the same settings, does nothing.
func (c *Client) AddView(ctx context.Context, v View) (info ViewInfo, err error) {
	request := struct {
		View
		wire.Start
	}{v, v.From.wire()}
	err = c.Call(ctx, wire.ViewAddSubject, request, &info)
	return info, err
}

// UpdateView changes a view's quota, or accepts what it has lost.
func (c *Client) UpdateView(ctx context.Context, change ViewChange) (info ViewInfo, err error) {
	err = c.Call(ctx, wire.ViewUpdateSubject, change, &info)
	return info, err
}

// RemoveView deletes a view with all its records, and ends its watches.
func (c *Client) RemoveView(ctx context.Context, name string) error {
	return c.Call(ctx, wire.ViewRemoveSubject, wire.ViewQuery{Name: name}, nil)
}

// Views lists the site's views, by name.
func (c *Client) Views(ctx context.Context) ([]ViewInfo, error) {
	return allPages(func(offset int) ([]ViewInfo, int, error) {
		var page ViewList
		err := c.Call(ctx, wire.ViewListSubject, wire.ViewQuery{Offset: offset}, &page)
		return page.Views, page.Total, err
	})
}

// DeleteRecords deletes the records of a view that match a filter, and returns their number.
func (c *Client) DeleteRecords(ctx context.Context, view, filter string) (uint64, error) {
	var deleted wire.Counted
	err := c.Call(ctx, wire.ViewDeleteSubject, wire.ViewDelete{Name: view, Filter: filter}, &deleted)
	return deleted.Count, err
}

// An Incomplete is the error of an answer from a view that may lack records, or have old ones.
type Incomplete struct{ Reason string }

func (e *Incomplete) Error() string { return e.Reason }

// Get calls each with every record of a view that matches a filter, all as of one instant after the call began. It
// returns the broker's doubts, as Watch.Warnings does, and each's first error, or an *Incomplete after the last record.
func (c *Client) Get(ctx context.Context, view, filter string, each func(Event) error, options ...WatchOption) (warnings []string, err error) {
	w, err := c.Watch(ctx, view, filter, append(slices.Clip(options), func(w *Watch) {
		w.request.Once, w.onEvent, w.kept = true, nil, nil
	})...)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for incomplete := error(nil); err == nil; {
		var e Event
		switch e, err = w.Next(ctx); {
		case err != nil:
		case e.Kind == Ready:
			return w.Warnings(), incomplete
		case e.Kind == Warning:
			incomplete = &Incomplete{e.Reason}
		default:
			err = each(e)
		}
	}
	return w.Warnings(), err
}
