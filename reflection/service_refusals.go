package reflection

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// secondThought is how long a subscription that only looks wrong is left before it is refused. It may be the other half
// of an MQTT subscription, a cover on its way out, or a stream that is made just before its named channel.
const secondThought = time.Second

// A notice is a refusal that the plain subscribers of a subject are due, or have had.
type notice struct {
	since time.Time
	// joined is that of the sorter's Listeners, when they were last told.
	joined uint64
}

// tell tells the subscribers of each subject that is not served, once, and again when another joins them. It reports
// whether some are still to be told.
func (k *keeper) tell(plain map[string]sorter.Listeners, paths map[string]string, now time.Time) (waiting bool) {
	told, reasons := map[string]notice{}, map[string]string{}
	for subject, listeners := range plain {
		reason, wait := k.refusalOf(subject, paths[subject], plain)
		if reason == "" {
			continue
		}
		n, known := k.told[subject]
		if !known {
			n.since = now
		}
		reasons[subject] = reason
		if now.Sub(n.since) < wait {
			waiting = true
		} else if n.joined != listeners.Joined {
			if n.joined = listeners.Joined; k.leading.Load() {
				k.log.Warn("refused a subscription to a channel", "subject", wire.HeaderValue(subject), "reason", wire.HeaderValue(reason))
				k.sorter.Refuse(noticeSubject(subject), wire.HeaderValue(wire.Clip(subject, 300)+" is not served: "+reason))
			}
		}
		told[subject] = n
	}
	k.told = told
	if present := k.refusals.Load(); present == nil || !maps.Equal(*present, reasons) {
		k.refusals.Store(&reasons)
	}
	return waiting
}

// refusalOf says why a subject is not served, if it is not, and how long to wait before saying so.
func (k *keeper) refusalOf(subject, path string, plain map[string]sorter.Listeners) (reason string, wait time.Duration) {
	if err := k.refused[path]; err != nil {
		return fmt.Sprintf("%v; subscribe to %sFILTER, or to a named channel (coppice tree name)", err, wire.WherePrefix), 0
	}
	if _, wellSpelled := wire.ChannelPath(k.name, subject); wellSpelled || plain[subject+".>"].Subscribers > 0 {
		return "", 0
	}
	// These stop at a channel, count on its depth, or name a sorter.
	if strings.HasPrefix(subject, wire.Root(k.name)+".") && (wire.MayBeCover(subject) || strings.ContainsAny(lastToken(subject), "=_")) {
		return "a channel may come to split, and its last token changes; end its path with .> and nothing else", secondThought
	}
	name, named := strings.CutPrefix(subject, wire.NamedPrefix)
	if named && k.names != nil && !strings.ContainsAny(name, "*>") && k.names.all()[name].filter == nil {
		return noSuchName(name), secondThought
	}
	return "", 0
}

// noticeSubject returns a subject without wildcards that a subscription matches.
func noticeSubject(subscription string) string {
	tokens := strings.Split(subscription, ".")
	for i, token := range tokens {
		if token == "*" || token == ">" {
			tokens[i] = "_"
		}
	}
	return strings.Join(tokens, ".")
}

// plainStatus counts the plain subscribers that are served, and lists for an admin the subjects, the refused first.
func (sp *space) plainStatus(caller access.Caller) (subscribers int, subjects []operator.PlainSubject) {
	const mostListed = 50
	plain, refusals := sp.sorter.Plain(), map[string]string{}
	if known := sp.refusals.Load(); known != nil {
		refusals = *known
	}
	for subject, listeners := range plain {
		if plain[subject+".>"].Subscribers > 0 {
			continue // the other half of an MQTT subscription
		}
		if refusals[subject] == "" {
			subscribers += listeners.Subscribers
		}
		if caller.Is(access.Admin) {
			subjects = append(subjects, operator.PlainSubject{Subject: wire.Clip(subject, 300), Subscribers: listeners.Subscribers, Refused: refusals[subject]})
		}
	}
	slices.SortFunc(subjects, func(a, b operator.PlainSubject) int {
		return cmp.Or(cmp.Compare(min(len(b.Refused), 1), min(len(a.Refused), 1)), b.Subscribers-a.Subscribers, cmp.Compare(a.Subject, b.Subject))
	})
	return subscribers, subjects[:min(len(subjects), mostListed)]
}
