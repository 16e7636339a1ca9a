package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/coppice-mq/coppice/internal/node"
)

// greetingTime is how long a client has for its first byte, and then for each of TLS and its headers.
const greetingTime = 10 * time.Second

// serveHTTP listens before the rest starts, so that /healthz can say that the broker is not ready yet. It returns its URL.
func (b *Broker) serveHTTP(ctx context.Context, k node.Kernel) (url string, err error) {
	address := b.config.HTTP
	if address == "" {
		return url, nil
	}
	protection, err := b.config.HTTPS.load()
	if err != nil {
		return "", err
	}
	b.protection.Store(protection)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", fmt.Errorf("serve HTTP on %s: %w; choose another HOST:PORT with --http", address, err)
	}
	url = "http://" + listener.Addr().String()
	k.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	k.HTTP.HandleFunc("GET /metrics", b.serveMetrics)
	k.HTTP.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{
		Handler: http.HandlerFunc(b.answerHTTP), ReadHeaderTimeout: greetingTime, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(k.Log.Handler(), slog.LevelWarn),
	}
	port := newMixedListener(listener, &tls.Config{GetConfigForClient: b.tlsConfig})
	k.Go(port.run)
	k.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.Serve(port); ctx.Err() == nil {
			k.Log.Error("the HTTP server failed", "error", err)
		}
	})
	k.Log.Info("serving HTTP", "url", url)
	return url, nil
}

func (b *Broker) answerHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !b.ready.Load():
		http.Error(w, "the broker is starting or stopping", http.StatusServiceUnavailable)
	case b.exposed(r) && b.hasLogins():
		b.answerExposed(w, r)
	default:
		b.node.HTTP.ServeHTTP(w, r)
	}
}

// serveHealth answers /healthz, which fails while the node cannot store. A restart would not mend that, so /livez does not.
func serveHealth(n *node.Node) {
	n.HTTP.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := n.Health(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}
