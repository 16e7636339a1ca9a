// Package unpack undoes a Content-Encoding, in memory that does not depend on what the payload claims.
package unpack

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// ErrTooLarge is the error of a payload that unpacks to more than the limit.
var ErrTooLarge = errors.New("too large")

// An unpacker is large, so all readers share a few.
type unpacker struct {
	source bytes.Reader
	gzip   gzip.Reader
	zstd   *zstd.Decoder
	room   []byte
}

var unpackers = sync.Pool{New: func() any { return new(unpacker) }}

// Gzip appends what packed holds, if that is at most limit bytes.
func Gzip(dst, packed []byte, limit int) ([]byte, error) {
	return unpack(dst, packed, limit, (*unpacker).readGzip)
}

// Zstd is Gzip for Zstandard.
func Zstd(dst, packed []byte, limit int) ([]byte, error) {
	return unpack(dst, packed, limit, (*unpacker).readZstd)
}

func unpack(dst, packed []byte, limit int, read func(u *unpacker, packed, room []byte) ([]byte, error)) ([]byte, error) {
	// The slack shows that there is more, and lets zstd copy in whole words up to the limit.
	const slack = 64
	u := unpackers.Get().(*unpacker) //nolint:forcetypeassert,errcheck // the pool has nothing else
	defer unpackers.Put(u)
	if cap(u.room) < limit+slack {
		u.room = make([]byte, limit+slack)
	}
	out, err := read(u, packed, u.room[:0:limit+slack])
	if len(out) > limit || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return dst, ErrTooLarge
	} else if err != nil {
		return dst, err
	}
	return append(dst, out...), nil
}

func (u *unpacker) readGzip(packed, room []byte) ([]byte, error) {
	u.source.Reset(packed)
	defer u.source.Reset(nil)
	err := u.gzip.Reset(&u.source)
	if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	}
	for err == nil && len(room) < cap(room) {
		var n int
		n, err = u.gzip.Read(room[len(room):cap(room)])
		room = room[:len(room)+n]
	}
	if errors.Is(err, io.EOF) {
		return room, nil
	}
	return room, err
}

// readZstd needs no window beside its output, so a stream may declare a large one, as those of most encoders do.
func (u *unpacker) readZstd(packed, room []byte) (_ []byte, err error) {
	if u.zstd == nil {
		if u.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return nil, err
		}
	}
	return u.zstd.DecodeAll(packed, room)
}
