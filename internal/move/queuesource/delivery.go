package queuesource

import (
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
)

// minSpooledBodyBytes is the body size below which spooling saves little memory.
const minSpooledBodyBytes = 4 << 10

// delivery is a move.Delivery from a queue. One goroutine at a time uses it.
type delivery struct {
	message message.Message
	reader  *reader
	channel *consumerChannel
	// subscription is nil if the message was fetched with basic.get.
	subscription *subscription
	tag          uint64
	// index is the 1-based position in the session.
	index    int64
	bodySize int
	// deliveryCount is the number of times that the message has been requeued.
	deliveryCount int64
	receivedAt    time.Time
	isRedelivered bool
	// isAtLimit is set if the broker drops the message when it is requeued.
	isAtLimit bool
	// isOriginal is set if the message was in the queue at the start of the session.
	isOriginal bool
	isAcked    bool
	// spoolOffset is the body's position in the spool file, if isSpooled is set.
	spoolOffset int64
	isSpooled   bool
}

func (d *delivery) BodySize() int    { return d.bodySize }
func (d *delivery) memoryBytes() int { return d.bodySize + move.MessageOverheadBytes }

// spoolBody moves the body from memory to the reader's spool.
// A batch is requested by count and cannot be cancelled, so this bounds the memory of one that is far larger than estimated.
func (d *delivery) spoolBody() error {
	offset, err := d.reader.spool.StoreBody(d.message.Body)
	if err != nil {
		return err
	}
	d.isSpooled, d.spoolOffset, d.message.Body = true, offset, nil
	return nil
}

func (d *delivery) Load() (*message.Message, error) {
	if d.isSpooled && d.message.Body == nil {
		body, err := d.reader.spool.ReadBody(d.spoolOffset, d.bodySize)
		if err != nil {
			return nil, err
		}
		d.message.Body = body
	}
	return &d.message, nil
}

func (d *delivery) Unload() bool {
	if d.isSpooled {
		d.message.Body = nil
	}
	return d.isSpooled
}

func (d *delivery) Release() {
	r := d.reader
	if !d.isAcked {
		r.recordHeld(d)
	}
	if d.isSpooled {
		r.spool.ReleaseBody()
	}
	r.limits.countReleased(d)
}
