package remote

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
)

// ErrChanged is wrapped by the error for a file that was written to while it was read.
var ErrChanged = errors.New("changed while it was being read; put it again once it is still")

// mostLag is the longest that a put waits for a file's stamp to mean something. The next put reads one that takes longer.
const mostLag = 50 * time.Millisecond

// file sends an object that is one file.
func (u *upload) file(source Source, last func() *base) (*object.Listing, []object.Stamp, error) {
	listing := new(object.Listing)
	stamp, err := u.content(source.Content, &listing.Attributes, last)
	if source.Mode != 0 {
		listing.Mode, listing.Executable = object.ModeOf(source.Mode), source.Mode&0o100 != 0
	}
	if source.Executable {
		listing.Executable = true
		if perm, known := listing.Mode.Perm(); known {
			listing.Mode = object.ModeOf(perm | 0o100)
		}
	}
	return listing, []object.Stamp{stamp}, err
}

func (u *upload) content(content io.Reader, into *object.Attributes, last func() *base) (stamp object.Stamp, err error) {
	file, info := regularFile(content)
	if file != nil {
		*into, u.total = object.AttributesOf(info), info.Size()
	}
	// The files of /proc claim to be empty, and change with no trace.
	if file == nil || !atStart(file) || info.Size() == 0 {
		into.Hash, err = u.split(content)
		return 0, err
	}
	if old := last().unchanged("", object.StampOf(info)); old != nil {
		into.Hash = old.hash
		u.reuse(last().listing.Chunks)
		return old.stamp, nil
	}
	stamp = u.awaitStamp(info)
	if into.Hash, err = u.split(file); err == nil && !still(file, info) {
		err = fmt.Errorf("%s %w", info.Name(), ErrChanged)
	}
	return stamp, err
}

// regularFile returns nil unless content is one.
func regularFile(content io.Reader) (fs.File, fs.FileInfo) {
	if file, is := content.(fs.File); is {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file, info
		}
	}
	return nil, nil
}

func atStart(file fs.File) bool {
	seeker, seeks := file.(io.Seeker)
	if !seeks {
		return false
	}
	position, err := seeker.Seek(0, io.SeekCurrent)
	return err == nil && position == 0
}

// still reports whether an open file is as it was.
func still(file fs.File, before fs.FileInfo) bool {
	after, err := file.Stat()
	return err == nil && after.Size() == before.Size() && after.ModTime().Equal(before.ModTime())
}

// awaitStamp returns a file's stamp once any further write would change it, or 0 if that takes too long.
func (u *upload) awaitStamp(info fs.FileInfo) object.Stamp {
	lag := object.StampLag(info, time.Now())
	if lag > mostLag || lag > 0 && !loop.Rest(u.ctx, lag) {
		return 0
	}
	return object.StampOf(info)
}

// split sends a stream as chunks of its own, and returns its hash.
func (u *upload) split(content io.Reader) (object.Hash, error) {
	sum := sha256.New()
	if err := object.Split(io.TeeReader(content, sum), u.send); err != nil {
		return object.Hash{}, fmt.Errorf("read the object: %w", err)
	}
	return object.Hash(sum.Sum(nil)), nil
}

// A folderUpload sends a folder's files in order, and reads only those that have changed.
type folderUpload struct {
	*upload
	folder fs.FS
	base   *base
	// old is the content of base.
	old *object.Reader
	// pack is the small files that will share the next chunk.
	pack     []packed
	packSize int64
}

// packed is a small file: one of the last version, or else its data.
type packed struct {
	old  *baseFile
	data []byte
}

func (u *upload) folder(source Source, last func() *base) (*object.Listing, []object.Stamp, error) {
	var loading sync.WaitGroup
	loading.Go(func() { last() })
	scan, err := object.ScanFolder(source.Folder, source.Excludes)
	loading.Wait()
	listing := &object.Listing{Folder: true, Attributes: scan.Top, Files: make([]object.File, 0, len(scan.Files))}
	if err != nil {
		return listing, nil, fmt.Errorf("read the folder: %w", err)
	}
	u.total = scan.Size
	fu := &folderUpload{upload: u, folder: source.Folder, base: last()}
	if fu.base.listing != nil {
		fu.old = object.NewReader(fu.base.listing.Chunks, fu.base.read)
		defer fu.old.Close()
	}
	stamps := make([]object.Stamp, 0, len(scan.Files))
	for i, f := range scan.Files {
		var stamp object.Stamp
		var err error
		switch {
		case !f.Regular():
		case scan.Refused != nil:
			err = fu.tryOpen(f.Path)
		default:
			stamp, err = fu.add(&f, scan.Infos[i])
		}
		switch {
		case err == nil:
			listing.Files, stamps = append(listing.Files, f), append(stamps, stamp)
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, fs.ErrPermission):
			scan.Refused.Add(f.Path, err)
		default:
			return listing, nil, err
		}
	}
	if scan.Refused != nil {
		return listing, nil, scan.Refused
	}
	return listing, stamps, fu.endPack()
}

// tryOpen finds out whether a file could be read, so that one run lists all that cannot travel.
func (u *folderUpload) tryOpen(path string) error {
	file, err := u.folder.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// add sends a file, and fills in its hash.
func (u *folderUpload) add(f *object.File, info fs.FileInfo) (object.Stamp, error) {
	if old := u.base.unchanged(f.Path, object.StampOf(info)); old != nil {
		f.Hash = old.hash
		if f.Small() {
			return old.stamp, u.addSmall(f, packed{old: old})
		}
		if refs, whole := u.base.chunks(old.offset, old.size); whole {
			err := u.endPack()
			u.reuse(refs)
			return old.stamp, err
		}
	}
	// A small file is read again if it changes meanwhile. A large one is partly sent by then.
	const tries = 5
	for try := 1; ; try++ {
		stamp, err := u.read(f, info)
		if !errors.Is(err, ErrChanged) || !f.Small() || try == tries {
			return stamp, err
		}
	}
}

// read sends a file as it is now, which may not be as it was scanned.
func (u *folderUpload) read(f *object.File, scanned fs.FileInfo) (object.Stamp, error) {
	changed := func() (object.Stamp, error) { return 0, fmt.Errorf("%s %w", f.Path, ErrChanged) }
	stamp := u.awaitStamp(scanned)
	file, err := u.folder.Open(f.Path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if object.StampOf(info) != object.StampOf(scanned) {
		// Open follows a link, and one may have taken the file's place.
		if named, err := fs.Lstat(u.folder, f.Path); err != nil || !info.Mode().IsRegular() || !os.SameFile(named, info) {
			return changed()
		}
		stamp = 0
	}
	f.Size, f.Attributes = info.Size(), object.AttributesOf(info)
	if !f.Small() {
		if err := u.endPack(); err != nil {
			return 0, err
		}
		if f.Hash, err = u.split(file); err == nil && !still(file, info) {
			return changed()
		}
		return stamp, err
	}
	data := make([]byte, f.Size+1)
	n, err := io.ReadFull(file, data)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, err
	}
	if int64(n) != f.Size || !still(file, info) {
		return changed()
	}
	f.Hash = sha256.Sum256(data[:n])
	return stamp, u.addSmall(f, packed{data: data[:n]})
}

func (u *folderUpload) addSmall(f *object.File, content packed) error {
	if f.Size == 0 {
		return nil
	}
	if u.packSize+f.Size > object.MaxChunk {
		if err := u.endPack(); err != nil {
			return err
		}
	}
	u.pack, u.packSize = append(u.pack, content), u.packSize+f.Size
	if f.EndsChunk() {
		return u.endPack()
	}
	return nil
}

// endPack makes a chunk of the small files that are waiting.
func (u *folderUpload) endPack() (err error) {
	pack, size := u.pack, u.packSize
	u.pack, u.packSize = u.pack[:0], 0
	if len(pack) == 0 {
		return nil
	}
	if inOneRun(pack) {
		if refs, whole := u.base.chunks(pack[0].old.offset, size); whole {
			u.reuse(refs)
			return nil
		}
	}
	data := make([]byte, 0, size)
	for _, f := range pack {
		if f.old == nil {
			data = append(data, f.data...)
		} else if data, err = f.old.appendTo(data, u.old); err != nil {
			return fmt.Errorf("read the last version from the broker: %w; put the folder again", err)
		}
	}
	return u.send(data)
}

// inOneRun reports whether the files lay end to end in the last version too.
func inOneRun(pack []packed) bool {
	for i, f := range pack {
		if f.old == nil || i > 0 && f.old.offset != pack[i-1].old.offset+pack[i-1].old.size {
			return false
		}
	}
	return true
}
