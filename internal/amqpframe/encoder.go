package amqpframe

import "encoding/binary"

// protocolHeaderSize is the size of the "AMQP" preamble, which precedes the client's first frame.
const protocolHeaderSize = 8

var zeroPriority = []byte{0}

// Encoder rewrites the frames that the client sends. It is not safe for concurrent use.
type Encoder struct {
	reader          *Reader
	passthroughSize int64  // bytes of the current frame still to be copied unchanged
	frame           []byte // the incomplete prefix of any frame, or an incomplete frame that may need a rewrite
}

// NewEncoder returns the Encoder for the connection that reader reads.
func NewEncoder(reader *Reader) *Encoder {
	return &Encoder{reader: reader, passthroughSize: protocolHeaderSize}
}

// Append appends the rewritten form of input to output. The input may end anywhere in a frame;
// Append retains a frame that may need a rewrite until a later call completes it.
func (e *Encoder) Append(output, input []byte) []byte {
	for len(input) > 0 {
		if e.passthroughSize > 0 {
			size := min(int64(len(input)), e.passthroughSize)
			output = append(output, input[:size]...)
			input = input[size:]
			e.passthroughSize -= size
			continue
		}
		input = e.fillFrame(input, prefixSize)
		if len(e.frame) < prefixSize {
			break
		}
		frameSize := decodeFrameSize(e.frame)
		if e.frame[0] != headerFrameType && !mayBeTuneFrame(e.frame) {
			output = append(output, e.frame...)
			e.frame = e.frame[:0]
			e.passthroughSize = frameSize - prefixSize
			continue
		}
		input = e.fillFrame(input, frameSize)
		if int64(len(e.frame)) == frameSize {
			output = e.appendRewrittenFrame(output)
			e.frame = e.frame[:0]
		}
	}
	return output
}

// fillFrame moves bytes from input to e.frame until it has targetSize bytes, and returns the remaining input.
func (e *Encoder) fillFrame(input []byte, targetSize int64) []byte {
	size := min(int64(len(input)), max(0, targetSize-int64(len(e.frame))))
	e.frame = append(e.frame, input[:size]...)
	return input[size:]
}

func (e *Encoder) appendRewrittenFrame(output []byte) []byte {
	if e.frame[0] == methodFrameType {
		if decodeMethodID(e.frame) == connectionTuneOkID {
			binary.BigEndian.PutUint32(e.frame[frameMaxOffset:], e.reader.frameMax.Load())
		}
		return append(output, e.frame...)
	}
	header, ok := parseContentHeader(e.frame)
	start, end := findEntry(header.table, ZeroPriorityHeader, 'V')
	if !ok || start == end {
		return append(output, e.frame...)
	}
	if len(header.priority) == 0 {
		header.priority = zeroPriority
	}
	return header.appendFrame(output, header.table[:start], header.table[end:])
}
