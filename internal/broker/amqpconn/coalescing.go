package amqpconn

import (
	"io"
	"time"
)

const (
	// coalescingDelay lets many messages accumulate for each system call during a bulk transfer, on both peers.
	coalescingDelay = 3 * time.Millisecond
	// byteCountHalfLife is the interval at which bulkTransferDetector halves its byte count.
	byteCountHalfLife = 5 * coalescingDelay
	// minBulkByteCount is the recent byte count above which traffic is a bulk transfer.
	minBulkByteCount = 16 << 10
	// maxControlSize, in bytes, is the largest read or write that counts as a request or a reply.
	maxControlSize = 256
	// efficientBatchSize, in bytes, is a read or write that is large enough to need no delay.
	efficientBatchSize = bufferSize * 3 / 8
)

// bulkTransferDetector distinguishes a stream of messages from requests and replies, which must not be delayed.
type bulkTransferDetector struct {
	decayedAt       time.Time
	recentByteCount int
}

// delayIfBulk records a read or write of size bytes, and sleeps for coalescingDelay if it was a small part of a bulk transfer.
func (d *bulkTransferDetector) delayIfBulk(size int) {
	d.recentByteCount += size
	if time.Since(d.decayedAt) > byteCountHalfLife {
		d.decayedAt = time.Now()
		d.recentByteCount /= 2
		if size < maxControlSize {
			d.recentByteCount = 0
		}
	}
	if d.recentByteCount > minBulkByteCount && size > maxControlSize && size < efficientBatchSize {
		time.Sleep(coalescingDelay) // net.Conn has no context
	}
}

// coalescingReader delays reads during a bulk transfer, so that each read returns more bytes.
type coalescingReader struct {
	io.Reader
	detector     bulkTransferDetector
	lastReadSize int
}

func (r *coalescingReader) Read(buffer []byte) (int, error) {
	r.detector.delayIfBulk(r.lastReadSize)
	size, err := r.Reader.Read(buffer)
	r.lastReadSize = size
	return size, err
}
