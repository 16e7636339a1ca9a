package natsd

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/loop"
)

// Some workarounds read fields that the server does not export. With a release that has other fields they do nothing,
// and their tests fail.

// field points to a field of the struct that owner points to, if it has that name and type.
func field[T any](owner any, name string) *T {
	value := anyField(owner, name)
	if !value.IsValid() || value.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(value.Addr().UnsafePointer())
}

// anyField is field for a type that cannot be named. The value can be read and set, or else is not valid.
func anyField(owner any, name string) reflect.Value {
	pointer := reflect.ValueOf(owner)
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	value := pointer.Elem().FieldByName(name)
	if !value.IsValid() {
		return value
	}
	return reflect.NewAt(value.Type(), value.Addr().UnsafePointer()).Elem()
}

// guarded calls read with a field, under its owner's lock mu.
func guarded(owner any, name string, read func(reflect.Value)) {
	if mu, value := field[sync.RWMutex](owner, "mu"), anyField(owner, name); mu != nil && value.IsValid() {
		mu.RLock()
		defer mu.RUnlock()
		read(value)
	}
}

// streams returns the server's own value for each stream of Coppice's account that it holds a copy of, by name.
func (s *Server) streams() map[string]any {
	var jetStream any
	guarded(s.account, "js", func(value reflect.Value) { jetStream = value.Interface() })
	all := map[string]any{}
	guarded(jetStream, "streams", func(value reflect.Value) {
		if value.Kind() == reflect.Map {
			for name, stream := range value.Seq2() {
				all[name.String()] = stream.Interface()
			}
		}
	})
	return all
}

// storeOf returns the store of one of streams, or nil.
func storeOf(stream any) (store server.StreamStore) {
	guarded(stream, "store", func(value reflect.Value) { store, _ = value.Interface().(server.StreamStore) })
	return store
}

// tendStreams applies the workarounds that each stream needs, until ctx ends.
func (s *Server) tendStreams(ctx context.Context) {
	for sequences := map[string]uint64{}; loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)); {
		s.CleanDeliveries()
		sequences = s.limitCaches(sequences)
	}
}

// StreamNames lists the streams of Coppice's account that this server holds a copy of.
func (s *Server) StreamNames() []string { return slices.Sorted(maps.Keys(s.streams())) }
