package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// defaultChunkBytes amortizes a system call and a goroutine over about 200 records, and keeps a chunk in the CPU's cache.
	defaultChunkBytes = 512 << 10
	// chunksPerWorker lets a worker start another chunk while the consumer handles an earlier one.
	chunksPerWorker = 3
	// maxWorkers bounds the buffer memory on a machine with many CPUs.
	maxWorkers = 4
	// overlapDivisor sets how far a read extends past its chunk to complete the last line, as a fraction of the chunk size.
	overlapDivisor = 64
	utf8BOM        = "\ufeff"
)

func countWorkers() int { return min(runtime.GOMAXPROCS(0), maxWorkers) }

func hasUTF16BOM(data []byte) bool {
	return bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
}

// linePosition locates a line in a log. Without random access, offset is the line number and length is 0.
type linePosition struct {
	offset int64
	length int
}

// logLine is a non-blank, trimmed line and its parsed value. Its Number counts from the start of the scan.
type logLine[T any] struct {
	text.Line
	position linePosition
	value    T
}

// logReader reads the log of a store, up to the size that it had when it was opened.
type logReader struct {
	store *Store
	// file is nil if the log has no random access: it is in a bundle, is UTF-16, or does not exist.
	file *os.File
	size int64
}

func (s *Store) openLogReader() (*logReader, error) {
	if s.isBundle() {
		return &logReader{store: s}, nil
	}
	file, err := os.Open(filepath.Join(s.dir, s.logName))
	if errors.Is(err, fs.ErrNotExist) {
		return &logReader{store: s}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	prefix := make([]byte, len(utf8BOM))
	_, err = file.ReadAt(prefix, 0)
	debuglog.IgnoreError("read byte order mark of audit log", err) // the scan reports a read error
	if hasUTF16BOM(prefix) {
		return &logReader{store: s}, file.Close()
	}
	return &logReader{store: s, file: file, size: info.Size()}, nil
}

func (r *logReader) close() {
	if r.file != nil {
		debuglog.IgnoreError("close audit log", r.file.Close())
	}
}

// readLineAt returns the line at position. It requires random access.
func (r *logReader) readLineAt(position linePosition) ([]byte, error) {
	line := make([]byte, position.length)
	if _, err := r.file.ReadAt(line, position.offset); err != nil {
		return nil, fmt.Errorf("cannot read %s at byte %d: %w", r.store.Name, position.offset, err)
	}
	return trimLine(line, position.offset), nil
}

func trimLine(line []byte, offset int64) []byte {
	if offset == 0 {
		line = bytes.TrimPrefix(line, []byte(utf8BOM))
	}
	return bytes.TrimSpace(line)
}

// scanLog yields the lines that start after startOffset, or all lines if it is 0, in order. Each is valid until the next is yielded.
// parse sets the value of a line, and runs concurrently for different lines. startOffset must be 0 without random access.
func scanLog[T any](reader *logReader, startOffset int64, parse func(*logLine[T])) iter.Seq2[*logLine[T], error] {
	if reader.file != nil {
		return scanChunks(reader, startOffset, parse)
	}
	return func(yield func(*logLine[T], error) bool) {
		for textLine, err := range reader.store.readLines(reader.store.logName) {
			if err != nil {
				yield(nil, err)
				return
			}
			line := &logLine[T]{Line: textLine, position: linePosition{offset: int64(textLine.Number)}}
			parse(line)
			if !yield(line, nil) {
				return
			}
		}
	}
}

func scanChunks[T any](reader *logReader, startOffset int64, parse func(*logLine[T])) iter.Seq2[*logLine[T], error] {
	return func(yield func(*logLine[T], error) bool) {
		var pending []*logChunk[T]
		defer func() {
			for _, chunk := range pending {
				chunk.loading.Wait()
			}
		}()
		nextOffset := startOffset
		startLoading := func(chunk *logChunk[T]) {
			chunk.startOffset, chunk.endOffset = nextOffset, min(nextOffset+reader.store.chunkBytes(), reader.size)
			nextOffset = chunk.endOffset
			chunk.loading.Go(func() { chunk.err = chunk.loadLines(reader, parse) })
			pending = append(pending, chunk)
		}
		for len(pending) < chunksPerWorker*countWorkers() && nextOffset < reader.size {
			startLoading(&logChunk[T]{})
		}
		lineCount := 0
		for len(pending) > 0 {
			chunk := pending[0]
			pending = pending[1:]
			chunk.loading.Wait()
			for i := range chunk.lines {
				chunk.lines[i].Number += lineCount
				if !yield(&chunk.lines[i], nil) {
					return
				}
			}
			lineCount += chunk.lineCount
			if chunk.err != nil {
				yield(nil, fmt.Errorf("%s, line %d: %w", reader.store.Name, lineCount+1, chunk.err))
				return
			}
			if nextOffset < reader.size {
				startLoading(chunk)
			}
		}
	}
}

// logChunk holds the lines that follow a newline in one byte range of a log; the first chunk also has the first line.
// Reads therefore start at a page boundary. One byte earlier, they take three times as long on some AMD CPUs.
type logChunk[T any] struct {
	startOffset, endOffset int64
	loading                sync.WaitGroup

	buffer    []byte
	lines     []logLine[T]
	lineCount int // including blank lines
	err       error
}

func (c *logChunk[T]) loadLines(reader *logReader, parse func(*logLine[T])) error {
	c.lines, c.lineCount = c.lines[:0], 0
	if err := c.fillBuffer(reader); err != nil {
		return err
	}
	offset, isContinuation := c.startOffset, c.startOffset > 0
	for rawLine := range bytes.Lines(c.buffer) {
		position := linePosition{offset, len(rawLine)}
		offset += int64(len(rawLine))
		if isContinuation {
			isContinuation = false
			continue
		}
		if position.offset > c.endOffset {
			break
		}
		if len(rawLine) > MaxRecordBytes {
			return fmt.Errorf("the line is longer than the limit of %s", text.FormatBytes(MaxRecordBytes))
		}
		c.lineCount++
		line := trimLine(rawLine, position.offset)
		if len(line) > 0 {
			c.lines = append(c.lines, logLine[T]{Line: text.Line{Number: c.lineCount, Bytes: line}, position: position})
			parse(&c.lines[len(c.lines)-1])
		}
	}
	return nil
}

// fillBuffer reads until the last line of the chunk is complete, or exceeds MaxRecordBytes.
func (c *logChunk[T]) fillBuffer(reader *logReader) error {
	offset, rangeLength := c.startOffset, int(c.endOffset-c.startOffset)
	c.buffer = c.buffer[:0]
	for overlap := rangeLength/overlapDivisor + 1; ; overlap *= 2 {
		filledLength, targetLength := len(c.buffer), int(min(int64(rangeLength+overlap), reader.size-offset))
		c.buffer = slices.Grow(c.buffer, targetLength-filledLength)[:targetLength]
		_, err := reader.file.ReadAt(c.buffer[filledLength:], offset+int64(filledLength))
		if errors.Is(err, io.EOF) {
			return errors.New("the log was truncated while it was read; run `spillway audit verify`")
		}
		if err != nil {
			return err
		}
		isLastLineComplete := bytes.IndexByte(c.buffer[rangeLength:], '\n') >= 0 || offset+int64(targetLength) == reader.size
		hasLineStart := c.startOffset == 0 || bytes.IndexByte(c.buffer[:rangeLength], '\n') >= 0
		if isLastLineComplete || !hasLineStart || overlap > MaxRecordBytes {
			return nil
		}
	}
}
