package object

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"
)

// MaxListing bounds the JSON of a Listing, and so an object: to about 340 GiB, or half a million files.
const MaxListing = 128 << 20

// A Listing says what an object is made of. The files of a folder are laid end to end, so that many small files do not
// make many small chunks. The listing is itself stored as chunks, which the object's manifest names.
type Listing struct {
	Folder bool `json:"folder,omitempty"`
	// Attributes are those of the object itself, be it a file or a folder.
	Attributes
	Files  []File `json:"files,omitempty"`
	Chunks []Ref  `json:"chunks"`
}

// File is one entry of a folder.
type File struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Folder bool   `json:"folder,omitempty"`
	// Link is what a symbolic link points to.
	Link string `json:"link,omitempty"`
	Attributes
}

// Regular reports whether the entry is neither a folder nor a link.
func (f *File) Regular() bool { return !f.Folder && f.Link == "" }

// Hashed reports whether the listing has the hash of each of its files.
func (l *Listing) Hashed() bool {
	if !l.Folder {
		return l.Hash != Hash{}
	}
	return !slices.ContainsFunc(l.Files, func(f File) bool { return f.Regular() && f.Hash == Hash{} })
}

// WithHashes returns a copy of the listing that is Hashed, by reading all of its content.
func (l *Listing) WithHashes(content io.Reader) (*Listing, error) {
	hashed := *l
	hashed.Files = slices.Clone(l.Files)
	var err error
	if !l.Folder {
		hashed.Hash, err = CopyHashing(io.Discard, content, l.Size())
	}
	for i, f := range l.Files {
		if f.Regular() && err == nil {
			hashed.Files[i].Hash, err = CopyHashing(io.Discard, content, f.Size)
		}
	}
	return &hashed, err
}

// Same reports whether two listings differ in nothing but the times of folders. Those change with every file that comes
// and goes, an excluded one too.
func (l *Listing) Same(other *Listing) bool {
	same := func(a, b File) bool {
		sameTime := a.Folder || a.Modified.Equal(b.Modified)
		a.Modified, b.Modified = time.Time{}, time.Time{}
		return sameTime && a == b
	}
	return same(l.Top(), other.Top()) && slices.Equal(l.Chunks, other.Chunks) && slices.EqualFunc(l.Files, other.Files, same)
}

// Top describes the object itself, as an entry with no path.
func (l *Listing) Top() File {
	top := File{Folder: l.Folder, Attributes: l.Attributes}
	if !l.Folder {
		top.Size = l.Size()
	}
	return top
}

// Size is the length of the content.
func (l *Listing) Size() (size int64) {
	for _, ref := range l.Chunks {
		size += int64(ref.Size)
	}
	return size
}

// FileCount counts the files and links, not the folders among them.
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

// Find locates one file or link of a folder in the content.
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
	text, err := ReadAll(index, read)
	if err != nil {
		return nil, err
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
		if f.Link != "" && (f.Folder || checkLink(f.Link) != nil) {
			return fmt.Errorf("%q is not a valid link", f.Path)
		}
		if _, twice := isFolder[f.Path]; twice {
			return fmt.Errorf("%q is listed twice", f.Path)
		}
		if f.Size < 0 || f.Size > left || !f.Regular() && f.Size != 0 {
			return fmt.Errorf("the size of %q does not fit the chunks", f.Path)
		}
		isFolder[f.Path], left = f.Folder, left-f.Size
	}
	if left != 0 {
		return fmt.Errorf("%d bytes of its chunks belong to no file", left)
	}
	checked := "."
	for _, f := range l.Files {
		if path.Dir(f.Path) == checked {
			continue
		}
		checked = path.Dir(f.Path)
		for parent := checked; parent != "."; parent = path.Dir(parent) {
			if folder, listed := isFolder[parent]; listed && !folder {
				return fmt.Errorf("%q lies beneath the file %q", f.Path, parent)
			}
		}
	}
	return nil
}
