package sorter

import (
	"strconv"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// sequenceRoom is the most that AppendNumbered adds to a message.
const sequenceRoom = len(raw.HeaderStart + wire.HeaderSequence + ": 18446744073709551615\r\n" + raw.HeaderEnd)

// AppendNumbered appends a well-formed header block, or none, with a message's place in the retained stream added.
func AppendNumbered(out []byte, header filter.Header, sequence uint64) filter.Header {
	if len(header) == 0 {
		out = append(out, raw.HeaderStart...)
	} else {
		out = append(out, header[:len(header)-len(raw.HeaderEnd)]...)
	}
	out = strconv.AppendUint(append(out, wire.HeaderSequence+": "...), sequence, 10)
	return append(out, "\r\n"+raw.HeaderEnd...)
}

// numbered is the header block of the last retained message that was delivered.
type numbered struct {
	sequence uint64
	header   filter.Header
}

// headerOf returns the headers with which a message goes to subscribers. Only they see its sequence: a filter could not
// give the same verdict at another site, and a sink would pass it on to one.
func (s *Sorter) headerOf(m *interest.Message) filter.Header {
	if m.Sequence == 0 {
		return m.Header
	}
	if last := &s.scratch.numbered; last.sequence != m.Sequence {
		*last = numbered{m.Sequence, AppendNumbered(last.header[:0], m.Header, m.Sequence)}
	}
	return s.scratch.numbered.header
}
