package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/operation"
)

// maxDeferredLines bounds the memory of the debug lines that are buffered while the TUI is open.
const maxDeferredLines = 10_000

const redactedValue = "***"

var (
	secretKeyPattern   = regexp.MustCompile(`(?i)password|token|secret|authorization`)
	bearerTokenPattern = regexp.MustCompile(`(?i)\b(bearer) [\w.~+/=-]{16,}`)
)

// startDebugLog sends log/slog lines to stderr if --debug is set. The caller must call flush after the operation returns.
// If the operation shows the TUI and stderr is a terminal, the lines are buffered until flush.
func (c *console) startDebugLog(op *operation.Operation) (flush func()) {
	if !c.isDebug {
		return func() {}
	}
	output := &deferredWriter{destination: c}
	output.isDeferring = c.canShowTUI && isTerminal(os.Stderr) && slices.Contains(c.tuiOperations, op)
	if output.isDeferring {
		c.printNotice("Debug lines are printed when the TUI exits. To read them live, redirect stderr: 2>debug.log")
	}
	secrets := &secretFilter{}
	c.env.RegisterRedactor = secrets.addRedactor
	slog.SetDefault(slog.New(newDebugHandler(output, secrets)))
	slog.Debug("command started", "command", op.Name(), "version", resolveVersion())
	return output.Flush
}

// newDebugHandler returns a handler that writes one line for each record, without secrets.
// slog.TextHandler quotes every string that has a non-printable character, which escapes control and bidi characters.
func newDebugHandler(output io.Writer, secrets *secretFilter) slog.Handler {
	return slog.NewTextHandler(output, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: secrets.redactAttribute})
}

// secretFilter removes passwords and tokens from log attributes. It is safe for concurrent use.
type secretFilter struct {
	mu        sync.Mutex
	redactors []func(string) string
}

func (f *secretFilter) addRedactor(redact func(string) string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.redactors = append(f.redactors, redact)
}

// redactAttribute is also called for the message of a record.
func (f *secretFilter) redactAttribute(_ []string, attribute slog.Attr) slog.Attr {
	kind := attribute.Value.Kind()
	if kind != slog.KindString && kind != slog.KindAny {
		return attribute
	}
	if secretKeyPattern.MatchString(attribute.Key) {
		return slog.String(attribute.Key, redactedValue)
	}
	value := endpoint.HidePasswords(attribute.Value.String())
	value = bearerTokenPattern.ReplaceAllString(value, "$1 "+redactedValue)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, redact := range f.redactors {
		value = redact(value)
	}
	return slog.String(attribute.Key, value)
}

// deferredWriter buffers the last maxDeferredLines writes while isDeferring is true. It is safe for concurrent use.
type deferredWriter struct {
	mu           sync.Mutex
	destination  io.Writer
	isDeferring  bool
	lines        []string
	droppedCount int
}

func (w *deferredWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isDeferring {
		return w.destination.Write(line)
	}
	if len(w.lines) == maxDeferredLines {
		w.lines = w.lines[1:]
		w.droppedCount++
	}
	w.lines = append(w.lines, string(line))
	return len(line), nil
}

// Flush writes the buffered lines. Later writes are not buffered.
func (w *deferredWriter) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.droppedCount > 0 {
		fmt.Fprintf(w.destination, "%d earlier debug lines were dropped (limit: %d); redirect stderr to keep all lines\n", w.droppedCount, maxDeferredLines)
	}
	fmt.Fprint(w.destination, strings.Join(w.lines, ""))
	w.isDeferring, w.lines, w.droppedCount = false, nil, 0
}
