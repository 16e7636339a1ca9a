package main

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/records"
)

// typedInputs makes of the inputs of pub and grep the payloads that their headers describe. Where those say that a payload is
// binary or packed, records are encoded to fit, and a file that holds no records is one payload as it is.
type typedInputs struct {
	types            protoTypes
	encode, compress string

	header nats.Header
	media  filter.MediaType
}

// prepare works out the headers, given those of -H.
func (t *typedInputs) prepare(flags, args []string, format records.Format) (err error) {
	if t.header, err = parseHeaderFlags(flags); err != nil {
		return err
	}
	if t.header, err = labelHeader(t.header, t.encode, t.compress); err != nil {
		return err
	}
	if named := filter.NewHeader(t.header).MediaType().Name != ""; !named && format == records.Lines {
		if t.header == nil {
			t.header = nats.Header{}
		}
		t.header.Set("Content-Type", "text/plain") // or a line that begins as JSON or XML does would be rejected as broken
	} else if !named {
		for _, format := range []string{"cbor", "msgpack"} {
			if len(args) > 0 && !slices.ContainsFunc(args, func(arg string) bool { return extensionOf(arg) != "."+format }) {
				t.header, _ = labelHeader(t.header, format, "") // which nothing contradicts
			}
		}
	}
	t.media = filter.NewHeader(t.header).MediaType()
	return t.types.load()
}

func extensionOf(name string) string { return strings.ToLower(filepath.Ext(name)) }

// holdsRecords reports whether an input is text that is to be encoded.
func (t *typedInputs) holdsRecords(arg string, format records.Format) bool {
	switch {
	case t.encode != "" || t.compress != "" && !t.media.Format.IsBinary():
		return true
	case format != "":
		return format != records.Raw && (format != records.Lines || !t.media.Format.IsBinary())
	case !t.media.IsPacked():
		arg = strings.TrimSuffix(arg, ".gz")
	}
	return isLiteral(arg) || slices.Contains([]string{".json", ".jsonl", ".ndjson", ".geojson", ".csv", ".tsv", ".xml"}, extensionOf(arg))
}

// each is inputs.each for payloads. asGiven says that one was not made here, and so may not be what its headers say.
func (t *typedInputs) each(ctx context.Context, in *inputs, args []string, use func(name string, record records.Record, asGiven bool) error) error {
	if !t.media.Format.IsBinary() && !t.media.IsPacked() {
		return in.each(ctx, args, func(name string, record records.Record) error { return use(name, record, false) })
	}
	if len(args) == 0 {
		args = []string{"-"}
	}
	format := in.options.Format
	var encode encoder
	if slices.ContainsFunc(args, func(arg string) bool { return t.holdsRecords(arg, format) }) {
		media := t.media
		if media.Format == filter.FormatProtobuf && media.Proto == "" {
			media.Format = filter.FormatOpaque // only its publisher knows what it is
		}
		plain, err := newEncoder(ctx, media, &t.types)
		if err != nil {
			return err
		}
		encode = plain.packing(t.media.Encoding)
	}
	for _, arg := range args {
		convert, asGiven := encode, !t.holdsRecords(arg, format)
		if in.options.Format = format; asGiven {
			convert = encoder(unchanged).packing(t.compress)
			in.options.Format = cmp.Or(format, records.Raw)
		}
		err := in.each(ctx, []string{arg}, func(name string, record records.Record) (err error) {
			if record.Data, err = convert(record.Data); err != nil {
				return &records.BadRecord{Name: name, Line: record.Line, Reason: err.Error()}
			}
			return use(name, record, asGiven)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
