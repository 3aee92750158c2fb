package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/oauth"
	"github.com/spillway-mq/spillway/internal/text"
)

func TestDebugHandlerRemovesSecretsAndEscapesControlCharacters(t *testing.T) {
	var output strings.Builder
	secrets := &secretFilter{}
	secrets.addRedactor(endpoint.Address{Tokens: oauth.NewSource("hunter2-token", nil)}.Redact)
	logger := slog.New(newDebugHandler(&output, secrets)).With("url", "amqp://user:hunter2-url@localhost")
	logger.Debug("message\nhunter2-token", "error", errors.New("rejected hunter2-token"), "password", "hunter2-key",
		slog.Group("request", "header", "Bearer hunter2-0123456789abcdef"), "queue", "orders\x1b[2J\u202e\u009b\xff")
	line := strings.TrimSuffix(output.String(), "\n")
	if strings.Contains(line, "hunter2") || line != text.EscapeControlChars(line) || !strings.Contains(line, "orders") {
		t.Errorf("line is %q, expected the queue name with no secret and no control character", line)
	}
}

func TestDeferredWriterKeepsLastLinesUntilFlush(t *testing.T) {
	var output strings.Builder
	writer := &deferredWriter{destination: &output, isDeferring: true}
	for index := range maxDeferredLines + 1 {
		fmt.Fprintln(writer, index)
	}
	if output.Len() > 0 {
		t.Fatalf("%d bytes were written before Flush", output.Len())
	}
	writer.Flush()
	fmt.Fprintln(writer, "unbuffered")
	lines := strings.Split(strings.TrimSpace(output.String()), "\n")[1:] // the first line reports the dropped line
	if len(lines) != maxDeferredLines+1 || lines[0] != "1" || lines[maxDeferredLines] != "unbuffered" {
		t.Errorf("%d lines from %q to %q", len(lines), lines[0], lines[len(lines)-1])
	}
}
