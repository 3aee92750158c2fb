// Package archive reads and writes archive files, as a source and a sink of a move.
package archive

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

const writeBufferBytes = 1 << 20

// Writer appends messages to a new archive. It is safe for concurrent use.
type Writer struct {
	file   *os.File
	buffer *bufio.Writer

	mu                        sync.Mutex
	writtenBytes, syncedBytes int64
	err                       error
}

// Create creates an archive. It never overwrites a file.
func Create(path string) (*Writer, error) {
	file, err := disk.Create(path)
	if err != nil {
		return nil, err
	}
	return &Writer{file: file, buffer: bufio.NewWriterSize(file, writeBufferBytes)}, nil
}

// recordError stores the first write error, and returns it. The caller holds mu.
func (w *Writer) recordError(err error) error {
	if w.err == nil && err != nil {
		w.err = move.NewPermanentError("cannot write %s (%w: %w); free some space, and archive the rest to another file", w.file.Name(), move.ErrNotAccepted, err)
	}
	return w.err
}

// Append writes msg. The confirmation completes when the file has been synced.
func (w *Writer) Append(msg *message.Message) (move.Confirmation, error) {
	line, err := msg.MarshalJSON()
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		_, err = w.buffer.Write(line)
	}
	if err := w.recordError(err); err != nil {
		return nil, err
	}
	w.writtenBytes += int64(len(line))
	return syncConfirmation{w, w.writtenBytes}, nil
}

// syncUpTo makes at least the first length bytes durable.
func (w *Writer) syncUpTo(length int64) error {
	w.mu.Lock()
	if w.syncedBytes >= length {
		w.mu.Unlock()
		return nil
	}
	writtenBytes, err := w.writtenBytes, w.recordError(w.buffer.Flush())
	w.mu.Unlock()
	if err == nil {
		err = w.file.Sync() // Append continues meanwhile, and the next sync covers those bytes.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.recordError(err); err != nil {
		return err
	}
	w.syncedBytes = max(w.syncedBytes, writtenBytes)
	return nil
}

// Truncate removes every message. No confirmation may be pending.
func (w *Writer) Truncate() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buffer.Reset(w.file)
	w.writtenBytes, w.syncedBytes = 0, 0
	_, err := w.file.Seek(0, io.SeekStart)
	return w.recordError(errors.Join(err, w.file.Truncate(0)))
}

// Close syncs and closes the file. After a write error it truncates the file to the confirmed messages.
func (w *Writer) Close() error {
	err := errors.Join(w.err, w.syncUpTo(w.writtenBytes))
	if err != nil {
		err = errors.Join(w.err, w.file.Truncate(w.syncedBytes))
	}
	return errors.Join(err, w.file.Close())
}

type syncConfirmation struct {
	writer *Writer
	length int64
}

func (c syncConfirmation) Wait() error { return c.writer.syncUpTo(c.length) }

func (c syncConfirmation) IsDone() bool {
	c.writer.mu.Lock()
	defer c.writer.mu.Unlock()
	return c.writer.syncedBytes >= c.length
}

// Sink adapts a Writer to move.Sink. The file stays open across sessions, and its owner closes it.
type Sink struct {
	move.NoSink
	Writer *Writer
}

// Send appends msg.
func (s Sink) Send(_ context.Context, msg *message.Message, _ routing.Route) (move.Confirmation, error) {
	return s.Writer.Append(msg)
}
