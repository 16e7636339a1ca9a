package compat

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// plainJetStream opens a data folder in a NATS server with no Coppice, for as long as use runs.
func plainJetStream(t *testing.T, data string, use func(jetstream.JetStream)) {
	s := natstest.Start(t, &server.Options{JetStream: true, StoreDir: data})
	defer natstest.Stop(s)
	nc := natstest.Connect(t, s)
	defer nc.Close()
	use(must(jetstream.New(nc))(t))
}

// latestStreams returns the newest generation, and the streams of its own that port has in it.
func latestStreams(t *testing.T) (generation string, streams []jetstream.StreamConfig) {
	all := generations(t)
	generation = all[len(all)-1]
	plainJetStream(t, filepath.Join(unpack(t, generation), "port"), func(js jetstream.JetStream) {
		list := js.ListStreams(testkit.Context(t))
		for info := range list.Info() {
			if strings.Contains(info.Config.Name, "COPPICE_") {
				streams = append(streams, info.Config)
			}
		}
		testkit.Must(t, list.Err())
	})
	return generation, streams
}

func TestLatestStateHasEveryStreamInItsDocumentedFormat(t *testing.T) {
	_, streams := latestStreams(t)
	page := string(must(os.ReadFile(filepath.Join("..", "docs", "compatibility.md")))(t))
	newest, owner := 0, regexp.MustCompile(`_[a-z]+$`)
	for _, config := range streams {
		format := config.Metadata[stream.FormatKey]
		newest = max(newest, must(strconv.Atoi(format))(t))
		if !regexp.MustCompile("`" + owner.ReplaceAllString(config.Name, "_<(user|name)>") + "`.* " + format + ` \|\n`).MatchString(page) {
			t.Errorf("docs/compatibility.md does not say that %s has format %s", config.Name, format)
		}
	}
	same(t, "the newest format in testdata, against this release's", newest, stream.NewestFormat)
	for _, line := range constants(t, map[string]string{"stream": streamName}) {
		name := strings.TrimPrefix(line, "stream ")
		// A lease lasts seconds, and only a cluster has one.
		if name != "COPPICE_LEASE" && !slices.ContainsFunc(streams, func(s jetstream.StreamConfig) bool { return strings.Contains(s.Name, name) }) {
			t.Errorf("no generation of stored state has %s; have TestWriteFixture fill it, and write another", name)
		}
	}
}

func TestEachStreamOfANewerFormatIsRefused(t *testing.T) {
	generation, streams := latestStreams(t)
	for _, newer := range streams {
		t.Run(newer.Name, func(t *testing.T) {
			t.Parallel()
			config := portConfig(t, unpack(t, generation))
			newer.Metadata[stream.FormatKey] = strconv.Itoa(stream.NewestFormat + 1)
			plainJetStream(t, config.Data, func(js jetstream.JetStream) { must(js.UpdateStream(testkit.Context(t), newer))(t) })
			before := contents(t, config.Data)
			for _, config.Retention.SkipCheck = range []bool{false, true} {
				b, err := broker.Start(testkit.Context(t), config)
				if err == nil {
					b.Close()
				}
				if !errors.Is(err, stream.ErrNewerFormat) || !strings.Contains(err.Error(), newer.Name) {
					t.Fatalf("with skip_check %t, the start gave %v", config.Retention.SkipCheck, err)
				}
				same(t, "the folder is as it was", contents(t, config.Data) == before, true)
			}
		})
	}
}

func TestABackupOfANewerFormatIsRefused(t *testing.T) {
	for _, manifest := range []string{
		`{"format":1000}`, `{"format":1,"streams":[{"name":"COPPICE_INBOX","config":{"metadata":{"coppice.format":"1000"}}}]}`,
	} {
		var text bytes.Buffer
		archive, path := zip.NewWriter(&text), filepath.Join(t.TempDir(), "backup.zip")
		testkit.Must(t, errors.Join(archive.AddFS(fstest.MapFS{"manifest.json": {Data: []byte(manifest)}}), archive.Close()))
		testkit.Must(t, os.WriteFile(path, text.Bytes(), 0o600))
		if _, err := backup.Stage(path, t.TempDir()); !errors.Is(err, stream.ErrNewerFormat) {
			t.Errorf("restoring %s gave %v", manifest, err)
		}
	}
}

func contents(t *testing.T, folder string) string {
	var all strings.Builder
	testkit.Must(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all.WriteString(path)
			all.Write(must(os.ReadFile(path))(t))
		}
		return err
	}))
	return all.String()
}
