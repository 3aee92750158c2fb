// Package exporter is the HTTP server of the serve command. It returns pre-rendered documents, so a request never reaches the broker.
package exporter

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/exporter-toolkit/web"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// firstPollTimeout is how long a request that arrives during startup waits for the first poll. Prometheus's scrape timeout is 10 s.
	firstPollTimeout = 5 * time.Second
	// shutdownTimeout is how long Serve waits for the requests in progress.
	shutdownTimeout = 2 * time.Second
	// readTimeout, writeTimeout and idleTimeout release the connection of a stalled client.
	readTimeout  = 10 * time.Second
	writeTimeout = time.Minute
	idleTimeout  = 5 * time.Minute
)

// Documents holds the responses that are rendered from one poll.
type Documents struct{ Metrics, Queues *Document }

// Server serves the most recently published Documents. It is safe for concurrent use.
type Server struct {
	listener      net.Listener
	webConfigPath string
	documents     atomic.Pointer[Documents]
	// firstPollDone is closed by the first call of Publish.
	firstPollDone chan struct{}
	closeOnce     sync.Once
}

// Listen binds address. webConfigPath is an exporter-toolkit web config, or "" for plain HTTP.
// The server returns initial until Publish is called. The caller must call Serve, which closes the listener.
func Listen(ctx context.Context, address, webConfigPath string, initial Documents) (*Server, error) {
	if err := web.Validate(webConfigPath); err != nil {
		return nil, fmt.Errorf("invalid web config %s: %w; correct the file that --web.config.file names", webConfigPath, err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	server := &Server{listener: listener, webConfigPath: webConfigPath, firstPollDone: make(chan struct{})}
	server.documents.Store(&initial)
	return server, nil
}

// Address returns the bound address.
func (s *Server) Address() net.Addr { return s.listener.Addr() }

// Publish replaces the documents. It does not block.
func (s *Server) Publish(documents Documents) {
	s.documents.Store(&documents)
	s.closeOnce.Do(func() { close(s.firstPollDone) })
}

// Serve handles requests until ctx ends, and then returns nil.
func (s *Server) Serve(ctx context.Context) error {
	defer s.listener.Close()
	server := &http.Server{
		Handler: s.newHandler(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
	serveErrors := make(chan error, 1)
	go func() {
		serveErrors <- web.Serve(s.listener, server, &web.FlagConfig{WebConfigFile: &s.webConfigPath}, slog.Default())
	}()
	select {
	case err := <-serveErrors:
		return fmt.Errorf("the HTTP server on %s stopped: %w; check --listen and --web.config.file", s.Address(), err)
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	debuglog.IgnoreError("wait for HTTP requests", server.Shutdown(shutdownCtx))
	debuglog.IgnoreError("close HTTP connections", server.Close())
	return nil
}

func (s *Server) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { s.waitForDocuments(r.Context()).Metrics.ServeHTTP(w, r) })
	mux.HandleFunc("GET /api/v1/queues", func(w http.ResponseWriter, r *http.Request) { s.waitForDocuments(r.Context()).Queues.ServeHTTP(w, r) })
	mux.Handle("GET /healthz", newTextHandler("ok\n"))
	mux.Handle("GET /{$}", newTextHandler("Spillway\n\n/metrics\n/api/v1/queues\n/healthz\n"))
	return mux
}

// waitForDocuments returns the current documents. It waits up to firstPollTimeout for the first call of Publish.
func (s *Server) waitForDocuments(ctx context.Context) *Documents {
	select {
	case <-s.firstPollDone:
	case <-time.After(firstPollTimeout):
	case <-ctx.Done():
	}
	return s.documents.Load()
}

func newTextHandler(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		_, err := io.WriteString(w, body)
		debuglog.IgnoreError("write the response to "+request.URL.Path, err)
	}
}
