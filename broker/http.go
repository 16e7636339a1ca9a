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

	"github.com/coppice-mq/coppice/internal/node"
)

// serveHTTP listens before the rest starts, so that /healthz can say that the broker is not ready yet. It returns its URL.
func serveHTTP(ctx context.Context, k node.Kernel, address string, metrics http.HandlerFunc, ready func() bool) (url string, err error) {
	if address == "" {
		return url, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", fmt.Errorf("serve HTTP on %s: %w; choose another HOST:PORT with --http", address, err)
	}
	url = "http://" + listener.Addr().String()
	k.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	k.HTTP.Handle("GET /metrics", metrics)
	k.HTTP.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if ready() {
				k.HTTP.ServeHTTP(w, r)
			} else {
				http.Error(w, "the broker is starting or stopping", http.StatusServiceUnavailable)
			}
		}),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(k.Log.Handler(), slog.LevelWarn),
	}
	k.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			k.Log.Error("the HTTP server failed", "error", err)
		}
	})
	k.Log.Info("serving HTTP", "url", url)
	return url, nil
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
