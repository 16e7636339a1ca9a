package table

import "slices"

const chunkSlots = 256

// slots hold the records in chunks that are copied when they are first written after an Image, so that costs little.
type slots struct {
	chunks []*chunk
	free   []int32
	used   int32
	// era goes up with each Image. A chunk of an earlier era is in one, and must not change.
	era   uint64
	image *Image
}

type chunk struct {
	era     uint64
	records [chunkSlots]*Record
	// cells are those of the columns that have been filled for this chunk.
	cells []cells
}

func (s *slots) get(slot int32) *Record { return s.chunks[slot/chunkSlots].records[slot%chunkSlots] }

// take returns an empty slot.
func (s *slots) take(columns []*column) int32 {
	if last := len(s.free) - 1; last >= 0 {
		slot := s.free[last]
		s.free = s.free[:last]
		return slot
	}
	if s.used%chunkSlots == 0 {
		c := &chunk{era: s.era}
		for _, of := range columns {
			c.cells = append(c.cells, cells{field: of.field})
		}
		s.chunks = append(s.chunks, c)
	}
	s.used++
	return s.used - 1
}

// set puts a record in a slot, or frees it.
func (s *slots) set(slot int32, r *Record) {
	s.writable(int(slot / chunkSlots)).records[slot%chunkSlots] = r
	if r == nil {
		s.free = append(s.free, slot)
	}
}

func (s *slots) writable(i int) *chunk {
	s.image = nil
	if shared := s.chunks[i]; shared.era != s.era {
		s.chunks[i] = &chunk{era: s.era, records: shared.records, cells: slices.Clone(shared.cells)}
	}
	return s.chunks[i]
}

// An Image is a table's records at one instant.
type Image struct{ chunks []*chunk }

// Image returns the records as they are now.
func (t *Table) Image() *Image {
	s := &t.slots
	if s.image == nil {
		s.image = &Image{chunks: slices.Clone(s.chunks)}
		s.era++
	}
	return s.image
}
