package message

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// maxZstdWindowBytes is the largest window that the reference decoder accepts by default.
const maxZstdWindowBytes = 128 << 20

// codec is a compression format. Its readers and writers are pooled, because each allocates far more than a typical body.
type codec struct {
	name string
	// openReader returns a reader of source. It resets and returns reused, unless that is nil.
	openReader       func(reused, source io.Reader) (io.Reader, error)
	newWriter        func() (resettableWriter, error)
	readers, writers sync.Pool
}

type resettableWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

var (
	gzipCodec = &codec{name: "gzip", openReader: openGzipReader,
		newWriter: func() (resettableWriter, error) { return gzip.NewWriter(nil), nil }}
	zlibCodec = &codec{name: "zlib", openReader: openZlibReader,
		newWriter: func() (resettableWriter, error) { return zlib.NewWriter(nil), nil }}
	rawDeflateCodec = &codec{name: "deflate", openReader: openRawDeflateReader,
		newWriter: func() (resettableWriter, error) { return flate.NewWriter(nil, flate.DefaultCompression) }}
	zstdCodec = &codec{name: "zstd", openReader: openZstdReader,
		newWriter: func() (resettableWriter, error) {
			return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
		}}
)

func openGzipReader(reused, source io.Reader) (io.Reader, error) {
	if reader, isReused := reused.(*gzip.Reader); isReused {
		return reader, reader.Reset(source)
	}
	return gzip.NewReader(source)
}

func openZlibReader(reused, source io.Reader) (io.Reader, error) {
	if reader, isReused := reused.(zlib.Resetter); isReused {
		return reused, reader.Reset(source, nil)
	}
	return zlib.NewReader(source)
}

func openRawDeflateReader(reused, source io.Reader) (io.Reader, error) {
	if reader, isReused := reused.(flate.Resetter); isReused {
		return reused, reader.Reset(source, nil)
	}
	return flate.NewReader(source), nil
}

func openZstdReader(reused, source io.Reader) (io.Reader, error) {
	if reader, isReused := reused.(*zstd.Decoder); isReused {
		return reader, reader.Reset(source)
	}
	// With a concurrency of 1 the decoder starts no goroutine, so it needs no Close.
	return zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
}

// decompressBody writes at most maxBytes of the decompressed data to output, and returns their number.
func (c *codec) decompressBody(output io.Writer, encoded []byte, maxBytes int64) (int64, error) {
	reused, _ := c.readers.Get().(io.Reader)
	reader, err := c.openReader(reused, bytes.NewReader(encoded))
	if err != nil {
		return 0, err
	}
	defer c.readers.Put(reader)
	return io.Copy(output, io.LimitReader(reader, maxBytes))
}

func (c *codec) compressBody(decoded []byte) (_ []byte, err error) {
	writer, isReused := c.writers.Get().(resettableWriter)
	if !isReused {
		writer, err = c.newWriter()
	}
	if err != nil {
		return nil, err
	}
	defer c.writers.Put(writer)
	var encoded bytes.Buffer
	if encoder, isZstd := writer.(*zstd.Encoder); isZstd {
		return encoder.EncodeAll(decoded, nil), nil // Unlike a stream, it records the content size, which some decoders require.
	}
	writer.Reset(&encoded)
	_, err = writer.Write(decoded)
	err = errors.Join(err, writer.Close())
	return encoded.Bytes(), err
}

func hasGzipHeader(body []byte) bool { return bytes.HasPrefix(body, []byte{0x1f, 0x8b}) }

// hasZlibHeader checks the compression method and the header checksum of RFC 1950.
func hasZlibHeader(body []byte) bool {
	const methodMask, deflateMethod, checksumModulus = 0x0f, 8, 31
	return len(body) >= 2 && body[0]&methodMask == deflateMethod && binary.BigEndian.Uint16(body)%checksumModulus == 0
}
