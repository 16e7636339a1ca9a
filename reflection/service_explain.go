package reflection

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/region"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// warn adds to the reply to a declaration what looks wrong with its filter.
func (s *service) warn(_ context.Context, in *interest.Interest, reply *wire.Declared) error {
	sp, f := s.spaces[spaceOf(in)], in.Filter
	var bound *filter.Filter
	if in.Bound != "" {
		var err error
		if bound, err = s.node.Limits.Again().Parse(in.Bound); err != nil {
			return err
		}
		if f, err = s.node.Limits.Again().Parse(in.Source); err != nil {
			return err
		}
	}
	sp.drawSoon()
	reply.Warnings = append(reply.Warnings, sp.catalogue(bound).Warnings(f)...)
	return nil
}

func (s *service) explain(_ context.Context, caller access.Caller, request wire.ExplainRequest) (wire.Explanation, error) {
	sp, err := s.space(request.Space)
	if err != nil {
		return wire.Explanation{}, err
	}
	f, err := s.node.Limits.Parse(request.Filter)
	if err != nil {
		return wire.Explanation{}, err
	}
	sp.drawSoon()
	var failure error
	if sp.name == wire.Events {
		failure = s.applyRules(&request)
	}
	e, err := sp.catalogue(caller.Bound).Explain(f, request)
	if err != nil {
		return e, err
	}
	if failure != nil {
		e.Warnings = append(e.Warnings, "this message would be rejected: "+failure.Error())
	}
	samples, _ := sp.traffic.latest()
	e.Sample = tallySamples(f, within(caller.Bound, samples))
	m, given := wire.Explained(request)
	if caller.Bound != nil {
		e.Served = "on its own subject, within the filter that bounds your user: " + wire.Clip(caller.Bound.String(), 2000)
		if visible, _ := caller.Bound.Truth(m); given && visible != filter.True {
			e.Warnings = append(e.Warnings, "this message lies beyond the filter that bounds your user, so you would not get it")
		}
		return e, nil
	}
	tree, err := sp.treeFor(caller)
	if err != nil {
		return e, err
	}
	// Where a message lands, and whether a filter has a cover, would let a caller test a guess at another's values.
	discreet := !caller.Is(access.Admin) && tree.HasPrivate()
	if leaf, err := tree.Locator(s.node.Limits)(m); given && err == nil && discreet {
		e.Channel = sp.subject(publicPath(tree, tree.Path(leaf)))
	} else if given && err == nil {
		e.Channel = sp.subject(tree.Path(leaf))
	}
	if discreet {
		e.Served = "on its own subject or, for a Go client, through a cover; only an admin is told which"
		return e, nil
	}
	paths, _ := tree.Cover(f)
	for _, path := range paths {
		e.Cover = append(e.Cover, wire.Beneath(sp.name, path))
	}
	_, offered := tree.Offer(f)
	e.Served = served(tree, f, offered, sp.settings.Load().fields)
	return e, nil
}

// applyRules treats a request's message as the door would, and says why it fails a schema. One that was delivered keeps its type.
func (s *service) applyRules(request *wire.ExplainRequest) error {
	m, given := wire.Explained(*request)
	if !given {
		return nil
	}
	rules := s.node.Door.Rules()
	if m.Header.Get(filter.HeaderContentType) == "" {
		m.Header = rules.Label(m)
		request.Headers = m.Header.Map()
	}
	return rules.Check(m)
}

// tallySamples tries a filter on as many samples as there is time for, newest first.
func tallySamples(f *filter.Filter, samples []Sample) *wire.Verdicts {
	counts, start := map[filter.Truth]int{}, time.Now()
	for i := len(samples) - 1; i >= 0 && time.Since(start) < 250*time.Millisecond; i-- {
		if truth, err := f.Truth(samples[i].Message); err == nil {
			counts[truth]++
		}
	}
	if len(counts) == 0 {
		return nil
	}
	return &wire.Verdicts{True: counts[filter.True], False: counts[filter.False], Unknown: counts[filter.Unknown]}
}

func served(tree *hierarchy.Tree, f *filter.Filter, covered bool, fields Fields) string {
	const private = "on its own subject, with no cover: "
	r := region.Of(f)
	switch verdict, _ := r.Judge(region.State{}); {
	case covered:
		return "through its cover for a Go client, whenever one publish there serves enough subscribers; otherwise on its own subject"
	case verdict == region.No || slices.ContainsFunc(r.Atoms, func(a region.Atom) bool { return a.Required && len(a.Set) == 0 }):
		return "not at all: no message can match it"
	case r.Opaque:
		return private + "channels can tell only values and ranges of single fields apart"
	}
	for _, n := range needsOf(f) {
		if fields.forbids(n.Field) || fields.guards(n.Field, n.values...) {
			return fmt.Sprintf(private+"%.200s looks like a secret or an address, or the config forbids it; see reflection.fields", n.Field)
		}
	}
	for _, atom := range r.Atoms {
		if !slices.Contains(tree.Fields(), atom.Field) {
			return fmt.Sprintf(private+"the tree does not split on %.200s; it will once enough subscribers filter on it", atom.Field)
		}
	}
	return fmt.Sprintf(private+"the tree lacks a branch for one of its values, or it would take more than %d subjects", hierarchy.MaxCover)
}

// commonValues bounds the values of each field, in a list of all the fields.
const commonValues = 5

func (s *service) fields(_ context.Context, caller access.Caller, request wire.FieldsRequest) (wire.Catalogue, error) {
	sp, err := s.space(request.Space)
	if err != nil {
		return wire.Catalogue{}, err
	}
	sp.drawSoon()
	samples, _ := sp.traffic.latest()
	var recent []filter.Message
	room := 2 << 20
	for _, sample := range slices.Backward(within(caller.Bound, samples)) {
		if room > 0 {
			recent, room = append(recent, sample.Message), room-len(sample.Header)-len(sample.Payload)
		}
	}
	catalogue := sp.catalogue(caller.Bound)
	reply, fields := wire.Catalogue{Space: sp.name, Sampled: catalogue.Sampled}, catalogue.Fields(recent)
	words, page := map[filter.Field]Word{}, node.NewPage[wire.FieldSeen](0, node.ReplyBytes)
	for _, word := range sp.settings.Load().vocabulary {
		if field, err := filter.ParseField(word.Field); err == nil {
			words[field] = word
		}
	}
	var only filter.Field
	if request.Field != "" {
		if only, err = filter.ParseField(request.Field); err != nil {
			return wire.Catalogue{}, wire.Errorf(wire.CodeBadRequest, "field: %v", err)
		}
	}
	for _, field := range fields {
		if request.Field == "" {
			field.Values = field.Values[:min(len(field.Values), commonValues)]
		} else if field.Field != only {
			continue
		}
		seen := wire.FieldSeen{
			Field: field.Field.String(), Name: words[field.Field].Name, Description: words[field.Field].Description,
			Share: round(field.Share, 1e4), Values: []string{},
		}
		for _, kind := range field.Kinds {
			seen.Types = append(seen.Types, kind.String())
		}
		for _, value := range field.Values {
			seen.Values = append(seen.Values, value.String())
		}
		if !page.Add(seen) {
			reply.Partial = true
			break
		}
	}
	reply.Fields = page.Items
	return reply, nil
}
