package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// initialLineBufferBytes fits most records without a reallocation.
const initialLineBufferBytes = 256 << 10

// NewUTF8Reader converts r to UTF-8 according to its byte order mark, and removes the mark.
func NewUTF8Reader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Line is a non-blank line of a file. Bytes is valid until the next line is read.
type Line struct {
	Number int
	Bytes  []byte
}

// ReadLines iterates over the non-blank lines of r, trimmed. A line longer than limit bytes is an error.
func ReadLines(r io.Reader, limit int) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		scanner := bufio.NewScanner(NewUTF8Reader(r))
		scanner.Buffer(make([]byte, min(limit, initialLineBufferBytes)), limit)
		n := 1
		for ; scanner.Scan(); n++ {
			if line := bytes.TrimSpace(scanner.Bytes()); len(line) > 0 && !yield(Line{n, line}, nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(Line{Number: n}, fmt.Errorf("line %d is longer than the limit of %s", n, FormatBytes(limit)))
		} else if err != nil {
			yield(Line{Number: n}, err)
		}
	}
}
