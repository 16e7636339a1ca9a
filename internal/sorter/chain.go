package sorter

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
)

// A Chain is the publisher interceptors of a broker, which end in its sorter. Its zero value is empty, and it can be
// changed while messages pass.
type Chain struct {
	mu    sync.Mutex
	links atomic.Pointer[[]*link]
}

type link struct {
	name      string
	intercept interceptors.Publisher
}

// Add puts an interceptor at the end of the chain until remove is called. The name appears in the reason for a rejection.
func (c *Chain) Add(name string, intercept interceptors.Publisher) (remove func()) {
	added := &link{name, intercept}
	c.edit(func(links []*link) []*link { return append(links, added) })
	return func() {
		c.edit(func(links []*link) []*link {
			return slices.DeleteFunc(links, func(l *link) bool { return l == added })
		})
	}
}

func (c *Chain) edit(change func([]*link) []*link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var links []*link
	if old := c.links.Load(); old != nil {
		links = slices.Clone(*old)
	}
	links = change(links)
	c.links.Store(&links)
}

// Intercept passes a message through the chain, and stops at the first error.
func (c *Chain) Intercept(m *filter.Message) error {
	if links := c.links.Load(); links != nil {
		taken := m.Time
		defer func() { m.Time = taken }() // or a replay could not agree
		for _, l := range *links {
			if err := l.run(m); err != nil {
				return fmt.Errorf("interceptor %s: %w", l.name, err)
			}
		}
	}
	return nil
}

func (l *link) run(m *filter.Message) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return l.intercept(m)
}
