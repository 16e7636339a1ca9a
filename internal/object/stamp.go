package object

import (
	"encoding/binary"
	"hash/fnv"
	"io/fs"
	"time"
)

// A Stamp changes whenever a file may have, also if its size and time were kept. It means something only on the machine
// that took it. 0 is no stamp, and says nothing.
type Stamp uint64

// StampOf returns 0 for a file that is not on a disk.
func StampOf(info fs.FileInfo) Stamp {
	id, onDisk := identify(info)
	if !onDisk {
		return 0
	}
	facts := make([]byte, 0, 48)
	for _, n := range [...]uint64{
		id.device, id.inode, uint64(id.changed.UnixNano()), uint64(info.ModTime().UnixNano()), uint64(info.Size()), uint64(info.Mode()),
	} {
		facts = binary.LittleEndian.AppendUint64(facts, n)
	}
	sum := fnv.New64a()
	sum.Write(facts)
	return Stamp(sum.Sum64() | 1)
}

// StampLag is how long it is until any further write to a file is sure to change its stamp. A file system's clock moves in
// steps, and two writes within one step bear the same time.
func StampLag(info fs.FileInfo, now time.Time) time.Duration {
	id, onDisk := identify(info)
	if !onDisk {
		return 0
	}
	step := 20 * time.Millisecond
	if id.changed.Nanosecond() == 0 {
		step = 2 * time.Second
	}
	return max(0, id.changed.Add(step).Sub(now))
}

// identity is which file this is, and when anything about it last changed.
type identity struct {
	device, inode uint64
	changed       time.Time
}
