package message

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// MaxDecodedBodyBytes is the size limit of a decompressed body. It is four times the default max_message_size of RabbitMQ 4.
	MaxDecodedBodyBytes = 64 << 20
	// singlePassBytes is the decompressed size above which a body is measured before its buffer is allocated,
	// so that a body over MaxDecodedBodyBytes uses no memory.
	singlePassBytes = 1 << 20
	// kombuCompressionHeader has the media type of the compression in kombu and Celery.
	kombuCompressionHeader = "compression"
)

// Errors that DecodeBody wraps.
var (
	ErrBodyCorrupt  = errors.New("the compressed body is corrupt")
	ErrBodyTooLarge = fmt.Errorf("the decompressed body exceeds the limit of %s", text.FormatBytes(MaxDecodedBodyBytes))
)

// DecodeBody returns the body, decompressed if content_encoding or kombu's compression header names gzip, deflate or zstd.
// The result may share memory with m.Body, and must not be modified.
func (m *Message) DecodeBody() ([]byte, error) {
	format := m.detectCodec()
	if format == nil {
		return m.Body, nil
	}
	var decoded bytes.Buffer
	size, err := format.decompressBody(&decoded, m.Body, singlePassBytes+1)
	if size > singlePassBytes {
		size, err = format.decompressBody(io.Discard, m.Body, MaxDecodedBodyBytes+1)
	}
	if size > MaxDecodedBodyBytes {
		return nil, ErrBodyTooLarge
	}
	if err == nil && size > singlePassBytes {
		decoded.Reset()
		decoded.Grow(int(size) + bytes.MinRead)
		_, err = format.decompressBody(&decoded, m.Body, size)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrBodyCorrupt, err)
	}
	return decoded.Bytes(), nil
}

// ReplaceBody sets the body to decoded, compressed in the format of the current body. It does not modify the previous slice.
func (m *Message) ReplaceBody(decoded []byte) error {
	format := m.detectCodec()
	if format == nil {
		m.Body = decoded
		return nil
	}
	encoded, err := format.compressBody(decoded)
	if err != nil {
		return fmt.Errorf("cannot compress the body with %s: %w", format.name, err)
	}
	m.Body = encoded
	return nil
}

// detectCodec returns the format of a body that is declared as compressed, or nil. The body's header selects among
// the DEFLATE containers, because kombu labels zlib as gzip, and "deflate" is used both with and without the zlib container.
func (m *Message) detectCodec() *codec {
	declared := lookupCodec(m.ContentEncoding)
	if declared == nil {
		mediaType, _ := m.LookupHeader(kombuCompressionHeader)
		declared = lookupCodec(mediaType)
	}
	switch {
	case declared == nil || len(m.Body) == 0:
		return nil
	case declared == zstdCodec:
		return declared
	case hasGzipHeader(m.Body):
		return gzipCodec
	case hasZlibHeader(m.Body):
		return zlibCodec
	}
	return declared
}

// lookupCodec returns the codec that encoding names, or nil. Spring AMQP appends the charset, as in "gzip:UTF-8" or "gzip, UTF-8".
func lookupCodec(encoding string) *codec {
	if end := strings.IndexAny(encoding, ":,;"); end >= 0 {
		encoding = encoding[:end]
	}
	name := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(encoding)), "application/")
	switch strings.TrimPrefix(name, "x-") {
	case "gzip":
		return gzipCodec
	case "zlib":
		return zlibCodec
	case "deflate":
		return rawDeflateCodec
	case "zstd":
		return zstdCodec
	}
	return nil
}
