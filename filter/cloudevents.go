package filter

import (
	"net/url"
	"strings"
)

// eventSource says where a $ce field lies in each mode of CloudEvents.
type eventSource struct {
	structured, binary         int32 // the field's slots
	structuredMark, binaryMark int32 // the slots of specversion, which tell the mode
	encoded                    bool  // binary is a header, so it is percent-encoded
}

func (t *fieldTable) acquireEvent(p *place, steps []step) {
	header := func(name string) path { return path{inHeader, append([]step{keyStep(name)}, steps[1:]...)} }
	binary, encoded := header("ce-"+steps[0].key), true
	switch steps[0].key {
	case "data":
		binary, encoded = path{inPayload, steps[1:]}, false
	case "datacontenttype":
		binary, encoded = header("content-type"), false
	}
	t.events[p] = &eventSource{
		structured:     t.acquire(path{inPayload, steps}),
		structuredMark: t.acquire(path{inPayload, []step{keyStep("specversion")}}),
		binary:         t.acquire(binary),
		binaryMark:     t.acquire(path{inHeader, []step{keyStep("ce-specversion")}}),
		encoded:        encoded,
	}
}

func (t *fieldTable) releaseEvent(p *place) {
	if source := t.events[p]; source != nil {
		delete(t.events, p)
		for _, slot := range [...]int32{source.structured, source.structuredMark, source.binary, source.binaryMark} {
			t.release(slot)
		}
	}
}

// readEvent fills the $ce fields from the headers and payload already read.
// A CloudEvents media type means structured mode, whatever the headers say.
func (r *reader) readEvent(contentType string) {
	const structuredType = "application/cloudevents"
	declared := len(contentType) >= len(structuredType) && strings.EqualFold(contentType[:len(structuredType)], structuredType)
	for p, source := range r.fields.events {
		var v Value
		switch {
		case !declared && r.slots[source.binaryMark].kind != Missing:
			v = r.slots[source.binary].Value
			if source.encoded {
				if text, err := url.PathUnescape(v.text); err == nil {
					v.text = text
				}
			}
		case r.slots[source.structuredMark].kind != Missing:
			v = r.slots[source.structured].Value
		default:
			return
		}
		r.set(p, v)
	}
}
