package plain

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// spellsFilter reports whether a subject lies beneath the where or the answer subjects, which are served alike.
func spellsFilter(subject string) bool {
	return strings.HasPrefix(subject, wire.WherePrefix) || strings.HasPrefix(subject, wire.AnswerPrefix)
}

// whereID is the same on every node.
func whereID(subject string) string {
	sum := sha256.Sum256([]byte(subject))
	kind, _, _ := strings.Cut(strings.TrimPrefix(subject, "coppice."), ".")
	return kind + "-" + hex.EncodeToString(sum[:10])
}

// A party is one subscriber to a where subject on this node, or all those of another.
type party struct {
	Subscribers
	quota int
	// connection is 0 for another node's.
	connection uint64
	// source is the filter that the subject spells for the party, unless err says why it spells none.
	source string
	err    error
}

// serveWhere keeps one interest for all the subscribers of a where subject. It belongs to one of them, on any node, and
// counts against that user's quota. joined says that this node has a subscriber that was not here before.
func (t *Tracker) serveWhere(s *subject, local []natsd.Subscriber, routes int, joined bool) {
	parties, table, id := t.parties(s.name, local, routes), t.config.Interests, whereID(s.name)
	in := table.Get(id)
	served := func(p party) bool { return p.err == nil && p.source == in.Source }
	if in == nil || !slices.ContainsFunc(parties, served) {
		table.Remove(id)
		var err error
		if in, err = t.admit(id, s.name, parties); in == nil {
			t.refuse(s, err, joined)
			return
		}
	}
	t.watch(s, false)

	var owner *party
	var here Subscribers
	total := 0
	for i, p := range parties {
		if !served(p) {
			reason := "its where subject is in use, and spells another filter over MQTT than over NATS; use percent-escapes"
			if in.Kind == interest.Responder {
				reason = errMute.Error()
			}
			t.config.Server.CutOff(p.connection, reason)
			continue
		}
		total += p.Count
		if owner == nil || p.Payer == in.Payer {
			owner = &parties[i]
		}
		if p.connection != 0 {
			here = Subscribers{Count: here.Count + 1, User: owner.User, Payer: owner.Payer, MQTT: p.MQTT}
		}
	}
	t.report(s, here)
	if in.Subscribers != total || in.Owner != owner.User || in.Payer != owner.Payer {
		table.Update(id, func(in *interest.Interest) {
			in.Subscribers, in.Owner, in.Payer = total, owner.User, owner.Payer
		})
	}
}

var errMute = errors.New("MQTT has no reply subjects, so it cannot answer requests; answer over NATS or WebSocket")

// parties lists this node's first. A node that has subscribers and has not reported yet is taken on trust, unless the
// subject may be a topic's.
func (t *Tracker) parties(subject string, local []natsd.Subscriber, routes int) []party {
	var all []party
	for _, sub := range local {
		login := t.login(sub)
		p := party{Subscribers: Subscribers{Count: 1, User: login.User, Payer: t.payerOf(sub, login), MQTT: sub.Way == natsd.ByMQTT}, quota: login.Quota, connection: sub.Connection}
		if sub.Way == natsd.ByLeaf {
			p.err = wire.CheckNoTopic(subject)
		}
		all = append(all, p)
	}
	reports := t.reports(subject)
	for _, present := range reports {
		if !present.Refused {
			all = append(all, party{Subscribers: present})
		}
	}
	if routes > len(reports) {
		all = append(all, party{Subscribers: Subscribers{Count: routes - len(reports)}, err: wire.CheckNoTopic(subject)})
	}
	for i := range all {
		parse := wire.ParseWhere
		switch answers := wire.IsAnswer(subject); {
		case answers && all[i].MQTT:
			all[i].err = errMute
		case answers:
			parse = wire.ParseAnswer
		case all[i].MQTT:
			parse = wire.ParseTopic
		}
		if all[i].err == nil {
			all[i].source, all[i].err = parse(subject)
		}
	}
	return all
}

func (t *Tracker) login(sub natsd.Subscriber) Login {
	if t.config.Login == nil {
		return Login{}
	}
	return t.config.Login(sub.Connection)
}

// payerOf returns who is charged for what a subscription costs: its login, or else its connection.
func (t *Tracker) payerOf(sub natsd.Subscriber, login Login) string {
	if login.User != "" {
		return login.User
	}
	return fmt.Sprint(t.config.Server.Name(), " ", sub.Connection)
}

// admit adds the interest for the first party that may have it. Failing that, it returns the reason of the first.
func (t *Tracker) admit(id, subject string, parties []party) (_ *interest.Interest, refusal error) {
	var in *interest.Interest
	var broken error
	compiled := false
	for i, p := range parties {
		if p.err != nil {
			refusal = cmp.Or(refusal, p.err)
			continue
		}
		if !compiled || p.source != parties[i-1].source {
			spec := interest.Spec{ID: id, Kind: interest.Where, Space: wire.Events, Source: p.source, Subject: subject, Subscribers: p.Count}
			if wire.IsAnswer(subject) {
				spec.Kind, spec.Space, spec.Local = interest.Responder, wire.Answers, true
			}
			in, broken = interest.Compile(spec, t.config.Limits)
			compiled = true
		}
		err := broken
		if err == nil {
			in.Owner, in.Payer = p.User, p.Payer
			err = t.config.Interests.Add(in, t.config.MaxInterests, p.quota)
		}
		if err == nil {
			return in, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

func (t *Tracker) refuse(s *subject, reason error, joined bool) {
	t.watch(s, true)
	t.report(s, Subscribers{Refused: s.local > 0})
	if joined {
		t.config.Log.Warn("refused a where subject", "subject", wire.HeaderValue(s.name), "reason", wire.HeaderValue(reason.Error()))
		t.config.Sorters[wire.Events].Refuse(s.name, reason.Error())
	}
}

// guardWildcard ends the subscriptions of confined users to a where, watch or answer subject with a wildcard. It would show them the
// filters of others and, in a queue group, take their messages. No NATS permission can forbid just a wildcard.
func (t *Tracker) guardWildcard(s *subject, local []natsd.Subscriber) {
	const reason = "only an admin may use a wildcard beneath coppice.where, coppice.watch or coppice.answer; write %2A and %3E for the signs themselves"
	t.watch(s, t.config.Login != nil)
	for _, sub := range local {
		if login := t.login(sub); sub.Way != natsd.ByLeaf && login.Confined && t.config.Server.Revoke(sub, reason) {
			t.config.Log.Warn("refused a wildcard", "subject", wire.HeaderValue(s.name), "user", login.User, "reason", reason)
		}
	}
}
