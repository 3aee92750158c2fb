package amqpframe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"
)

// maxInboundFrameSize, in bytes, is above the largest max_message_size that a broker accepts (512 MiB).
const maxInboundFrameSize = 513 << 20

var zeroPriorityEntry = appendEntryKey(nil, ZeroPriorityHeader, 'V')

// Reader rewrites the frames that the broker sends.
//
// The broker sends a content header in one frame even if it exceeds frame_max, and the client rejects such a frame.
// Reader therefore reports a frame_max of 0 (unlimited) to the client, and Encoder restores the broker's value
// in the reply. After the handshake, the caller must set the client's Config.FrameSize to FrameMax,
// so that the client splits the bodies that it publishes.
type Reader struct {
	source   *bufio.Reader
	frameMax atomic.Uint32

	passthroughSize int64  // bytes of the current frame still to be copied from source
	pending         []byte // bytes of the current frame still to be copied from memory
	buffer          []byte // reused for rewritten frames
	lastMethodID    uint32
}

// NewReader returns a Reader of source, which must be at the start of a connection.
func NewReader(source *bufio.Reader) *Reader {
	return &Reader{source: source}
}

// FrameMax is the frame_max that the broker proposed, in bytes. It is safe for concurrent use.
func (r *Reader) FrameMax() int { return int(r.frameMax.Load()) }

// Read returns bytes of at most one frame.
func (r *Reader) Read(output []byte) (int, error) {
	if r.passthroughSize == 0 && len(r.pending) == 0 {
		if err := r.startFrame(); err != nil {
			return 0, err
		}
	}
	if len(r.pending) > 0 {
		size := copy(output, r.pending)
		r.pending = r.pending[size:]
		return size, nil
	}
	size, err := r.source.Read(output[:min(int64(len(output)), r.passthroughSize)])
	r.passthroughSize -= int64(size)
	return size, err
}

// startFrame sets either passthroughSize or pending for the next frame.
func (r *Reader) startFrame() error {
	r.pending = nil
	prefix, err := r.source.Peek(prefixSize)
	if err != nil {
		return err
	}
	frameSize := decodeFrameSize(prefix)
	switch {
	case prefix[0] == headerFrameType:
		return r.startHeaderFrame(frameSize)
	case prefix[0] == methodFrameType && frameSize >= Overhead+4:
		return r.startMethodFrame(frameSize)
	}
	r.passthroughSize = frameSize
	return nil
}

func (r *Reader) startMethodFrame(frameSize int64) error {
	frame, err := r.source.Peek(int(min(frameSize, tuneFrameSize)))
	if err != nil {
		return err
	}
	r.lastMethodID = decodeMethodID(frame)
	if r.lastMethodID != connectionTuneID || !mayBeTuneFrame(frame) {
		r.passthroughSize = frameSize
		return nil
	}
	r.frameMax.Store(binary.BigEndian.Uint32(frame[frameMaxOffset:]))
	r.pending = bytes.Clone(frame)
	binary.BigEndian.PutUint32(r.pending[frameMaxOffset:], 0)
	_, err = r.source.Discard(len(frame))
	return err
}

func (r *Reader) startHeaderFrame(frameSize int64) error {
	if frameSize > int64(r.source.Size()) {
		return r.startLargeHeaderFrame(frameSize)
	}
	frame, err := r.source.Peek(int(frameSize))
	if err != nil {
		return err
	}
	r.buffer = r.rewriteHeader(r.buffer[:0], frame)
	if len(r.buffer) == 0 {
		r.passthroughSize = frameSize
		return nil
	}
	r.pending = r.buffer
	_, err = r.source.Discard(len(frame))
	return err
}

// startLargeHeaderFrame handles a frame that does not fit in the buffer of source. It retains no memory afterwards.
func (r *Reader) startLargeHeaderFrame(frameSize int64) error {
	if frameSize > maxInboundFrameSize {
		return fmt.Errorf("a content header frame of %d bytes exceeds the limit of %d bytes", frameSize, maxInboundFrameSize)
	}
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, r.source, frameSize); err != nil {
		return err
	}
	r.pending = r.rewriteHeader(nil, frame.Bytes())
	if len(r.pending) == 0 {
		r.pending = frame.Bytes()
	}
	return nil
}

// rewriteHeader appends the replacement of a content header frame to output, or nothing if frame needs none.
func (r *Reader) rewriteHeader(output, frame []byte) []byte {
	header, ok := parseContentHeader(frame)
	if !ok {
		return output // a protocol error, which the client reports
	}
	var marker []byte
	maxCount := maxElementCount
	// A returned message has no marker, so that its headers equal those of the message that was published.
	if header.hasZeroPriority() && r.lastMethodID != basicReturnID {
		marker = zeroPriorityEntry
		maxCount--
	}
	if err := validateContainer('F', header.table, 0, maxCount); err != nil {
		return header.appendFrame(output, buildPlaceholderTable(header.table, err.Error()), marker)
	}
	if marker == nil {
		return output
	}
	return header.appendFrame(output, header.table, marker)
}

// buildPlaceholderTable returns the entries that replace an undecodable table: UnreadableHeader, and the counters
// from which the application computes the deliveries that remain before a quorum queue's delivery limit.
func buildPlaceholderTable(table []byte, reason string) []byte {
	placeholder := appendEntryKey(nil, UnreadableHeader, 'S')
	placeholder = binary.BigEndian.AppendUint32(placeholder, uint32(len(reason)))
	placeholder = append(placeholder, reason...)
	for _, key := range []string{"x-delivery-count", "x-acquired-count"} {
		start, end := findEntry(table, key, 'l')
		placeholder = append(placeholder, table[start:end]...)
	}
	return placeholder
}
