package console

import (
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	tableRows = 500
	// A row has up to rowCells fields of cellBytes each, and rowBytes of its record.
	rowCells  = 64
	cellBytes = 120
	rowBytes  = 4 << 10
)

// A TableFrame is how a watch's table has changed since the frame before. A page applies Reset, Left and Rows in that order.
type TableFrame struct {
	// Reset says to forget every row, and Reason why, if the cause was a break.
	Reset  bool   `json:"reset,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Left has the reason for each key that has left, and Rows the rows that have entered or changed.
	Left map[string]string `json:"left,omitempty"`
	Rows map[string]Row    `json:"rows,omitempty"`
	// Ready says that the snapshot is whole. Matching counts all the records, whether they have a row or not.
	Ready    bool     `json:"ready"`
	Matching int      `json:"matching"`
	Warnings []string `json:"warnings,omitempty"`
}

// A Row is a record of a view.
type Row struct {
	Cells  []Cell `json:"cells"`
	Record Shown  `json:"record"`
}

// A Cell is a field and its value, each spelled as in a filter. Cut says that the value is not whole.
type Cell struct {
	Field string `json:"field"`
	Value string `json:"value"`
	Cut   bool   `json:"cut,omitempty"`
}

// A table follows a watch's events, and gives rows to the first tableRows keys. Of the others it keeps only a count, and one
// of those gets a row if it changes while there is room.
type table struct {
	limits filter.Limits
	// shown has the keys with a row, and says of each whether the page has been sent it.
	shown   map[string]bool
	frame   TableFrame
	news    bool
	readyAt time.Time
}

func newTable(limits filter.Limits) *table { return &table{limits: limits} }

func (t *table) apply(e client.Event) {
	t.news = true
	sent, hasRow := t.shown[e.Key]
	switch e.Kind {
	case client.Reset:
		t.shown = map[string]bool{}
		t.frame = TableFrame{Reset: true, Reason: e.Reason, Left: map[string]string{}, Rows: map[string]Row{}}
	case client.Ready:
		t.frame.Ready, t.readyAt = true, time.Now()
	case client.Enter, client.Update:
		if e.Kind == client.Enter {
			t.frame.Matching++
		}
		if hasRow || len(t.shown) < tableRows {
			t.shown[e.Key], t.frame.Rows[e.Key] = sent, t.rowOf(e.Message)
		}
	case client.Leave:
		t.frame.Matching--
		delete(t.shown, e.Key)
		delete(t.frame.Rows, e.Key)
		if sent {
			t.frame.Left[e.Key] = e.Reason
		}
	}
}

// take returns the frame so far, and begins the next.
func (t *table) take() (frame TableFrame, news bool) {
	frame, news = t.frame, t.news
	for key := range frame.Rows {
		t.shown[key] = true
	}
	t.frame, t.news = TableFrame{Ready: frame.Ready, Matching: frame.Matching, Left: map[string]string{}, Rows: map[string]Row{}}, false
	return frame, news
}

// starved reports whether so many rows have left that the records without one are worth another snapshot.
func (t *table) starved() bool {
	return t.frame.Ready && len(t.shown) < min(t.frame.Matching, tableRows/2)
}

func (t *table) rowOf(m client.Message) Row {
	row := Row{Record: show(t.limits, m.Header, m.Payload, rowBytes)}
	// A record that cannot be read has no cells, and Record says why.
	_ = t.limits.Walk(filter.Message{Header: filter.NewHeader(m.Header), Payload: m.Payload}, func(field filter.Field, value filter.Value) {
		if name := field.String(); len(row.Cells) < rowCells && len(name) <= cellBytes && !strings.HasPrefix(name, "$header") {
			text := value.String()
			row.Cells = append(row.Cells, Cell{name, strings.Clone(wire.Clip(text, cellBytes)), len(text) > cellBytes})
		}
	})
	return row
}
