package batch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// transcript spells out the records that it is given.
type transcript []string

func (t *transcript) Message(m Message) error {
	*t = append(*t, fmt.Sprint(*m.Source, m.Sequence, m.Live, m.Feed, spell(m.Message)))
	return nil
}

func (t *transcript) Note(note []byte, attached []filter.Message) error {
	*t = append(*t, string(note))
	for _, m := range attached {
		*t = append(*t, spell(m))
	}
	return nil
}

func spell(m filter.Message) string {
	return m.Subject + "|" + string(m.Header) + "|" + string(m.Payload) + "|" + m.Time.String()
}

func TestBothEndsOfALinkStayInStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sources := []*Source{{"a", "1"}, {"b", "2"}}
	var (
		sealer Sealer
		reader Reader
		memory Memory
	)
	for round := range 150 { // enough to fill the memory twice
		var w Writer
		var want, got transcript
		for range 1 + random.IntN(6) {
			// Some bodies repeat at once, and some after they have been forgotten.
			id := random.IntN(400)
			body := filter.Message{Subject: []string{wire.Inbox, "x.y"}[id%2], Payload: bytes.Repeat(fmt.Append(nil, id, ","), id%4*id*100)}
			if random.IntN(4) > 0 {
				body.Time = time.Unix(1<<31, random.Int64N(3)<<random.IntN(50))
			}
			remember := []*Memory{&memory, &memory, &memory, nil}[random.IntN(4)]
			m := Message{Message: body, Source: sources[random.IntN(2)], Sequence: random.Uint64() >> random.IntN(64), Live: id%3 == 0}
			if !m.Live {
				m.Feed = uint64(id)
			}
			if id%5 == 0 {
				w.Note([]byte("note"), []filter.Message{body, body}, remember)
				testkit.Must(t, want.Note([]byte("note"), []filter.Message{body, body}))
			} else {
				w.Message(&m, remember)
				testkit.Must(t, want.Message(m))
			}
		}
		sealed, err := sealer.Seal(&w, round%4 == 0)
		testkit.Must(t, err)
		testkit.Must(t, reader.Read(sealed, &got))
		if !slices.Equal(got, want) {
			t.Fatalf("batch %d differs", round)
		}
	}
	if memory.first == 0 || memory.bytes > memoryBytes || reader.memory.first != memory.first {
		t.Errorf("the memories hold %d bytes, from %d and %d", memory.bytes, memory.first, reader.memory.first)
	}
}

func FuzzRead(f *testing.F) {
	var w Writer
	w.Message(&Message{Source: &Source{"a", "1"}, Message: filter.Message{Payload: []byte("{}")}}, new(Memory))
	w.Note([]byte("{}"), make([]filter.Message, 2), new(Memory))
	for end := range w.data {
		f.Add(w.data[:end])
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		sealed, err := new(Sealer).Seal(&Writer{data: records}, false)
		testkit.Must(t, err)
		for _, data := range [][]byte{records, sealed} {
			var got transcript
			if _ = new(Reader).Read(data, &got); len(got) > len(records) {
				t.Errorf("%d records from %d bytes", len(got), len(records))
			}
		}
	})
}
