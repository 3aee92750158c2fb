package archive

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxRecordBytes limits the JSON of one message. It allows for the largest body (512 MiB) in base64.
	maxRecordBytes  = 1 << 30
	readBufferBytes = 256 << 10
)

// ReadMessages iterates over the messages in the file at path: a sequence of JSON objects, or of arrays of them,
// each in a message.RecordFormat. It holds one message in memory. An error gives the position of the invalid message.
func ReadMessages(path string) iter.Seq2[message.Message, error] {
	return func(yield func(message.Message, error) bool) {
		file, err := disk.Open("archive", path)
		if err != nil {
			yield(message.Message{}, err)
			return
		}
		defer file.Close()
		records := newRecordReader(file, maxRecordBytes)
		for position := 1; ; position++ {
			msg, err := records.readMessage()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(msg, fmt.Errorf("%s: message %d%s: %w", path, position, formatLineNumber(path, records.recordOffset), err))
				return
			}
			if !yield(msg, nil) {
				return
			}
		}
	}
}

// recordReader decodes the messages of one file.
type recordReader struct {
	path    string
	decoder *jsontext.Decoder
	// input ends maxBytes after the previous record.
	input    *io.LimitedReader
	maxBytes int64
	// recordOffset is the end of the token that precedes the current record, in the UTF-8 text.
	recordOffset int64
}

func newRecordReader(file *os.File, maxBytes int64) *recordReader {
	input := &io.LimitedReader{R: bufio.NewReaderSize(text.NewUTF8Reader(file), readBufferBytes)}
	// ParseRecord makes both checks.
	decoder := jsontext.NewDecoder(input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return &recordReader{path: file.Name(), decoder: decoder, input: input, maxBytes: maxBytes}
}

// readMessage returns the next message, or io.EOF after the last one.
func (r *recordReader) readMessage() (message.Message, error) {
	r.input.N = r.maxBytes
	record, err := r.readRecord()
	if err != nil {
		return message.Message{}, r.translateReadError(err)
	}
	format := message.DetectFormat(record)
	msg, err := format.ParseRecord(record)
	if _, isTruncated := errors.AsType[message.TruncatedPayloadError](err); isTruncated {
		return msg, err
	}
	if err != nil {
		return msg, fmt.Errorf("%w; correct or delete that message", err)
	}
	if format == message.FormatRabtap && len(msg.Body) == 0 {
		return msg, checkNoBodyFile(r.path)
	}
	return msg, nil
}

// readRecord returns the next top-level value or element of a top-level array. It is valid until the next call.
func (r *recordReader) readRecord() (jsontext.Value, error) {
	for {
		r.recordOffset = r.decoder.InputOffset()
		kind, isInArray := r.decoder.PeekKind(), r.decoder.StackDepth() > 0
		isArrayDelimiter := kind == '[' && !isInArray || kind == ']' && isInArray
		if !isArrayDelimiter {
			return r.decoder.ReadValue()
		}
		if _, err := r.decoder.ReadToken(); err != nil {
			return nil, err
		}
	}
}

func (r *recordReader) translateReadError(err error) error {
	syntaxErr, isSyntaxErr := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case r.input.N == 0:
		return fmt.Errorf("its JSON exceeds the limit of %s; delete that message", text.FormatBytes(r.maxBytes))
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the file ends before the JSON is complete; export it again, or delete the incomplete message")
	case isSyntaxErr:
		// The invalid byte may be the newline that ends a truncated string, so the line is that of the byte before it.
		return fmt.Errorf("invalid JSON%s: %w; correct it, or use a file from `spillway archive`, the management API or rabtap",
			formatLineNumber(r.path, syntaxErr.ByteOffset-1), syntaxErr.Err)
	}
	return err
}

// checkNoBodyFile returns an error if path has only the metadata of a message. In its raw format, rabtap saves the body in a .dat file.
func checkNoBodyFile(path string) error {
	bodyPath := strings.TrimSuffix(path, filepath.Ext(path)) + ".dat"
	info, err := os.Stat(bodyPath)
	debuglog.IgnoreError("check for a rabtap body file", err)
	if err != nil || info.Size() == 0 || bodyPath == path {
		return nil
	}
	return fmt.Errorf(`"Body" is empty, because rabtap saved it in %s; save the messages again with rabtap's --format=json`, bodyPath)
}

// formatLineNumber returns " (line N)" for the first token at or after offset in the file at path, or "" if it cannot be read.
// It reads the file again, so that reading a valid file does not count lines.
func formatLineNumber(path string, offset int64) string {
	file, err := disk.Open("archive", path)
	if err != nil {
		debuglog.IgnoreError("open the archive to count lines", err)
		return ""
	}
	defer file.Close()
	reader := bufio.NewReaderSize(text.NewUTF8Reader(file), readBufferBytes)
	for index, lineNumber := int64(0), 1; ; index++ {
		character, err := reader.ReadByte()
		if err != nil && !errors.Is(err, io.EOF) {
			debuglog.IgnoreError("count the lines of the archive", err)
			return ""
		}
		if err != nil || index >= offset && !strings.ContainsRune(" \t\r\n,", rune(character)) {
			return fmt.Sprintf(" (line %d)", lineNumber)
		}
		if character == '\n' {
			lineNumber++
		}
	}
}
