package records

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// delimiters are the candidates, in the order that settles a tie: a comma is
// the likeliest to be there for another reason.
const delimiters = "\t;|,"

// layout is how a table is laid out in its file.
type layout struct {
	delimiter int  // a byte, or noDelimiter
	padded    bool // a space follows each delimiter, and is no part of the cell
	firstLine int  // of the header, or of the first row if there is none
	// comments has the first word of each comment above the header. Lines below it that begin so are comments too.
	comments map[string]bool
}

// sampleRow is one of the first rows, as some delimiter splits it.
type sampleRow struct {
	line, lastLine int
	cells          []string
}

// guessLayout looks at the first lines, having consumed those that the user or
// the file says are no part of the table.
func (in *input) guessLayout() (layout, error) {
	candidates := delimiters
	if in.hasPrefix("sep=") && !isLineEnd(in.at(4)) && in.opts.HeaderLine != 1 { // Excel's hint
		candidates = string([]byte{byte(in.at(4))})
		in.skipLine()
	}
	if in.opts.Delimiter != "" {
		candidates = in.opts.Delimiter
	}
	in.skipToLine(in.opts.HeaderLine)
	lines := 100
	if in.opts.GuessRows > 0 {
		lines = min(lines, in.opts.GuessRows+1)
	}
	comments, last := map[string]bool{}, 0
	for in.opts.HeaderLine == 0 && in.opts.Columns == nil && in.at(in.pastSpace(0, windowSize)) == '#' {
		in.skipSpace()
		if last = in.lineEnd(0, in.opts.MaxRecord); in.at(in.pastSpace(last, last+windowSize)) != '#' {
			break // it may be the header
		}
		if len(comments) < lines {
			comments[in.firstWord()] = true
		}
		in.skipLine()
	}
	head := in.head(lines + min(last, 1))
	l, rows := in.guessDelimiter(head[last:], candidates)
	if marked := in.sample(head[:last], l.delimiter); len(marked) > 0 && marked[0].heads(rows) {
		l, rows = in.guessDelimiter(head, candidates)
	} else if last > 0 {
		comments[in.firstWord()] = true
	}
	if l.comments, l.firstLine = comments, in.line; len(rows) == 0 && len(comments) > 0 {
		return l, fmt.Errorf("every line of %s begins with #, as a comment does; name the header's with --header-line", in.name)
	} else if len(rows) == 0 {
		return l, nil
	}
	header := 0
	if in.opts.HeaderLine == 0 && in.opts.Columns == nil {
		header = findHeader(rows)
		if err := in.checkHeader(rows[header]); err != nil {
			return l, err
		}
	}
	if header > 0 || len(comments) > 0 {
		l.firstLine = rows[header].line
		in.note("the header is on line %d, and the title or comments above it were skipped; --header-line chooses another", l.firstLine)
	}
	l.padded = l.delimiter != ' ' && rows[header].isPadded()
	return l, nil
}

// firstWord returns the line ahead, up to a space or any delimiter.
func (in *input) firstWord() string {
	end := 0
	for end < 100 && !isLineEnd(in.at(end)) && !strings.ContainsRune(delimiters+" ", rune(in.at(end))) {
		end++
	}
	return string(in.unread()[:end])
}

// heads reports whether a row that begins with # is the header of some others, as in "#,name", and not a comment.
func (r sampleRow) heads(rows []sampleRow) bool {
	if len(rows) == 0 || r.filled() < rows[0].filled() || r.isPadded() && !rows[0].isPadded() {
		return false
	} else if last := len(rows[0].cells) - 1; rows[0].has(last) && !r.has(last) {
		return false
	}
	numbersBelow := slices.ContainsFunc(rows, func(r sampleRow) bool { return r.numbers() > 0 })
	return len(r.cells) > 1 && (r.cells[0] == "#" || rows[0].numbers() > 0) || !numbersBelow && !strings.HasPrefix(r.cells[0], "# ")
}

func (in *input) skipToLine(line int) {
	for in.line < line && in.has(1) {
		in.skipLine()
	}
}

// guessDelimiter picks the one that splits the most rows alike.
func (in *input) guessDelimiter(head []byte, candidates string) (layout, []sampleRow) {
	best, bestScore := int(candidates[0]), 0
	if len(candidates) > 1 {
		best = noDelimiter
	}
	for _, delimiter := range []byte(candidates) {
		rows := in.sample(head, int(delimiter))
		if score := scoreSplit(rows); score > bestScore {
			best, bestScore = int(delimiter), score
		}
	}
	rows := in.sample(head, best)
	if best == noDelimiter && formatOfExtension[in.extension()] != CSV && len(rows) > 0 {
		in.note("read as a table of one column, %s; plain text needs --format lines", excerpt([]byte(rows[0].cells[0])))
	}
	return layout{delimiter: best}, rows
}

func (in *input) sample(head []byte, delimiter int) []sampleRow {
	r := rowReader{input: &input{window: newWindow(bytes.NewReader(head)), opts: in.opts}, layout: layout{delimiter: delimiter}}
	r.line = in.line
	var rows []sampleRow
	for {
		switch err := r.nextRow(); {
		case err == nil:
			row := sampleRow{line: r.start, lastLine: r.start + countLines(r.text)}
			for _, cell := range r.cells {
				row.cells = append(row.cells, string(cell))
			}
			rows = append(rows, row)
		case !isBad(err):
			return rows
		}
	}
}

// scoreSplit counts the rows of the usual width. It is zero where the delimiter
// is only punctuation in a single column of prose or of decimal commas.
func scoreSplit(rows []sampleRow) int {
	width, count := usualWidth(rows)
	if count == 0 || len(rows[0].cells) > 1 {
		return count
	}
	first := slices.IndexFunc(rows, func(r sampleRow) bool { return len(r.cells) == width })
	if count < 2 || 2*count <= len(rows)-first || rows[first].numbers() == rows[first].filled() {
		return 0
	}
	return count
}

// usualWidth returns the commonest number of cells above one, and how many rows have it.
func usualWidth(rows []sampleRow) (width, count int) {
	counts := map[int]int{}
	for _, row := range rows {
		n := len(row.cells)
		if counts[n]++; n > 1 && (counts[n] > count || counts[n] == count && n > width) {
			width, count = n, counts[n]
		}
	}
	return width, count
}

// findHeader returns the first row that is not a title, a line of details about
// the export, or a row of group names above the columns' own.
func findHeader(rows []sampleRow) int {
	width, _ := usualWidth(rows)
	used := 0
	for column := range width {
		if slices.ContainsFunc(rows, func(r sampleRow) bool { return r.has(column) }) {
			used++
		}
	}
	for i, row := range rows {
		names := row.filled()
		if !row.has(0) && row.has(1) {
			names++ // the corner above row labels is often left empty
		}
		isLabel := strings.HasSuffix(strings.TrimSpace(row.cells[0]), ":") && row.filled() == 2 && !strings.HasSuffix(row.cells[1], ":")
		isComment := strings.HasPrefix(row.cells[0], "# ") && !row.heads(rows[i+1:]) // in quotes, or below a title
		switch {
		case isLabel || isComment || 2*names <= used || isPreface(rows[i:], used):
		case names >= used || !betterHeaderFollows(rows[i:], used):
			return i
		}
	}
	return 0
}

// isPreface recognises a title that is as wide as the table: a few rows of words,
// a gap, and then a full row of words above numbers.
func isPreface(rows []sampleRow, used int) bool {
	for i := 1; i < min(len(rows)-1, 10) && rows[i-1].numbers() == 0; i++ {
		if rows[i].line > rows[i-1].lastLine+1 {
			return rows[i].filled() >= used && rows[i].numbers() == 0 && rows[i+1].numbers() > 0
		}
	}
	return false
}

// betterHeaderFollows looks a few rows down for one that names every column and
// stands out from the data: after a gap, or as words above numbers.
func betterHeaderFollows(rows []sampleRow, used int) bool {
	for i := 1; i < min(len(rows)-1, 10); i++ {
		if rows[i].filled() >= used {
			afterGap := rows[i].line > rows[i-1].lastLine+1
			return rows[i].numbers() == 0 && (afterGap || rows[i+1].numbers() > 0)
		}
	}
	return false
}

func (in *input) checkHeader(row sampleRow) error {
	switch numbers := row.numbers(); {
	case numbers == row.filled():
		return fmt.Errorf("%s:%d: this line holds numbers where the columns' names should be; "+
			"give the names with --columns, or the line that has them with --header-line", in.name, row.line)
	case numbers > 0:
		in.note("line %d is taken for the header, though it has numbers; if there is none, name the columns with --columns", row.line)
	}
	return nil
}

func (r sampleRow) has(column int) bool {
	return column < len(r.cells) && strings.TrimSpace(r.cells[column]) != ""
}

func (r sampleRow) filled() (n int) {
	for column := range r.cells {
		if r.has(column) {
			n++
		}
	}
	return n
}

func (r sampleRow) numbers() (n int) {
	for _, cell := range r.cells {
		text := bytes.TrimSpace([]byte(cell))
		_, byPoint := appendNumber(nil, text, '.')
		if _, byComma := appendNumber(nil, text, ','); (byPoint|byComma)&valid != 0 {
			n++
		}
	}
	return n
}

func (r sampleRow) isPadded() bool {
	return len(r.cells) > 1 && !slices.ContainsFunc(r.cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
}
