package object

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/restic/chunker"
)

// Chunks average 256 KiB: small enough that an edit costs little, large enough that syncing each
// to disk is cheap. The largest fits NATS's default message size.
const (
	// MaxChunk is the size of the largest chunk.
	MaxChunk  = 512 << 10
	minChunk  = 128 << 10
	chunkBits = 17
	// packBytes is about how much of a folder's small files share a chunk.
	packBytes = 192 << 10
	// polynomial is irreducible, and fixed so that every site cuts the same bytes at the same places.
	polynomial = chunker.Pol(0x3DA3358B4DC173)
)

// Hash is a SHA-256 sum. JSON spells it in hexadecimal.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	sum, err := hex.AppendDecode(h[:0], text)
	if err != nil || len(sum) != len(h) {
		return fmt.Errorf("%.80q is not a SHA-256 sum in hexadecimal", text)
	}
	return nil
}

// CopyHashing copies exactly size bytes, and returns their hash.
func CopyHashing(to io.Writer, from io.Reader, size int64) (Hash, error) {
	sum := sha256.New()
	buffer := make([]byte, max(1, min(size, MaxChunk)))
	copied, err := io.CopyBuffer(io.MultiWriter(to, sum), io.LimitReader(from, size), buffer)
	if err == nil && copied < size {
		err = io.ErrUnexpectedEOF
	}
	return Hash(sum.Sum(nil)), err
}

// Ref names a chunk by its content.
type Ref struct {
	Hash Hash `json:"hash"`
	Size int  `json:"size"`
}

// RefOf names data.
func RefOf(data []byte) Ref { return Ref{Hash: sha256.Sum256(data), Size: len(data)} }

// Check refuses a size that no chunk can have.
func (r Ref) Check() error {
	if r.Size < 1 || r.Size > MaxChunk {
		return fmt.Errorf("a chunk of %d bytes is outside 1 to %d", r.Size, MaxChunk)
	}
	return nil
}

// Total checks the sizes of refs, and adds them up.
func Total(refs []Ref) (int64, error) {
	var total int64
	for _, ref := range refs {
		if err := ref.Check(); err != nil {
			return 0, err
		}
		total += int64(ref.Size)
	}
	return total, nil
}

// Split cuts a stream at places that its content decides, so that an insertion changes only the
// chunks around it. Each chunk is emit's to keep.
func Split(r io.Reader, emit func(data []byte) error) error {
	cutter := chunker.NewWithBoundaries(strict{r}, polynomial, minChunk, MaxChunk)
	cutter.SetAverageBits(chunkBits)
	var buffer []byte
	for {
		chunk, err := cutter.Next(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		buffer = chunk.Data
		if err := emit(append([]byte(nil), buffer...)); err != nil {
			return err
		}
	}
}

// Small reports whether a file of a folder shares a chunk with its neighbours. A larger one is Split by itself.
func (f *File) Small() bool { return f.Size < minChunk }

// EndsChunk reports whether the chunk that a small file shares ends with it. That depends on its path and size alone, so a
// change to one file moves no cut but those beside it, and nothing has to be read to find them.
func (f *File) EndsChunk() bool {
	return int64(crc32.ChecksumIEEE([]byte(f.Path))%packBytes) < f.Size
}

// strict wraps io.ErrUnexpectedEOF, which the chunker would take for the end of the stream, and so
// let a truncated upload pass for a whole one.
type strict struct{ io.Reader }

func (s strict) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the content was cut short: %w", err)
	}
	return n, err
}
