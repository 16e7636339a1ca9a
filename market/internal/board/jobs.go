package board

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const mostJobs = 256

// A job waits in its offer's queue from assignment until delivery, so a seller that missed it is simply told again.
type job struct {
	offer string
	price client.Credits
	deal  *Deal
	part  int
}

func (j job) before(other job) bool {
	if order := cmp.Or(strings.Compare(j.offer, other.offer), cmp.Compare(other.price, j.price)); order != 0 {
		return order < 0
	}
	return cmp.Or(cmp.Compare(j.deal.Stamp, other.deal.Stamp), j.part-other.part) < 0
}

func (j job) id() string { return j.deal.ID + "." + strconv.Itoa(j.part) }

func jobOf(d *Deal, part int) job {
	sale := d.Sales[d.Parts[part].Sale]
	return job{sale.Offer, sale.Price, d, part}
}

func (b *Board) enqueue(d *Deal, part int) {
	j := jobOf(d, part)
	if o := b.tasks[j.offer]; o != nil {
		b.queue.ReplaceOrInsert(j)
		b.index.rerank(o, func() { o.backlog++ })
		b.changes.Touched = append(b.changes.Touched, o.ID)
	}
}

func (b *Board) dequeue(d *Deal, part int) {
	if j, queued := b.queue.Delete(jobOf(d, part)); queued {
		o := b.tasks[j.offer]
		b.index.rerank(o, func() { o.backlog-- })
		if b.catalogue.WeighsBacklog() {
			b.eased = append(b.eased, o)
		}
	}
}

// jobsOf returns an offer's next jobs: the dearest, and then the earliest.
func (b *Board) jobsOf(o *Task, except map[string]bool, most int) (jobs []job) {
	b.queue.AscendGreaterOrEqual(job{offer: o.ID, price: anyPrice}, func(j job) bool {
		if j.offer != o.ID || len(jobs) >= most {
			return false
		}
		if !except[j.id()] {
			jobs = append(jobs, j)
		}
		return true
	})
	return jobs
}

// handOver gives an offer the jobs of the one that it replaces, but not those that were planned for other tables or rows.
func (b *Board) handOver(old, o *Task) {
	changed := func(table client.MarketTable) bool {
		named := func(v client.MarketView) bool { return v.Name == table.View }
		before, now := slices.IndexFunc(old.Views, named), slices.IndexFunc(o.Views, named)
		return before < 0 || now < 0 || !reflect.DeepEqual(old.Views[before], o.Views[now])
	}
	jobs := slices.DeleteFunc(b.jobsOf(old, nil, int(old.backlog)), func(j job) bool {
		return slices.ContainsFunc(j.deal.Parts[j.part].Job.Tables, changed)
	})
	for _, j := range jobs {
		b.dequeue(j.deal, j.part)
	}
	for _, j := range jobs {
		j.deal.Sales[j.deal.Parts[j.part].Sale].Offer, b.dirty[j.deal.task] = o.ID, true
		b.enqueue(j.deal, j.part)
	}
}

// Jobs answers a seller's poll, which also renews its lease.
func (b *Board) Jobs(v Viewer, poll client.MarketPoll) (client.MarketJobs, error) {
	o, err := b.attend(v, poll.Offer)
	if err != nil {
		return client.MarketJobs{}, err
	}
	running := map[string]bool{}
	for _, id := range poll.Running {
		running[id] = true
	}
	jobs := node.NewPage[client.MarketJob](0, node.ReplyBytes)
	for _, j := range b.jobsOf(o, running, min(poll.Free, mostJobs)) {
		next := j.deal.Parts[j.part].Job
		next.ID, next.Buyer, next.Price, next.Due = j.id(), j.deal.task.shown(), j.price, timeOf(j.deal.Due)
		if !jobs.Add(next) {
			break
		}
	}
	return client.MarketJobs{State: o.State, Backlog: int(o.backlog), Jobs: jobs.Items}, nil
}

// attend finds a task, and renews its lease before any alarm can ring for it.
func (b *Board) attend(v Viewer, id string) (*Task, error) {
	t, err := b.find(v, id)
	if err == nil && v.Name == t.Owner {
		t.visit(b.config.Now().UnixNano())
	}
	b.Tick()
	return t, err
}

// findJob returns a job that the viewer sells.
func (b *Board) findJob(v Viewer, id string) (job, error) {
	dealID, number, _ := strings.Cut(id, ".")
	part, err := strconv.Atoi(number)
	if d := b.deals[dealID]; d != nil && err == nil && part >= 0 && part < len(d.Parts) {
		if sale, j := d.Sales[d.Parts[part].Sale], jobOf(d, part); sale.Site == "" && v.owns(sale.Seller) && j.id() == id {
			return j, nil
		}
	}
	return job{}, wire.Errorf(wire.CodeNotFound, "you have no job %q; `coppice market jobs` lists them", id)
}

// Expects returns the number of columns that a job must deliver, or 0 if it has delivered already.
func (b *Board) Expects(v Viewer, id string) (int, error) {
	b.Tick()
	j, err := b.findJob(v, id)
	switch {
	case err != nil:
		return 0, err
	case j.deal.State == wire.DealReleased:
		return 0, wire.Errorf(wire.CodeConflict, "deal %s was released: %s", j.deal.ID, j.deal.Reason)
	case j.deal.Parts[j.part].Result.Stored():
		return 0, nil
	}
	return len(j.deal.Parts[j.part].Job.Columns), nil
}

// Deliver notes that a job's rows are stored, or with a failure that there will be none. A repeat changes nothing.
func (b *Board) Deliver(v Viewer, id string, result Result, failure string) error {
	if columns, err := b.Expects(v, id); columns == 0 {
		return err
	}
	j, _ := b.findJob(v, id) // Expects found it.
	if failure != "" {
		b.release(j.deal, j.deal.Sales[j.deal.Parts[j.part].Sale].shown()+" could not answer: "+failure, false)
	} else {
		b.delivered(j.deal, j.part, result)
	}
	return nil
}

func (b *Board) delivered(d *Deal, part int, result Result) {
	b.dequeue(d, part)
	d.Parts[part].Result, b.dirty[d.task] = result, true
	switch {
	case !d.delivered():
	case d.task.Site != "":
		d.Due = b.now + int64(guestTimeout)
		b.setAlarm(d.task)
	case len(d.Parts) == 1 && d.Finish == nil && len(d.carries()) == 0:
		b.complete(d, result, nil)
	default:
		b.changes.Errands = append(b.changes.Errands, d.ID)
	}
}

// carries returns the columns that the next step uses, by folded name.
func (d *Deal) carries() map[string]int {
	if d.task.isLastStep() {
		return nil
	}
	steps, step := d.task.queries(), int(d.task.Step)
	carries := map[string]int{}
	mql.EachTest(steps[step+1].Where, func(c *mql.Condition[mql.Name]) {
		for i, output := range steps[step].Outputs {
			column := slices.Index(d.Columns, heading(steps[step].Outputs, i))
			if column >= 0 && mql.Fold(output.Column.Item) == mql.Fold(c.Previous) {
				carries[mql.Fold(c.Previous)] = column
				break
			}
		}
	})
	return carries
}

// Bought returns the result of a deal that the viewer paid for.
func (b *Board) Bought(v Viewer, id string) (Result, error) {
	d := b.deals[id]
	switch {
	case d == nil || d.task.Site != "" || !v.owns(d.task.Owner):
		return Result{}, wire.Errorf(wire.CodeNotFound, "you bought no deal %q; `coppice market deals` lists them", id)
	case d.State != wire.DealPaid:
		return Result{}, wire.Errorf(wire.CodeConflict, "deal %s is %s, so it has no rows", id, d.State)
	}
	return d.Result, nil
}
