// Package backup copies all of a site's state to one file, and back.
//
// The file is a zip archive of JetStream's own snapshot of each stream, consumers included, and a manifest. A zip has a
// checksum for each part and its table at the end, so a file that is damaged or cut short is known before it is used.
package backup

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	format       = 1
	manifestName = "manifest.json"
	chunkBytes   = 128 << 10
	// answerTimeout bounds the wait for one answer or one chunk.
	answerTimeout = 2 * time.Minute
)

// A Manifest says what a backup holds.
type Manifest struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Streams []Stream  `json:"streams"`
}

// A Stream is one stream or bucket in a backup.
type Stream struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	// Config and State are as JetStream gave them.
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`
}

func entryName(stream string) string { return "streams/" + stream }

// Write backs up a running site.
//
// Each stream is copied as it stands at one moment, but not all at the same one. So whatever refers to something else is
// copied before it: records before the chunks that they list, and cursors before the inbox that they point into.
func Write(ctx context.Context, nc *nats.Conn, out io.Writer) (Manifest, error) {
	manifest := Manifest{Format: format, Created: time.Now().UTC(), Streams: []Stream{}}
	names, err := streamNames(ctx, nc)
	if err != nil {
		return manifest, err
	}
	archive := zip.NewWriter(out)
	for _, name := range names {
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: entryName(name), Modified: manifest.Created}) // compressed already
		if err != nil {
			return manifest, err
		}
		stream, err := snapshot(ctx, nc, name, entry)
		if err != nil {
			return manifest, fmt.Errorf("back up stream %s: %w", name, err)
		}
		manifest.Streams = append(manifest.Streams, stream)
	}
	entry, err := archive.CreateHeader(&zip.FileHeader{Name: manifestName, Modified: manifest.Created, Method: zip.Deflate})
	if err == nil {
		err = json.NewEncoder(entry).Encode(manifest)
	}
	return manifest, errors.Join(err, archive.Close())
}

// streamNames lists the broker's streams on disk, in the order in which they are to be copied.
func streamNames(ctx context.Context, nc *nats.Conn) ([]string, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	var names []string
	lister := js.ListStreams(ctx)
	for info := range lister.Info() {
		if config := info.Config; config.Metadata[stream.FormatKey] != "" && config.Storage == jetstream.FileStorage {
			names = append(names, config.Name)
		}
	}
	if err := lister.Err(); err != nil {
		return nil, fmt.Errorf("list the streams: %w", err)
	}
	rank := func(name string) int {
		switch {
		case strings.HasPrefix(name, "KV_"):
			return 0
		case name == wire.InboxStream, name == wire.DeadStream:
			return 2
		}
		return 1
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	return names, nil
}

func snapshot(ctx context.Context, nc *nats.Conn, name string, out io.Writer) (Stream, error) {
	stream := Stream{Name: name}
	chunks, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return stream, err
	}
	defer func() { _ = chunks.Unsubscribe() }() // fails only on a closed connection
	request := fmt.Appendf(nil, `{"deliver_subject":%q,"chunk_size":%d}`, chunks.Subject, chunkBytes)
	if err := ask(ctx, nc, "$JS.API.STREAM.SNAPSHOT."+name, request, &stream); err != nil {
		return stream, err
	}
	if err := json.Unmarshal(stream.State, &struct {
		Messages *uint64 `json:"messages"`
		Bytes    *uint64 `json:"bytes"`
	}{&stream.Messages, &stream.Bytes}); err != nil {
		return stream, err
	}
	for reconnects := nc.Stats().Reconnects; ; {
		waiting, cancel := context.WithTimeout(ctx, answerTimeout)
		chunk, err := chunks.NextMsgWithContext(waiting)
		cancel()
		if err != nil {
			return stream, err
		}
		if nc.Stats().Reconnects != reconnects {
			return stream, errors.New("the connection broke")
		}
		if len(chunk.Data) == 0 {
			if status := chunk.Header.Get("Status"); status != "" && status != "204" {
				return stream, fmt.Errorf("JetStream gave up: %s", chunk.Header.Get("Description"))
			}
			return stream, nil
		}
		if _, err := out.Write(chunk.Data); err != nil {
			return stream, err
		}
		if chunk.Reply != "" {
			if err := chunk.Respond(nil); err != nil {
				return stream, err
			}
		}
	}
}

// ask makes a request of JetStream, and decodes any answer into reply unless that is nil.
func ask(ctx context.Context, nc *nats.Conn, subject string, request []byte, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := nc.RequestWithContext(ctx, subject, request)
	if err != nil || len(answer.Data) == 0 {
		return err
	}
	var failure wire.Failure
	if err := json.Unmarshal(answer.Data, &failure); err != nil {
		return fmt.Errorf("JetStream answered %.200q", answer.Data)
	}
	if failure.Error != nil {
		return failure.Error
	}
	if reply == nil {
		return nil
	}
	return json.Unmarshal(answer.Data, reply)
}
