package node

import (
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The room for a list in a reply. The server takes messages of a little over 1 MiB however it is configured.
const (
	// ReplyBytes is for the one list of a reply.
	ReplyBytes = 896 << 10
	// SectionBytes is for one of several, as in status.
	SectionBytes = 192 << 10
)

// A Page gathers as many items as one reply can hold.
type Page[T any] struct {
	// Items is never nil, so it is spelled as a list.
	Items []T
	most  int
	room  int
	full  bool
}

// NewPage returns a page for at most so many items, and so many bytes of JSON. 0 items is any number.
func NewPage[T any](items, bytes int) *Page[T] {
	return &Page[T]{Items: []T{}, most: items, room: bytes}
}

// Add appends an item, or reports false if the page has no room for it. It then takes no other, so that it has no holes.
// The first item always goes in, so that paging makes progress.
func (p *Page[T]) Add(item T) bool {
	if p.Full() {
		return false
	}
	encoded, _ := wire.Encode(item) // the reply's own encoding reports what cannot be spelled
	p.room -= len(encoded) + len(",")
	if p.room < 0 && len(p.Items) > 0 {
		p.full = true
		return false
	}
	p.Items = append(p.Items, item)
	return true
}

// Full reports whether the page takes no more.
func (p *Page[T]) Full() bool { return p.full || p.most > 0 && len(p.Items) >= p.most }

// ClipFilter keeps a long filter from crowding the rest of a status out of its message.
func ClipFilter(source string) string { return wire.Clip(source, 2000) }

// PublicTerms returns the terms agreed with other sites, for a reply that is a type of package client.
func PublicTerms(agreed []wire.Agreed) (public []client.Agreed) {
	for _, terms := range agreed {
		public = append(public, client.Agreed{Site: terms.Site, Rate: terms.Rate, Delay: client.Duration(terms.Delay), Price: terms.Price, Bound: terms.Bound})
	}
	return public
}
