package odn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

// The calls that sites make of each other. All travel behind feeds.
var (
	changesCall   = mesh.Call[changesRequest, changesReply]{Name: "obj.changes", Class: mesh.Bulk, Timeout: peerTimeout}
	manifestsCall = mesh.Call[[]manifest.ID, manifestsReply]{Name: "obj.manifests", Class: mesh.Bulk, Timeout: peerTimeout}
	pieceCall     = mesh.Call[pieceRequest, []byte]{Name: "obj.piece", Class: mesh.Bulk, Timeout: peerTimeout}
	usageCall     = mesh.Call[[]usageReport, wire.Empty]{Name: "obj.usage", Class: mesh.Bulk, Timeout: peerTimeout}
	newsCall      = mesh.Call[[][]byte, wire.Empty]{Name: "obj.news", Class: mesh.Bulk, Timeout: peerTimeout}
)

const (
	// pageBytes keeps an answer small enough to cross a link that is often cut.
	pageBytes = 16 << 10
	// longPoll is how long a question about changes is left open when there are none.
	longPoll = 5 * time.Minute
	// peerTimeout bounds a request to a site whose links stay up but which never answers.
	peerTimeout = 2 * longPoll
)

// changesRequest asks what has changed in the asker's groups since a cursor that the answerer gave.
type changesRequest struct {
	Follows []manifest.Selector `json:"follows,omitempty"`
	cursor
}

type cursor struct {
	Epoch string `json:"epoch,omitempty"`
	After uint64 `json:"after,omitempty"`
}

type changesReply struct {
	Offers []offer `json:"offers,omitempty"`
	cursor
}

type offer struct {
	manifest.ID
	manifest.Edition
}

// manifestsReply answers the first Answered of a list of IDs, leaving out those that it cannot give.
type manifestsReply struct {
	Manifests [][]byte `json:"manifests"`
	Answered  int      `json:"answered"`
}

func (s *service) servePeers() {
	changesCall.Answer(s.mesh, node.OnDuty(s.agents, (*agent).changesSince))
	manifestsCall.Answer(s.mesh, node.OnDuty(s.agents, (*agent).manifests))
	usageCall.Answer(s.mesh, node.OnDuty(s.agents, (*agent).takeUsage))
	newsCall.Answer(s.mesh, node.OnDuty(s.agents, (*agent).takeNews))
	pieceCall.Answer(s.mesh, node.OnDuty(s.agents, (*agent).piece))
}

// topology has the sites and paths that are open to objects.
func (a *agent) topology() *mesh.Topology { return a.mesh.Topology().For(mesh.Objects) }

// shows reports whether an entry's home, and every link on the way to a site, let it through. a.mu is held.
func (a *agent) shows(e *entry, to string) bool {
	path := a.topology().Path(a.site, to)
	keptFrom := func(site string) bool { return a.keeps(e.id.Site, site) || a.keeps(e.id.About, site) }
	if path == nil || !a.trusts(e.Latest) || slices.ContainsFunc(path[1:], keptFrom) {
		return false
	}
	for i := range len(path) - 1 {
		if see := a.rule(path[i], path[i+1]).see; see != nil && !matches(see, a.describe(e.Latest, wire.ObjectRemote)) {
			return false
		}
	}
	return true
}

// rule returns what a site's configuration says of its link to a neighbour. a.mu is held.
func (a *agent) rule(site, neighbour string) linkRule {
	raw := a.topology().Attribute(site, advertKey)
	switch ad := a.plan.advert(site); {
	case site == a.site:
		return a.own.rule(neighbour)
	case len(ad.raw) > 0 || len(raw) == 0:
		return ad.rule(neighbour)
	}
	// The site has only just come into reach, and the plan is a moment behind.
	ad, _ := readAdvert(raw, nil)
	return ad.rule(neighbour)
}

// changesSince answers once there is something to offer. Beside what a site follows, it is offered its
// own objects, in case it was restored from a backup, and the labels that others give them.
func (a *agent) changesSince(ctx context.Context, from string, request changesRequest) (changesReply, error) {
	if len(request.Follows) > maxFollows {
		return changesReply{}, fmt.Errorf("a site follows at most %d things", maxFollows)
	}
	ctx, cancel := context.WithTimeout(ctx, longPoll)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()
	reply := changesReply{cursor: cursor{Epoch: a.epoch}}
	if request.Epoch == a.epoch {
		reply.After = request.After
	}
	for {
		a.mu.Lock()
		if a.topology().Instance(from) == "" {
			a.mu.Unlock()
			return reply, errors.New("there is no path back yet")
		}
		size, news := 0, a.news
		a.byChange.AscendGreaterOrEqual(&entry{change: reply.After + 1}, func(e *entry) bool {
			reply.After = e.change
			if (e.id.Site == from || e.id.About == from || a.concerns(e, request.Follows...)) && a.shows(e, from) {
				reply.Offers = append(reply.Offers, offer{e.id, e.Latest.Edition()})
				size += len(e.id.Name) + len(e.id.Site) + 80
			}
			return size < pageBytes
		})
		a.mu.Unlock()
		if size > 0 || !loop.Sleep(ctx, longPoll, news) {
			return reply, nil
		}
	}
}

func (a *agent) manifests(_ context.Context, from string, ids []manifest.ID) (reply manifestsReply, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for size := 0; reply.Answered < len(ids) && size < pageBytes; reply.Answered++ {
		if e := a.entries[ids[reply.Answered]]; e != nil && a.shows(e, from) {
			reply.Manifests = append(reply.Manifests, e.Latest.Bytes())
			size += len(e.Latest.Bytes())
		}
	}
	return reply, nil
}
