package object

import (
	"io"
	"sort"
)

// readAhead is how many chunks a Reader asks for beyond the one being read.
const readAhead = 4

// A Reader reads content that is held as chunks.
type Reader struct {
	chunks []Ref
	ends   []int64
	read   func(Ref) ([]byte, error)

	position int64
	first    int // the chunk that ahead[0] holds
	ahead    []*arrival
}

type arrival struct {
	done chan struct{}
	data []byte
	err  error
}

// NewReader reads chunks through read, which must return them verified and be safe to call concurrently.
func NewReader(chunks []Ref, read func(Ref) ([]byte, error)) *Reader {
	r := &Reader{chunks: chunks, read: read, ends: make([]int64, len(chunks)), first: -2}
	var end int64
	for i, ref := range chunks {
		end += int64(ref.Size)
		r.ends[i] = end
	}
	return r
}

func (r *Reader) size() int64 {
	if len(r.ends) == 0 {
		return 0
	}
	return r.ends[len(r.ends)-1]
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.position >= r.size() {
		return 0, io.EOF
	}
	i := sort.Search(len(r.ends), func(i int) bool { return r.ends[i] > r.position })
	if i != r.first || len(r.ahead) == 0 {
		r.advance(i)
	}
	current := r.ahead[0]
	<-current.done
	if current.err != nil {
		r.Close()
		return 0, current.err
	}
	n := copy(p, current.data[int64(len(current.data))-(r.ends[i]-r.position):])
	r.position += int64(n)
	return n, nil
}

// advance makes chunk i the current one. It reads ahead only once reading is seen to be sequential,
// so that a small range costs one chunk.
func (r *Reader) advance(i int) {
	want := 1
	if i == r.first+1 && len(r.ahead) > 0 {
		r.ahead, want = r.ahead[1:], 1+readAhead
	} else {
		r.Close()
	}
	r.first = i
	for next := i + len(r.ahead); len(r.ahead) < want && next < len(r.chunks); next++ {
		a := &arrival{done: make(chan struct{})}
		r.ahead = append(r.ahead, a)
		go func() {
			defer close(a.done)
			a.data, a.err = r.read(r.chunks[next])
		}()
	}
}

// MoveTo sets where the next Read begins.
func (r *Reader) MoveTo(position int64) { r.position = position }

// Close waits for the chunks that were read ahead.
func (r *Reader) Close() {
	for _, a := range r.ahead {
		<-a.done
	}
	r.ahead = nil
}

// ReadAll reads a document that is held as chunks into memory.
func ReadAll(chunks []Ref, read func(Ref) ([]byte, error)) ([]byte, error) {
	r := NewReader(chunks, read)
	defer r.Close()
	document := make([]byte, r.size())
	_, err := io.ReadFull(r, document)
	return document, err
}
