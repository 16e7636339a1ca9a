package natsd

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A block file is a run of records: length (4 bytes), sequence (8), time (8), length of the subject (2), the subject,
// length of the headers (4, if there are any), headers, payload, checksum (8).
const (
	recordStart    = 22
	checksumBytes  = 8
	hasHeadersFlag = 1 << 31
	// The top two bits of a sequence mark a record that is erased, or that deletes another.
	sequenceFlags = 3 << 62
	// largestRecord is the most that JetStream writes at once.
	largestRecord = 32 << 20
)

type block struct {
	index int
	path  string
	size  int64
}

// blocks are the message files of a stream, in order.
type blocks struct {
	folder string
	files  []block
}

func listBlocks(folder string) (blocks, error) {
	all := blocks{folder: folder}
	entries, err := readFolder(folder)
	for _, entry := range entries {
		number, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		index, numberErr := strconv.Atoi(number)
		if !isBlock || numberErr != nil {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return all, err
		}
		all.files = append(all.files, block{index, filepath.Join(folder, entry.Name()), info.Size()})
	}
	slices.SortFunc(all.files, func(a, b block) int { return cmp.Compare(a.index, b.index) })
	return all, err
}

func (all blocks) empty() bool {
	return !slices.ContainsFunc(all.files, func(b block) bool { return b.size > 0 })
}

func (all blocks) check(stream string) error {
	var highest uint64
	for i, b := range all.files {
		data, err := os.ReadFile(b.path)
		if err != nil {
			return err
		}
		top, rest := readRecords(stream, b, data)
		if top == 0 && bytes.HasPrefix(rest, []byte("cmp")) {
			return nil // compressed, so only JetStream can read it
		}
		if isLast := (blocks{files: all.files[i+1:]}).empty(); len(rest) > 0 && (!isLast || !isTorn(rest)) {
			return fmt.Errorf("%s is corrupt from byte %d on", b.path, len(data)-len(rest))
		}
		highest = max(highest, top)
	}
	if last := all.indexedLast(); last > highest {
		return fmt.Errorf("the files in %s end at message %d, but the stream had reached %d", all.folder, highest, last)
	}
	return nil
}

// readRecords returns the highest sequence among the sound records that data starts with, and what follows them.
func readRecords(stream string, b block, data []byte) (highest uint64, rest []byte) {
	checksum := newChecksum(fmt.Sprint(stream, "-", b.index))
	var sum [checksumBytes]byte
	for len(data) >= recordStart {
		word := binary.LittleEndian.Uint32(data)
		length, subjectEnd := int(word&^hasHeadersFlag), recordStart+int(binary.LittleEndian.Uint16(data[20:]))
		body := subjectEnd
		if word&hasHeadersFlag != 0 {
			body += 4
		}
		if length > len(data) || length < body+checksumBytes {
			break
		}
		checksum.Reset()
		checksum.Write(data[4:20])
		checksum.Write(data[recordStart:subjectEnd])
		checksum.Write(data[body : length-checksumBytes])
		if !bytes.Equal(checksum.Sum(sum[:0]), data[length-checksumBytes:length]) {
			break
		}
		highest, data = max(highest, binary.LittleEndian.Uint64(data[4:])&^sequenceFlags), data[length:]
	}
	return highest, data
}

// isTorn reports whether the end of the last block is a write that a crash or a full disk cut short, and that was
// therefore never acknowledged: the start of a record, or zeros.
func isTorn(rest []byte) bool {
	written := len(bytes.TrimRight(rest, "\x00"))
	if written < recordStart {
		return true
	}
	length := int(binary.LittleEndian.Uint32(rest) &^ hasHeadersFlag)
	return length > written && length <= largestRecord
}

// indexedLast returns the last sequence that the stream's index has recorded, or 0 if that does not say. JetStream
// rebuilds an index that is missing, stale or damaged.
func (all blocks) indexedLast() uint64 {
	const magic = 11
	data, err := os.ReadFile(filepath.Join(all.folder, "index.db"))
	if err != nil || len(data) < 2+checksumBytes || data[0] != magic {
		return 0
	}
	checksum, body := newChecksum(filepath.Base(filepath.Dir(all.folder))), data[:len(data)-checksumBytes]
	checksum.Write(body)
	if !bytes.Equal(checksum.Sum(nil), data[len(body):]) {
		return 0
	}
	var fields [5]uint64 // messages, bytes, first sequence, first time, last sequence
	for i, rest := 0, body[2:]; i < len(fields); i++ {
		value, n := binary.Uvarint(rest)
		if n <= 0 {
			return 0
		}
		fields[i], rest = value, rest[n:]
	}
	if fields[0] == 0 {
		return 0
	}
	return fields[4]
}
