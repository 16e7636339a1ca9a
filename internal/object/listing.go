package object

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
)

// MaxListing bounds the JSON of a Listing, and so an object: to about 170 GiB, or half a million files.
const MaxListing = 64 << 20

// A Listing says what an object is made of. The files of a folder are laid end to end and cut as
// one stream, so that many small files do not make many small chunks. The listing is itself stored
// as chunks, which the object's manifest names.
type Listing struct {
	Folder bool `json:"folder,omitempty"`
	// Executable is for an object that is a single file.
	Executable bool   `json:"executable,omitempty"`
	Files      []File `json:"files,omitempty"`
	Chunks     []Ref  `json:"chunks"`
}

// File is one entry of a folder.
type File struct {
	Path       string `json:"path"`
	Size       int64  `json:"size"`
	Executable bool   `json:"executable,omitempty"`
	Folder     bool   `json:"folder,omitempty"`
}

// Size is the length of the content.
func (l *Listing) Size() (size int64) {
	for _, ref := range l.Chunks {
		size += int64(ref.Size)
	}
	return size
}

// FileCount counts the files, not the folders among them.
func (l *Listing) FileCount() (n int) {
	if !l.Folder {
		return 1
	}
	for _, f := range l.Files {
		if !f.Folder {
			n++
		}
	}
	return n
}

// Find locates one file of a folder in the content.
func (l *Listing) Find(path string) (offset int64, file File, ok bool) {
	for _, f := range l.Files {
		if f.Path == path && !f.Folder {
			return offset, f, true
		}
		offset += f.Size
	}
	return 0, File{}, false
}

// IndexHash stands for all of an object's content, given the chunks of its listing.
func IndexHash(index []Ref) Hash {
	sum := sha256.New()
	for _, ref := range index {
		sum.Write(ref.Hash[:])
	}
	return Hash(sum.Sum(nil))
}

// CheckIndex refuses chunks that cannot be those of a listing.
func CheckIndex(index []Ref) error {
	total, err := Total(index)
	if err != nil {
		return err
	}
	if total == 0 || total > MaxListing || len(index) > MaxListing/minChunk+1 {
		return fmt.Errorf("a listing of %d bytes in %d chunks is empty or above the limit of %d MiB; split the object",
			total, len(index), MaxListing>>20)
	}
	return nil
}

// LoadListing reads a listing from its chunks, and refuses one that could not be written out safely.
func LoadListing(index []Ref, read func(Ref) ([]byte, error)) (*Listing, error) {
	if err := CheckIndex(index); err != nil {
		return nil, err
	}
	var text []byte
	for _, ref := range index {
		data, err := read(ref)
		if err != nil {
			return nil, err
		}
		text = append(text, data...)
	}
	var l Listing
	if err := json.Unmarshal(text, &l); err != nil {
		return nil, fmt.Errorf("the listing is not valid: %w", err)
	}
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("the listing is not valid: %w", err)
	}
	return &l, nil
}

func (l *Listing) check() error {
	left, err := Total(l.Chunks)
	if err != nil {
		return err
	}
	if !l.Folder {
		if len(l.Files) > 0 {
			return errors.New("it lists files but is not a folder")
		}
		return nil
	}
	isFolder := make(map[string]bool, len(l.Files))
	for _, f := range l.Files {
		if err := CheckName(f.Path); err != nil {
			return err
		}
		if _, twice := isFolder[f.Path]; twice {
			return fmt.Errorf("%q is listed twice", f.Path)
		}
		if f.Size < 0 || f.Size > left || f.Folder && f.Size != 0 {
			return fmt.Errorf("the size of %q does not fit the chunks", f.Path)
		}
		isFolder[f.Path], left = f.Folder, left-f.Size
	}
	if left != 0 {
		return fmt.Errorf("%d bytes of its chunks belong to no file", left)
	}
	for _, f := range l.Files {
		for parent := path.Dir(f.Path); parent != "."; parent = path.Dir(parent) {
			if folder, listed := isFolder[parent]; listed && !folder {
				return fmt.Errorf("%q lies beneath the file %q", f.Path, parent)
			}
		}
	}
	return nil
}
