// Package remote puts and reads objects through a broker's API. The Go client and the HTTP server, which may
// run on any node of a cluster, both use it.
package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// requestTimeout bounds one request, which may wait behind many chunks on a slow connection.
	requestTimeout = 5 * time.Minute
	releaseTimeout = 5 * time.Second
)

// An Exchange sends a request as it is, and returns the reply as it is. A refusal is a *wire.Error.
type Exchange func(ctx context.Context, subject string, body []byte) ([]byte, error)

// Over is the Exchange of a NATS connection.
func Over(nc *nats.Conn) Exchange {
	return func(ctx context.Context, subject string, body []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		msg, err := nc.RequestWithContext(ctx, subject, body)
		if errors.Is(err, nats.ErrNoResponders) {
			err = fmt.Errorf("%w; check that this server is a Coppice broker, or has one attached", err)
		}
		if err != nil {
			return nil, fmt.Errorf("ask %s: %w", subject, err)
		}
		return msg.Data, wire.Decode(msg, nil)
	}
}

func (x Exchange) send(ctx context.Context, subject string, request any) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return x(ctx, subject, body)
}

func (x Exchange) call(ctx context.Context, subject string, request, reply any) error {
	answer, err := x.send(ctx, subject, request)
	if err != nil || reply == nil {
		return err
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("read the broker's reply: %w", err)
	}
	return nil
}

// release ends a lease, even if ctx has ended. Should that fail, the lease soon lapses by itself.
func (x Exchange) release(ctx context.Context, done wire.ObjectDone) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, _ = x.send(ctx, wire.ObjectRelease, done)
}

// An Object is one version held open, or one file of it. It reads and seeks in that content. Info is as for Put.
type Object[Info any] struct {
	Info Info
	// Listing describes what is read. For one file of a folder it has no chunks.
	Listing *object.Listing
	// File is the path within a folder that was opened, if one was.
	File string

	content      *object.Reader
	offset, size int64
	position     int64
	read         bool
	close        func()
}

// Open holds a version of an object, by default the one that is whole at the broker. A name that leads into a folder
// opens that one file. ctx bounds the reading too.
func Open[Info any](ctx context.Context, x Exchange, name wire.ObjectVersion) (*Object[Info], error) {
	var opened wire.ObjectOpened[json.RawMessage]
	if err := x.call(ctx, wire.ObjectOpen, name, &opened); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	o := new(Object[Info])
	o.close = sync.OnceFunc(func() {
		cancel()
		if o.content != nil {
			o.content.Close()
		}
		x.release(ctx, wire.ObjectDone{Lease: opened.Lease, Read: o.read})
	})
	var from wire.ObjectID
	if err := errors.Join(json.Unmarshal(opened.Info, &o.Info), json.Unmarshal(opened.Info, &from)); err != nil {
		o.Close()
		return nil, fmt.Errorf("read the broker's reply: %w", err)
	}
	read := func(ref object.Ref) ([]byte, error) {
		data, err := x.send(ctx, wire.ObjectRead, wire.ObjectChunk{ObjectID: from, Lease: opened.Lease, Ref: ref})
		if err == nil && object.RefOf(data) != ref {
			err = fmt.Errorf("a chunk of %q was damaged on its way from the broker; read it again", from.Name)
		}
		return data, err
	}
	var err error
	if o.Listing, err = object.LoadListing(opened.Index, read); err != nil {
		o.Close()
		return nil, err
	}
	o.content, o.size = object.NewReader(o.Listing.Chunks, read), o.Listing.Size()
	if path, within := strings.CutPrefix(name.Name, from.Name+"/"); within {
		offset, file, found := o.Listing.Find(path)
		switch {
		case !found:
			err = wire.Errorf(wire.CodeNotFound, "the folder %q has no file %.200q", from.Name, path)
		case file.Link != "":
			err = wire.Errorf(wire.CodeConflict, "%.200q is a link to %.200q; ask for that file, or for the whole folder", name.Name, file.Link)
		}
		if err != nil {
			o.Close()
			return nil, err
		}
		o.File, o.offset, o.size = path, offset, file.Size
		o.Listing = &object.Listing{Attributes: file.Attributes}
	}
	return o, nil
}

// Size is the length of what is read.
func (o *Object[Info]) Size() int64 { return o.size }

// Count has this opening counted as a read of the object, which any Read does too.
func (o *Object[Info]) Count() { o.read = true }

func (o *Object[Info]) Read(p []byte) (int, error) {
	o.Count()
	if o.position >= o.size {
		return 0, io.EOF
	}
	o.content.MoveTo(o.offset + o.position)
	n, err := o.content.Read(p[:min(int64(len(p)), o.size-o.position)])
	o.position += int64(n)
	return n, err
}

// MoveTo sets where the next Read begins.
func (o *Object[Info]) MoveTo(position int64) { o.position = position }

// Seek implements io.Seeker.
func (o *Object[Info]) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += o.position
	case io.SeekEnd:
		offset += o.size
	}
	if offset < 0 {
		return 0, errors.New("seek to before the start of the object")
	}
	o.position = offset
	return offset, nil
}

// Close lets the broker drop the version. It is safe to call twice.
func (o *Object[Info]) Close() { o.close() }
