package message

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

// compressBody compresses data without the codec under test.
func compressBody(t *testing.T, format *codec, data []byte) []byte {
	t.Helper()
	var output bytes.Buffer
	var writer io.WriteCloser
	var err error
	switch format {
	case gzipCodec:
		writer = gzip.NewWriter(&output)
	case zlibCodec:
		writer = zlib.NewWriter(&output)
	case rawDeflateCodec:
		writer, err = flate.NewWriter(&output, flate.BestSpeed)
	default:
		writer, err = zstd.NewWriter(&output)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = writer.Write(data)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return output.Bytes()
}

func TestBodyIsDecodedAndReplacedInItsFormat(t *testing.T) {
	original, replacement := []byte(`{"tenant":"t1"}`), bytes.Repeat([]byte("edited "), singlePassBytes)
	for _, test := range []struct {
		encoding, kombuHeader string
		format                *codec
	}{
		{"gzip", "", gzipCodec}, {"X-GZip", "", gzipCodec}, {"gzip:UTF-8", "", gzipCodec}, {"gzip, UTF-8", "", gzipCodec},
		{"deflate", "", zlibCodec}, {"Deflate", "", rawDeflateCodec}, {"ZSTD", "", zstdCodec},
		{"utf-8", "application/x-gzip", zlibCodec}, {"utf-8", "application/zstd", zstdCodec},
	} {
		encoded := compressBody(t, test.format, original)
		m := Message{Publishing: amqp.Publishing{ContentEncoding: test.encoding, Headers: amqp.Table{"compression": test.kombuHeader}}}
		m.Body = encoded[:len(encoded)/2]
		if _, err := m.DecodeBody(); !errors.Is(err, ErrBodyCorrupt) {
			t.Errorf("%+v: a truncated body returned %v", test, err)
		}
		m.Body = encoded
		if decoded, err := m.DecodeBody(); err != nil || !bytes.Equal(decoded, original) {
			t.Errorf("%+v: decoded %q, %v", test, decoded, err)
		}
		if err := m.ReplaceBody(replacement); err != nil {
			t.Fatal(err)
		}
		if decoded, err := m.DecodeBody(); err != nil || !bytes.Equal(decoded, replacement) || m.detectCodec() != test.format {
			t.Errorf("%+v: the replaced body has format %s and %d bytes: %v", test, m.detectCodec().name, len(decoded), err)
		}
	}
}

func TestDecodedBodyLimitIsExact(t *testing.T) {
	data := make([]byte, MaxDecodedBodyBytes+1)
	for size, expected := range map[int]error{MaxDecodedBodyBytes: nil, MaxDecodedBodyBytes + 1: ErrBodyTooLarge} {
		m := Message{Publishing: amqp.Publishing{ContentEncoding: "zstd", Body: compressBody(t, zstdCodec, data[:size])}}
		if _, err := m.DecodeBody(); !errors.Is(err, expected) {
			t.Errorf("size %d: error is %v, expected %v", size, err, expected)
		}
	}
}

func TestCorruptBodyFailsOnlyEvaluationsThatReadIt(t *testing.T) {
	m := Message{RoutingKey: "a", Publishing: amqp.Publishing{ContentEncoding: "gzip", Body: []byte("not gzip")}}
	for source, expectedCount := range map[string]int64{
		`body.tenant == "t1"`: 1, `body contains "t1"`: 1, `body.tenant == nil`: 1, `len(body) > 0`: 1,
		`routing_key == "b" && body.tenant == "t1"`: 0,
	} {
		program, err := expression.CompileCondition(source, VariableTypes)
		if err != nil {
			t.Fatal(err)
		}
		isMatch := program.Matches(m.BuildVariables(program.UsedNames, nil))
		if failures := program.Failures(); isMatch || failures.UnreadableCount != expectedCount || failures.FailureCount != 0 {
			t.Errorf("%s: match is %v, failures are %+v", source, isMatch, failures)
		}
	}
}
