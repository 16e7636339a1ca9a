package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxGreeting = 4 << 10
	// nameGrace is how long the rest of the mesh gets to notice that a
	// restarted site's former self has gone, before its name counts as taken.
	nameGrace = 3 * time.Second
)

var (
	errRedundant = errors.New("the two sites are linked already")
	errSelf      = errors.New("dialled itself; take its own address out of its peers")
	helloSubject = regexp.MustCompile(`^(` + regexp.QuoteMeta(wire.LinkPrefix) + `([\w%-]{1,200})\.(\w{1,32})\.)hello$`)
)

// greeting is the dialler's hello and the answer to it. It stays JSON in every
// version of the protocol, so that sites can always tell each other theirs.
type greeting struct {
	Version  int    `json:"version"`
	Site     string `json:"site"`
	Instance string `json:"instance"`
	// Dial tells one dialler's peers apart, counting from 1.
	Dial      int    `json:"dial,omitempty"`
	Cap       int64  `json:"cap,omitempty"`
	Refused   string `json:"refused,omitempty"`
	Redundant bool   `json:"redundant,omitempty"`
	Times     bool   `json:"times,omitempty"`
}

func (m *Mesh) greeting(shape Shape) greeting {
	return greeting{Version: Version, Site: m.Site(), Instance: m.Topology().Instance(m.Site()), Cap: shape.Cap, Times: true}
}

func (g greeting) encode() []byte {
	data, _ := json.Marshal(g) // strings and numbers always encode
	return data
}

func readGreeting(data []byte) (greeting, error) {
	var g greeting
	if len(data) > maxGreeting || json.Unmarshal(data, &g) != nil {
		return greeting{}, errors.New("the greeting is malformed; is the other end a Coppice broker?")
	}
	switch {
	case g.Refused != "":
		return g, fmt.Errorf("refused by the peer: %s", printable(g.Refused))
	case g.Version != Version:
		return g, fmt.Errorf("link protocol versions %d and %d differ; upgrade the older site", g.Version, Version)
	case g.Instance == "" || len(g.Instance) > maxNameBytes || g.Cap < 0 || g.Cap > 0 && g.Cap < MinCap:
		return g, errors.New("the greeting is malformed: its instance or cap is out of range")
	}
	return g, checkName(g.Site)
}

// accept answers one hello and, if the link is admitted, runs it to its end.
func (m *Mesh) accept(ctx context.Context, nc *nats.Conn, hello *nats.Msg) {
	// The answer's subjects are made from this one, and NATS closes a connection that uses a bad subject.
	parts := helloSubject.FindStringSubmatch(hello.Subject)
	if parts == nil {
		m.refused("", errors.New("a greeting came on a malformed subject"))
		return
	}
	base, token, id := parts[1], parts[2], parts[3]
	peer, err := readGreeting(hello.Data)
	if err == nil && token != wire.SiteToken(peer.Site) {
		err = fmt.Errorf("site %q greeted on a subject that is not its own", peer.Site)
	}
	shape := m.config.Shape(peer.Site).with(Shape{Cap: peer.Cap})
	answer := m.greeting(shape)
	link := m.newLink(ctx, id, peer, shape, pipe{nc: nc, in: base + "up", out: base + "down"})
	defer link.cancel(nil)
	if err == nil {
		var sub *nats.Subscription
		if sub, err = nc.Subscribe(link.pipe.in, link.receive); err == nil {
			defer func() { _ = sub.Unsubscribe() }() // fails only once the connection is closed
			err = m.admit(ctx, link)
		}
	}
	if err != nil {
		answer.Refused, answer.Redundant = err.Error(), errors.Is(err, errRedundant)
		if !answer.Redundant && ctx.Err() == nil {
			m.refused(peer.Site, err)
		}
	}
	if sendErr := nc.Publish(link.pipe.out, answer.encode()); sendErr != nil {
		link.Close(sendErr)
	}
	if err == nil {
		link.run()
	}
}

// admit makes link the one link to its site, or says why it cannot be.
func (m *Mesh) admit(ctx context.Context, link *Link) error {
	self := m.greeting(Shape{})
	switch {
	case link.peer.Instance == self.Instance:
		return fmt.Errorf("site %q %w", self.Site, errSelf)
	case link.Site() == self.Site:
		return nameTaken(self.Site)
	}
	grace := time.NewTimer(nameGrace)
	defer grace.Stop()
	for {
		rival, view := m.install(link)
		if view == nil {
			return nil
		}
		if rival != nil {
			if err := contest(ctx, link, rival); err != nil {
				return err
			}
			continue
		}
		select {
		case <-view.Changed():
		case <-grace.C:
			return nameTaken(link.Site())
		case <-ctx.Done():
			return errStopped
		}
	}
}

// install adds the link and returns nothing, unless its site's name is in use.
// Then it returns the view that says so, and the link that has the name, if any.
func (m *Mesh) install(link *Link) (*Link, *Topology) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rival := m.links[link.Site()]; rival != nil && rival.Err() != nil {
		m.remove(rival)
	}
	view, rival := m.Topology(), m.links[link.Site()]
	if holder := view.Instance(link.Site()); rival != nil || holder != "" && holder != link.peer.Instance {
		return rival, view
	}
	m.links[link.Site()] = link
	link.history = m.history(link.Site())
	m.announce()
	for _, r := range m.Topology().records {
		if r != m.own {
			link.flood(m.shownTo(link.Site(), r))
		}
	}
	m.log.Info("link up", "peer", link.Site())
	return nil, nil
}

// contest decides between a new link and the rival that holds its site's name.
// It returns nil once the rival is dead.
func contest(ctx context.Context, link, rival *Link) error {
	same := link.peer.Instance == rival.peer.Instance
	switch {
	case same && link.peer.Dial != 0 && link.peer.Dial == rival.peer.Dial:
		// A dialler redials only after it has given its last link up.
		rival.Close(errors.New("replaced by a new link from the same site"))
		return nil
	case same && link.dial != 0:
		// Both ends dialled at once and each admitted the other. Both keep the lesser id.
		if link.id > rival.id {
			return errRedundant
		}
		rival.Close(errRedundant)
		return nil
	}
	select {
	case <-rival.Done():
		return nil
	case <-ctx.Done():
		return errStopped
	case <-rival.challenge():
		if same {
			return errRedundant
		}
		return nameTaken(link.Site())
	}
}

func nameTaken(site string) error {
	return fmt.Errorf("duplicate site name: two sites are named %q; give each its own name with --site", site)
}

// printable makes a peer's words fit for a log line or a terminal.
func printable(s string) string {
	const most = 400
	return strings.Map(func(r rune) rune {
		if r < ' ' || 0x7f <= r && r < 0xa0 {
			return ' '
		}
		return r
	}, s[:min(len(s), most)])
}
