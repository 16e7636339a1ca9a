package ledger

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A batch is lines of text. Each holds a quoted key and then the JSON that is now its value, or nothing if the key is gone.

const (
	accountPrefix = "account/"
	entryPrefix   = "entry/"
)

func appendRecord(batch []byte, key string, value []byte) []byte {
	return append(append(strconv.AppendQuote(batch, key), value...), '\n')
}

type record struct {
	key   string
	value []byte
}

func records(batch []byte) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for line := range bytes.Lines(batch) {
			key, value, err := cutKey(bytes.TrimSuffix(line, []byte("\n")))
			if !yield(record{key, value}, err) {
				return
			}
		}
	}
}

func cutKey(line []byte) (key string, value []byte, err error) {
	for i := 1; i < len(line); i++ {
		switch line[i] {
		case '\\':
			i++
		case '"':
			key, err = strconv.Unquote(string(line[:i+1]))
			return key, line[i+1:], err
		}
	}
	return "", nil, fmt.Errorf("the record %.40q has no key", line)
}

// save records what changed in the book since the last call.
func (b *Book) save(tx *Tx) {
	for _, entry := range b.added {
		tx.Put(entryPrefix+entry.Key, entry)
		for _, leg := range entry.Legs {
			tx.Put(accountPrefix+leg.Account, b.accounts[leg.Account])
		}
	}
	for _, entry := range b.dropped {
		if _, reused := b.byKey[entry.Key]; !reused {
			tx.Delete(entryPrefix + entry.Key)
		}
	}
	b.added, b.dropped = nil, nil
}

// restoreBook takes the book's own records out of stored.
func restoreBook(stored map[string][]byte) (*Book, error) {
	b := NewBook()
	for key, value := range stored {
		var err error
		switch {
		case strings.HasPrefix(key, accountPrefix):
			var account Account
			err = json.Unmarshal(value, &account)
			b.accounts[account.Name] = account
		case strings.HasPrefix(key, entryPrefix):
			entry := new(Entry)
			err = json.Unmarshal(value, entry)
			b.entries, b.byKey[entry.Key] = append(b.entries, entry), entry
		case strings.HasPrefix(key, tabPrefix):
			var tab Tab
			err = json.Unmarshal(value, &tab)
			b.tabs[strings.TrimPrefix(key, tabPrefix)] = tab
		default:
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", key, err)
		}
		delete(stored, key)
	}
	slices.SortFunc(b.entries, func(x, y *Entry) int { return cmp.Compare(x.Number, y.Number) })
	var sum int64
	for _, account := range b.accounts {
		sum += account.Available + account.Held + account.Loans
	}
	if sum != 0 {
		return nil, fmt.Errorf("the accounts add up to %d cents, not zero; restore stream %s from a backup", sum, streamName)
	}
	return b, nil
}
