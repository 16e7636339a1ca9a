package history

import "testing"

func TestAWhereSubscriberIsHeldAgainstPlainNATS(t *testing.T) {
	kill, loss := fault(Kill, "a", 11), gets(stock, 11, 14, 15)
	local := func(r *Round) { r.Subscribers[stock].Site, r.Work = "a", nil }
	flowed := func(seconds ...int) change {
		return func(r *Round) {
			var spans []Span
			for ; len(seconds) > 0; seconds = seconds[2:] {
				spans = append(spans, Span{at(seconds[0]), at(seconds[1])})
			}
			r.Subscribers[stock].Plain = map[string][]Span{"p": spans}
		}
	}
	streamed := func(r *Round) { r.Publishers[0].Streamed = true }
	otherNodeBroke := func(r *Round) { r.Publishers = append(r.Publishers, &Publisher{Name: "q", Site: "a"}) }
	plant(t, sound, map[string]planted{
		"plain NATS lost nothing":         {PlainNATS, "beside it missed none", []change{local, kill, loss, flowed(0, 20)}},
		"it broke meanwhile":              {changes: []change{local, kill, loss, flowed(0, 13, 14, 20)}},
		"it broke only later":             {PlainNATS, "from 12", []change{local, kill, loss, flowed(0, 14, 16, 20)}},
		"it was back sooner":              {PlainNATS, "1 messages of p, from 14", []change{local, kill, gets(stock, 11, 15), flowed(0, 11, 13, 20)}},
		"it broke with no fault":          {PlainNATS, "no fault on", []change{local, loss, flowed(0, 11, 13, 20)}},
		"a control that is deaf":          {PlainNATS, "does not hear from p", []change{local, kill, loss, flowed(0, 11)}},
		"another node broke":              {PlainNATS, "beside it", []change{local, kill, loss, flowed(0, 20), otherNodeBroke}},
		"a stream's message":              {PlainNATS, "beside it", []change{local, kill, loss, flowed(0, 20), streamed}},
		"a node that may have taken it":   {changes: []change{local, kill, loss, flowed(0, 20), streamed, otherNodeBroke}},
		"across a link that did not drop": {PlainNATS, "reported no gap", []change{kill, loss, flowed(0, 20)}},
		"across one that did":             {changes: []change{kill, loss, flowed(0, 20), told(far, 1)}},
	})

	r := sound()
	gets(stock, 11, 15)(r)
	flowed(0, 11, 13, 20)(r)
	if missed, beyondPlain := r.Missed(); missed != 2 || beyondPlain != 1 {
		t.Errorf("%d were missed, and %d of them beyond plain NATS", missed, beyondPlain)
	}
}
