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
	isContentType              bool  // without its own header, it is the Content-Type
}

func (t *fieldTable) acquireEvent(p *place, steps []step) {
	header := func(name string) path { return path{inHeader, append([]step{keyStep(name)}, steps[1:]...)} }
	binary, encoded := header("ce-"+steps[0].key), true
	if steps[0].key == "data" {
		binary, encoded = path{inPayload, steps[1:]}, false
	}
	t.events[p] = &eventSource{
		structured:     t.acquire(path{inPayload, steps}),
		structuredMark: t.acquire(path{inPayload, []step{keyStep("specversion")}}),
		binary:         t.acquire(binary),
		binaryMark:     t.acquire(path{inHeader, []step{keyStep("ce-specversion")}}),
		encoded:        encoded,
		isContentType:  steps[0].key == "datacontenttype" && len(steps) == 1,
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
				v.text = eventAttribute(v.text)
			}
			if source.isContentType && v.kind == Missing && contentType != "" {
				v = Value{kind: Text, text: contentType}
			}
		case r.slots[source.structuredMark].kind != Missing:
			v = r.slots[source.structured].Value
		default:
			return
		}
		r.set(p, v)
	}
}

// eventAttribute decodes a header of binary mode: first its quotes, if it has them, and then its percent signs.
func eventAttribute(value string) string {
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = unquoted(value)
	}
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// unquoted returns what a quoted string of HTTP holds, or value if it is not just one.
func unquoted(value string) string {
	inside := value[1 : len(value)-1]
	if !strings.ContainsAny(inside, `"\`) {
		return inside
	}
	text := make([]byte, 0, len(inside))
	for i := 0; i < len(inside); i++ {
		if inside[i] == '"' || inside[i:] == `\` {
			return value
		}
		if inside[i] == '\\' {
			i++
		}
		text = append(text, inside[i])
	}
	return string(text)
}
