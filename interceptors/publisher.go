// Package interceptors lets a Go program see and change messages on their way: in the broker before they are sorted,
// and in a subscriber after migration has picked out those that are its own.
package interceptors

import "github.com/coppice-mq/coppice/filter"

// A Publisher interceptor sees each published message before it is sorted.
//
// It may point the message's Header or Payload at new bytes, but must not write to the old ones or keep them. An error
// or a panic rejects the message, which goes to coppice.rejected as it was published. Sorting waits for it, and it may
// be called from several goroutines.
type Publisher func(m *filter.Message) error
