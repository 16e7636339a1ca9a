package core

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the output in the scripts; read it before you keep it")

// A script is blocks with an empty line between. A block is commands, and then after "----" all that the sites did, until
// no note was left to bring. A block with no "----" only sets the scene.
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt") // the pattern is well formed
	if len(paths) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			testkit.Must(t, err)
			n, blocks := newNetwork(t), strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r", "")), "\n\n")
			for i, block := range blocks {
				commands, want, checked := strings.Cut(block, "\n----")
				n.out.Reset()
				for line := range strings.Lines(commands) {
					n.run(line)
					n.deliver(math.MaxInt)
				}
				got := strings.TrimSpace(n.out.String())
				if checked && *update {
					blocks[i] = strings.TrimSpace(commands + "\n----\n" + got)
				} else if checked && got != strings.TrimSpace(want) {
					t.Fatalf("%s\n---- got\n%s\n---- want%s", commands, got, want)
				}
			}
			if *update {
				testkit.Must(t, os.WriteFile(path, []byte(strings.Join(blocks, "\n\n")+"\n"), 0o600))
			}
		})
	}
}

// A command is a line: its words, options as KEY=VALUE, and after " : " a filter or a payload.
type command struct {
	t       *testing.T
	words   []string
	options map[string]string
	text    string
}

func (c command) number(key string) float64 {
	value, err := strconv.ParseFloat(cmp.Or(c.options[key], "0"), 64)
	testkit.Must(c.t, err)
	return value
}

func (c command) duration(key, otherwise string) time.Duration {
	value, err := time.ParseDuration(cmp.Or(c.options[key], otherwise))
	testkit.Must(c.t, err)
	return value
}

func (c command) filter() *filter.Filter {
	if c.text == "" {
		return nil
	}
	f, err := filter.Parse(c.text)
	testkit.Must(c.t, err)
	return f
}

func (n *network) run(line string) {
	head, text, _ := strings.Cut(strings.TrimSpace(line), " : ")
	if strings.HasPrefix(head, "#") {
		return
	}
	c := command{t: n.t, words: strings.Fields(head), options: map[string]string{}, text: text}
	for _, word := range c.words {
		key, value, _ := strings.Cut(word, "=")
		c.options[key] = cmp.Or(value, "yes")
	}
	s := n.sites[c.words[1]]
	switch c.words[0] {
	case "site": // site NAME [origin] [retains] [margin=] [most=]; an origin offers everything, free
		n.addSite(c)
	case "offer": // offer SITE [only] [rate=] [per=] [delay=] [price=] [least=] [: FILTER]
		next := *s.policy
		if c.options["only"] != "" {
			next.Offers = nil
		}
		var per []filter.Field
		for name := range strings.FieldsSeq(c.options["per"]) {
			field, err := filter.ParseField(name)
			testkit.Must(n.t, err)
			per = append(per, field)
		}
		offer := NewOffer(c.filter(), per, c.number("rate"), c.duration("delay", "0"), c.number("price"), cmp.Or(c.number("least"), c.number("price")))
		next.Offers = append(slices.Clone(next.Offers), offer)
		n.step(s, func() { s.Reconfigure(&next) })
		n.survey()
	case "see": // see SITE OTHER [interests] : FILTER
		bound := mesh.Bound{See: c.filter().Canonical()}
		if c.options["interests"] != "" {
			bound.Open = []mesh.Topic{mesh.Interests}
		}
		s.boundary.Bounds[c.words[2]] = bound
		n.survey()
	case "credit": // credit SITE NEIGHBOUR cents=
		s.boundary.Credits[c.words[2]] = int64(c.number("cents"))
	case "fund": // fund SITE ACCOUNT cents=
		s.balances[c.words[2]] += int64(c.number("cents"))
	case "end": // end SITE COMMITMENT
		n.step(s, func() { s.End(s.commitment(c.words[2])) })
	case "reprice": // reprice SITE COMMITMENT price=
		n.step(s, func() {
			if err := s.Reprice(s.commitment(c.words[2]), c.number("price")); err != nil {
				n.say("%v", err)
			}
		})
	case "link": // link SITE SITE [cost=]
		n.join(s.name, c.words[2], c.duration("cost", "10ms"))
	case "cut":
		n.cut(n.between(s.name, c.words[2]))
	case "stall", "unstall":
		n.between(s.name, c.words[2]).stalled = c.words[0] == "stall"
	case "sub": // sub SITE ID [durable] [notices] [where=SUBSCRIBERS] [since] [login=] [rate=] [least=] [per=] [delay=] [soonest=] [price=] [bid=] : FILTER
		n.subscribe(s, c)
	case "unsub":
		n.step(s, func() { s.Declare(c.words[2], nil) })
	case "publish": // publish SITE : PAYLOAD
		n.say("delivered to %v", n.publish(s, text))
	case "suspend": // suspend SITE GRANT, as the sorter does to a costly filter
		n.step(s, func() {
			s.Declare(s.grantNamed(c.words[2]), &interest.Interest{Spec: interest.Spec{Suspended: "it is too costly"}})
		})
	case "overflow": // overflow SITE GRANT count=
		n.step(s, func() { s.Overflowed(s.grantNamed(c.words[2]), uint64(c.number("count")), true) })
	case "miss": // miss SITE : REASON
		n.step(s, func() { s.Missed(text) })
	case "fail": // fail SITE : REASON, for its next Store
		s.storeError = errors.New(text)
	case "wait": // wait for=
		n.wait(c.duration("for", ""))
	case "commitments":
		for _, commitment := range s.Commitments() {
			d := s.Describe(commitment)
			n.say("%s %v: %s (%s), %s, shared by %v", d.ID, d.Path, d.Kind, d.Filter, spellTerms(d.Terms), d.SharedBy)
		}
	case "bills": // bills SITE [unposted]
		for _, bill := range s.Bills() {
			n.say("%s: %s, %s: %d cents", bill.Key, bill.Name, bill.Memo, bill.Cents)
			if c.options["unposted"] == "" {
				s.Posted(bill)
				s.balances[bill.Name] += map[BillKind]int64{Earned: -1, Spent: 1, Used: -1}[bill.Kind] * bill.Cents
			}
		}
	default:
		n.t.Fatalf("no command %q", line)
	}
}

func (n *network) addSite(c command) {
	name := c.words[1]
	s := &testSite{
		name: name, boundary: mesh.Boundary{Bounds: mesh.Bounds{}, Credits: map[string]int64{}}, balances: map[string]int64{},
		served: map[string]Serve{}, taking: map[string]Link{}, bound: map[string]map[string]*Item{},
		reads: map[string]Read{}, positions: map[string]*Position{},
	}
	s.Site = New(Config{
		Name: name, Epoch: "1", Retains: c.options["retains"] != "", Random: rand.New(rand.NewPCG(1, 1)), Logins: func() bool { return true }, Books: s,
	})
	policy := &Policy{Margin: c.number("margin"), MaxCommitments: cmp.Or(int(c.number("most")), 1000), Lease: time.Minute, AnswerTimeout: 5 * time.Second}
	if c.options["origin"] != "" {
		policy.Offers = []*Offer{NewOffer(nil, nil, 0, 0, 0, 0)}
	}
	n.sites[name] = s
	n.step(s, func() {
		s.Reconfigure(policy)
		s.Survey(view{n, name})
		s.ReviewPositions()
	})
}

func (n *network) subscribe(s *testSite, c command) {
	spec := interest.Spec{
		ID: c.words[2], Kind: interest.API, Space: wire.Events, Source: c.text, Owner: c.options["login"], Notices: c.options["notices"] != "",
		Terms: wire.Terms{
			Rate: c.number("rate"), LeastRate: c.number("least"), Per: strings.Fields(c.options["per"]),
			Delay: wire.Duration(c.duration("delay", "0")), Price: c.number("price"), LeastPrice: c.number("bid"),
		},
	}
	if c.options["durable"] != "" {
		spec.Space = wire.Durables
	}
	if c.options["soonest"] != "" {
		spec.Terms.LeastDelay = new(wire.Duration(c.duration("soonest", "")))
	}
	if c.options["since"] != "" {
		spec.Replay.Since.At = time.Unix(1, 0)
	}
	if c.options["where"] != "" {
		spec.Kind, spec.Subscribers = interest.Where, int(c.number("where"))
	}
	in, err := interest.Compile(spec, filter.Limits{})
	testkit.Must(n.t, err)
	if w := s.wants[in.ID]; w != nil && w.in.Source == in.Source {
		in.Filter = w.in.Filter
	}
	n.step(s, func() {
		s.Declare(in.ID, in)
		if in.Kind != interest.Where {
			s.Await(in.ID)
		}
	})
}

func (n *network) publish(s *testSite, payload string) []string {
	m := filter.Message{Subject: wire.Inbox, Payload: []byte(payload)}
	s.stream = append(s.stream, m)
	n.answerReads(s)
	return n.spread(s, s.name, m)
}

// wait lets time pass in ten beats.
func (n *network) wait(d time.Duration) {
	for range 10 {
		n.now = n.now.Add(d / 10)
		for _, s := range inOrder(n.sites) {
			n.step(s, s.Tick)
		}
		n.deliver(math.MaxInt)
	}
}

func (s *testSite) commitment(id string) Commitment {
	all := s.Commitments()
	return all[slices.IndexFunc(all, func(c Commitment) bool { return c.ID == id })]
}

func (s *testSite) grantNamed(id string) string {
	for _, w := range s.served {
		if spellGrant(w) == id {
			return w.Grant
		}
	}
	panic(fmt.Sprintf("site %s has no grant %s", s.name, id))
}
