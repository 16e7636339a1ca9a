package access

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// attach adds the leaf node connection that Config.Attach asks for. Over every such connection of Coppice's account, only
// Coppice's subjects cross, and those that the config names.
func (p *Policy) attach(setup *natsd.Setup) error {
	if p.config.Attach != "" {
		urls, err := parseAttach(p.config.Attach)
		if err != nil {
			return err
		}
		setup.Attach(urls)
	}
	p.attached = setup.Attached()
	if !p.attached && len(p.config.Shared) > 0 {
		return errors.New("share names subjects of an attached NATS, and there is none: add attach, or remove share")
	}
	if !p.attached {
		return nil
	}
	caller, found := p.Caller(Attached)
	if !found {
		return fmt.Errorf("the clients of the attached NATS have no roles: list them under users, as the one user %q", Attached)
	}
	named := slices.Concat([]string{"coppice.>"}, p.config.Sources, p.config.Shared)
	crossing := natsd.Crossing{Inward: append(slices.Clone(named), discovery), Outward: named}
	if p.clustered {
		crossing.Queued = []string{wire.Ask}
	}
	crossing.NotInward, crossing.NotOutward = p.fence(caller)
	setup.LetCross(crossing)
	return nil
}

func parseAttach(list string) ([]*url.URL, error) {
	var urls []*url.URL
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || !slices.Contains([]string{"nats", "nats-leaf", "leaf", "tls", "ws", "wss"}, u.Scheme) {
			return nil, fmt.Errorf("cannot attach to %q: give the URL of a NATS server's leafnodes port, such as nats://HOST:7422", natsd.Redact(text))
		}
		urls = append(urls, u)
	}
	return urls, nil
}

// fence returns which of those must not cross inward and outward, if the clients beyond are to act as caller.
func (p *Policy) fence(caller Caller) (imports, exports []string) {
	imports = slices.Concat(private, outputs, []string{links, relayed, wire.Inbox + ".*"})
	exports = slices.Concat(private, []string{links, relayed, wire.APIPrefix + ">", wire.AdminPrefix + ">", wire.ConfirmPrefix + ">", wire.Inbox + ".*",
		wire.TakePrefix + ">", wire.ReplyPrefix + ">"}, entrances)
	if p.clustered { // every node would take each message in
		imports = append(imports, wire.Inbox, wire.Credit)
	}
	if p.config.Retained { // or the relay would ask for the acknowledgements of the other NATS's own JetStream
		imports = append(imports, RelayedAcks)
	}
	if caller.Is(Admin) {
		return imports, exports
	}
	imports = append(imports, discovery, "$JS.>", "$KV.>", "$O.>", "$MQTT.>")
	exports = append(exports, "$JS.>", "$KV.>", "$O.>", "$MQTT.>", wire.RepliesPrefix+">", wire.DurablePrefix+">", wire.DeadPrefix+">")
	for _, user := range append(slices.Sorted(maps.Keys(p.callers)), "") {
		if user != Attached {
			imports, exports = append(imports, wire.TakeSubject(user, ">")), append(exports, wire.Delivery(user, ">"))
		}
	}
	if !caller.Is(Publisher) {
		imports = append(imports, entrances...)
	}
	if !caller.Is(Subscriber) || caller.Bound != nil {
		exports = append(exports, shared...)
	}
	return imports, exports
}

// checkSources refuses a source that would hear the broker's own output, or a message that another source hears too.
func checkSources(sources []string) error {
	for i, source := range sources {
		if !isPattern(source) {
			return fmt.Errorf("--from %q is not a subject: write it like orders.> or orders.*.created", source)
		}
		if hit := overlapping(source, append([]string{discovery, "$NRG.>"}, governed...)); hit != "" {
			return fmt.Errorf("--from %q would loop: it takes in %s, where the broker itself publishes; begin it with a word of your own, such as orders.>", source, hit)
		}
		if hit := overlapping(source, sources[:i]); hit != "" {
			return fmt.Errorf("--from %q and --from %q overlap, so some messages would be sorted twice: keep the wider one", hit, source)
		}
	}
	return nil
}

func isPattern(subject string) bool {
	return natsd.ValidSubject(subject) && !strings.ContainsAny(subject, " \t\r\n") && len(subject) <= wire.MaxWhere
}

func checkShared(subjects []string) error {
	for _, subject := range subjects {
		if !isPattern(subject) {
			return fmt.Errorf("share has %q, which is not a subject: write it like audit.> or prices.*.eu", subject)
		}
	}
	return nil
}
