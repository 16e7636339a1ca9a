package odn

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const (
	// usageDelay gathers reads into one write and one report.
	usageDelay = 200 * time.Millisecond
	usageBatch = 100
	// maxUsers bounds the sites whose usage of one object is kept.
	maxUsers = 1024
)

// usage is what one site does with an object. It holds totals, so a report may be repeated.
type usage struct {
	// Version is the one that the site holds whole, or 0.
	Version uint64 `json:"version,omitempty"`
	Reads   uint64 `json:"reads,omitempty"`
}

type usageReport struct {
	Name string `json:"name"`
	usage
}

func (e *entry) usage() usage {
	u := usage{Reads: e.Reads}
	if e.Whole != nil {
		u.Version = e.Whole.Version
	}
	return u
}

// countRead notes a read. It is stored a moment later, so a crash can lose the last few. a.mu is held.
func (a *agent) countRead(e *entry) {
	e.Reads++
	e.unsaved, a.unreported[e] = true, true
	a.metrics.reads.Inc()
	loop.Ring(a.report)
}

// reportUsage stores counts of reads, and tells each home of them and of replicas. Each home has one
// report under way at most, so one that is slow to reach delays no other.
func (a *agent) reportUsage() {
	busy := map[string]bool{} // guarded by a.mu
	for {
		select {
		case <-a.report:
			loop.Sleep(a.ctx, usageDelay, nil)
		case <-a.ctx.Done():
			return
		}
		a.mu.Lock()
		for home, batch := range a.dueReports(busy) {
			busy[home] = true
			a.spawn(func() {
				if a.sendUsage(home, batch) != nil {
					loop.Sleep(a.ctx, lastRetry, a.topology().Changed())
				}
				a.mu.Lock()
				defer a.mu.Unlock()
				delete(busy, home)
				loop.Ring(a.report)
			})
		}
		a.mu.Unlock()
	}
}

func (a *agent) dueReports(busy map[string]bool) map[string][]usageReport {
	due, topology := map[string][]usageReport{}, a.topology()
	for e := range a.unreported {
		if e.unsaved && a.update(e, func(*record) {}) != nil {
			continue
		}
		switch home := e.id.Site; {
		case home == a.site || e.usage() == e.Reported:
			delete(a.unreported, e)
		case !busy[home] && len(due[home]) < usageBatch && topology.Instance(home) != "":
			due[home] = append(due[home], usageReport{e.id.Name, e.usage()})
		}
	}
	return due
}

func (a *agent) sendUsage(home string, batch []usageReport) error {
	if _, err := usageCall.Ask(a.ctx, a.mesh, home, batch); err != nil {
		return err
	}
	for _, report := range batch {
		a.mu.Lock()
		e := a.entries[manifest.ID{Site: home, Name: report.Name}]
		err := a.update(e, func(r *record) { r.Reported = report.usage })
		a.unreported[e] = true // it may have changed back while the report was on its way
		a.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) takeUsage(_ context.Context, from string, batch []usageReport) (wire.Empty, error) {
	if len(batch) > usageBatch {
		return wire.Empty{}, fmt.Errorf("a report holds at most %d objects", usageBatch)
	}
	for _, report := range batch {
		if err := a.noteUsage(from, report); err != nil {
			return wire.Empty{}, err
		}
	}
	return wire.Empty{}, nil
}

func (a *agent) noteUsage(from string, report usageReport) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.entries[manifest.ID{Site: a.site, Name: report.Name}]
	if e == nil {
		return nil
	}
	old, known := e.Usage[from]
	if !known && len(e.Usage) >= maxUsers {
		return nil
	}
	return a.update(e, func(r *record) {
		r.Usage = map[string]usage{}
		maps.Copy(r.Usage, e.Usage)
		r.Usage[from] = usage{Version: report.Version, Reads: max(old.Reads, report.Reads)}
	})
}
