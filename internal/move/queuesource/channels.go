package queuesource

import (
	"slices"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// preopenedChannelCount channels are opened in advance on a high-latency link, which saves each batch two round trips.
	preopenedChannelCount = 3
	// reservedChannelCount channels are left for the lock, job control and passive declares.
	reservedChannelCount = 4
	// growingBatchCount is the number of initial batches whose size does not predict the size of the next.
	growingBatchCount = 2
	// unknownPrefetch leaves basic.qos to the channel's first consumer.
	unknownPrefetch = 0
)

// consumerChannel is an AMQP channel and its unacked messages. Each batch that may be requeued has its own:
// a quorum queue keeps its order only if such channels are closed oldest first.
type consumerChannel struct {
	amqp *amqp.Channel
	// callMu serializes synchronous calls, as the client requires.
	callMu       sync.Mutex
	prefetch     int
	unackedCount atomic.Int64
	// needsSingleAcks is set once a message on the channel is held or acked out of order.
	needsSingleAcks atomic.Bool
	// ackFrameCount counts the acks since the channel's last consumer was cancelled.
	ackFrameCount atomic.Int64
	// isTransactional is set once acks on the channel need a commit. Only the goroutine that acks uses it.
	isTransactional bool
}

// channelPool belongs to the goroutine that calls Fetch.
type channelPool struct {
	reader *reader
	// open is in order of last use.
	open    []*consumerChannel
	opening []*async.Future[*consumerChannel]
	// limitErr names the user's max-channels limit. If it is set, the pool has only the channels that reserveChannels opened.
	limitErr error
}

func (p *channelPool) spareCount() int {
	if p.limitErr != nil {
		return len(p.opening)
	}
	return max(int(p.reader.conn.Config.ChannelMax)-reservedChannelCount-preopenedChannelCount, 1) - len(p.open)
}

// acquireChannel returns a channel for a batch of the given size.
func (p *channelPool) acquireChannel(size int) (*consumerChannel, error) {
	if index := p.findEmptyIndex(); index >= 0 {
		p.open[index].needsSingleAcks.Store(false)
		return p.moveToEnd(index), nil
	}
	if p.spareCount() <= 0 {
		if p.reader.isQuorum() {
			return nil, p.reader.reachHoldLimit(p.describeExhaustion())
		}
		return p.moveToEnd(0), nil // A classic queue requeues each message to its original position.
	}
	preopenedCount := 0
	if p.limitErr == nil && p.reader.isHighLatency() && p.reader.hold.count.Load() > 0 {
		preopenedCount = preopenedChannelCount
	}
	if len(p.opening) == 0 {
		p.startOpening(size)
	}
	nextSize := size
	if len(p.open) < growingBatchCount {
		nextSize = unknownPrefetch
	}
	for len(p.opening) <= preopenedCount {
		p.startOpening(nextSize)
	}
	channel, err := p.opening[0].Wait()
	p.opening = p.opening[1:]
	if err == nil {
		p.open = append(p.open, channel)
	}
	return channel, err
}

// startOpening opens a channel in the background. The acquireChannel call that takes it gets any error.
func (p *channelPool) startOpening(prefetch int) {
	p.opening = append(p.opening, async.Start(func() (*consumerChannel, error) { return p.openChannel(prefetch) }))
}

// preopenFirstChannels opens the channel of the first batch on a high-latency link, while the queue is counted.
// If that batch is only the head of the queue, a scan usually needs a second channel.
func (p *channelPool) preopenFirstChannels() {
	r := p.reader
	if r.Count.Ready == 0 || !r.conn.IsHighLatency() {
		return
	}
	if r.Settings.DeliveryLimit == nil {
		p.startOpening(unknownPrefetch)
		return
	}
	p.startOpening(1)
	if r.Mode == ReadOnly && r.Count.Ready > 1 && p.spareCount() > 1 {
		p.startOpening(min(r.Count.Ready-1, maxBatchGrowth+1))
	}
}

// findEmptyIndex returns the index of an open channel that has no unacked message, or -1.
func (p *channelPool) findEmptyIndex() int {
	return slices.IndexFunc(p.open, func(channel *consumerChannel) bool { return channel.unackedCount.Load() == 0 })
}

func (p *channelPool) moveToEnd(index int) *consumerChannel {
	channel := p.open[index]
	p.open = append(slices.Delete(p.open, index, index+1), channel)
	return channel
}

func (p *channelPool) openChannel(prefetch int) (*consumerChannel, error) {
	r := p.reader
	channel, err := r.conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		select {
		case cause := <-closed:
			if cause != nil {
				r.hasFailed.Store(true)
				r.abortSession(r.explainReadError(cause))
			}
		case <-r.closing:
		}
	}()
	if prefetch != unknownPrefetch {
		err = channel.Qos(prefetch, 0, false)
	}
	return &consumerChannel{amqp: channel, prefetch: prefetch}, err
}

// closeUnused closes the channels that were opened in advance.
func (p *channelPool) closeUnused() {
	for _, opening := range p.opening {
		go func() {
			channel, err := opening.Wait()
			debuglog.IgnoreError("open a spare channel", err)
			if channel != nil {
				debuglog.IgnoreError("close a spare channel", channel.amqp.Close())
			}
		}()
	}
}

func (p *channelPool) unackedCount() (count int64) {
	for _, channel := range p.open {
		count += channel.unackedCount.Load()
	}
	return count
}
