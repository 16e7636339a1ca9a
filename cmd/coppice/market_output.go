package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/proxy"
)

// marketOutput writes bought rows, as CSV or with --json as one object a line.
type marketOutput struct {
	env  *environment
	path string
	raw  bool
	file *os.File
	// partial is true while file is a temporary one beside path.
	partial bool
	written proxy.Written
}

func (o *marketOutput) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&o.path, "output", "o", "", "write to this `file`, whole or not at all; in a served folder it becomes a table")
	flags.BoolVar(&o.raw, "raw", false, "leave text that starts with = + - or @ as it is, though a spreadsheet would run it")
}

// open comes before anything is bought, so that a path that cannot be written costs nothing.
func (o *marketOutput) open() (err error) {
	if o.path == "" || o.path == "-" {
		return nil
	}
	if info, missing := os.Lstat(o.path); missing == nil && !info.Mode().IsRegular() {
		o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_TRUNC, 0) // A pipe, device or link must not be replaced.
	} else {
		o.file, err = os.OpenFile(filepath.Join(filepath.Dir(o.path), ".coppice-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		o.partial = err == nil
		if o.partial && missing == nil {
			err = o.file.Chmod(info.Mode())
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", o.path, errors.Unwrap(err))
	}
	return nil
}

func (o *marketOutput) discard() {
	if o.file != nil {
		_ = o.file.Close() // write has reported any failure that matters.
	}
	if o.partial {
		_ = os.Remove(o.file.Name())
	}
}

func (o *marketOutput) write(ctx context.Context, market *client.Market, deal client.MarketDeal) error {
	if o.file == nil {
		return o.writeRows(ctx, o.env.stdout, market, deal)
	}
	if err := o.writeRows(ctx, o.file, market, deal); err != nil || !o.partial {
		return err
	}
	if err := errors.Join(o.file.Sync(), o.file.Close()); err != nil {
		return err
	}
	if !o.env.json {
		if err := proxy.NoteAnswer(o.file.Name(), o.path, o.written); err != nil {
			return err
		}
	}
	return os.Rename(o.file.Name(), o.path)
}

func (o *marketOutput) writeRows(ctx context.Context, to io.Writer, market *client.Market, deal client.MarketDeal) error {
	out, terminal := bufio.NewWriter(to), isTerminal(to)
	if !o.env.json {
		header := make([]any, len(deal.Columns))
		for i, name := range deal.Columns {
			header[i] = name
		}
		_, _ = out.WriteString(marketCSVLine(header, o.raw, terminal)) // A failure sticks until Flush.
	}
	o.written = proxy.Written{Text: make([]bool, len(deal.Columns)), Raw: o.raw}
	rows := 0
	for row, err := range market.Rows(ctx, deal) {
		if rows++; o.partial && len(row) == 1 && row[0] == "" {
			o.written.Empty = append(o.written.Empty, rows-1)
		}
		for i, cell := range row {
			_, isText := cell.(string)
			o.written.Text[i] = o.written.Text[i] || isText
		}
		if err == nil && o.env.json {
			_, err = out.WriteString(marketJSONLine(deal.Columns, row))
		} else if err == nil {
			_, err = out.WriteString(marketCSVLine(row, o.raw, terminal))
		}
		if err != nil {
			return err
		}
	}
	return out.Flush()
}

func marketJSONLine(columns []string, row []any) string {
	pairs := make([]string, len(row))
	for i, value := range row {
		name, _ := json.Marshal(columns[i]) // Both came as JSON.
		cell, _ := json.Marshal(value)
		pairs[i] = string(name) + ":" + string(cell)
	}
	return "{" + strings.Join(pairs, ",") + "}\n"
}

// marketCSVLine differs from encoding/csv in keeping empty text apart from null, and in quoting the delimiters of other
// locales, after which a spreadsheet would otherwise start a new cell.
func marketCSVLine(row []any, raw, terminal bool) string {
	cells := make([]string, len(row))
	for i, value := range row {
		text, isText := value.(string)
		if !isText {
			if value != nil {
				cells[i] = fmt.Sprint(value)
			}
			continue
		}
		if !raw {
			text = wire.MarketGuard(text)
		}
		if terminal {
			text = escapeControls(text, "\n")
		}
		cells[i] = text
		if text == "" || strings.ContainsAny(text, ",;\t\"\r\n") {
			cells[i] = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
		}
	}
	if len(cells) == 1 && cells[0] == "" {
		return "\"\"\n" // Readers skip a blank line.
	}
	return strings.Join(cells, ",") + "\n"
}
