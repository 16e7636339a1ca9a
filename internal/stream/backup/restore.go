package backup

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
)

// Staged is where a backup waits in a data folder for the broker's next start. Loading it then, and not into a running
// broker, means that no part has seen other state, and that the broker's own config decides the account and the replicas.
func Staged(data string) string { return filepath.Join(data, "restore.zip") }

// An Archive is an open backup.
type Archive struct {
	Manifest
	files *zip.ReadCloser
}

// Open reads a backup's manifest, and refuses one that a later release wrote.
func Open(path string) (*Archive, error) {
	files, err := zip.OpenReader(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, fmt.Errorf("read the backup: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a whole backup: it is cut short, or was not made by 'coppice backup'", path)
	}
	a := &Archive{files: files}
	if err := a.readManifest(); err != nil {
		a.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return a, nil
}

// Close closes the file.
func (a *Archive) Close() { _ = a.files.Close() } // it was only read

func (a *Archive) readManifest() error {
	const mostBytes = 64 << 20
	entry, err := a.files.Open(manifestName)
	if err != nil {
		return errors.New("it has no manifest, so it was not made by 'coppice backup'")
	}
	defer entry.Close()
	text, err := io.ReadAll(io.LimitReader(entry, mostBytes))
	if err == nil {
		err = json.Unmarshal(text, &a.Manifest)
	}
	switch {
	case a.Format > format:
		return fmt.Errorf("it has format %d and this release reads up to %d: %w", a.Format, format, stream.ErrNewerFormat)
	case err != nil:
		return fmt.Errorf("its manifest is damaged: %w", err)
	case a.Format < 1:
		return errors.New("its manifest was not made by 'coppice backup'")
	}
	for _, held := range a.Streams {
		var config struct {
			Metadata map[string]string `json:"metadata"`
		}
		if err := json.Unmarshal(held.Config, &config); err != nil {
			return fmt.Errorf("its manifest is damaged: %w", err)
		}
		if err := stream.CheckFormat(held.Name, config.Metadata); err != nil {
			return err
		}
	}
	return nil
}

// Verify reads every stream against its checksum.
func (a *Archive) Verify() error {
	for _, saved := range a.Streams {
		err := a.read(saved.entry(), discard)
		if err == nil && saved.Tail {
			err = a.read(tailName(saved.Name), discard)
		}
		if err != nil {
			return fmt.Errorf("the backup of stream %s is damaged: %w", saved.Name, err)
		}
	}
	return nil
}

func discard(in io.Reader) error {
	_, err := io.Copy(io.Discard, in)
	return err
}

func (a *Archive) read(name string, use func(io.Reader) error) error {
	entry, err := a.files.Open(name)
	if err != nil {
		return err
	}
	defer entry.Close()
	return use(entry)
}

// Stage checks a backup, and copies it into a data folder that holds no state.
func Stage(path, data string) (Manifest, error) {
	a, err := Open(path)
	if err != nil {
		return Manifest{}, err
	}
	defer a.Close()
	if _, err := os.Stat(filepath.Join(data, "jetstream")); err == nil {
		return a.Manifest, fmt.Errorf("the folder %s holds a broker's state already, which is left as it is; restore into a new folder", data)
	}
	if err := a.Verify(); err != nil {
		return a.Manifest, fmt.Errorf("%s: %w", path, err)
	}
	source, err := os.Open(path)
	if err != nil {
		return a.Manifest, err
	}
	defer source.Close()
	if err := os.MkdirAll(data, 0o700); err != nil {
		return a.Manifest, fmt.Errorf("make the data folder: %w", err)
	}
	return a.Manifest, WriteWhole(Staged(data), func(out io.Writer) error {
		_, err := io.Copy(out, source)
		return err
	})
}

// WriteWhole makes a file that only its owner can read. The file appears, or replaces another, only once it is all on disk.
func WriteWhole(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".coppice-*.partial")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer os.Remove(file.Name())
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Load makes one of the backup's streams.
func (a *Archive) Load(ctx context.Context, store *stream.Store, saved Stream) error {
	config, err := fit(saved.Config, store.Replicas)
	if err != nil {
		return err
	}
	request, err := json.Marshal(map[string]any{"config": config, "state": saved.State})
	if err != nil {
		return err
	}
	var begun struct {
		Subject string `json:"deliver_subject"`
	}
	nc := store.JS.Conn()
	if err := stream.Ask(ctx, nc, "$JS.API.STREAM.RESTORE."+saved.Name, request, &begun); err != nil {
		return err
	}
	err = a.read(saved.entry(), func(entry io.Reader) error {
		return feed(entry, func(chunk []byte) error { return sendChunk(ctx, nc, begun.Subject, chunk) })
	})
	if err != nil || !saved.Tail {
		return err
	}
	return a.read(tailName(saved.Name), func(tail io.Reader) error { return loadTail(ctx, store.JS, tail) })
}

// feedBytes bounds what one chunk of a restore holds once it is unpacked. JetStream syncs each message that it restores,
// and gives up if one chunk takes it five seconds, which one of a snapshot's own blocks can.
const feedBytes = 8 << 10

// feed sends a snapshot in small blocks, and then the empty chunk that ends it.
func feed(snapshot io.Reader, send func(chunk []byte) error) error {
	var chunk bytes.Buffer
	in, out := s2.NewReader(snapshot), s2.NewWriter(&chunk, s2.WriterConcurrency(1), s2.WriterBlockSize(feedBytes))
	for {
		chunk.Reset()
		n, err := io.Copy(out, io.LimitReader(in, feedBytes))
		if err = errors.Join(err, out.Flush()); err != nil {
			return err
		}
		if err := send(chunk.Bytes()); err != nil || n == 0 {
			return err
		}
	}
}

// fit adapts a stream's config to a site whose streams have so many replicas. A user's stream keeps all that it can.
func fit(saved json.RawMessage, replicas int) (config map[string]json.RawMessage, err error) {
	var known jetstream.StreamConfig
	if err := errors.Join(json.Unmarshal(saved, &config), json.Unmarshal(saved, &known)); err != nil {
		return nil, err
	}
	if known.Metadata[stream.FormatKey] != "" {
		config["max_bytes"] = []byte("-1") // the old limit may not fit this disk, and the stream's part sets its own
		known.Replicas = replicas
	}
	config["num_replicas"] = fmt.Append(nil, min(known.Replicas, replicas))
	if replicas == 1 {
		delete(config, "placement")
	}
	return config, nil
}

// sendChunk waits for a restore's receiver. In a cluster, its answer to the request can overtake the news of its subscription.
func sendChunk(ctx context.Context, nc *nats.Conn, subject string, chunk []byte) error {
	const pause, tries = 10 * time.Millisecond, 500
	for try := 1; ; try++ {
		err := stream.Ask(ctx, nc, subject, chunk, nil)
		if !errors.Is(err, nats.ErrNoResponders) || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}
