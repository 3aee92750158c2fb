package move

import (
	"bytes"
	"cmp"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
)

// transfer is one delivery on its way through the pipeline.
type transfer struct {
	Decision
	delivery Delivery
	// source is the fetched message. It is nil until the delivery has been loaded.
	source *message.Message
	// rewritten is nil unless the body of Outgoing differs from that of source.
	rewritten    *rewrittenBody
	confirmation Confirmation
	sentAt       time.Time
	// isRepublished is set if the confirmation is for a copy in the source, and not in the sink.
	isRepublished bool
}

// rewrittenBody locates a body that the selector has replaced.
type rewrittenBody struct {
	size int
	// spool is nil while the body is in memory.
	spool       *Spool
	spoolOffset int64
}

func (t *transfer) memoryBytes() int {
	size := t.delivery.BodySize() + MessageOverheadBytes
	if t.rewritten != nil {
		size += t.rewritten.size
	}
	return size
}

// unloadSource lets the delivery drop its body. It keeps the outgoing body only if the selector has replaced it.
func (t *transfer) unloadSource() {
	if !t.IsSelected {
		t.Outgoing = nil
	}
	if t.Outgoing != nil && !bytes.Equal(t.Outgoing.Body, t.source.Body) {
		t.rewritten = &rewrittenBody{size: len(t.Outgoing.Body)}
	}
	isUnloaded := t.delivery.Unload()
	if isUnloaded && t.Outgoing != nil && t.rewritten == nil {
		t.Outgoing.Body = nil
	}
}

// spoolRewrittenBody moves the rewritten body from memory to spool.
func (t *transfer) spoolRewrittenBody(spool *Spool) error {
	offset, err := spool.StoreBody(t.Outgoing.Body)
	if err != nil {
		return err
	}
	t.rewritten.spool, t.rewritten.spoolOffset, t.Outgoing.Body = spool, offset, nil
	return nil
}

// loadOutgoing returns the message to send. Afterwards its body and that of source are in memory.
func (t *transfer) loadOutgoing() (*message.Message, error) {
	source, err := t.delivery.Load()
	if err != nil {
		return nil, err
	}
	outgoing := cmp.Or(t.Outgoing, source)
	switch {
	case t.rewritten == nil:
		outgoing.Body = source.Body
	case t.rewritten.spool != nil:
		outgoing.Body, err = t.rewritten.spool.ReadBody(t.rewritten.spoolOffset, t.rewritten.size)
		t.rewritten.spool.ReleaseBody()
	}
	return outgoing, err
}
