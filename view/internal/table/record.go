package table

import (
	"encoding/binary"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// recordOverhead is about what a record takes in memory beside its bytes.
const recordOverhead = 128

// The flags of a record. They are part of the stored format.
const (
	// flagGone marks what is left of a removed record: the value by which later messages are ordered.
	flagGone = 1 << iota
	// flagEntry marks a record that is an entry of a bucket, and goes when its subject is deleted or written again.
	flagEntry
)

// A Record is the latest message of a key. It never changes, so any goroutine may read it.
type Record struct {
	// Key is a JSON array.
	Key string
	// arrived is the message's time in Unix nanoseconds, or when the record was removed.
	arrived int64
	// data is the flags, then the order, the subject and the headers, each after its length, and then the payload.
	data []byte
}

func newRecord(key string, flags byte, order []byte, m filter.Message) *Record {
	subject := m.Subject
	if subject == wire.Inbox {
		subject = ""
	}
	const lengths = 3 * binary.MaxVarintLen16
	data := append(make([]byte, 0, 1+lengths+len(order)+len(subject)+len(m.Header)+len(m.Payload)), flags)
	data = appendPart(appendPart(appendPart(data, order), subject), []byte(m.Header))
	return &Record{Key: key, arrived: m.Time.UnixNano(), data: append(data, m.Payload...)}
}

// Derived returns a record that the broker has worked out, and that is in no table.
func Derived(key string, payload []byte) *Record {
	return newRecord(key, 0, nil, filter.Message{Payload: payload})
}

func appendPart[Text string | []byte](to []byte, part Text) []byte {
	return append(binary.AppendUvarint(to, uint64(len(part))), part...)
}

// cutPart undoes appendPart. It reports false if data is too short.
func cutPart(data []byte) (part, rest []byte, whole bool) {
	length, n := binary.Uvarint(data)
	if n <= 0 || length > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(length)
	return data[n:end:end], data[end:], true
}

func (r *Record) parts() (order, subject, header, payload []byte, whole bool) {
	order, rest, _ := cutPart(r.data[1:])
	subject, rest, _ = cutPart(rest)
	header, payload, whole = cutPart(rest)
	return order, subject, header, payload, whole
}

// Message returns the record as filters see it.
func (r *Record) Message() filter.Message {
	_, subject, header, payload, _ := r.parts()
	m := filter.Message{Subject: wire.Inbox, Header: header, Payload: payload, Time: time.Unix(0, r.arrived)}
	if len(subject) > 0 {
		m.Subject = string(subject)
	}
	return m
}

// Size is what the record counts against a quota. That of nil is 0.
func (r *Record) Size() int {
	if r == nil {
		return 0
	}
	return recordOverhead + len(r.Key) + len(r.data)
}

func (r *Record) order() []byte {
	order, _, _ := cutPart(r.data[1:])
	return order
}

func (r *Record) isLive() bool  { return r != nil && r.data[0]&flagGone == 0 }
func (r *Record) isEntry() bool { return r != nil && r.data[0]&flagEntry != 0 }

// A Change is what one message, deletion or expiry did to a key. Either record may be nil.
type Change struct {
	Before, After *Record
	// Reason says why there is no After.
	Reason string
}
