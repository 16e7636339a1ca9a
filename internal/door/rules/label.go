package rules

import (
	"bytes"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Label returns the headers of a message that has just been published, with the media type that the config gives it, and
// with none that its publisher put in that place. If they change they are a copy. Malformed ones stay so. s may be nil.
func (s *Set) Label(m filter.Message) filter.Header {
	if len(m.Header) > 0 {
		m.Header = unlabelled(m.Header)
	}
	if s == nil || len(s.types) == 0 || !leavesTypeOpen(m.Header.MediaType()) {
		return m.Header
	}
	for i := range s.types {
		if contentType := s.types[i].of(m); contentType != "" {
			return labelled(m.Header, contentType)
		}
	}
	return m.Header
}

// HasTypes reports whether Label may change a message that has no headers.
func (s *Set) HasTypes() bool { return s != nil && len(s.types) > 0 }

// leavesTypeOpen reports whether a publisher has said nothing of a payload that the config would contradict.
func leavesTypeOpen(t filter.MediaType) bool {
	return t.Format == filter.FormatUnstated || t.Format == filter.FormatProtobuf && t.Proto == "" || strings.EqualFold(t.Name, "application/octet-stream")
}

// of returns the media type that the rule gives a message, or "".
func (t *Type) of(m filter.Message) string {
	if t.Subject != "" && !natsd.Collide(t.Subject, m.Subject) {
		return ""
	}
	if t.Header == "" {
		return t.ContentType
	}
	value := m.Header.Get(t.Header)
	switch {
	case value == "" || t.Value != "" && value != t.Value:
		return ""
	case t.ContentType != "":
		return t.ContentType
	}
	// A type that is not known yet is named all the same, so that it is counted, and read once it is.
	name := strings.TrimPrefix(strings.Trim(value[strings.LastIndexByte(value, '/')+1:], `"`), ".")
	if !protoreflect.FullName(name).IsValid() {
		return ""
	}
	return ProtobufType(name)
}

func isLabel(name []byte) bool {
	return len(name) == len(filter.HeaderContentType) && raw.NameHasPrefix(name, filter.HeaderContentType)
}

func unlabelled(h filter.Header) filter.Header {
	forged := false
	for name := range raw.HeaderLines(h) {
		forged = forged || isLabel(name)
	}
	if !forged {
		return h
	}
	var kept filter.Header
	for line := range bytes.Lines(h) {
		if name, _, _ := bytes.Cut(line, []byte(":")); !isLabel(bytes.TrimSpace(name)) {
			kept = append(kept, line...)
		}
	}
	return kept
}

func labelled(h filter.Header, contentType string) filter.Header {
	lines, ended := []byte(raw.HeaderStart), true
	if len(h) > 0 {
		lines, ended = bytes.CutSuffix(h, []byte(raw.HeaderEnd))
	}
	if !ended || !bytes.HasSuffix(lines, []byte("\n")) {
		return h
	}
	lines = slices.Grow(slices.Clip(lines), len(filter.HeaderContentType)+len(contentType)+8)
	return append(raw.AppendHeader(lines, filter.HeaderContentType, contentType), raw.HeaderEnd...)
}
