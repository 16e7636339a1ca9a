package reflection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	analysisName = "traffic"
	// recent is how new the latest sample must be for channels to grow.
	recent = 30 * time.Second
	// reviewEvery is the least time between two changes of the channels.
	reviewEvery = time.Minute
)

// An analysis is the traffic-analysis policy. While no other policy has a part in the tree, it splits on the fields
// that divide a sample of the traffic best, so that there is something to browse before anyone subscribes.
type analysis struct {
	analysisSettings
	// sampled is how many samples had been drawn at the last look, and due the earliest time for another.
	sampled uint64
	due     time.Time
	started time.Time
}

type analysisSettings struct {
	// Samples is how many it takes to judge a field.
	Samples int `yaml:"samples"`
	// Depth and Values bound the channels.
	Depth  int `yaml:"depth"`
	Values int `yaml:"values"`
	// ForgetAfter is how long the channels outlive the traffic.
	ForgetAfter time.Duration `yaml:"forget_after"`
	// Ignore lists fields that must not become channels.
	Ignore []filter.Field `yaml:"ignore"`
}

func newAnalysis() *analysis {
	return &analysis{analysisSettings: analysisSettings{Samples: 100, Depth: 2, Values: 8, ForgetAfter: 10 * time.Minute}}
}

func (*analysis) Name() string { return analysisName }

func (a *analysis) Tune(decode func(any) error) error {
	if err := decode(&a.analysisSettings); err != nil {
		return fmt.Errorf("%w; its keys are off, samples, depth, values, forget_after and ignore", err)
	}
	if a.Samples < 1 || a.Samples > 1000 || a.Depth < 1 || a.Values < 2 || a.ForgetAfter <= 0 {
		return errors.New("samples must be from 1 to 1000, depth at least 1, values at least 2, and forget_after a positive time")
	}
	return nil
}

func (a *analysis) Plan(_ context.Context, v *View) (*hierarchy.Plan, error) {
	if a.started.IsZero() {
		a.started = v.Now
	}
	policies := v.Tree.Policies()
	if len(policies) > 0 && !slices.Contains(policies, analysisName) {
		return nil, nil
	}
	var latest time.Time
	if len(v.Samples) > 0 {
		latest = v.Samples[len(v.Samples)-1].At
	}
	if len(policies) > 0 && min(v.Now.Sub(latest), v.Now.Sub(a.started)) >= a.ForgetAfter {
		return &hierarchy.Plan{Reason: fmt.Sprintf("there has been no traffic for %v", a.ForgetAfter)}, nil
	}
	if len(v.Samples) < a.Samples || v.Sampled == a.sampled || v.Now.Before(a.due) || v.Now.Sub(latest) > min(recent, a.ForgetAfter/2) {
		return nil, nil
	}
	a.sampled, a.due = v.Sampled, v.Now.Add(5*time.Second)
	records, own := a.read(v), v.Own()
	if own != nil && fits(own, records) {
		a.due = v.Now.Add(reviewEvery)
		return nil, nil
	}
	root := a.grow(v, records, nil, min(a.Depth, v.admin.Limits.Depth))
	if root == nil && own == nil {
		return nil, nil
	}
	a.due = v.Now.Add(reviewEvery)
	return &hierarchy.Plan{
		Root:   root,
		Reason: fmt.Sprintf("what divides %s best: %s", count(len(records), "sampled message"), describe(outlineOf(root).axes)),
	}, nil
}

// A record holds the fields of a sample that could become channels.
type record map[region.Axis]filter.Value

var (
	// uniqueName matches a field whose last word says that it identifies or dates a message.
	uniqueName = regexp.MustCompile(`(?:(?:^|[^A-Za-z])(?i:` + uniqueWords + `)|[a-z0-9](?:Id|ID|Uuid|UUID|Key|Time|Timestamp|At|Date|Ts|Seq))[^A-Za-z]*$`)
	// uniqueText matches a date, a time of day, a digest or a UUID, however seldom it changes.
	uniqueText = regexp.MustCompile(`\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d|[0-9a-fA-F-]{16}|\d{8}`)
)

const uniqueWords = `ids?|uu?id|guid|key|token|secret|password|authorization|hash|sha|url|traceparent|seq|sequence|time|timestamp|ts|at|date|datetime`

func (a *analysis) read(v *View) []record {
	const mostFields, longestValue = 500, 40
	usable := map[filter.Field]bool{}
	var records []record
	for _, sample := range v.Samples {
		r := record{}
		_ = v.messages.Walk(sample.Message, func(field filter.Field, value filter.Value) { // what was sorted can be read
			use, known := usable[field]
			if !known && len(usable) < mostFields {
				use = !uniqueName.MatchString(field.String()) && !slices.Contains(a.Ignore, field) && !slices.Contains(v.Barred, field)
				usable[field] = use
			}
			if !use || len(value.Text()) > longestValue {
				return
			}
			for _, kind := range []filter.Kind{filter.Number, filter.String, filter.Bool} {
				if read, ok := value.As(kind); ok {
					r[region.Axis{Field: field, Kind: kind}] = read.Clone()
					return
				}
			}
		})
		records = append(records, r)
	}
	return records
}

// fits reports whether a fair share of the traffic still takes the branches of a split.
func fits(split *hierarchy.Split, records []record) bool {
	taken := 0
	for _, r := range records {
		value, has := r[region.Axis{Field: split.Field, Kind: split.Kind}]
		if has && slices.ContainsFunc(split.Branches, func(b hierarchy.Branch) bool { return b.Range.Contains(value) }) {
			taken++
		}
	}
	return taken*20 >= len(records)
}

// grow splits records on their best field, and then those of each branch on theirs.
func (a *analysis) grow(v *View, records []record, above []region.Axis, depth int) *hierarchy.Split {
	if depth == 0 || len(records)*4 < a.Samples {
		return nil
	}
	axis, spans := a.best(v, records, above)
	if len(spans) == 0 {
		return nil
	}
	beneath := make([][]record, len(spans))
	var without []record
	for _, r := range records {
		if value, has := r[axis]; !has {
			without = append(without, r)
		} else if i := spans.Find(value); i >= 0 {
			beneath[i] = append(beneath[i], r)
		}
	}
	split, above := splitOf(axis, spans), append(slices.Clip(above), axis)
	for i := range split.Branches {
		split.Branches[i].Own = a.grow(v, beneath[i], above, depth-1)
	}
	split.None = a.grow(v, without, above, depth-1)
	return split
}

// best returns the split whose branches tell most about a message: the one with the greatest entropy.
func (a *analysis) best(v *View, records []record, above []region.Axis) (best region.Axis, branches region.Set) {
	countsByAxis := map[region.Axis]map[filter.Value]int{}
	for _, r := range records {
		for axis, value := range r {
			if countsByAxis[axis] == nil {
				countsByAxis[axis] = map[filter.Value]int{}
			}
			countsByAxis[axis][value]++
		}
	}
	most := 0.3 // a split of 9 to 1 just passes
	for _, axis := range slices.SortedFunc(maps.Keys(countsByAxis), compareAxes) {
		spans := a.candidates(v, axis, countsByAxis[axis])
		if len(spans) < 2 || slices.Contains(above, axis) {
			continue
		}
		taken := make([]int, len(spans))
		for value, n := range countsByAxis[axis] {
			if i := spans.Find(value); i >= 0 {
				taken[i] += n
			}
		}
		entropy := 0.0
		for _, n := range taken {
			if share := float64(n) / float64(len(records)); n > 0 {
				entropy -= share * math.Log(share)
			}
		}
		if entropy > most {
			best, branches, most = axis, spans, entropy
		}
	}
	return best, branches
}

// candidates returns the branches that an axis would have: its named ranges, or else its common values. A field with
// new values all the time, or with values that look like ids or times, gets none.
func (a *analysis) candidates(v *View, axis region.Axis, counts map[filter.Value]int) region.Set {
	if axis.Kind == filter.Number {
		if cuts := v.vocabulary.cuts(axis.Field); len(cuts) > 0 {
			return region.Divide(cuts)
		}
		if len(counts) > a.Values {
			return nil // a quantity rather than a code
		}
	}
	total := 0
	for _, n := range counts {
		total += n
	}
	if len(counts)*3 > total {
		return nil
	}
	values := slices.SortedFunc(maps.Keys(counts), func(x, y filter.Value) int { return cmp.Or(counts[y]-counts[x], x.Compare(y)) })
	var points []region.Span
	for _, value := range values[:min(len(values), a.Values)] {
		if uniqueText.MatchString(value.String()) || math.Abs(value.Number()) >= 1e7 {
			return nil
		}
		if counts[value] >= 3 && counts[value]*50 >= total {
			points = append(points, region.Point(value))
		}
	}
	return region.Union(points...)
}

func compareAxes(a, b region.Axis) int {
	return cmp.Or(cmp.Compare(a.Field.String(), b.Field.String()), cmp.Compare(a.Kind, b.Kind))
}
