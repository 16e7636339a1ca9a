package natsd

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/highwayhash"

	"github.com/coppice-mq/coppice/internal/stream"
)

// StoreFolder is where JetStream keeps its files within a data folder.
func StoreFolder(data string) string { return filepath.Join(data, "jetstream") }

// CheckStore reads every stream of the broker's in a data folder before JetStream opens it, and reports the first that is
// of a newer format or, unless that is tolerated, damaged. JetStream cuts off whatever it cannot read and carries on,
// which would turn damage that can be mended, or restored from, into silent loss. Nothing is written unless all is well.
func CheckStore(data string, tolerateDamage bool) error {
	check := checkForDamage
	if tolerateDamage {
		check = checkFormats
	}
	if err := check(data); err != nil {
		return err
	}
	return finishUpdates(data)
}

func checkForDamage(data string) error {
	return eachStream(data, func(folder string) error {
		err := checkStream(folder)
		if err == nil || errors.Is(err, stream.ErrNewerFormat) {
			return err
		}
		return fmt.Errorf("the store is damaged: stream %s: %w; nothing has been changed. Restore a backup into another folder, "+
			"or keep a copy and set retention.skip_check: true to go on without what cannot be read", filepath.Base(folder), err)
	})
}

func checkFormats(data string) error {
	return eachStream(data, func(folder string) error {
		var config struct {
			Metadata map[string]string `json:"metadata"`
		}
		meta, _ := os.ReadFile(filepath.Join(folder, "meta.inf"))
		_ = json.Unmarshal(meta, &config) // what cannot be read names no format
		return stream.CheckFormat(filepath.Base(folder), config.Metadata)
	})
}

// eachStream calls visit with the folder of each of the broker's streams, until it fails.
func eachStream(data string, visit func(folder string) error) error {
	accounts, err := readFolder(StoreFolder(data))
	if err != nil {
		return err
	}
	for _, account := range accounts {
		if !account.IsDir() {
			continue
		}
		streams := filepath.Join(StoreFolder(data), account.Name(), "streams")
		entries, err := readFolder(streams)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if !strings.HasPrefix(strings.TrimPrefix(entry.Name(), "KV_"), "COPPICE_") {
				continue
			}
			if err := visit(filepath.Join(streams, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFolder takes a folder that is not there for an empty one.
func readFolder(path string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the store: %w", err)
	}
	return entries, nil
}

func checkStream(folder string) error {
	name := filepath.Base(folder)
	if _, err := os.Stat(filepath.Join(folder, "meta.key")); err == nil {
		return nil // encrypted, so only JetStream can read it
	}
	blocks, err := listBlocks(filepath.Join(folder, "msgs"))
	if err != nil {
		return err
	}
	meta, metaErr := os.ReadFile(filepath.Join(folder, "meta.inf"))
	sum, sumErr := os.ReadFile(filepath.Join(folder, "meta.sum"))
	if err := errors.Join(metaErr, sumErr); errors.Is(err, fs.ErrNotExist) && blocks.empty() {
		return nil // a crash while it was being made
	} else if err != nil {
		return err
	}
	var config struct {
		Metadata map[string]string `json:"metadata"`
		Replicas int               `json:"num_replicas"`
	}
	decodeErr := json.Unmarshal(meta, &config)
	if err := stream.CheckFormat(name, config.Metadata); err != nil {
		return err
	}
	if decodeErr != nil || metaSum(name, meta) != string(sum) && dueSum(folder) == "" {
		return fmt.Errorf("%s does not match its checksum", filepath.Join(folder, "meta.inf"))
	}
	if config.Replicas > 1 {
		return nil // a replica is written lazily, and mended from the others
	}
	return blocks.check(name)
}

func metaSum(stream string, meta []byte) string {
	checksum := newChecksum(stream)
	checksum.Write(meta)
	return hex.EncodeToString(checksum.Sum(nil))
}

func newChecksum(key string) hash.Hash {
	derived := sha256.Sum256([]byte(key))
	checksum, _ := highwayhash.New64(derived[:]) // fails only for a key of another length
	return checksum
}
