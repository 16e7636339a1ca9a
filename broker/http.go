package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serveHTTP listens before the rest starts, so that /healthz can say that the broker is not ready yet.
func (b *Broker) serveHTTP(ctx context.Context) error {
	if b.config.HTTP == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", b.config.HTTP)
	if err != nil {
		return fmt.Errorf("serve HTTP on %s: %w; choose another HOST:PORT with --http", b.config.HTTP, err)
	}
	b.httpURL = "http://" + listener.Addr().String()
	b.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	b.host.HTTP.Handle("GET /metrics", promhttp.HandlerFor(b.registry, promhttp.HandlerOpts{}))
	b.host.HTTP.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if b.ready.Load() {
				b.host.HTTP.ServeHTTP(w, r)
			} else {
				http.Error(w, "the broker is starting or stopping", http.StatusServiceUnavailable)
			}
		}),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(b.host.Log.Handler(), slog.LevelWarn),
	}
	b.host.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			b.host.Log.Error("the HTTP server failed", "error", err)
		}
	})
	b.host.Log.Info("serving HTTP", "url", b.httpURL)
	return nil
}
