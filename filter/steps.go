package filter

import "math"

// What work costs, in steps of about 10 ns.
const (
	bytesPerStep = 16
	// baseSteps is what even the smallest message allows.
	baseSteps = 1000
	// readingSteps is enough, for each byte of a message, for one operator to go through it.
	readingSteps = 4
	// stretch is the work between two pauses.
	stretch = 100_000
	// unlimited leaves room to add to it.
	unlimited = math.MaxInt >> 2
)

// meter counts the steps of one evaluation, and breaks long work into stretches.
type meter struct {
	// steps are left of this stretch. Below zero, the evaluation's result means nothing.
	steps int
	// reserve is what is left of granted beyond this stretch.
	granted, reserve int
	ranOut           bool

	pause func() bool
	// unpaused is the finished work since the last pause, and stopped says that a pause has ended the message.
	unpaused int
	stopped  bool
}

func (m *meter) begin(steps int) {
	m.granted, m.steps, m.reserve, m.ranOut = steps, steps, 0, false
	if m.pause != nil {
		m.steps = min(steps, stretch)
		m.reserve = steps - m.steps
	}
}

func (m *meter) spend(steps int) bool {
	m.steps -= steps
	return m.steps >= 0 || m.resume(steps)
}

// resume starts the next stretch, if what was just asked for leaves one. What is refused does not count as spent.
func (m *meter) resume(asked int) bool {
	left := m.steps + m.reserve
	if !m.ranOut && left >= 0 && m.rest() {
		m.steps = min(left, stretch)
		m.reserve = left - m.steps
		return true
	}
	if !m.ranOut {
		m.ranOut, m.reserve = true, left+asked
	}
	m.steps = -1
	return false
}

func (m *meter) rest() bool {
	m.unpaused, m.stopped = 0, m.stopped || !m.pause()
	return !m.stopped
}

// worked adds up finished work, so that many short evaluations pause as one long one does.
func (m *meter) worked(steps int) {
	if m.pause == nil {
		return
	}
	if m.unpaused += steps; m.unpaused >= stretch {
		m.rest()
	}
}

func (m *meter) exhausted() bool { return m.steps < 0 }

func (m *meter) spent() int { return m.granted - m.reserve - max(m.steps, 0) }

// budget is the most that a filter of some weight may spend on the message.
func (e *evaluator) budget(weight int) int {
	return int(min(int64(min(e.limits.Steps, unlimited))+baseSteps+int64(weight)*int64(e.size+e.implied), unlimited))
}

// weight returns the most steps that n takes for each byte of a message, if each of its operators goes through the
// message once. So only a filter that goes through it again and again can outspend its weight.
func (n *node) weight() int {
	weight := readingSteps
	switch n.op {
	case opConst, opField, opItem:
		weight = 1
	case opMatches:
		weight += n.re.stepsPerByte()
	case opInSet, opInRanges, opPow:
		weight += 16
	case opCall:
		weight += 16 // for reading a date, an address or a shape, which may be an item of a few bytes
		if n.fn.shape != nil {
			weight += n.fn.shape.Points() / edgesPerStep
		}
	case opMod:
		weight += 400 // 2,000 steps for an item such as 1e308
	}
	for _, arg := range n.args {
		weight = min(weight+arg.weight(), 1<<28)
	}
	return weight
}
