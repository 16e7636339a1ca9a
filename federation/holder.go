package federation

import (
	"errors"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// offDuty reports whether an error says that no node in reach runs the feeds just now.
func offDuty(err error) bool {
	refusal, is := errors.AsType[*wire.Error](err)
	return is && refusal.Code == node.ErrOffDuty.Code
}

// joinCluster takes the other nodes' messages.
func (e *engine) joinCluster() error {
	e.hub = &tap.Hub{Conn: e.nodes, Node: e.node.Name, Take: e.takeTapped, Gap: func(reason string) {
		e.mu.Lock()
		defer e.unlock()
		e.gapAtOrigin(reason)
	}}
	sub, err := e.hub.Listen()
	if err != nil {
		return err
	}
	e.workers.Go(func() { e.hub.Run(e.ctx, sub) })
	return e.nodes.Flush()
}
