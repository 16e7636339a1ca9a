package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

var handedOut sync.Map

// Address returns a free loopback HOST:PORT for a server that must be told its port, or must get the same one after a
// restart. The port lies below the range from which the kernel serves outgoing connections and ":0", so neither can
// take it meanwhile.
func Address(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", 10100+rand.IntN(21900)) // browsers refuse 10080
		if _, used := handedOut.LoadOrStore(address, true); used {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			Must(t, listener.Close())
			return address
		}
	}
	t.Fatal("found no free loopback port")
	return ""
}
