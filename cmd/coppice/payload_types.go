package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func addProtoFlags(flags *pflag.FlagSet, files, importPaths *[]string) {
	flags.StringArrayVar(files, "proto", nil, "read Protobuf by the types in `FILE`: a .proto file, a folder of them, or a descriptor set")
	flags.StringArrayVar(importPaths, "proto-path", nil, "also seek the imports of .proto files in `DIR`")
}

// protoTypes finds a command's Protobuf types: in the files of --proto, or else at the broker.
type protoTypes struct {
	files, importPaths []string
	// local is nil without --proto, and broker until the command has connected.
	local  *filter.Types
	broker *client.Client
	asked  map[string]askedType
	noted  []string
}

type askedType struct {
	types *filter.Types
	err   error
	when  time.Time
}

func (p *protoTypes) addFlags(flags *pflag.FlagSet) { addProtoFlags(flags, &p.files, &p.importPaths) }

func (p *protoTypes) load() error {
	if len(p.files) == 0 {
		if len(p.importPaths) > 0 {
			return usagef("--proto-path only says where imports are; name the types' own file with --proto")
		}
		return nil
	}
	files, err := protofile.Load(p.files, p.importPaths)
	if err == nil {
		p.local = filter.NewTypes(files)
	}
	return err
}

// having returns types among which is the named one.
func (p *protoTypes) having(ctx context.Context, name string) (*filter.Types, error) {
	const mostAsked, askEvery = 256, 5 * time.Second // the broker's may change
	if p.local.Find(name) != nil {
		return p.local, nil
	} else if p.local != nil || p.broker == nil {
		return nil, protofile.NotFound(p.local.Files(), name)
	}
	answer, known := p.asked[name]
	if known && time.Since(answer.when) < askEvery {
		return answer.types, answer.err
	}
	if len(p.asked) >= mostAsked || p.asked == nil {
		p.asked = map[string]askedType{}
	}
	types, err := p.ask(ctx, name)
	if _, refused := errors.AsType[*client.Error](err); err == nil || refused || answer.types == nil { // or the last answer stands
		answer.types, answer.err = types, err
	}
	answer.when = time.Now()
	p.asked[name] = answer
	return answer.types, answer.err
}

func (p *protoTypes) ask(ctx context.Context, name string) (*filter.Types, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	set, err := operator.Type(ctx, p.broker, name)
	if err != nil {
		return nil, err
	}
	files, err := protofile.Parse(set)
	if err != nil {
		return nil, err
	}
	return filter.NewTypes(files), nil
}

// noteUnknown warns, once for each of the first few types, of Protobuf in which a filter can find no fields.
func (p *protoTypes) noteUnknown(env *environment, header filter.Header) {
	const mostNoted = 10
	media := header.MediaType()
	if media.Format != filter.FormatProtobuf || p.local.Find(media.Proto) != nil || len(p.noted) >= mostNoted || slices.Contains(p.noted, media.Proto) {
		return
	}
	if p.noted = append(p.noted, strings.Clone(media.Proto)); media.Proto == "" {
		env.notef("warning: some Protobuf names no type, and so has no fields; add -H 'Content-Type: application/protobuf; proto=PACKAGE.TYPE'")
	} else {
		env.notef("warning: some messages have no fields: %s", harmless(protofile.NotFound(p.local.Files(), media.Proto).Error()))
	}
}

// mostPayload is more than any broker takes.
const mostPayload = 32 << 20

// unknownType is the error for a payload that may be sound, but whose type is not at hand.
type unknownType struct{ error }

// decode returns the JSON of a binary or packed payload, or nil for any other.
func (p *protoTypes) decode(ctx context.Context, m filter.Message) ([]byte, error) {
	media := m.Header.MediaType()
	limits := brokerMayAllow
	limits.PayloadBytes = mostPayload
	switch {
	case !media.Format.IsBinary() && media.Encoding == "", media.Format == filter.FormatProtobuf && media.Proto == "":
		return nil, nil
	case media.Format == filter.FormatProtobuf:
		var err error
		if limits.Types, err = p.having(ctx, media.Proto); err != nil {
			return nil, unknownType{err}
		}
	}
	text, err := limits.JSON(m)
	if errors.Is(err, filter.ErrNoJSON) {
		return nil, nil
	}
	return text, err
}
