package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
)

// payloadPrinter writes messages to standard output, one a line.
type payloadPrinter struct {
	*bufio.Writer
	json, raw, terminal bool
	// decodes says that a binary or packed payload is printed as JSON even without --json.
	decodes bool
	types   *protoTypes
	decode  func(filter.Message) []byte
}

func (env *environment) newPayloadPrinter(ctx context.Context, raw bool) *payloadPrinter {
	out := abandonable{ctx, 2 * time.Second, env.stdout.Write} // a reader that has stalled must not make Ctrl-C hang
	p := &payloadPrinter{Writer: bufio.NewWriterSize(out, 64<<10), json: env.json, raw: raw, terminal: isTerminal(env.stdout), types: new(protoTypes)}
	p.decodes = p.terminal
	told := map[string]bool{}
	p.decode = func(m filter.Message) []byte {
		const mostTold = 10
		text, err := p.types.decode(ctx, m)
		if err != nil && len(told) < mostTold && !told[err.Error()] && ctx.Err() == nil {
			told[err.Error()] = true
			env.notef("warning: a payload is not decoded: %s", harmless(err.Error()))
		}
		return text
	}
	return p
}

// printedMessage is a line of --json. It has one of Payload, Text and Base64, and Payload as well if one of the others can be decoded.
type printedMessage struct {
	File     string          `json:"file,omitempty"`
	Line     int             `json:"line,omitempty"`
	Subject  string          `json:"subject,omitempty"`
	Sequence uint64          `json:"sequence,omitempty"`
	Time     time.Time       `json:"time,omitzero"`
	Headers  nats.Header     `json:"headers,omitempty"`
	Payload  json.RawMessage `json:"payload,omitempty"`
	Text     *string         `json:"text,omitempty"`
	Base64   []byte          `json:"base64,omitempty"`

	// unlisted are headers that say how to read the payload, but are not printed.
	unlisted filter.Header
}

// print writes a payload; about is what --json says beside it.
func (p *payloadPrinter) print(payload []byte, about printedMessage) error {
	if header := about.unlisted; p.json || p.decodes && !p.raw {
		if header == nil {
			header = filter.NewHeader(about.Headers)
		}
		if about.Payload = p.decode(filter.Message{Header: header, Payload: payload}); about.Payload != nil && !p.json {
			payload = about.Payload
		}
	}
	switch {
	case p.json:
		return p.printJSON(payload, about)
	case p.raw:
	case p.terminal:
		payload = []byte(escapeControls(string(onOneLine(payload)), "\t"))
	default:
		payload = onOneLine(payload)
	}
	_, _ = p.Write(payload) // the next write fails too
	return p.WriteByte('\n')
}

func (p *payloadPrinter) printJSON(payload []byte, m printedMessage) error {
	var own json.RawMessage
	if own, m.Text, m.Base64 = spellPayload(payload); m.Payload == nil {
		m.Payload = own
	} else if own != nil { // a binary payload that happens to be JSON too
		m.Text = new(string(payload))
	}
	return p.encode(m)
}

// spellPayload returns a payload in the one form in which JSON can hold it.
func spellPayload(payload []byte) (asJSON json.RawMessage, text *string, binary []byte) {
	switch {
	case !utf8.Valid(payload):
		return nil, nil, payload
	case json.Valid(payload):
		return payload, nil, nil
	}
	return nil, new(string(payload)), nil
}

func (p *payloadPrinter) encode(line any) error {
	enc := json.NewEncoder(p)
	enc.SetEscapeHTML(false)
	return enc.Encode(line)
}

// onOneLine leaves a payload alone unless it has a line break. JSON and XML then
// lose theirs and mean the same; anything else becomes a quoted string.
func onOneLine(payload []byte) []byte {
	if bytes.IndexByte(payload, '\n') < 0 && bytes.IndexByte(payload, '\r') < 0 {
		return payload
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(payload, []byte("\ufeff")))
	var compact bytes.Buffer
	switch {
	case json.Compact(&compact, text) == nil:
		return compact.Bytes()
	case bytes.HasPrefix(text, []byte("<")) && bytes.IndexByte(text, 0) < 0:
		return xmlOnOneLine(text)
	}
	return strconv.AppendQuote(nil, string(payload))
}

// xmlSections are the kinds of markup, and what stands for a line break in each.
var xmlSections = []struct{ open, close, lineBreak string }{
	{"<![CDATA[", "]]>", "]]>&#10;<![CDATA["},
	{"<!--", "-->", " "},
	{"<", ">", " "},
}

func xmlOnOneLine(doc []byte) []byte {
	doc = bytes.ReplaceAll(bytes.ReplaceAll(doc, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	var out []byte
	for len(doc) > 0 {
		n, lineBreak := nextXMLSection(doc)
		section := doc[:n]
		if isIndent := len(bytes.TrimSpace(section)) == 0 && bytes.IndexByte(section, '\n') >= 0; !isIndent {
			out = append(out, bytes.ReplaceAll(section, []byte("\n"), []byte(lineBreak))...)
		}
		doc = doc[n:]
	}
	return out
}

// nextXMLSection measures the markup or the text with which doc begins.
func nextXMLSection(doc []byte) (n int, lineBreak string) {
	for _, s := range xmlSections {
		if !bytes.HasPrefix(doc, []byte(s.open)) {
			continue
		}
		var quote byte
		for i := len(s.open); i < len(doc); i++ {
			switch c := doc[i]; {
			case quote == 0 && bytes.HasPrefix(doc[i:], []byte(s.close)):
				return i + len(s.close), s.lineBreak
			case c == quote:
				quote = 0
			case quote == 0 && s.open == "<" && (c == '"' || c == '\''):
				quote = c
			}
		}
		return len(doc), s.lineBreak
	}
	text, _, _ := bytes.Cut(doc, []byte("<"))
	return len(text), "&#10;"
}
