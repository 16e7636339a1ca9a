package console

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
)

// shownBytes bounds each of the payload, its bytes and the headers that a page is sent of one message.
const shownBytes = 16 << 10

// Shown is a message as a page shows it.
type Shown struct {
	// Payload is the text, unpacked, and as JSON if the message is binary. Size counts the bytes that were published.
	Payload string `json:"payload"`
	Size    int    `json:"size"`
	// Decoded names what Payload was decoded from, and Unreadable says why there is no text.
	Decoded    string `json:"decoded,omitempty"`
	Unreadable string `json:"unreadable,omitempty"`
	// Base64 has the bytes if they are not Payload, unless there are too many.
	Base64  string              `json:"base64,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Cut says that Payload or Headers is not the whole.
	Cut bool `json:"cut,omitempty"`
}

var formatNames = map[filter.Format]string{
	filter.FormatProtobuf: "Protobuf", filter.FormatMessagePack: "MessagePack", filter.FormatCBOR: "CBOR",
}

// show decodes a message, and cuts it to most bytes.
func show(limits filter.Limits, headers map[string][]string, payload []byte, most int) Shown {
	m := filter.Message{Header: filter.NewHeader(headers), Payload: payload}
	shown := Shown{Size: len(payload), Headers: headers}
	text, decoded, err := textOf(limits, m)
	if err != nil {
		shown.Unreadable = err.Error()
	} else {
		shown.Payload, shown.Decoded, shown.Cut = strings.ToValidUTF8(string(text[:min(len(text), most)]), ""), decoded, len(text) > most
	}
	if (err != nil || decoded != "") && len(payload) <= most {
		shown.Base64 = base64.StdEncoding.EncodeToString(payload)
	}
	if len(m.Header) > most {
		shown.Headers, shown.Base64, shown.Cut = nil, "", true
	}
	return shown
}

// textOf returns a payload as text, and the name of what that was decoded from.
func textOf(limits filter.Limits, m filter.Message) (text []byte, decoded string, err error) {
	media := m.Header.MediaType()
	var from []string
	if media.Format.IsBinary() {
		from = append(from, formatNames[media.Format])
		text, err = limits.JSON(m)
	} else {
		text, err = limits.Unpack(m)
	}
	switch {
	case errors.Is(err, filter.ErrNoJSON) && media.Format == filter.FormatProtobuf:
		return nil, "", errors.New("Protobuf of a type that the broker lacks: " + cmp.Or(media.Proto, "none is named")) //nolint:staticcheck // a name
	case err != nil:
		return nil, "", err
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		if text, err = limits.JSON(m); err != nil {
			return nil, "", errors.New(cmp.Or(media.Name, "data") + " that is not text")
		}
		from = append(from, "UTF-16")
	}
	if media.IsPacked() {
		from = append(from, media.Encoding)
	}
	return text, strings.Join(from, " in "), nil
}
