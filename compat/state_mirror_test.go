package compat

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// followInFormat1 stores what format 1 does for a follow of "charts" to a folder. No generation can hold one, since it has
// the folder's path. finished says that the folder was noted as written.
func followInFormat1(t *testing.T, data, out string, finished bool) {
	plainJetStream(t, data, func(js jetstream.JetStream) {
		ctx := testkit.Context(t)
		records := must(js.KeyValue(ctx, "COPPICE_OBJECTS"))(t)
		key := fmt.Sprintf("object.%x", sha256.Sum256([]byte("port\x00\x00charts")))
		stored := must(records.Get(ctx, key))(t).Value()
		var record map[string]any
		var signed struct{ Whole []byte }
		var manifest struct{ Index []object.Ref }
		testkit.Must(t, json.Unmarshal(stored, &record))
		testkit.Must(t, json.Unmarshal(stored, &signed))
		testkit.Must(t, json.Unmarshal(signed.Whole[ed25519.PublicKeySize+ed25519.SignatureSize:], &manifest))
		export := map[string]any{"path": "charts"}
		if finished {
			export["hash"] = object.IndexHash(manifest.Index)
		}
		record["exports"] = map[string]any{out: export}
		must(records.Put(ctx, key, must(json.Marshal(record))(t)))(t)
		must(records.Put(ctx, "follows", must(json.Marshal([]client.Follow{{Name: "charts", To: out}}))(t)))(t)
	})
}

func TestAFolderThatFormat1WroteLosesOnlyItsOwnFiles(t *testing.T) {
	for _, finished := range []bool{true, false} {
		t.Run(fmt.Sprint("finished=", finished), func(t *testing.T) {
			t.Parallel()
			config, out := portConfig(t, unpack(t, filepath.Join("testdata", "1"))), t.TempDir()
			followInFormat1(t, config.Data, out, finished)
			for name, content := range map[string]string{"cork.txt": "Cork, edited", "tools/plot": "#!/bin/sh\n", "tools/mine": "mine"} {
				folders.Write(t, filepath.Join(out, "charts", name), content, 0o644)
			}
			port := startSite(t, config)
			holds := func(content string) []string { return folders.Take(filepath.Join(out, "charts")).Find(content) }
			if !finished {
				testkit.Eventually(t, "the folder to be finished", func() bool { return slices.Equal(holds("Cork harbour"), []string{"cork.txt"}) })
			}
			must(port.PutFolder(testkit.Context(t), client.ObjectPut{Name: "charts"}, fstest.MapFS{"cork.txt": {Data: []byte("dredged")}}))(t)
			// Under a hidden name, a file is on its way in or out.
			testkit.Eventually(t, "the next version, and the old one's files to go", func() bool {
				return slices.Equal(holds("dredged"), []string{"cork.txt"}) && holds("#!/bin/sh") == nil && holds("Cork harbour") == nil
			})
			testkit.Eventually(t, "the user's edit to be kept", func() bool { return len(holds("Cork, edited")) == 1 })
			same(t, "the user's file", holds("mine"), []string{"tools/mine"})
			same(t, "the entries of the followed folder", len(must(os.ReadDir(out))(t)), 1)

			// The release that wrote format 1 would misread these records, and refuses them by this mark.
			port.stop()
			plainJetStream(t, config.Data, func(js jetstream.JetStream) {
				records := must(js.Stream(testkit.Context(t), "KV_COPPICE_OBJECTS"))(t)
				same(t, "the format", records.CachedInfo().Config.Metadata[stream.FormatKey], "2")
			})
		})
	}
}
