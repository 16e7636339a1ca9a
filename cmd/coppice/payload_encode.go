package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/tinylib/msgp/msgp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/door/rules"
)

// An encoder turns JSON into another payload.
type encoder func(text []byte) ([]byte, error)

func unchanged(payload []byte) ([]byte, error) { return payload, nil }

// contentTypeOf returns the media type for a value of --encode.
func contentTypeOf(encode string) string {
	switch strings.ToLower(encode) {
	case "cbor":
		return "application/cbor"
	case "msgpack", "messagepack":
		return "application/msgpack"
	case "protobuf", "proto":
		return "application/protobuf"
	}
	return rules.ProtobufType(encode)
}

// labelHeader adds to the headers of -H those that --encode and --compress stand for. Where -H has one, it must agree.
func labelHeader(header nats.Header, encode, compress string) (nats.Header, error) {
	if header == nil && encode+compress != "" {
		header = nats.Header{}
	}
	given := filter.NewHeader(header).MediaType()
	if encode != "" {
		contentType := contentTypeOf(encode)
		wanted := filter.NewHeader(nats.Header{"Content-Type": {contentType}}).MediaType()
		switch {
		case wanted.Format == filter.FormatProtobuf && wanted.Proto == "" && given.Proto == "":
			return nil, usagef("--encode takes cbor, msgpack, or the full name of a Protobuf type, such as shop.Order")
		case given.Name == "":
			header.Set("Content-Type", contentType)
		case given.Format != wanted.Format || wanted.Proto != "" && given.Proto != wanted.Proto:
			return nil, usagef("--encode %s contradicts the Content-Type; leave one of them out", encode)
		}
	}
	switch {
	case compress == "" || compress == given.Encoding && given.IsPacked():
	case compress != "gzip" && compress != "zstd":
		return nil, usagef("--compress %q is neither gzip nor zstd", compress)
	case given.Encoding != "":
		return nil, usagef("--compress %s contradicts the Content-Encoding; leave one of them out", compress)
	default:
		header.Set("Content-Encoding", compress)
	}
	return header, nil
}

// newEncoder returns the encoder of a binary media type, or one that changes nothing.
func newEncoder(ctx context.Context, media filter.MediaType, types *protoTypes) (encoder, error) {
	switch media.Format {
	case filter.FormatCBOR:
		mode, err := cbor.CoreDetEncOptions().EncMode()
		return ofValue(mode.Marshal), err
	case filter.FormatMessagePack:
		return ofValue(func(v any) ([]byte, error) { return appendMessagePack(nil, v) }), nil
	case filter.FormatProtobuf:
		if media.Proto == "" {
			return nil, usagef("to encode JSON as Protobuf, name its type: Content-Type: application/protobuf; proto=shop.Order")
		}
		known, err := types.having(ctx, media.Proto)
		if err != nil {
			return nil, err
		}
		descriptor, reading := known.Find(media.Proto), protojson.UnmarshalOptions{Resolver: dynamicpb.NewTypes(known.Files())}
		return func(text []byte) ([]byte, error) {
			m := dynamicpb.NewMessage(descriptor)
			if err := reading.Unmarshal(text, m); err != nil {
				return nil, fmt.Errorf("it is no %s: %w", media.Proto, err)
			}
			return proto.MarshalOptions{Deterministic: true}.Marshal(m)
		}, nil
	default:
		return unchanged, nil
	}
}

// ofValue makes an encoder of what takes Go's values. A number stays an integer if it is written as one.
func ofValue(marshal func(any) ([]byte, error)) encoder {
	return func(text []byte) ([]byte, error) {
		if !json.Valid(text) {
			return nil, errors.New("only JSON can be encoded")
		}
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		var v any
		if err := decoder.Decode(&v); err != nil {
			return nil, err
		}
		return marshal(withNumbers(v))
	}
}

func withNumbers(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key, member := range v {
			v[key] = withNumbers(member)
		}
	case []any:
		for i, item := range v {
			v[i] = withNumbers(item)
		}
	case json.Number:
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n
		} else if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64() // one that is too large is an infinity, as it is to a filter
		return f
	}
	return v
}

// appendMessagePack sorts the keys, so that equal records give equal bytes.
func appendMessagePack(out []byte, v any) (_ []byte, err error) {
	switch v := v.(type) {
	case map[string]any:
		out = msgp.AppendMapHeader(out, uint32(len(v))) //nolint:gosec // a record is far smaller
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if out, err = appendMessagePack(msgp.AppendString(out, key), v[key]); err != nil {
				return nil, err
			}
		}
	case []any:
		out = msgp.AppendArrayHeader(out, uint32(len(v))) //nolint:gosec // likewise
		for _, item := range v {
			if out, err = appendMessagePack(out, item); err != nil {
				return nil, err
			}
		}
	default:
		return msgp.AppendIntf(out, v)
	}
	return out, nil
}

// packing returns e followed by a Content-Encoding, if that is gzip or zstd.
func (e encoder) packing(encoding string) encoder {
	var w interface {
		Reset(io.Writer)
		io.WriteCloser
	}
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(nil)
	case "zstd":
		w, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)) // the option is valid
	default:
		return e
	}
	return func(text []byte) ([]byte, error) {
		payload, err := e(text)
		if err != nil {
			return nil, err
		}
		var packed bytes.Buffer
		w.Reset(&packed)
		_, err = w.Write(payload)
		err = errors.Join(err, w.Close())
		return packed.Bytes(), err
	}
}
