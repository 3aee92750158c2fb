package queuesource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

// A marker is an empty queue whose arguments tell later sessions, on any machine, what this one did.
//
// The requeue marker bounds the order-preserving scan. That scan ends at the first message that is not redelivered,
// but from RabbitMQ 4 a message that was rejected in a quorum queue is already redelivered in its dead-letter queue.
// The statistics count the requeued messages, and the marker stands in for them while they lag.
const (
	requeueMarkerKind = "looked"
	requeueMarkerTTL  = 2 * time.Minute
	requeuedCountKey  = "x-spillway-returned"
	// minOrderScanCount messages are always read, so a shorter requeue needs no marker, whichever tool made it.
	minOrderScanCount = 2048
)

// The delivery marker records the highest delivery count in the queue, which is otherwise known only by spending a delivery.
const (
	deliveryMarkerKind    = "deliveries"
	deliveryMarkerTTL     = 24 * time.Hour
	deliveryCountKey      = "x-spillway-delivery-count"
	readyCountKey         = "x-spillway-ready"
	unreadablePositionKey = "x-spillway-unreadable-position"
	ackCountKey           = "x-spillway-acked"
)

func (q *Queue) usesRequeueMarker() bool {
	return q.isQuorum() && q.PolicySet.MajorVersion() >= 4 && q.CanDeclareMarkers
}

func readMarkerValue(marker management.Queue, key string) (int64, bool) {
	value, _ := marker.Arguments.LookupString(key)
	number, err := strconv.ParseInt(value, 10, 64)
	return number, err == nil
}

// fetchMaxRequeuedCount returns how many messages at the head of the queue may have been requeued.
func (q *Queue) fetchMaxRequeuedCount(ctx context.Context, readyCount int) int {
	if !q.usesRequeueMarker() || readyCount <= minOrderScanCount {
		return math.MaxInt
	}
	count := max(minOrderScanCount, q.Info.Returned.Value+q.Info.Unacked.Value)
	marker, err := q.Client.FetchQueueDepth(ctx, endpoint.ResourceName(requeueMarkerKind, q.Info.Name))
	if errors.Is(err, brokererr.ErrNotFound) && q.Info.Returned.Valid {
		return int(count)
	}
	if markedCount, isSet := readMarkerValue(marker, requeuedCountKey); isSet {
		return int(max(count, markedCount))
	}
	return math.MaxInt
}

// DeliveryMarker is what earlier sessions found out about a queue with a delivery limit.
type DeliveryMarker struct {
	// DeliveryCount is the highest delivery count that they left in the queue.
	DeliveryCount int64
	// UnreadablePosition is the position at which the broker's channel crashed, or 0.
	UnreadablePosition int64
	// MayBeStale is set if messages have left the queue since, so that the marked ones may be gone.
	MayBeStale bool
}

// RequestDeliveryMarker starts to fetch the marker. Set Count before calling waitForMarker, which returns the zero value if there is no marker.
func (q *Queue) RequestDeliveryMarker(ctx context.Context) (waitForMarker func() (DeliveryMarker, error)) {
	name := endpoint.ResourceName(deliveryMarkerKind, q.Info.Name)
	pendingMarker := async.Start(func() (management.Queue, error) { return q.Client.FetchQueueDepth(ctx, name) })
	return func() (DeliveryMarker, error) {
		marker, err := pendingMarker.Wait()
		if errors.Is(err, brokererr.ErrNotFound) {
			return DeliveryMarker{}, nil
		}
		return q.parseDeliveryMarker(marker), err
	}
}

func (q *Queue) parseDeliveryMarker(marker management.Queue) DeliveryMarker {
	readyCount, _ := readMarkerValue(marker, readyCountKey)
	ackCount, _ := readMarkerValue(marker, ackCountKey)
	deliveryCount, _ := readMarkerValue(marker, deliveryCountKey)
	position, _ := readMarkerValue(marker, unreadablePositionKey)
	return DeliveryMarker{DeliveryCount: deliveryCount, UnreadablePosition: position,
		MayBeStale: int64(q.Count.Ready) < readyCount || q.Info.Stats.Ack > ackCount && q.Count.Consumers > 0}
}

// markUnreadableMessage counts the delivery that a channel crash has spent. No delivery ever shows that message's count.
func (r *reader) markUnreadableMessage() {
	if !r.hasChannelCrashed.Load() || r.limits.limit.Load() == nil || !r.CanDeclareMarkers {
		return
	}
	conn, err := r.Client.Dial(context.Background(), "marker")
	if err == nil {
		defer conn.Close()
		err = r.replaceMarker(conn, deliveryMarkerKind, deliveryMarkerTTL, map[string]int64{
			deliveryCountKey: max(r.Marker.DeliveryCount+1, r.limits.maxCountAfterRequeue.Load()), unreadablePositionKey: r.fetchedCount.Load() + 1,
			readyCountKey: r.InitialCount(), ackCountKey: r.Info.Stats.Ack})
	}
	if err != nil {
		slog.Debug("cannot write the delivery marker", "queue", r.Name(), "error", err)
	}
}

// writeRequeueMarker is called before the requeue.
func (r *reader) writeRequeueMarker() error {
	heldCount := r.channels.unackedCount()
	if !r.usesRequeueMarker() || !r.hasDeadLetters.Load() || heldCount <= minOrderScanCount {
		return nil
	}
	return r.replaceMarker(r.conn, requeueMarkerKind, requeueMarkerTTL, map[string]int64{requeuedCountKey: heldCount})
}

// waitForRequeueStatistics replaces a requeue marker that could not be declared: it keeps the lock until the statistics
// count the requeued messages. It returns a note for the result.
func (r *reader) waitForRequeueStatistics(requeuedCount int64, markerErr error) string {
	isCounted, err := wait.Until(context.Background(), brokerCheckInterval, management.StatisticsLag, func() (bool, error) {
		info, err := r.Client.FetchQueue(context.Background(), r.Name())
		return info.Returned.Value+info.Unacked.Value >= requeuedCount, err
	})
	debuglog.IgnoreError("wait for the statistics of requeued messages", err)
	consequence := "another scan in the next few seconds may change the queue's order"
	if isCounted {
		consequence = "Spillway waited for the broker's statistics"
	}
	return fmt.Sprintf("A marker queue could not be declared (%s), so %s.", brokererr.ReplyText(markerErr), consequence)
}

// markNearLimit writes the delivery marker as soon as a batch has a message near its limit, because a kill prevents Close from writing it.
func (r *reader) markNearLimit(batch []*delivery) {
	limit := r.limits.limit.Load()
	if limit == nil || !r.CanDeclareMarkers || r.hasMarkedNearLimit {
		return
	}
	highest := slices.MaxFunc(batch, func(a, b *delivery) int { return cmp.Compare(a.deliveryCount, b.deliveryCount) }).deliveryCount
	if highest == 0 || !IsNearDeliveryLimit(highest, *limit) {
		return
	}
	r.hasMarkedNearLimit = true
	values := map[string]int64{deliveryCountKey: highest, readyCountKey: r.InitialCount(), ackCountKey: r.Info.Stats.Ack}
	debuglog.IgnoreError("write the delivery marker", r.replaceMarker(r.conn, deliveryMarkerKind, deliveryMarkerTTL, values))
}

// updateDeliveryMarker writes the marker if the requeued messages are near their limit, and deletes it if they were republished or moved.
func (r *reader) updateDeliveryMarker(readyCount int64) error {
	limit := r.limits.limit.Load()
	if limit == nil || !r.CanDeclareMarkers {
		return nil
	}
	var values map[string]int64
	deliveryCount := r.limits.maxCountAfterRequeue.Load()
	r.Report.NeedsRepublish = deliveryCount > 0 && IsNearDeliveryLimit(deliveryCount, *limit)
	isHeadNearLimit := r.limits.isHeadNearLimit.Load()
	switch {
	case r.Report.NeedsRepublish && (r.Mode != Republish || r.tail.problemCount.Load() > 0 || r.countUnreadOriginals() > 0):
		values = map[string]int64{deliveryCountKey: deliveryCount, readyCountKey: readyCount, ackCountKey: r.Info.Stats.Ack + r.ackCount.Load()}
	case isHeadNearLimit && readyCount > 0 && !r.tail.isInProgress():
		return nil // A limited move took some messages near their limit. The next ones are probably near it too.
	case r.Mode != Republish && !isHeadNearLimit && !r.hasMarkedNearLimit && r.Marker == (DeliveryMarker{}):
		return nil
	}
	return r.replaceMarker(r.conn, deliveryMarkerKind, deliveryMarkerTTL, values)
}

// replaceMarker deletes a marker, and declares it again unless values is nil.
func (r *reader) replaceMarker(conn *amqpconn.Conn, kind string, ttl time.Duration, values map[string]int64) error {
	name := endpoint.ResourceName(kind, r.Name())
	return conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(name, false, true, false)
		if err != nil || values == nil {
			return err
		}
		arguments := amqp.Table{"x-queue-type": "classic", "x-expires": ttl.Milliseconds()}
		for key, value := range values {
			arguments[key] = strconv.FormatInt(value, 10)
		}
		_, err = channel.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}
