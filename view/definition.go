package view

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
	"github.com/coppice-mq/coppice/view/internal/watch"
)

const (
	format = 1
	// definitionKey is where a view's stream has its definition, among the metadata. JetStream takes 128 KiB of that.
	definitionKey   = "coppice.view"
	definitionBytes = 120 << 10

	mostName      = 64
	mostKeyFields = 8
	leastExpire   = 10 * time.Millisecond

	// The kinds under which views and watches stand in the table of interests.
	kindView  interest.Kind = "view"
	kindWatch interest.Kind = "watch"
)

// A definition is all that is stored of a view but its pages. Its JSON is part of the stored format.
type definition struct {
	client.View
	ID      string    `json:"id"`
	Owner   string    `json:"owner,omitempty"`
	Created time.Time `json:"created"`
	// After is the sequence of the retained stream after which it began, and Began the start that was asked for, if any.
	After uint64 `json:"after"`
	Began string `json:"began,omitempty"`
}

func (svc *service) readDefinitions(ctx context.Context) ([]definition, error) {
	names, err := svc.node.Store.Names(ctx)
	if err != nil {
		return nil, err
	}
	var all []definition
	for _, name := range names {
		if !strings.HasPrefix(name, wire.ViewStreamPrefix) {
			continue
		}
		js, found, err := svc.node.Store.Existing(ctx, name, format)
		if err != nil {
			return nil, err
		}
		if !found {
			continue
		}
		var d definition
		if err := json.Unmarshal([]byte(js.CachedInfo().Config.Metadata[definitionKey]), &d); err != nil || wire.ViewStreamPrefix+d.Name != name {
			return nil, fmt.Errorf("stream %s does not define its view; restore a backup, or remove the stream", name)
		}
		all = append(all, d)
	}
	return all, nil
}

// storeDefinition makes a view's stream, or changes the one that it has.
func (svc *service) storeDefinition(ctx context.Context, d definition) error {
	text, err := wire.Encode(d)
	if err != nil {
		return err
	}
	if len(text) > definitionBytes {
		return wire.Errorf(wire.CodeBadRequest, "the view's filters and fields have %d bytes together, and may have %d; shorten them", len(text), definitionBytes)
	}
	_, err = svc.node.Store.Stream(ctx, jetstream.StreamConfig{
		Name: wire.ViewStreamPrefix + d.Name, Description: "A view of Coppice's", Subjects: []string{journalPrefix + d.Name + ".*"},
		AllowAtomicPublish: true, Metadata: map[string]string{definitionKey: string(text)},
	}, format)
	return err
}

// rulesOf parses a view's filters and fields.
func (svc *service) rulesOf(v client.View, limits filter.Limits) (rules table.Rules, err error) {
	rules = table.Rules{Expire: time.Duration(v.Expire), Remember: svc.retained.Length(), Limits: limits, Quota: svc.quotaOf(v)}
	if err := wire.CheckName(v.Name); err != nil {
		return rules, err
	}
	switch {
	case len(v.Key) == 0 || len(v.Key) > mostKeyFields:
		return rules, wire.Errorf(wire.CodeBadRequest, "a view needs a key of 1 to %d fields, such as --key id", mostKeyFields)
	case v.Expire != 0 && rules.Expire < leastExpire:
		return rules, wire.Errorf(wire.CodeBadRequest, "expire is %v; it must be at least %v", v.Expire, leastExpire)
	}
	if rules.Filter, err = limits.Parse(cmp.Or(v.Filter, "true")); err != nil {
		return rules, err
	}
	if v.Delete != "" {
		if rules.Delete, err = limits.Parse(v.Delete); err != nil {
			return rules, fmt.Errorf("delete: %w", err)
		}
	}
	for _, spelled := range v.Key {
		field, err := parseField("key", spelled)
		if err != nil {
			return rules, err
		}
		if slices.Contains(rules.Key, field) {
			return rules, wire.Errorf(wire.CodeBadRequest, "the key has %s twice", field)
		}
		rules.Key = append(rules.Key, field)
	}
	if v.Order != "" {
		rules.Order, err = parseField("order", v.Order)
	}
	if slices.Contains(rules.Key, rules.Order) {
		err = wire.Errorf(wire.CodeBadRequest, "%s is in the key, so it never rises for one key and no record would change; order by a time or a version", rules.Order)
	}
	return rules, err
}

func (svc *service) quotaOf(v client.View) table.Quota {
	return table.Quota{Keys: v.MaxKeys, Bytes: v.MaxBytes, RecordBytes: svc.node.Server.MaxPayload() - watch.HeaderRoom}
}

func parseField(setting, spelled string) (filter.Field, error) {
	field, err := filter.ParseField(spelled)
	if err != nil {
		return field, wire.Errorf(wire.CodeBadRequest, "%s: %q is not a field: %v", setting, wire.Clip(spelled, 200), err)
	}
	return field, nil
}

// interestOf makes a view's entry in the table of interests, by which it gathers at other sites as a durable interest does.
func (svc *service) interestOf(d definition, rules table.Rules) (*interest.Interest, error) {
	source := rules.Filter.String()
	if source != "true" { // any new value of a bucket's key ends the record that it had
		source = fmt.Sprintf("(%s) || $header[%q] != nil", rules.Filter.Canonical(), wire.HeaderBucketKey)
		if rules.Delete != nil {
			source += " || (" + rules.Delete.Canonical() + ")"
		}
	}
	spec := interest.Spec{
		ID: d.ID, Kind: kindView, Space: wire.Durables, Source: source, Owner: d.Owner, Name: d.Name, Subscribers: 1,
		Local: d.Local, Terms: wire.Terms{Delay: wire.Duration(d.Delay), Price: d.Price},
	}
	return interest.Compile(spec, svc.node.Limits.Again())
}

// runStages puts an interest before the broker's other parts. They see it as if it were a filter that names some fields
// too, so that they warn of a field which they have never seen.
func (svc *service) runStages(ctx context.Context, in *interest.Interest, source string, fields []string, reply *wire.Declared) error {
	shown := *in
	if f, err := svc.node.Limits.Parse(source); err == nil {
		source = "(" + f.Canonical() + ")"
		for _, field := range fields {
			if field != "" {
				source += " && " + field + " != nil"
			}
		}
		if f, err = svc.node.Limits.Parse(source); err == nil { // or it is near a limit, and is shown as it is
			shown.Source, shown.Filter = source, f
		}
	}
	return svc.node.Interests.RunStages(ctx, &shown, reply)
}
