package history

import (
	"testing"
	"time"
)

// backedUp returns a sound round whose site a was backed up from second 13 to 14, when its worker had had message 11.
func backedUp() *Round {
	r := sound()
	worker := r.Subscribers[durable]
	worker.Site, r.Work = "a", nil
	got(worker, 11, 12, 14, 15)
	worker.Got[1].At = at(20)
	b := &Backup{
		Site: "a", Began: at(13), Ended: at(14), Reads: []Read{{"o", "a", 2, 72, at(13)}}, Deals: []Deal{r.Deals[0]}, Accounts: []Account{r.Opening[0], r.Opening[1]},
		Readers: []*Subscriber{{Name: "a replay", Want: worker.Want}, {Name: worker.Name, Want: worker.Want, Durable: true}},
	}
	got(b.Readers[0], 11, 12)
	got(b.Readers[1], 12, 14)
	r.Backups = []*Backup{b}
	return r
}

func TestEachPlantedFaultOfABackupIsCaught(t *testing.T) {
	in := func(alter func(*Backup)) []change { return []change{func(r *Round) { alter(r.Backups[0]) }} }
	refused := in(func(b *Backup) { *b = Backup{Site: b.Site, Ended: b.Ended, Refused: "timeout"} })
	emptyView := func(r *Round) {
		r.Recorded = Want{Kinds: []int{0}}
		r.Backups[0].Watch = &Watch{Site: "a", Want: r.Recorded, Once: true, Began: at(12).Add(time.Millisecond), Events: []Event{{Kind: "ready"}}}
	}
	plant(t, backedUp, map[string]planted{
		"nothing":                   {},
		"refused with no fault":     {RightOrRefused, "timeout", append([]change{fault(Flood, "a", 11)}, refused...)},
		"refused in a fault":        {changes: append([]change{fault(Kill, "a", 11)}, refused...)},
		"a retained message lacks":  {RightOrRefused, "a replay lacks 1", in(func(b *Backup) { got(b.Readers[0], 12) })},
		"one is retained twice":     {RightOrRefused, "had had already", in(func(b *Backup) { got(b.Readers[0], 11, 12, 12) })},
		"a worker's message lacks":  {RightOrRefused, "durable lacks 1", in(func(b *Backup) { got(b.Readers[1], 11, 14) })},
		"a worker is told of a gap": {RightOrRefused, "told of a gap", in(func(b *Backup) { b.Readers[1].Gaps = []Gap{{}} })},
		"a confirmed job returns":   {RightOrRefused, "job 12", in(func(b *Backup) { b.Confirmed = map[string][]uint64{"durable": {12}} })},
		"a job is stuck":            {RightOrRefused, "not handed out", in(func(b *Backup) { b.Left = 1 })},
		"a view is old":             {RightOrRefused, "where 12 was", []change{emptyView}},
		"an object is old":          {RightOrRefused, "after acknowledging 2", in(func(b *Backup) { b.Reads[0].Version, b.Reads[0].Sum = 1, 71 })},
		"an object is torn":         {RightOrRefused, "nobody put", in(func(b *Backup) { b.Reads[0].Sum++ })},
		"an object lacks":           {RightOrRefused, "cannot be read", in(func(b *Backup) { b.Reads = nil })},
		"a payment lacks":           {RightOrRefused, "0 payments", in(func(b *Backup) { b.Deals[0].Paid = 0 })},
		"the books are torn":        {RightOrRefused, "add up to", in(func(b *Backup) { b.Accounts = b.Accounts[:1] })},
	})
}
