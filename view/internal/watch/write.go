package watch

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// HeaderRoom is more than an event adds to a record and its key.
const HeaderRoom = 192

// write adds an event to the sender's output, unless it changes nothing that the watcher sees.
func (w *Watch) write(e *event) {
	if w.failed {
		return
	}
	s, record, reason := w.sender, e.after, e.reason
	if record == nil {
		record = e.before
	} else if e.name == wire.EventLeave && w.bound != nil {
		if visible, _ := s.use(&s.bound, w.bound).Test(record.Message()); !visible {
			record, reason = nil, wire.LeftRights
		}
	}
	var m filter.Message
	if record != nil {
		var changed bool
		if m, changed = w.shape(e, record.Message()); !changed {
			return
		}
	}
	h := raw.AppendHeader(append(s.header[:0], raw.HeaderStart...), wire.HeaderEvent, e.name)
	if e.before != nil || e.after != nil {
		h = raw.AppendHeader(h, wire.HeaderKey, e.key())
		w.Counters.Matched.Add(1)
	}
	if reason != "" {
		h = raw.AppendHeader(h, wire.HeaderReason, wire.HeaderValue(reason))
	}
	w.serial++
	h = w.appendSerial(h)
	if len(m.Header) > 0 {
		h = append(h, m.Header[len(raw.HeaderStart):]...)
	} else {
		h = append(h, raw.HeaderEnd...)
	}
	s.header = h
	size := len(h) + len(m.Payload)
	if most := s.post.outlet.Limit(w.Subject, size); size > most {
		w.fail(wire.Errorf(wire.CodeLimit, "the record with the key %s has %d bytes as an event, and a message may have %d; select fewer fields, or raise max_payload where the watcher connects",
			wire.Clip(e.key(), 100), size, most))
		return
	}
	s.out = raw.AppendPublish(s.out, w.Subject, h, m.Payload)
	w.sent += int64(size + eventBytes)
}

// shape returns a record as the watcher asked for it. It reports false for an update that would show nothing new.
func (w *Watch) shape(e *event, m filter.Message) (_ filter.Message, changed bool) {
	s := w.sender
	switch {
	case w.Selection != nil:
		s.is = w.Selection.Append(s.is[:0], m)
		if e.name == wire.EventUpdate {
			if s.was = w.Selection.Append(s.was[:0], e.before.Message()); bytes.Equal(s.was, s.is) {
				return m, false
			}
		}
		m.Header, m.Payload = m.Header.ForJSON(), s.is
	case w.JSON && len(m.Header) > 0: // without headers it is JSON already, or has none
		text, err := s.post.limits.JSON(m)
		if size := len(m.Header) + len(text) + len(e.key()) + HeaderRoom; err == nil && size <= s.post.outlet.Limit(w.Subject, size) {
			m.Header, m.Payload = m.Header.ForJSON(), text
		}
	}
	return m, true
}

func (w *Watch) appendSerial(lines []byte) []byte {
	if !w.Paced {
		return lines
	}
	return append(strconv.AppendUint(append(lines, wire.HeaderSerial+": "...), w.serial, 10), "\r\n"...)
}

// writeEnd is a reset that stock clients also show as an error.
func (w *Watch) writeEnd(why *wire.Error) {
	reason := wire.HeaderValue(why.Description)
	header := filter.NewHeader(map[string][]string{
		wire.HeaderEvent: {wire.EventReset}, wire.HeaderReason: {reason},
		wire.HeaderServiceError: {reason}, wire.HeaderServiceErrorCode: {strconv.Itoa(why.Code)},
	})
	w.sender.out = raw.AppendPublish(w.sender.out, w.Subject, header, nil)
}

// ask sends a paced reader a notice to answer when its program has read all that came before.
func (w *Watch) ask() {
	if !w.Paced {
		return
	}
	w.asked = w.sent
	header := w.appendSerial(raw.AppendHeader([]byte(raw.HeaderStart), wire.HeaderNotice, wire.NoticePace))
	subjects := fmt.Sprintf("%s %s%s-%d", w.Subject, wire.PacePrefix, w.ID, w.sent)
	w.sender.out = raw.AppendPublish(w.sender.out, subjects, append(header, raw.HeaderEnd...), []byte(`{"kind":"`+wire.NoticePace+`"}`))
}

// ParseAnswer returns the watch and the mark that the subject of an answer to a pace notice names, if it is for a watch.
func ParseAnswer(subject string) (id string, mark int64, is bool) {
	id, number, _ := strings.Cut(strings.TrimPrefix(subject, wire.PacePrefix), "-")
	mark, err := strconv.ParseInt(number, 10, 64)
	return id, mark, err == nil
}
