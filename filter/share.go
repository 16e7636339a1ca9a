package filter

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// What filters may cost a sharing Matcher, in steps, beyond its lookups.
const (
	stepTime = 10 * time.Nanosecond
	// burstSteps is the most that is saved up, and the most that one message may take beyond what it earns.
	burstSteps = 300_000
	// slightSteps is about what a delivery costs. Any filter is tried that far, and any payer may spend it on every message.
	slightSteps = 100
	// candidateSteps is what it costs to reach a filter's leftover terms. Beyond warmCandidates in one message, they
	// no longer fit the processor's cache, and it costs coldSteps.
	candidateSteps = 8
	warmCandidates = 256
	coldSteps      = 48
	// The work of a branch is split among its clauses only if they are this few. With more, each has next to nothing to pay.
	mostDebtors = 64
)

// A Deferral is a filter that a Matcher asks its caller to match elsewhere.
type Deferral[T any] struct {
	Value T
	// Payer is who is charged. Equal filters are evaluated once, so for those of several payers it names them all.
	Payer string
}

// Share bounds the time that the matcher spends on what no lookup answers. Each message earns the filters some steps
// between them, as does the time reported to Idle. When they have spent more, Deferred names those of the payers that
// spent most. No message then takes much over 3 ms, and 10 ns for each of its bytes.
func (m *Matcher[T]) Share(payer func(T) string) { m.payer, m.purse.balance = payer, burstSteps }

// Deferred returns the filters whose payers went beyond their share with the last message. What Match said of them means
// nothing. The caller should remove them, and match them from that message on where they hold nobody else up.
func (m *Matcher[T]) Deferred() []Deferral[T] { return m.deferred }

// Idle reports that the matcher's owner has waited so long for a message. Filters may spend half as long, since that holds nobody up.
func (m *Matcher[T]) Idle(waited time.Duration) {
	m.purse.balance = min(m.purse.balance+int(min(max(waited, 0), time.Second)/(2*stepTime)), burstSteps)
}

// Overspent returns how many more steps the last message took than it earned, which is negative if it took fewer.
func (m *Matcher[T]) Overspent() int { return m.purse.charged - m.purse.earned }

// A purse holds the steps that a matcher's filters have between them.
type purse struct {
	balance int
	// earned and charged are the current message's, and left is what it may still take.
	earned, charged, left int
	charges               []charge
	// short says that some work on the message was left undone.
	short bool
}

// A debtor is what work is done for: one entry, or all those beyond a branch.
type debtor struct {
	entry  *entry
	branch *branch
}

func (d debtor) clauses() int {
	if d.branch != nil {
		return d.branch.clauses
	}
	return 1
}

type charge struct {
	debtor
	steps  int
	undone bool
}

func (p *purse) open(messageBytes int) {
	p.earned = baseSteps + messageBytes
	p.charged, p.left, p.short = 0, burstSteps+p.earned, false
}

// spent returns what the evaluation that has just ended has cost.
func (m *Matcher[T]) spent() int {
	return m.e.spent() + pick(len(m.purse.charges) < warmCandidates, candidateSteps, coldSteps)
}

// grant returns the most steps that some work may take.
func (m *Matcher[T]) grant(d debtor) int {
	switch {
	case m.e.stopped:
		return 0
	case m.payer == nil:
		return unlimited
	}
	return max(m.purse.left, slightSteps*d.clauses())
}

// bill records work. Its price is less than its steps as far as it has served many filters, or led to deliveries.
func (m *Matcher[T]) bill(d debtor, steps, price int, undone bool) {
	p := &m.purse
	p.left, p.charged, p.short = p.left-steps, p.charged+max(price, 0), p.short || undone
	if m.payer != nil && (price > 0 || undone) {
		p.charges = append(p.charges, charge{d, max(price, 0), undone})
	}
	m.e.worked(steps)
}

// afford pays for work whose cost is known beforehand, or reports that it must be left undone.
func (m *Matcher[T]) afford(d debtor, steps int) bool {
	if steps > m.grant(d) {
		m.bill(d, 0, 0, true)
		return false
	}
	m.bill(d, steps, steps/d.clauses(), false)
	return true
}

// settle closes a message's account, and defers filters if the purse cannot pay.
func (m *Matcher[T]) settle() {
	p := &m.purse
	p.balance = min(p.balance+p.earned-p.charged, burstSteps)
	if p.balance < 0 || p.short {
		m.audit()
		// If nobody is to blame, an audit of the next message would only add to the cost.
		p.balance = pick(len(m.deferred) > 0, max(p.balance, 0), burstSteps)
	}
	clear(p.charges)
	p.charges = p.charges[:0]
}

// audit defers the filters that the message cost anything for, of each payer that has had work left undone. If the purse
// is overdrawn it does so for others too, from the dearest, until the message has earned what the rest cost.
func (m *Matcher[T]) audit() {
	var debtors []*entry
	owed, over := map[string]int{}, map[string]bool{}
	payers := map[*entry]string{}
	for _, c := range m.purse.charges {
		if !c.undone && c.clauses() > mostDebtors {
			continue
		}
		c.eachEntry(func(e *entry) {
			payer, known := payers[e]
			if !known {
				payer = m.payerOf(e)
				payers[e], debtors = payer, append(debtors, e)
			}
			owed[payer] += (c.steps + c.clauses() - 1) / c.clauses()
			over[payer] = over[payer] || c.undone
		})
	}
	rest := m.purse.charged
	dearestFirst := func(a, b string) int { return cmp.Or(owed[b]-owed[a], strings.Compare(a, b)) }
	for _, payer := range slices.SortedFunc(maps.Keys(owed), dearestFirst) {
		if m.purse.balance >= 0 || rest <= m.purse.earned || owed[payer] <= slightSteps {
			break
		}
		over[payer], rest = true, rest-owed[payer]
	}
	for _, e := range debtors {
		if payer := payers[e]; over[payer] {
			for member := e.members.(*member[T]); member != nil; member = member.next {
				m.deferred = append(m.deferred, Deferral[T]{member.value, payer})
			}
		}
	}
}

func (m *Matcher[T]) payerOf(e *entry) string {
	var payers []string
	for member := e.members.(*member[T]); member != nil; member = member.next {
		payers = append(payers, m.payer(member.value))
	}
	slices.Sort(payers)
	return strings.Join(slices.Compact(payers), ", ")
}

// eachEntry visits an entry once for each of its clauses that the work was for.
func (d debtor) eachEntry(visit func(*entry)) {
	if d.branch == nil {
		visit(d.entry)
		return
	}
	d.branch.eachPosting(func(p *posting) { visit(p.Value.entry) })
}
