package natsd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"
)

// finishUpdates completes each change to a stream's configuration that a crash or a full disk cut short. JetStream
// replaces the configuration and then its checksum, and never again opens a stream that was left between the two.
// Call it while JetStream is not running.
func finishUpdates(data string) error {
	return eachStream(data, func(folder string) error {
		sum := dueSum(folder)
		if sum == "" {
			return nil
		}
		// Writing over the old checksum, which is as long, needs no room on the disk.
		file, err := os.OpenFile(filepath.Join(folder, "meta.sum"), os.O_WRONLY, 0)
		if err == nil {
			_, err = file.WriteString(sum)
			err = errors.Join(err, file.Sync(), file.Close())
		}
		if err != nil {
			return fmt.Errorf("finish an interrupted change to stream %s: %w", filepath.Base(folder), err)
		}
		return nil
	})
}

// dueSum returns the checksum that an interrupted change did not get to write, or "" if there was none. The signs are a
// whole configuration of this stream that is newer than its checksum. Decay on a disk leaves a file's time as it was.
func dueSum(folder string) string {
	name, metaPath, sumPath := filepath.Base(folder), filepath.Join(folder, "meta.inf"), filepath.Join(folder, "meta.sum")
	metaFile, metaErr := os.Stat(metaPath)
	sumFile, sumErr := os.Stat(sumPath)
	if metaErr != nil || sumErr != nil || !metaFile.ModTime().After(sumFile.ModTime()) {
		return ""
	}
	meta, metaErr := os.ReadFile(metaPath)
	old, sumErr := os.ReadFile(sumPath)
	decoder := json.NewDecoder(bytes.NewReader(meta))
	decoder.DisallowUnknownFields()
	var config server.FileStreamInfo
	if metaErr != nil || sumErr != nil || decoder.Decode(&config) != nil || config.Name != name {
		return ""
	}
	if sum := metaSum(name, meta); sum != string(old) && len(sum) == len(old) {
		return sum
	}
	return ""
}
