package records

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// input is a file or pipe as text: unzipped and decoded.
type input struct {
	window
	name string
	opts Options

	raw    io.Reader
	seeker io.Seeker // nil for a pipe
	start  int64
	spool  *os.File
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
	return in.decode()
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

const byteOrderMark = "\xef\xbb\xbf"

// decode reads the rest by its byte order mark, else in the given or declared encoding, else as UTF-8. That passes
// untouched, so that a bad byte is reported instead of being replaced.
func (in *input) decode() error {
	name := in.opts.Encoding
	// A declaration that can be read as ASCII is not in UTF-16, whatever it says.
	if declared := in.declaredEncoding(); name == "" && !strings.HasPrefix(strings.ToLower(declared), "utf-16") {
		name = declared
	}
	enc := lookupEncoding(cmp.Or(name, "utf-8"))
	if enc == nil {
		return fmt.Errorf("%s declares the encoding %q, which is not known; name it with --encoding", in.name, name)
	}
	decoder := unicode.BOMOverride(enc.NewDecoder())
	if in.hasPrefix("\xff\xfe\x00\x00") || in.hasPrefix("\x00\x00\xfe\xff") { // the marks that BOMOverride lacks
		decoder = utf32.UTF32(utf32.BigEndian, utf32.ExpectBOM).NewDecoder()
	}
	encoded := in.window
	if in.window = newWindow(transform.NewReader(&encoded, decoder)); in.at(0) == 0 || in.at(1) == 0 {
		return fmt.Errorf("%s is not UTF-8 text; name its encoding, as in --encoding utf-16le, or send it whole with --format raw", in.name)
	}
	return nil
}

var xmlDeclaration = regexp.MustCompile(`^<\?xml\s[^>]*encoding\s*=\s*["']([^"']+)["']`)

// declaredEncoding returns the one in the XML declaration that lies ahead, or "".
func (in *input) declaredEncoding() string {
	start := in.pastSpace(0, windowSize)
	end := start
	for in.at(start) == '<' && in.at(start+1) == '?' && end < start+windowSize && in.at(end) != '>' && in.at(end) != endOfInput {
		end++
	}
	if m := xmlDeclaration.FindSubmatch(in.unread()[start:end]); m != nil {
		return string(m[1])
	}
	return ""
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

const notUTF8 = "the text is not UTF-8; name its encoding, as in --encoding windows-1252, windows-1250 or shift_jis"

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
