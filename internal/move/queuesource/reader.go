package queuesource

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	initialBatchSize  = 64
	defaultBatchSize  = 2048
	filteredBatchSize = 1024
	maxBatchSize      = 8192
	maxBatchBytes     = 12 << 20
	// maxBatchGrowth bounds a batch as a multiple of the previous one, from which its size in bytes is estimated.
	maxBatchGrowth   = 64
	maxPollBatchSize = 256

	channelErrorTimeout   = 100 * time.Millisecond
	followPollInterval    = 50 * time.Millisecond
	maxFollowPollInterval = 5 * time.Second
)

// reader is a move.Reader for one session.
type reader struct {
	*Source
	conn         *amqpconn.Conn
	initialCount broker.Count
	abortSession func(error)
	// session ends when the move is stopped. Ack has no context of its own.
	session  context.Context
	openedAt time.Time
	// usesGet is set if a consumer would receive nothing, or would delete the queue when it is cancelled.
	usesGet bool
	// sendsNacks is set by an Interceptor. A transaction would defer its nacks.
	sendsNacks bool
	closing    chan struct{}
	// hasFailed is set after a channel has been closed by the broker or the network.
	hasFailed atomic.Bool
	// isEnding is set once the session is cancelled or Close is called.
	isEnding          atomic.Bool
	hasChannelCrashed atomic.Bool
	isFollowing       atomic.Bool
	stopMonitors      []func()

	channels channelPool
	spool    move.Spool
	hold     holdState
	limits   deliveryLimitState
	tail     republisher

	// fetchMu excludes countArrivals while deliveries are on their way.
	fetchMu            sync.Mutex
	subscriptions      sync.WaitGroup
	activeSubscription *subscription
	fetchedCount       atomic.Int64
	// bufferedBytes is the size of the deliveries that Fetch has not yet returned.
	bufferedBytes  atomic.Int64
	minRoundTrip   atomic.Int64
	maxRoundTrip   atomic.Int64
	hasDeadLetters atomic.Bool
	hasSeenEmpty   atomic.Bool
	// hasInterrupted is set if a delivery was retained because the session ended before it could be sent.
	hasInterrupted      atomic.Bool
	hasReachedHoldLimit atomic.Bool
	ackCount            atomic.Int64

	// These belong to the goroutine that calls Fetch.
	batchSize          int
	isExhausted        bool
	hasMarkedNearLimit bool
	hasFollowed        bool
	isLastRedelivered  bool
	// maxRequeuedCount bounds the messages at the head that had been requeued before this session.
	maxRequeuedCount int
	// ackCountAtFetch has ackCount at the start of each of the last two fetches.
	ackCountAtFetch [2]int64
}

func newReader(source *Source, conn *amqpconn.Conn, abort func(error)) *reader {
	r := &reader{Source: source, conn: conn, abortSession: abort, closing: make(chan struct{}), batchSize: initialBatchSize}
	r.channels.reader = r
	return r
}

// startSession prepares the first Fetch from a queue whose current count is count, and starts the monitors.
func (r *reader) startSession(ctx context.Context, count broker.Count) {
	r.session, r.initialCount, r.openedAt = ctx, count, time.Now()
	context.AfterFunc(ctx, func() { r.isEnding.Store(true) })
	r.usesGet = !r.isQuorum() && (r.Settings.SingleActive && count.Consumers > 0 || r.Info.AutoDelete)
	r.limits.limit.Store(r.Settings.DeliveryLimit)
	r.tail.isEnabled.Store(r.Mode == Republish || r.Mode == Hold && (r.republishesNextPass || r.Settings.DelayedRetry))
	if r.Settings.DeliveryLimit != nil {
		r.batchSize = 1 // The head is fetched alone, since its delivery count is unknown.
	} else if r.Info.Ready.Value > 0 && r.Info.ReadyBytes.Value > 0 {
		r.batchSize = int(min(max(maxBatchBytes/(r.Info.ReadyBytes.Value/r.Info.Ready.Value+1), 1), initialBatchSize))
	}
	r.maxRequeuedCount = r.fetchMaxRequeuedCount(ctx, count.Ready)
	r.stopMonitors = []func(){
		wait.RunPeriodically(ctx, holdCheckInterval, r.checkHoldTimeout),
		wait.RunPeriodically(ctx, brokerCheckInterval, r.checkBroker),
	}
}

func (r *reader) InitialCount() int64 { return int64(r.initialCount.Ready) }

// HasConsumers does not use later passive declares: a quorum queue counts this reader's cancelled consumers too.
func (r *reader) HasConsumers() bool { return r.Count.Consumers > 0 || r.hasSeenConsumers.Load() }

func (r *reader) isHighLatency() bool {
	return time.Duration(r.minRoundTrip.Load()) >= move.HighLatencyThreshold
}

func (r *reader) fetchCount(ctx context.Context) (broker.Count, error) {
	if r.isFollowing.Load() { // A false zero is harmless, because the queue is polled again.
		return r.Client.FetchCount(ctx, r.conn, r.Name())
	}
	return r.Client.FetchVerifiedCount(ctx, r.conn, r.Info)
}

func (r *reader) countArrivals(ctx context.Context) (int64, error) {
	r.fetchMu.Lock()
	defer r.fetchMu.Unlock()
	if r.activeSubscription != nil {
		defer r.activeSubscription.pauseDeliveries()()
	}
	count, err := r.fetchCount(ctx)
	return int64(count.Ready) + r.fetchedCount.Load() - r.tail.publishedCount.Load() - r.InitialCount(), err
}

func (r *reader) Fetch(ctx context.Context, demand move.Demand) ([]move.Delivery, error) {
	r.isFollowing.Store(!demand.FollowDeadline.IsZero())
	r.hasFollowed = r.hasFollowed || r.isFollowing.Load()
	for {
		batch, err := r.fetchBatch(ctx, demand)
		deliveries := make([]move.Delivery, 0, len(batch))
		for _, d := range batch {
			if r.tail.isOwnCopy(d) {
				d.Release()
			} else {
				deliveries = append(deliveries, d)
			}
		}
		if len(deliveries) > 0 || len(batch) == 0 || err != nil {
			return deliveries, err
		}
	}
}

func (r *reader) fetchBatch(ctx context.Context, demand move.Demand) ([]*delivery, error) {
	if err := r.waitForAtLimitMessages(); err != nil {
		return nil, err
	}
	r.ackCountAtFetch = [2]int64{r.ackCountAtFetch[1], r.ackCount.Load()}
	batch, err := r.takeFromActiveSubscription(demand)
	if len(batch) == 0 && err == nil {
		if err := r.waitForChannel(ctx); err != nil {
			return nil, err
		}
		if err := r.planLastChannel(demand); err != nil {
			return nil, err
		}
		demand.MaxCount, err = r.limitFetchSize(ctx, demand)
		if err != nil {
			return nil, err
		}
		batch, err = r.fetchFromQueue(ctx, demand)
	}
	if err != nil && r.conn.IsClosed() {
		err = r.waitForChannelError(ctx, err)
	}
	r.isExhausted = len(batch) == 0 && err == nil
	if len(batch) == 0 {
		return nil, err
	}
	bytes := 0
	for _, d := range batch {
		bytes += d.memoryBytes()
		r.limits.countFetched(d)
	}
	r.bufferedBytes.Add(int64(-bytes))
	r.markNearLimit(batch)
	last := batch[len(batch)-1]
	r.isLastRedelivered = last.isRedelivered
	r.batchSize = max(1, min(r.chooseBatchSize(demand), maxBatchBytes/(bytes/len(batch)), maxBatchGrowth*len(batch)+r.batchSize))
	if r.isNearLimit(last) {
		r.batchSize = min(r.batchSize, nearLimitBatchSize)
	}
	if last.isAtLimit {
		r.batchSize = 1
	}
	return batch, err
}

// waitForChannelError returns the broker's reason for closing the connection, which a channel reports just after its deliveries end.
func (r *reader) waitForChannelError(ctx context.Context, fallback error) error {
	r.hasFailed.Store(true)
	return cmp.Or(wait.Sleep(ctx, channelErrorTimeout), fallback)
}

// takeFromActiveSubscription returns the deliveries of the consumer that stays subscribed across batches, or none if it has ended.
func (r *reader) takeFromActiveSubscription(demand move.Demand) ([]*delivery, error) {
	active := r.activeSubscription
	if active == nil {
		return nil, nil
	}
	// Its prefetch is fixed, so it is replaced when the rate or the message size has changed much.
	if demand.ExpectedAckCount == 0 || min(demand.MaxCount, r.batchSize) < active.prefetch/4 || min(demand.MaxCount, r.batchSize) > 2*active.prefetch {
		active.stopCreditRenewal()
	}
	if batch := active.takeBatch(demand.MaxCount); len(batch) > 0 {
		return batch, nil
	}
	r.fetchMu.Lock()
	defer r.fetchMu.Unlock()
	r.activeSubscription = nil
	return nil, active.err
}

// fetchFromQueue starts a subscription that renews its credit if more than a batch will be acked. Otherwise it fetches exactly one batch.
func (r *reader) fetchFromQueue(ctx context.Context, demand move.Demand) (batch []*delivery, err error) {
	size := min(demand.MaxCount, r.batchSize)
	isShared := r.isFollowing.Load() || r.initialCount.Consumers > 0 || r.HasConsumers()
	if isShared {
		size, err = r.limitToReadyCount(ctx, size, demand.FollowDeadline)
		if size == 0 || err != nil {
			return nil, err
		}
	}
	r.fetchMu.Lock()
	channel, err := r.channels.acquireChannel(size)
	if err == nil && !isShared && !r.usesGet && size > 1 && demand.ExpectedAckCount > size && ctx.Err() == nil {
		prefetch := min(demand.MaxCount, demand.ExpectedAckCount, size*3/2) // one window in flight, and part of the next
		r.activeSubscription = r.startSubscription(ctx, channel, prefetch, demand.ExpectedAckCount-prefetch)
		r.fetchMu.Unlock()
		return r.takeFromActiveSubscription(demand)
	}
	defer r.fetchMu.Unlock()
	if err != nil {
		return nil, err
	}
	if r.usesGet {
		return r.getBatch(channel, size)
	}
	once := r.startSubscription(ctx, channel, size, 0)
	for d := range once.deliveries {
		batch = append(batch, d)
	}
	return batch, once.err
}

// chooseBatchSize balances the round trips of a batch against the cost of its acks: beside held messages,
// the broker searches the channel's whole unacked list for each ack. It also leaves channels for the unread messages.
func (r *reader) chooseBatchSize(demand move.Demand) int {
	size := defaultBatchSize
	if r.isHighLatency() {
		size = maxBatchSize
	}
	if r.hold.count.Load() == 0 {
		return size
	}
	if r.Mode != ReadOnly && !demand.IsOrderScan {
		size = filteredBatchSize
		if r.isHighLatency() {
			size = maxBatchSize / 2
		}
	}
	unreadCount := r.initialCount.Ready - int(r.fetchedCount.Load())
	return min(max(size, 2*unreadCount/max(r.channels.spareCount(), 1)), maxBatchSize)
}

// limitToReadyCount avoids unused credit: a consumer that is cancelled while deliveries are on their way reorders a quorum queue.
func (r *reader) limitToReadyCount(ctx context.Context, size int, followDeadline time.Time) (int, error) {
	isFollowing := r.isFollowing.Load()
	if isFollowing && r.isQuorum() && r.hold.count.Load() > 0 && r.hasSeenEmpty.Load() && !r.HasConsumers() {
		// Each held batch uses one channel, and the channels must last until the deadline.
		interval := time.Until(followDeadline) / time.Duration(max(r.channels.spareCount(), 1))
		if err := wait.Sleep(ctx, min(interval, maxFollowPollInterval)); err != nil {
			return 0, err
		}
	}
	count, err := r.fetchCount(ctx)
	if err != nil {
		return 0, err
	}
	if count.Ready <= size {
		r.hasSeenEmpty.Store(true)
	}
	if count.Ready == 0 && isFollowing {
		return 0, wait.Sleep(ctx, followPollInterval)
	}
	return min(size, count.Ready), nil
}

func (r *reader) getBatch(channel *consumerChannel, size int) (batch []*delivery, _ error) {
	for range min(size, maxPollBatchSize) {
		received, hasMessage, err := channel.amqp.Get(r.Name(), false)
		if err != nil || !hasMessage {
			return batch, r.explainReadError(err)
		}
		d, err := r.newDelivery(channel, &received)
		batch = append(batch, d)
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

// newDelivery returns a delivery even with an error, since the broker has already sent it.
func (r *reader) newDelivery(channel *consumerChannel, received *amqp.Delivery) (*delivery, error) {
	d := &delivery{reader: r, channel: channel, tag: received.DeliveryTag, index: r.fetchedCount.Add(1),
		bodySize: len(received.Body), isRedelivered: received.Redelivered, receivedAt: time.Now()}
	d.message, d.deliveryCount = message.FromDelivery(r.Name(), received)
	channel.unackedCount.Add(1)
	if d.message.Headers["x-death"] != nil {
		r.hasDeadLetters.Store(true)
	}
	bufferedBytes := r.bufferedBytes.Add(int64(d.memoryBytes()))
	if err := r.trackDeliveryCount(d); err != nil || d.isAtLimit {
		return d, err
	}
	if bufferedBytes > max(maxBatchBytes*3/2, int64(d.memoryBytes())) && d.bodySize > minSpooledBodyBytes {
		return d, r.conn.WithReadsPaused(d.spoolBody)
	}
	return d, nil
}

// DescribeUnreadable explains a message that the broker cannot deliver over AMQP 0-9-1. position is 1-based.
func DescribeUnreadable(queue string, position int64) string {
	return fmt.Sprintf("the broker's channel crashes when it delivers a message at position %d or shortly after it in queue %q, "+
		"as it does for an AMQP 1.0 message with a UUID property; remove that message with an AMQP 1.0 client", position, queue)
}

func (r *reader) explainReadError(err error) error {
	// A crash after progress may have another cause, such as a failed node, so the move tries once more.
	if amqpconn.IsChannelCrash(err) && r.ackCount.Load() == 0 {
		r.hasChannelCrashed.Store(true)
		return move.NewPermanentError("%s", DescribeUnreadable(r.Name(), r.fetchedCount.Load()+1))
	}
	if brokererr.ReplyCode(err) == amqp.AccessRefused {
		return move.NewPermanentError("cannot read queue %q: %s; `spillway doctor` prints the grant that may be missing", r.Name(), brokererr.ReplyText(err))
	}
	return err
}

// PendingCount is the rest of the queue during a republish. Otherwise it covers the messages that had been
// requeued before, because a quorum queue puts requeued messages behind those.
func (r *reader) PendingCount() int {
	if r.hasFailed.Load() || r.Mode == ReadOnly && r.limits.hasSeenAtLimit.Load() {
		return 0
	}
	if active := r.activeSubscription; active != nil {
		active.stopCreditRenewal()
		<-active.received
		// Its buffered deliveries may be at their limit, or be part of a republish.
		if len(active.deliveries) > 0 && (r.isQuorum() || r.tail.publishedCount.Load() > 0) {
			return len(active.deliveries)
		}
	}
	unreadCount := max(0, r.countUnreadOriginals())
	switch {
	case r.isExhausted:
		return 0
	case r.tail.isInProgress():
		if r.HasConsumers() {
			return 0
		}
		return unreadCount
	case r.isAutoRepublishCandidate():
		return unreadCount
	case !r.isQuorum() || r.hold.count.Load() == 0 || !r.isLastRedelivered:
		return 0
	case r.hasDeadLetters.Load():
		return max(0, min(unreadCount, r.maxRequeuedCount-int(r.fetchedCount.Load())))
	}
	return unreadCount
}

// countUnreadOriginals returns the number of initial messages that have not been fetched.
func (r *reader) countUnreadOriginals() int {
	return r.initialCount.Ready - int(r.fetchedCount.Load()-r.tail.refetchedCount.Load())
}
