package queuesource

import (
	"slices"

	"github.com/spillway-mq/spillway/internal/move"
)

// These are the numbers of unacked messages on a channel, and of single acks, from which a transaction is worth its round trips.
const (
	minTransactionUnackedCount = 256
	minTransactionAckCount     = 16
)

// Ack removes deliveries from the queue, one run of deliveries on the same channel at a time.
func (r *reader) Ack(acked []move.Delivery) error {
	deliveries := make([]*delivery, len(acked))
	for index := range acked {
		deliveries[index] = acked[index].(*delivery)
		if err := r.untrackAtLimitMessage(deliveries[index]); err != nil {
			return err
		}
	}
	for len(deliveries) > 0 {
		runLength := slices.IndexFunc(deliveries, func(d *delivery) bool { return d.channel != deliveries[0].channel })
		if runLength < 0 {
			runLength = len(deliveries)
		}
		if err := r.ackRun(deliveries[:runLength]); err != nil {
			r.hasFailed.Store(true)
			return err
		}
		deliveries = deliveries[runLength:]
	}
	return nil
}

// ackRun sends one frame for run, unless that would also ack a message that has to stay.
// It then sends single acks in a transaction, which the channel passes to the queue as one: the queue searches its held messages for each.
func (r *reader) ackRun(run []*delivery) error {
	channel := run[0].channel
	isMultiple := !channel.needsSingleAcks.Load()
	isBulk := len(run) >= minTransactionAckCount && channel.unackedCount.Load() >= minTransactionUnackedCount
	if !isMultiple && !channel.isTransactional && isBulk && !r.sendsNacks {
		if err := r.callChannel(channel, channel.amqp.Tx); err != nil {
			return err
		}
		channel.isTransactional = true
	}
	frameSize := 1
	if isMultiple {
		frameSize = len(run)
	}
	for covered := range slices.Chunk(run, frameSize) {
		last := covered[len(covered)-1]
		if last.subscription != nil {
			last.subscription.prepareAck(len(covered))
		}
		channel.ackFrameCount.Add(1)
		if err := channel.amqp.Ack(last.tag, isMultiple); err != nil {
			return err
		}
		r.ackCount.Add(int64(len(covered)))
	}
	if channel.isTransactional {
		if err := r.callChannel(channel, channel.amqp.TxCommit); err != nil {
			return err
		}
	}
	for _, d := range run {
		d.isAcked = true
	}
	channel.unackedCount.Add(int64(-len(run)))
	return nil
}

// callChannel makes a synchronous call on channel.
func (r *reader) callChannel(channel *consumerChannel, call func() error) (err error) {
	r.runWithStopTimeout(r.session, func() {
		channel.callMu.Lock()
		defer channel.callMu.Unlock()
		err = call()
	})
	return err
}
