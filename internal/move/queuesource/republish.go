package queuesource

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/amqpsink"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// maxAutoRepublishCount is the length of the longest queue that a scan republishes by itself.
	maxAutoRepublishCount = 10_000
	blockedCheckInterval  = 200 * time.Millisecond
)

// republisher publishes messages to the tail of their own queue. It is safe for concurrent use.
type republisher struct {
	// isEnabled is set if every unselected initial message is to be republished.
	isEnabled atomic.Bool
	// hasStarted is set once one has been. The rest must then follow, or the queue's order changes.
	hasStarted     atomic.Bool
	publishedCount atomic.Int64
	// refetchedCount is the number of republished copies that the reader has fetched.
	refetchedCount atomic.Int64
	// problem is the first reason why a message could not be republished unchanged.
	problem      atomic.Pointer[routing.Problem]
	problemCount atomic.Int64

	mu        sync.Mutex
	router    *routing.Router
	publisher *amqpsink.Publisher
	stopWatch func()
	dialErr   error
	// copyCounts has the fingerprints of the copies that a priority queue may deliver before the unread messages.
	copyCounts map[uint64]int32
}

var fingerprintSeed = maphash.MakeSeed()

func (p *republisher) isInProgress() bool { return p.hasStarted.Load() }

// Retain holds a delivery unless the session republishes, or a requeue would lose the message.
func (r *reader) Retain(ctx context.Context, retained move.Delivery, isInterrupted bool) (move.Confirmation, error) {
	d := retained.(*delivery)
	ctx = context.WithoutCancel(ctx)
	if r.Mode == ReadOnly {
		if !r.isAutoRepublishCandidate() {
			return nil, nil
		}
		_, _, err := r.prepareCopy(ctx, d, true)
		return nil, err
	}
	if r.HasConsumers() { // The copy may be confirmed before earlier, throttled messages.
		d.channel.needsSingleAcks.Store(true)
	}
	if isInterrupted {
		r.hasInterrupted.Store(true)
	}
	isPartOfPass := d.isOriginal && (r.tail.isInProgress() || r.tail.isEnabled.Load() && !isInterrupted)
	// A requeued message keeps its age, so one that the consumers would have taken in time could expire.
	mayExpire := r.HasConsumers() && (r.Settings.TTL != nil || d.message.Expiration != "") && time.Since(d.receivedAt) > 2*LiveHoldTimeout
	if !isPartOfPass && !mayExpire && !d.isAtLimit {
		return nil, nil
	}
	confirmation, err := r.republishDelivery(ctx, d)
	if confirmation != nil && isPartOfPass {
		r.tail.hasStarted.Store(true)
	}
	return confirmation, err
}

// republishDelivery returns no confirmation and no error if the message would change, and so has to be held.
func (r *reader) republishDelivery(ctx context.Context, d *delivery) (move.Confirmation, error) {
	outgoing, route, err := r.prepareCopy(ctx, d, false)
	if outgoing == nil {
		return nil, err
	}
	p := &r.tail
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.publisher == nil && p.dialErr == nil {
		p.dialErr = r.dialPublisher(ctx)
	}
	if p.dialErr != nil {
		return nil, p.dialErr
	}
	if r.Settings.HasPriorities && (outgoing.Priority > 0 || r.Settings.DefaultPriority > 0) {
		if p.copyCounts == nil {
			p.copyCounts = map[uint64]int32{}
		}
		p.copyCounts[computeFingerprint(outgoing)]++
	}
	if outgoing.Expiration != "" {
		r.hold.mayExpire.Store(true)
	}
	confirmation, err := p.publisher.Publish(outgoing, route)
	if err == nil {
		p.publishedCount.Add(1)
	}
	return confirmation, err
}

// dialPublisher connects a publisher that waits for an alarm to clear, unless consumers need the held messages or the session is ending.
func (r *reader) dialPublisher(ctx context.Context) error {
	publisher, err := amqpsink.Dial(ctx, r.Client)
	if err != nil {
		return err
	}
	r.tail.publisher = publisher
	r.tail.stopWatch = wait.RunPeriodically(ctx, blockedCheckInterval, func(context.Context) {
		if publisher.IsBlocked() && (r.HasConsumers() || r.isEnding.Load()) {
			publisher.Abort()
		}
	})
	return nil
}

// prepareCopy returns the message to publish, or nil if it would differ from the delivery.
// With isStrict, a message that would restart its TTL or change its position also counts as different.
func (r *reader) prepareCopy(ctx context.Context, d *delivery, isStrict bool) (*message.Message, routing.Route, error) {
	p := &r.tail
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.router == nil {
		p.router = routing.NewRouter(r.Client, nil)
	}
	original, err := d.Load()
	if err != nil {
		return nil, routing.Route{}, err
	}
	outgoing := original.Copy()
	p.router.OverriddenGuards = append(p.router.OverriddenGuards[:0], routing.GuardShortTTL)
	p.router.OverriddenGuards = append(p.router.OverriddenGuards, r.OverriddenGuards...)
	if d.isAtLimit { // A changed message is better than a dropped one.
		p.router.OverriddenGuards = append(p.router.OverriddenGuards, routing.GuardUserID, routing.GuardAMQP10, routing.GuardRoutingKey)
	}
	route, problem, err := p.router.Prepare(ctx, &outgoing, r.Name())
	switch {
	case err != nil:
		return nil, route, err
	case original.Unreadable != "":
		problem = &routing.Problem{Code: routing.ProblemUnreadable, Text: "they cannot be read over AMQP 0-9-1"}
	case isStrict && (original.Expiration != "" || original.Priority > 0 && r.Settings.HasPriorities):
		problem = &routing.Problem{Code: routing.ProblemChangedByRepublish, Text: "they have a TTL or a priority"}
	}
	if problem != nil {
		p.problem.CompareAndSwap(nil, problem)
		p.problemCount.Add(1)
		return nil, route, nil
	}
	return &outgoing, route, nil
}

func computeFingerprint(msg *message.Message) uint64 {
	return maphash.Bytes(fingerprintSeed, msg.Body) ^ maphash.Comparable(fingerprintSeed, [3]string{msg.MessageId, msg.RoutingKey, string(rune(msg.Priority))})
}

// isOwnCopy reports whether this session has republished d. Otherwise it sets d.isOriginal.
func (p *republisher) isOwnCopy(d *delivery) bool {
	d.isOriginal = d.index-p.refetchedCount.Load() <= d.reader.InitialCount()
	if p.publishedCount.Load() == 0 || !d.reader.Settings.HasPriorities || d.isRedelivered {
		return false
	}
	msg, err := d.Load()
	if err != nil {
		return false // The selector's Load reports the error.
	}
	fingerprint := computeFingerprint(msg)
	d.Unload()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.copyCounts[fingerprint] == 0 {
		return false
	}
	p.copyCounts[fingerprint]--
	p.refetchedCount.Add(1)
	return true
}

// isAutoRepublishCandidate reports whether the scan has to check the whole queue, so that it can be republished afterwards.
func (r *reader) isAutoRepublishCandidate() bool {
	return r.Mode == ReadOnly && r.MayAutoRepublish && r.limits.isHeadNearLimit.Load() && !r.limits.hasSeenAtLimit.Load() &&
		r.IsSmallAndIdle() && r.tail.problem.Load() == nil
}

// IsSmallAndIdle reports whether the queue's length, consumers and settings allow an automatic republish.
func (q *Queue) IsSmallAndIdle() bool {
	s := q.Settings
	hasLengthLimit := s.MaxBytes != nil || s.MaxLength != nil && *s.MaxLength <= int64(q.Count.Ready)
	return q.Count.Ready <= maxAutoRepublishCount && q.Count.Consumers == 0 && s.TTL == nil && !hasLengthLimit && len(s.UnknownKeys) == 0
}

// closePublisher makes the next republish connect again.
func (p *republisher) closePublisher() {
	if p.publisher != nil {
		p.stopWatch()
		p.publisher.Close()
	}
	p.publisher, p.dialErr = nil, nil
}

func (p *republisher) close() {
	p.closePublisher()
	if p.router != nil {
		p.router.Close()
	}
}
