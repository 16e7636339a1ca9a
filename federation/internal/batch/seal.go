package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

// The first byte of a sealed batch.
const (
	// quick is S2, which keeps up with the sorter.
	quick = iota
	// streamed is the batch's size, then the next blocks of the link's one zstd
	// stream. That remembers earlier batches, so even a lone message shrinks.
	streamed
)

const (
	window = 256 << 10
	// brisk is the size from which a batch that was not held shows that messages are coming fast.
	brisk = 32 << 10
)

// A Sealer compresses the batches of one class of one link. Its zero value is ready.
type Sealer struct {
	buffer []byte
	stream *zstd.Encoder
	out    bytes.Buffer
}

// Seal returns a batch as it is sent, valid until the next call. thorough spends more time to save more bytes.
func (s *Sealer) Seal(w *Writer, thorough bool) (_ []byte, err error) {
	if len(w.data) >= brisk && !thorough {
		s.buffer = slices.Grow(s.buffer[:0], 1+s2.MaxEncodedLen(len(w.data)))
		s.buffer = append(s.buffer, quick)
		return s.buffer[:1+len(s2.Encode(s.buffer[1:cap(s.buffer)], w.data))], nil
	}
	s.out.Reset()
	s.out.Write(packed.Int([]byte{streamed}, len(w.data)))
	if s.stream == nil {
		s.stream, err = zstd.NewWriter(&s.out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
	}
	if err == nil {
		_, err = s.stream.Write(w.data)
	}
	if err == nil {
		err = s.stream.Flush()
	}
	return s.out.Bytes(), err
}

// An opener undoes a Sealer.
type opener struct {
	buffer []byte
	stream *zstd.Decoder
	in     bytes.Reader
}

func (o *opener) open(data []byte) (_ []byte, err error) {
	if len(data) == 0 || data[0] > streamed {
		return nil, errors.New("not a batch")
	}
	// S2 too begins with the size.
	head := packed.NewReader(data[1:])
	size := head.Uint()
	if size == 0 || size > mesh.MaxMessage {
		return nil, fmt.Errorf("an oversized or empty batch, of %d bytes", size)
	}
	o.buffer = slices.Grow(o.buffer[:0], int(size))[:size]
	if data[0] == quick {
		return s2.Decode(o.buffer, data[1:])
	}
	o.in.Reset(head.Rest())
	if o.stream == nil {
		// With a concurrency of 1 it has no goroutine, and reads only the blocks that it is asked for.
		o.stream, err = zstd.NewReader(&o.in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	}
	if err == nil {
		_, err = io.ReadFull(o.stream, o.buffer)
	}
	if err == nil && o.in.Len() > 0 {
		err = errors.New("a batch is longer than it says")
	}
	return o.buffer, err
}
