package archive

import (
	"context"
	"iter"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
)

// A batch is bounded in messages and in bytes, so that a restore uses constant memory.
const (
	maxBatchSize  = 1024
	maxBatchBytes = 12 << 20
)

// Source is an archive as a move.Source. An ack leaves the file unchanged, and is recorded in Checkpoint.
type Source struct {
	Path string
	// UnackedCount is the number of messages that are not in Checkpoint. Ack lowers it.
	UnackedCount int64
	Checkpoint   *Checkpoint
}

// Name returns the path.
func (s *Source) Name() string { return s.Path }

// Open starts at the first message, and omits the messages in the checkpoint.
func (s *Source) Open(context.Context, func(error)) (move.Reader, error) {
	r := &reader{source: s, initialCount: s.UnackedCount}
	r.next, r.stop = iter.Pull2(ReadMessages(s.Path))
	return r, nil
}

type reader struct {
	source       *Source
	initialCount int64
	next         func() (message.Message, error, bool)
	stop         func()
	readCount    int64
}

type delivery struct {
	message message.Message
	index   int64
}

func (d *delivery) Load() (*message.Message, error) { return &d.message, nil }
func (d *delivery) Unload() bool                    { return false }
func (d *delivery) BodySize() int                   { return len(d.message.Body) }
func (d *delivery) Release()                        {}

func (r *reader) InitialCount() int64 { return r.initialCount }
func (r *reader) HasConsumers() bool  { return false }
func (r *reader) PendingCount() int   { return 0 }

func (r *reader) Fetch(_ context.Context, demand move.Demand) (batch []move.Delivery, _ error) {
	for bytes := 0; len(batch) < min(demand.MaxCount, maxBatchSize) && bytes < maxBatchBytes; {
		msg, err, hasNext := r.next()
		if err != nil {
			return batch, move.PermanentError{Err: err}
		}
		if !hasNext {
			break
		}
		r.readCount++
		if !r.source.Checkpoint.isPublished(r.readCount) {
			batch = append(batch, &delivery{message: msg, index: r.readCount})
			bytes += len(msg.Body) + move.MessageOverheadBytes
		}
	}
	return batch, nil
}

func (r *reader) Ack(deliveries []move.Delivery) error {
	indexes := make([]int64, len(deliveries))
	for i, acked := range deliveries {
		indexes[i] = acked.(*delivery).index
	}
	if err := r.source.Checkpoint.appendBatch(indexes); err != nil {
		return move.PermanentError{Err: err}
	}
	r.source.UnackedCount -= int64(len(deliveries))
	return nil
}

func (r *reader) Retain(context.Context, move.Delivery, bool) (move.Confirmation, error) {
	return nil, nil
}

func (r *reader) Close() (move.ReadSummary, error) {
	r.stop()
	return move.ReadSummary{RemainingCount: new(r.source.UnackedCount), IsVerified: true}, nil
}
