// Package natstest starts NATS servers that have no Coppice in them.
package natstest

import (
	"cmp"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// Start returns a server that is ready on a loopback port, and stops it with the test. JetStream, if options ask for it
// and name no folder, gets an empty one.
func Start(t testing.TB, options *server.Options) *server.Server {
	t.Helper()
	options.Host, options.Port = "127.0.0.1", cmp.Or(options.Port, server.RANDOM_PORT)
	options.NoLog, options.NoSigs = true, true
	if options.JetStream && options.StoreDir == "" {
		options.StoreDir = t.TempDir()
	}
	s, err := server.NewServer(options)
	testkit.Must(t, err)
	s.Start()
	t.Cleanup(func() { Stop(s) })
	if !s.ReadyForConnections(testkit.Patience) {
		t.Fatal("NATS did not start")
	}
	return s
}

// Plain is Start with no options.
func Plain(t testing.TB) *server.Server {
	t.Helper()
	return Start(t, &server.Options{})
}

// Stop ends a server, and returns once it has let go of its ports and its folder.
func Stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// Connect returns a connection to s that closes with the test.
func Connect(t testing.TB, s *server.Server) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(s.ClientURL(), nats.Timeout(testkit.Patience))
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// RunWithoutLeaks is a TestMain that fails if a goroutine outlasts the tests.
//
// It leaves out the loops of nats-server's file store. The server's shutdown does not wait for a store that is being made
// or written, which then starts one that nothing stops. A server that is left running has many other goroutines.
func RunWithoutLeaks(m *testing.M) {
	var ignored []goleak.Option
	for _, loop := range []string{
		".(*fileStore).flushStreamStateLoop", ".(*msgBlock).flushLoop", ".(*consumerFileStore).flushLoop", "/ats.Register.func1",
	} {
		ignored = append(ignored, goleak.IgnoreTopFunction("github.com/nats-io/nats-server/v2/server"+loop))
	}
	goleak.VerifyTestMain(m, ignored...)
}
