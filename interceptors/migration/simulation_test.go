package migration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/coppice-mq/coppice/internal/wire"
)

// The simulation has several sorters, one server and one client, joined by queues that keep order and are slow at random.
// A message has a key, and the interest wants the keys below wanted. Each tree maps keys to channels in its own way, so
// that one subject means different things in different trees, as a channel of "other" values does.
const (
	sorters  = 3
	keys     = 6
	wanted   = 3
	channels = 5
)

// A sabotage is one rule of the protocol left out.
type sabotage int

const (
	none sabotage = iota
	confirmBeforeSubscribing
	acceptStaleConfirmation
	ignoreMarkers
	holdOnlyLatestCover
	keepSessionAfterLoss
	keepNameAfterCut
)

// cuts reports whether routes are cut. Under the other sabotages they are not, so that a cut explains none of their failures.
func (s sabotage) cuts() bool { return s == none || s == keepNameAfterCut }

type packet struct {
	epoch  int    // of the private subject; unused for a channel
	via    string // the channel, or ""
	from   *simSorter
	sorter string // the name that it had then
	number int
	notice *wire.Notice
}

type simSorter struct {
	name     string
	dead     bool
	tree     [keys]string
	sender   Sender
	epoch    int
	out      []packet
	confirms []packet
	matched  []int // the numbers of the matching messages, in order
	epochOf  map[int]int
}

type simulation struct {
	*rand.Rand
	sabotage   sabotage
	sorters    []*simSorter
	subscribed map[string]bool // at the server
	toClient   []packet
	fromClient []func()
	epoch      int
	receiver   Receiver
	got        map[*simSorter][]int
	next       int
	onChannels int
	// untold says that a route was cut, and that the client has yet to hear of it.
	untold bool
}

func (s *simSorter) cover() []string {
	var cover []string
	for key, channel := range s.tree {
		if key < wanted {
			cover = append(cover, channel)
		} else if slices.Contains(cover, channel) {
			return nil
		}
	}
	slices.Sort(cover)
	return slices.Compact(cover)
}

func (s *simSorter) send(notice wire.Notice, due bool) {
	if due {
		s.out = append(s.out, packet{epoch: s.epoch, from: s, sorter: s.name, notice: &notice})
	}
}

func (sim *simulation) rewrite(s *simSorter) {
	order, exact := sim.Perm(channels), sim.IntN(5) > 0
	for key := range s.tree {
		channel := order[sim.IntN(2)]
		if key >= wanted && exact {
			channel = order[2+sim.IntN(channels-2)]
		}
		s.tree[key] = strconv.Itoa(channel)
	}
	s.send(s.sender.Offer(s.name, s.cover()))
}

func (sim *simulation) sort(s *simSorter) {
	sim.next++
	key, onChannel := sim.IntN(keys), sim.IntN(3) > 0
	if onChannel {
		s.out = append(s.out, packet{via: s.tree[key], from: s, sorter: s.name, number: sim.next})
	}
	if key < wanted {
		s.matched, s.epochOf[sim.next] = append(s.matched, sim.next), s.epoch
		if !onChannel || !s.sender.Covered() {
			s.out = append(s.out, packet{epoch: s.epoch, from: s, sorter: s.name, number: sim.next})
		}
	}
}

func pop[T any](queue *[]T, use func(T)) bool {
	if len(*queue) == 0 {
		return false
	}
	first := (*queue)[0]
	*queue = (*queue)[1:]
	use(first)
	return true
}

func (sim *simulation) route(p packet) {
	if p.via == "" || sim.subscribed[p.via] {
		sim.toClient = append(sim.toClient, p)
	}
}

func (sim *simulation) confirm(s *simSorter) func(packet) {
	return func(p packet) {
		offer := p.notice.Offer
		if sim.sabotage == acceptStaleConfirmation {
			offer = s.sender.offer
		}
		if p.epoch == s.epoch {
			s.send(s.sender.Confirm(s.name, offer))
		}
	}
}

func (sim *simulation) arrive(p packet) {
	switch {
	case p.via != "":
		if sim.receiver.Accepts(p.sorter, p.via) || sim.sabotage == ignoreMarkers {
			sim.got[p.from] = append(sim.got[p.from], p.number)
			sim.onChannels++
		}
	case p.epoch != sim.epoch:
	case p.notice == nil:
		sim.got[p.from] = append(sim.got[p.from], p.number)
	default:
		sim.follow(p)
	}
}

func (sim *simulation) follow(p packet) {
	held := sim.receiver.Held()
	steps := sim.receiver.Handle(*p.notice)
	if sim.sabotage == holdOnlyLatestCover && p.notice.Kind == wire.NoticeOffer {
		steps.Subscribe, steps.Unsubscribe = p.notice.Cover, without(held, p.notice.Cover)
	}
	confirm := func() {
		if steps.Confirm && sim.IntN(5) > 0 { // one in five is lost
			sim.fromClient = append(sim.fromClient, func() { p.from.confirms = append(p.from.confirms, p) })
		}
	}
	if sim.sabotage == confirmBeforeSubscribing {
		confirm()
	}
	sim.subscribe(steps.Subscribe, true)
	sim.subscribe(steps.Unsubscribe, false)
	if sim.sabotage != confirmBeforeSubscribing {
		confirm()
	}
}

func (sim *simulation) subscribe(subjects []string, on bool) {
	for _, subject := range subjects {
		sim.fromClient = append(sim.fromClient, func() { sim.subscribed[subject] = on })
	}
}

// cut drops what a sorter has sent on a route, which is back at once. The client hears of it only later.
func (sim *simulation) cut(s *simSorter) {
	cover := s.sender.Cover()
	if sim.sabotage != keepNameAfterCut {
		s.send(s.sender.Offer(s.name, nil))
		s.name += "+"
	}
	s.out, sim.untold = nil, true
	s.send(s.sender.Offer(s.name, cover))
}

// lose drops what is on its way to the client, markers included, as a broken connection or a full buffer does.
func (sim *simulation) lose() {
	sim.toClient, sim.untold = nil, false
	if sim.sabotage == keepSessionAfterLoss {
		for _, s := range sim.sorters {
			for _, number := range s.matched {
				s.epochOf[number] = -1 // these may be missing: the gap is reported
			}
		}
		return
	}
	sim.subscribe(sim.receiver.Held(), false)
	sim.epoch++
	sim.receiver = Receiver{}
	for _, s := range sim.sorters {
		s.epoch, s.sender = sim.epoch, Sender{}
		s.send(s.sender.Offer(s.name, s.cover()))
	}
}

// move lets one packet travel, and reports whether there was one.
func (sim *simulation) move(s *simSorter, which int) bool {
	switch which {
	case 0:
		return pop(&s.out, sim.route)
	case 1:
		return pop(&sim.toClient, sim.arrive)
	case 2:
		return pop(&sim.fromClient, func(do func()) { do() })
	default:
		return !s.dead && pop(&s.confirms, sim.confirm(s))
	}
}

func simulate(seed uint64, broken sabotage) (onChannels int, err error) {
	sim := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), sabotage: broken, subscribed: map[string]bool{}, got: map[*simSorter][]int{}}
	for i := range sorters {
		s := &simSorter{name: fmt.Sprint("_", i), epochOf: map[int]int{}}
		sim.sorters = append(sim.sorters, s)
		sim.rewrite(s)
	}
	for range 1500 {
		s := sim.sorters[sim.IntN(sorters)]
		switch roll := sim.IntN(1000); {
		case roll < 830:
			sim.move(s, sim.IntN(4))
		case s.dead:
		case roll < 970:
			sim.sort(s)
		case roll < 985:
			sim.rewrite(s)
		case roll < 996:
			s.send(s.sender.Remind(s.name))
		case roll < 997 && sim.sabotage.cuts():
			sim.cut(s)
		case roll < 999:
			sim.lose()
		default:
			s.dead = true
		}
	}
	for moved := true; moved; {
		moved = false
		for _, s := range sim.sorters {
			for which := range 4 {
				moved = sim.move(s, which) || moved
			}
		}
	}
	return sim.onChannels, sim.check()
}

// check wants each sorter's matching messages once, in order, and no other. Those from before a gap, reported or due, may be missing.
func (sim *simulation) check() error {
	for _, s := range sim.sorters {
		got := sim.got[s]
		for _, number := range s.matched {
			if len(got) > 0 && got[0] == number {
				got = got[1:]
			} else if s.epochOf[number] == sim.epoch && !sim.untold {
				return fmt.Errorf("sorter %s: message %d is missing or out of order", s.name, number)
			}
		}
		if len(got) > 0 {
			return fmt.Errorf("sorter %s: message %d is a repeat, or does not match", s.name, got[0])
		}
	}
	return nil
}

func TestMigrationIsExact(t *testing.T) {
	total := 0
	for seed := range uint64(3000) {
		onChannels, err := simulate(seed, none)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		total += onChannels
	}
	if total < 10_000 {
		t.Fatalf("only %d messages came through channels, so the runs show little", total)
	}
}

func TestEachRuleIsNeeded(t *testing.T) {
	for name, broken := range map[string]sabotage{
		"confirm before subscribing":  confirmBeforeSubscribing,
		"accept a stale confirmation": acceptStaleConfirmation,
		"ignore markers":              ignoreMarkers,
		"hold only the latest cover":  holdOnlyLatestCover,
		"keep the session after loss": keepSessionAfterLoss,
		"keep the name after a cut":   keepNameAfterCut,
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3000) {
				if _, err := simulate(seed, broken); err != nil {
					return
				}
			}
			t.Fatal("the simulation did not notice")
		})
	}
}
