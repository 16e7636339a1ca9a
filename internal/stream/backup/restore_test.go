package backup

import (
	"bytes"
	"io"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestNoChunkOfARestoreHoldsManyMessages(t *testing.T) {
	want := bytes.Repeat([]byte(`{"n":1}`), 100_000)
	var snapshot, sent bytes.Buffer
	packer := s2.NewWriter(&snapshot)
	_, _ = packer.Write(want)
	testkit.Must(t, packer.Close())
	var got []byte
	ended := false
	testkit.Must(t, feed(&snapshot, func(chunk []byte) (err error) {
		before := len(got)
		sent.Write(chunk)
		got, err = io.ReadAll(s2.NewReader(bytes.NewReader(sent.Bytes())))
		if ended || len(got)-before > feedBytes {
			t.Fatalf("a chunk held %d bytes, after the end: %t", len(got)-before, ended)
		}
		ended = len(chunk) == 0
		return err
	}))
	if !ended || !bytes.Equal(got, want) {
		t.Errorf("%d bytes of %d arrived, and the end: %t", len(got), len(want), ended)
	}
}
