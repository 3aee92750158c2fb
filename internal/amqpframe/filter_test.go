package amqpframe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const protocolHeader = "AMQP\x00\x00\x09\x01"

func buildFrame(frameType byte, channel uint16, payload []byte) []byte {
	frame := binary.BigEndian.AppendUint16([]byte{frameType}, channel)
	return append(appendLongString(frame, payload), frameEnd)
}

func appendLongString(output, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(output, uint32(len(value))), value...)
}

func buildMethodFrame(channel uint16, methodID uint32, arguments []byte) []byte {
	return buildFrame(methodFrameType, channel, append(binary.BigEndian.AppendUint32(nil, methodID), arguments...))
}

// buildHeaderFrame encodes a content type, a delivery mode and a message id. An empty table or priority is omitted.
func buildHeaderFrame(table, priority []byte) []byte {
	const messageIDFlag = 1 << 7
	flags := contentTypeFlag | deliveryModeFlag | messageIDFlag
	properties := []byte("\x03a/b")
	if len(table) > 0 {
		flags |= headersFlag
		properties = appendLongString(properties, table)
	}
	if len(priority) > 0 {
		flags |= priorityFlag
	}
	start := binary.BigEndian.AppendUint16([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0}, flags)
	return buildFrame(headerFrameType, 1, slices.Concat(start, properties, []byte{2}, priority, []byte("\x02id")))
}

func buildStringEntry(key, value string) []byte {
	return appendLongString(appendEntryKey(nil, key, 'S'), []byte(value))
}

// drawTable includes tables larger than the read buffer, and values that contain the bytes of the marker entry.
func drawTable(t *rapid.T) []byte {
	entries := rapid.SampledFrom([][]byte{[]byte("\x01al12345678"), []byte("\x01bD12345"), []byte("\x01cA\x00\x00\x00\x04Vs12"),
		buildStringEntry("d", strings.Repeat("x", 300)), buildStringEntry("e", string(zeroPriorityEntry)),
		appendLongString([]byte("\x01fF"), zeroPriorityEntry)})
	return slices.Concat(rapid.SliceOfN(entries, 0, 3).Draw(t, "entries")...)
}

// drawOtherFrame returns a method, body or heartbeat frame, whose payload may resemble a frame that needs a rewrite.
func drawOtherFrame(t *rapid.T) []byte {
	payload := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Just(buildHeaderFrame(zeroPriorityEntry, zeroPriority))).Draw(t, "payload")
	return rapid.SampledFrom([][]byte{buildMethodFrame(1, 60<<16|60, payload), buildFrame(3, 1, payload), buildFrame(8, 0, nil)}).Draw(t, "frame")
}

func drawChunks(t *rapid.T, data []byte) (chunks [][]byte) {
	for len(data) > 0 {
		size := min(len(data), rapid.IntRange(1, 600).Draw(t, "chunkSize"))
		chunks = append(chunks, data[:size])
		data = data[size:]
	}
	return chunks
}

func TestReaderOutputIsIndependentOfReadSizes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := buildMethodFrame(0, connectionTuneID, []byte{7, 255, 0, 2, 0, 0, 0, 60})
		expected := buildMethodFrame(0, connectionTuneID, []byte{7, 255, 0, 0, 0, 0, 0, 60})
		for range rapid.IntRange(0, 6).Draw(t, "messageCount") {
			table := drawTable(t)
			expectedTable := table
			if rapid.Bool().Draw(t, "undecodable") {
				counter := []byte("\x10x-delivery-countl00000003")
				table = slices.Concat(table, counter, []byte("\x01z?"))
				expectedTable = append(buildStringEntry(UnreadableHeader, `header "z" cannot be decoded: field type '?' is not supported`), counter...)
			}
			priority := rapid.SampledFrom([][]byte{nil, {0}, {9}}).Draw(t, "priority")
			if bytes.Equal(priority, zeroPriority) {
				expectedTable = slices.Concat(expectedTable, zeroPriorityEntry)
			}
			other := drawOtherFrame(t)
			input = slices.Concat(input, other, buildHeaderFrame(table, priority))
			expected = slices.Concat(expected, other, buildHeaderFrame(expectedTable, priority))
		}
		returned := append(buildMethodFrame(1, basicReturnID, nil), buildHeaderFrame(nil, zeroPriority)...)
		var sources []io.Reader
		for _, chunk := range drawChunks(t, append(input, returned...)) {
			sources = append(sources, bytes.NewReader(chunk))
		}
		reader := NewReader(bufio.NewReaderSize(io.MultiReader(sources...), 256))
		var output []byte
		for {
			buffer := make([]byte, rapid.IntRange(1, 600).Draw(t, "readSize"))
			size, err := reader.Read(buffer)
			output = append(output, buffer[:size]...)
			if err != nil {
				break
			}
		}
		if !bytes.Equal(output, append(expected, returned...)) || reader.FrameMax() != 131072 {
			t.Fatalf("frame_max %d, output\n%q, expected\n%q", reader.FrameMax(), output, expected)
		}
	})
}

func TestEncoderOutputIsIndependentOfWriteSizes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := append([]byte(protocolHeader), buildMethodFrame(0, connectionTuneOkID, []byte{7, 255, 0, 0, 0, 0, 0, 60})...)
		expected := append([]byte(protocolHeader), buildMethodFrame(0, connectionTuneOkID, []byte{7, 255, 0, 2, 0, 0, 0, 60})...)
		for range rapid.IntRange(0, 6).Draw(t, "messageCount") {
			before, after, other := drawTable(t), drawTable(t), drawOtherFrame(t)
			marker := rapid.SampledFrom([][]byte{nil, zeroPriorityEntry}).Draw(t, "marker")
			priority := rapid.SampledFrom([][]byte{nil, {9}}).Draw(t, "priority")
			input = slices.Concat(input, other, buildHeaderFrame(slices.Concat(before, marker, after), priority))
			if marker != nil && priority == nil {
				priority = zeroPriority
			}
			expected = slices.Concat(expected, other, buildHeaderFrame(slices.Concat(before, after), priority))
		}
		reader := NewReader(nil)
		reader.frameMax.Store(131072)
		encoder := NewEncoder(reader)
		var output []byte
		for _, chunk := range drawChunks(t, input) {
			output = encoder.Append(output, chunk)
		}
		if !bytes.Equal(output, expected) {
			t.Fatalf("output\n%q, expected\n%q", output, expected)
		}
	})
}

// FuzzFilter checks on arbitrary bytes that the Encoder changes nothing without a marker or a handshake,
// and that the output of the Reader does not depend on how its source is split.
func FuzzFilter(f *testing.F) {
	f.Add(buildHeaderFrame([]byte("\x01cA\x00\x00\x00\x04Vs12"), zeroPriority))
	f.Add(buildHeaderFrame([]byte("\x01cF\x00\x00\x00\x09"), nil))
	f.Fuzz(func(t *testing.T, input []byte) {
		unsplit, _ := io.ReadAll(NewReader(bufio.NewReader(bytes.NewReader(input))))
		split, _ := io.ReadAll(iotest.OneByteReader(NewReader(bufio.NewReaderSize(iotest.OneByteReader(bytes.NewReader(input)), 32))))
		if !bytes.Equal(unsplit, split) {
			t.Fatalf("unsplit reads returned %q, split reads %q", unsplit, split)
		}
		written := append([]byte(protocolHeader), input...)
		output := NewEncoder(NewReader(nil)).Append(nil, written)
		if !bytes.HasPrefix(written, output) && !bytes.Contains(input, []byte{0, 10, 0, 31}) {
			t.Fatalf("the encoder changed %q to %q", written, output)
		}
	})
}

// BenchmarkFilter reads and writes one 1 KiB message with 8 headers in each iteration.
func BenchmarkFilter(b *testing.B) {
	for name, priority := range map[string][]byte{"no priority": nil, "priority 0": zeroPriority} {
		b.Run(name, func(b *testing.B) {
			table := bytes.Repeat(buildStringEntry("x-first-death-queue", "orders"), 8)
			frames := slices.Concat(buildMethodFrame(1, 60<<16|60, make([]byte, 40)), buildHeaderFrame(table, priority), buildFrame(3, 1, make([]byte, 1024)))
			source := bytes.NewReader(nil)
			reader := NewReader(bufio.NewReader(source))
			encoder := NewEncoder(reader)
			output := encoder.Append(nil, []byte(protocolHeader))
			buffer := make([]byte, 4096)
			b.ReportAllocs()
			for b.Loop() {
				source.Reset(frames)
				output = output[:0]
				for len(output) < len(frames) {
					size, err := reader.Read(buffer)
					if err != nil {
						b.Fatal(err)
					}
					output = encoder.Append(output, buffer[:size])
				}
			}
		})
	}
}
