package filter

import "strings"

// HeaderContentType holds the media type that a broker's config has given a message. It counts before the publisher's own.
const HeaderContentType = "Coppice-Content-Type"

// Format is how a payload is written.
type Format uint8

// The formats.
const (
	// FormatUnstated is JSON or XML if it parses as such, and otherwise opaque.
	FormatUnstated Format = iota
	FormatOpaque
	FormatJSON
	FormatXML
	FormatProtobuf
	FormatMessagePack
	FormatCBOR
)

// IsBinary reports whether the format has fields, and is not text.
func (f Format) IsBinary() bool { return f >= FormatProtobuf }

// A MediaType is what a message's headers say of its payload.
type MediaType struct {
	// Name is the media type as written, without its parameters, or "".
	Name   string
	Format Format
	// Proto names the type of Protobuf, or is "".
	Proto string
	// Encoding is the Content-Encoding: "gzip", "zstd", "" for none, or any other as written.
	Encoding string

	charset string
}

// IsPacked reports whether the Encoding is one that is undone to read the payload.
func (t MediaType) IsPacked() bool { return t.Encoding == "gzip" || t.Encoding == "zstd" }

// MediaType returns what the headers say of the payload. It shares their memory.
func (h Header) MediaType() MediaType {
	var l labels
	l.read(h)
	t := parseMediaType(l.contentType())
	t.Encoding = encodingNamed(l.encoding)
	return t
}

// labels are the headers that say how to read a payload.
type labels struct{ given, own, ofEvent, encoding string }

// read runs on every message that has headers, so it looks into a line only if that starts as all the labels do.
func (l *labels) read(h Header) {
	rest, usual := strings.CutPrefix(view(h), "NATS/1.0\r\n")
	if !usual {
		_, rest, _ = strings.Cut(rest, "\n")
	}
	for len(rest) > len("\r\n") {
		line := rest
		if end := strings.IndexByte(rest, '\n'); end >= 0 {
			line, rest = rest[:end], rest[end+1:]
		} else {
			rest = ""
		}
		if value, usual := strings.CutPrefix(line, "Content-Type:"); usual {
			l.own = trimBlanks(value)
		} else if line != "" && line[0]|0x20 == 'c' {
			if name, value, named := strings.Cut(line, ":"); named {
				l.note(name, trimBlanks(value))
			}
		}
	}
}

func (l *labels) note(name, value string) {
	switch {
	case isNamed(name, "Content-Type"):
		l.own = value
	case isNamed(name, "Content-Encoding"):
		l.encoding = value
	case isNamed(name, "ce-datacontenttype"):
		l.ofEvent = eventAttribute(value)
	case isNamed(name, HeaderContentType):
		l.given = value
	}
}

func (l *labels) contentType() string {
	switch {
	case l.given != "":
		return l.given
	case l.own != "":
		return l.own
	}
	return l.ofEvent
}

func isNamed(s, name string) bool {
	return len(s) == len(name) && (s == name || strings.EqualFold(s, name))
}

func isAnyOf(s string, names ...string) bool {
	for _, name := range names {
		if isNamed(s, name) {
			return true
		}
	}
	return false
}

func parseMediaType(contentType string) MediaType {
	name, parameters, _ := strings.Cut(contentType, ";")
	t := MediaType{Name: trimBlanks(name)}
	t.Format = formatNamed(t.Name)
	for parameters != "" {
		var parameter string
		parameter, parameters, _ = strings.Cut(parameters, ";")
		key, value, _ := strings.Cut(parameter, "=")
		switch key, value = trimBlanks(key), strings.Trim(value, " \t\""); {
		case isNamed(key, "charset"):
			t.charset = value
		case t.Format != FormatProtobuf:
		case isAnyOf(key, "proto", "messageType"):
			t.Proto = value
		case isNamed(key, "encoding") && !isNamed(value, "binary"), isNamed(key, "delimited") && isNamed(value, "true"):
			t.Format, t.Proto = FormatOpaque, "" // a run of messages, or text
		}
	}
	return t
}

func formatNamed(mediaType string) Format {
	subtype := mediaType[strings.LastIndexAny(mediaType, "/+")+1:]
	switch {
	case isNamed(subtype, "json"):
		return FormatJSON
	case isNamed(subtype, "xml"):
		return FormatXML
	// HTTP clients put these on any text that they are given.
	case mediaType == "" || isAnyOf(mediaType, "text/plain", "application/x-www-form-urlencoded"):
		return FormatUnstated
	case isAnyOf(subtype, "protobuf", "x-protobuf", "proto", "vnd.google.protobuf", "x-google-protobuf"):
		return FormatProtobuf
	case isAnyOf(subtype, "msgpack", "x-msgpack", "vnd.msgpack", "messagepack", "x-messagepack"):
		return FormatMessagePack
	case isNamed(subtype, "cbor"):
		return FormatCBOR
	}
	return FormatOpaque
}

func encodingNamed(name string) string {
	switch {
	// Publishers that come from AMQP put the character set here.
	case name == "" || isAnyOf(name, "identity", "utf-8", "utf8", "binary"):
		return ""
	case isAnyOf(name, "gzip", "x-gzip"):
		return "gzip"
	case isNamed(name, "zstd"):
		return "zstd"
	}
	return name
}
