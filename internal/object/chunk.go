package object

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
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
	sum, err := hex.AppendDecode(nil, text)
	if err != nil || len(sum) != len(h) {
		return fmt.Errorf("%.80q is not a SHA-256 sum in hexadecimal", text)
	}
	*h = Hash(sum)
	return nil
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
