package filter

import (
	"errors"
	"fmt"
	"strings"
	letters "unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
	"github.com/coppice-mq/coppice/filter/internal/protoscan"
	"github.com/coppice-mq/coppice/filter/internal/unpack"
)

// payloadType is a media type as a reader last met it. Most messages have that of the one before.
type payloadType struct {
	MediaType
	// spelling is the Content-Type, whose room MediaType's strings share.
	spelling []byte
	schema   *protoscan.Schema
	// message is the type of Protobuf, or nil if that is not known.
	message *protoscan.Message
}

func (r *reader) resolve(contentType string) *payloadType {
	t := &r.typed
	if contentType == view(t.spelling) && (t.Format != FormatProtobuf || t.schema == r.limits.Types.current()) {
		return t
	}
	if cap(t.spelling) > keptScratch {
		t.spelling = nil
	}
	t.spelling = append(t.spelling[:0], contentType...)
	t.MediaType, t.schema = parseMediaType(view(t.spelling)), r.limits.Types.current()
	t.message = t.schema.Message(t.Proto)
	return t
}

func (r *reader) readPayload(payload []byte, l *labels) error {
	t := r.resolve(l.contentType())
	if t.Encoding = ""; l.encoding != "" {
		t.Encoding = encodingNamed(l.encoding)
	}
	if t.Format == FormatOpaque || t.Format == FormatProtobuf && t.message == nil {
		return nil
	}
	switch {
	case len(payload) == 0 || t.Encoding == "":
	case t.IsPacked():
		if err := r.unpack(payload, t.Encoding); err != nil {
			return err
		}
		r.size, payload = r.size-len(payload)+len(r.unpacked), r.unpacked
	case t.Format.IsBinary(): // packed in some other way, it might parse by chance
		return nil
	}
	switch text := view(payload); {
	case t.Format == FormatProtobuf: // an empty one has its defaults
		return r.readProtobuf(text, t.message)
	case text == "":
		return nil
	case t.Format.IsBinary():
		return r.readBinary(text, pick(t.Format == FormatCBOR, inCBOR, inMessagePack))
	default:
		return r.readText(text, t)
	}
}

// Unpack returns a payload as it was before gzip or zstd packed it, if either did.
func (l Limits) Unpack(m Message) ([]byte, error) {
	media := m.Header.MediaType()
	if !media.IsPacked() || len(m.Payload) == 0 {
		return m.Payload, nil
	}
	r := reader{limits: l.withDefaults()}
	err := r.unpack(m.Payload, media.Encoding)
	return r.unpacked, err
}

func (r *reader) unpack(payload []byte, encoding string) (err error) {
	r.unpacked, err = pick(encoding == "gzip", unpack.Gzip, unpack.Zstd)(r.unpacked[:0], payload, r.limits.PayloadBytes)
	if errors.Is(err, unpack.ErrTooLarge) {
		return fmt.Errorf("the %s payload unpacks to more than the limit of %d bytes; send less, or raise limits.payload", encoding, r.limits.PayloadBytes)
	} else if err != nil {
		return fmt.Errorf("broken %s: %s; send the whole of it, or drop the Content-Encoding if it is not packed", encoding, printable(err.Error()))
	}
	return nil
}

// readText reads JSON or XML. What does not parse is rejected if it was meant to, and is otherwise opaque.
func (r *reader) readText(payload string, t *payloadType) error {
	text, marked := cutByteOrderMark(payload)
	isXML := t.Format == FormatXML || t.Format == FormatUnstated && jsonscan.At(text, jsonscan.Space(text, 0)) == '<'
	before := len(r.found)
	var end int
	var err error
	if isXML {
		err = r.readXML(text, pick(marked, "utf-8", t.charset))
	} else {
		end = r.readJSON(text)
	}
	if err == nil && end >= 0 {
		r.jsonText = pick(isXML, "", text)
		return nil
	}
	_, deep := errors.AsType[tooDeepError](err)
	meant := t.Format != FormatUnstated || t.Name == "" && (deep || end == jsonscan.TooDeep || opensDocument(text))
	switch {
	case !meant || t.Encoding != "" && !t.IsPacked():
		r.withdraw(r.found[before:])
		return nil
	case isXML:
		return err
	case end == jsonscan.TooDeep:
		return r.tooDeep("JSON")
	}
	return jsonscan.Describe(text, end)
}

// opensDocument reports whether a payload with no media type starts as little else than JSON or XML does.
// A log line may start with [ or <, and Protobuf with a line break and anything.
func opensDocument(text string) bool {
	switch jsonscan.At(text, 0) {
	case '{':
		return true
	case '[':
		return jsonscan.At(text, jsonscan.Space(text, 1)) == '{'
	case '<':
		next, _ := utf8.DecodeRuneInString(text[1:])
		return next == '?' || letters.IsLetter(next)
	}
	return false
}

// cutByteOrderMark returns the payload as UTF-8 if it starts with a mark.
func cutByteOrderMark(payload string) (text string, marked bool) {
	if payload[0] < 0xef {
		return payload, false
	}
	if strings.HasPrefix(payload, "\xff\xfe") || strings.HasPrefix(payload, "\xfe\xff") {
		text, err := unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().String(payload)
		return pick(err == nil, text, payload), err == nil
	}
	return strings.CutPrefix(payload, "\ufeff")
}

type tooDeepError struct {
	language string
	limit    int
}

func (e tooDeepError) Error() string {
	return fmt.Sprintf("the %s is nested deeper than the limit of %d; flatten it, or raise limits.nesting", e.language, e.limit)
}

func (r *reader) tooDeep(language string) error { return tooDeepError{language, r.limits.Nesting} }
