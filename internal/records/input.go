package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// input is a file or pipe as text: unzipped, and decoded where its encoding is known.
type input struct {
	window
	name string
	opts Options

	raw           io.Reader
	seeker        io.Seeker // nil for a pipe
	start         int64
	encodingKnown bool // from a byte order mark or an option
	transcoded    bool
	spool         *os.File
}

func openInput(name string, r io.Reader, opts Options) (*input, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if opts.MaxRecord == 0 {
		opts.MaxRecord = DefaultMaxRecord
	}
	in := &input{name: name, opts: opts, raw: r}
	if seeker, ok := r.(io.Seeker); ok && canReread(r) {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			in.seeker, in.start = seeker, start
		}
	}
	return in, in.unwrap()
}

// canReread is false for a terminal or a device, which may accept a seek and ignore it.
func canReread(r io.Reader) bool {
	f, ok := r.(interface{ Stat() (os.FileInfo, error) })
	if !ok {
		return true
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

// unwrap stacks the decompressor and the decoder that the first bytes call for.
func (in *input) unwrap() error {
	in.window = newWindow(&progressReader{r: in.raw, report: in.opts.Progress})
	if in.opts.Format == Raw {
		return nil
	}
	if in.hasPrefix("\x1f\x8b") {
		zipped := in.window
		z, err := gzip.NewReader(&zipped)
		if err != nil {
			return fmt.Errorf("%s: the gzip header is damaged: %w", in.name, err)
		}
		in.window = newWindow(z)
	}
	for _, f := range foreignFormats {
		if in.hasPrefix(f.magic) {
			return fmt.Errorf("%s is %s, or send it whole with --format raw", in.name, f.advice)
		}
	}
	enc := in.sniffEncoding()
	if in.opts.Encoding != "" && enc == nil {
		enc = lookupEncoding(in.opts.Encoding)
	}
	in.decode(enc)
	return nil
}

var foreignFormats = []struct{ magic, advice string }{
	{"PK\x03\x04", "a zip archive or a workbook; unpack it or save it as CSV"},
	{"\xd0\xcf\x11\xe0", "a workbook or an Office document; save it as CSV"},
	{"PAR1\x15", "a Parquet file; export it as JSON Lines"},
	{"SQLite format 3\x00", "a SQLite database; export a table as CSV"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstdcat"},
	{"\xfd7zXZ\x00", "compressed with xz; pipe it through xzcat"},
	{"BZh91AY", "compressed with bzip2; pipe it through bzcat"},
	{"%PDF-", "a PDF document; export its data as CSV"},
}

var (
	utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
)

// UTF-32's little-endian mark begins with UTF-16's, so it comes first.
var byteOrderMarks = []struct {
	mark string
	enc  encoding.Encoding
}{
	{byteOrderMark, unicode.UTF8},
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", utf16LE},
	{"\xfe\xff", utf16BE},
}

const byteOrderMark = "\xef\xbb\xbf"

// sniffEncoding consumes a byte order mark. Without one, UTF-16 shows by the
// zero in every other byte.
func (in *input) sniffEncoding() encoding.Encoding {
	for _, bom := range byteOrderMarks {
		if in.hasPrefix(bom.mark) {
			in.take(len(bom.mark))
			return bom.enc
		}
	}
	switch {
	case in.opts.Encoding != "":
	case in.at(0) > 0 && in.at(1) == 0 && in.at(3) == 0:
		return utf16LE
	case in.at(0) == 0 && in.at(1) > 0 && in.at(2) == 0:
		return utf16BE
	}
	return nil
}

// decode reads the rest as enc. UTF-8 passes untouched, so that a bad byte is
// reported with its record instead of being replaced.
func (in *input) decode(enc encoding.Encoding) {
	in.encodingKnown = enc != nil
	if enc != nil && enc != unicode.UTF8 {
		encoded := in.window
		in.window, in.transcoded = newWindow(enc.NewDecoder().Reader(&encoded)), true
	}
}

// remember prepares to read the input twice, and returns the function that goes
// back to the start. Nothing may have been consumed yet. A pipe is copied to a
// temporary file as it is read, unless all of it is in the window already.
func (in *input) remember() (rewind func() error, err error) {
	if in.seeker != nil {
		return func() error {
			if _, err := in.seeker.Seek(in.start, io.SeekStart); err != nil {
				return err
			}
			return in.unwrap()
		}, nil
	}
	if in.opts.GuessRows == 0 && !in.has(windowSize) && !in.failed() {
		all := bytes.Clone(in.unread())
		return func() error { in.window = newWindow(bytes.NewReader(all)); return nil }, nil
	}
	if in.spool, err = os.CreateTemp("", "coppice-table-"); err != nil {
		return nil, fmt.Errorf("%s: a piped table is kept in a temporary file while its types are decided; "+
			"set TMPDIR, or name the file: %w", in.name, err)
	}
	_ = os.Remove(in.spool.Name()) // where an open file can be unlinked, not even a kill leaves it behind
	rest := in.window
	in.window = newWindow(io.TeeReader(&rest, in.spool))
	return func() error {
		_, err := in.spool.Seek(0, io.SeekStart)
		in.window = newWindow(io.MultiReader(in.spool, &rest))
		return err
	}, nil
}

func (in *input) close() error {
	if in.spool == nil {
		return nil
	}
	err := in.spool.Close()
	_ = os.Remove(in.spool.Name())
	in.spool = nil
	return err
}

// end returns io.EOF, or the reason why the input broke off.
func (in *input) end() error {
	switch {
	case !in.failed():
		return io.EOF
	case errors.Is(in.err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s:%d: the file is cut short: %w", in.name, in.line, in.err)
	}
	return fmt.Errorf("%s:%d: %w", in.name, in.line, in.err)
}

func (in *input) bad(line int, format string, args ...any) error {
	return &BadRecord{in.name, line, fmt.Sprintf(format, args...)}
}

func (in *input) tooLarge(line int, advice string) error {
	return in.bad(line, "the record is larger than the limit of %d bytes (--max-record)%s", in.opts.MaxRecord, advice)
}

// stop is an error after which there is no telling where the next record begins.
func (in *input) stop(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s; nothing after it was read", in.name, line, fmt.Sprintf(format, args...))
}

func (in *input) note(format string, args ...any) {
	if in.opts.Note != nil {
		in.opts.Note(in.name + ": " + fmt.Sprintf(format, args...))
	}
}

const notUTF8 = "the text is not UTF-8; name its encoding, as in --encoding windows-1252"

// progressReader reports how much of a reader has been read.
type progressReader struct {
	r      io.Reader
	read   int64
	report func(int64)
}

func (m *progressReader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.read += int64(n); m.report != nil {
		m.report(m.read)
	}
	return n, err
}
