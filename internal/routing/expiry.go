package routing

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
)

const (
	// minSafeQueueTTL is the shortest queue TTL that outlasts a restart of the consumers.
	minSafeQueueTTL = 10 * time.Minute
	// minSafeUnconsumedTTL is the shortest TTL that gives an operator time to start consumers.
	minSafeUnconsumedTTL = 24 * time.Hour
	// maxExchangeDepth bounds a walk over exchange-to-exchange bindings, which can form a cycle.
	maxExchangeDepth = 4
)

// HasShortTTL reports whether the queue's TTL may expire messages before a consumer takes them.
func (d *Destination) HasShortTTL() bool {
	return d.Settings.TTL != nil && (*d.Settings.TTL < minSafeQueueTTL || d.mayWaitLongerThan(*d.Settings.TTL))
}

// MayExpireMessages reports whether a moved message may stay in the queue for longer than the shortest per-message TTL.
func (d *Destination) MayExpireMessages() bool { return d.mayWaitLongerThan(time.Millisecond) }

// mayWaitLongerThan reports whether a moved message may stay in the queue for ttl.
func (d *Destination) mayWaitLongerThan(ttl time.Duration) bool {
	if rate := d.Info.Stats.CompletionRate(); rate > 0 && float64(int64(d.Count.Ready)+d.PlannedCount)/rate > ttl.Seconds()/2 {
		return true
	}
	isStalled := d.Count.Ready > 0 && d.Info.Stats.CompletionRate() == 0
	return (d.Count.Consumers == 0 || isStalled) && ttl < minSafeUnconsumedTTL
}

// CheckExpiry returns a problem if msg may expire in its destination and then reach no dead-letter queue.
func (r *Router) CheckExpiry(ctx context.Context, msg *message.Message, route Route) (*Problem, error) {
	destination := route.Destination
	var code ProblemCode
	var cause string
	if destination.HasShortTTL() {
		code, cause = ProblemQueueTTL, "its message-ttl"
	} else if msg.Expiration != "" && !r.IgnoresExpiration {
		milliseconds, err := strconv.ParseInt(msg.Expiration, 10, 64)
		debuglog.IgnoreError("parse the expiration property", err)
		if err == nil && milliseconds < minSafeUnconsumedTTL.Milliseconds() && destination.mayWaitLongerThan(time.Duration(milliseconds)*time.Millisecond) {
			code, cause = ProblemMessageTTL, "their expiration property"
		}
	}
	if code == 0 || r.isOverridden(GuardShortTTL) {
		return nil, nil
	}
	hasRoute, err := r.hasDeadLetterRouteForKey(ctx, destination, route.Key)
	if hasRoute || err != nil {
		return nil, err
	}
	return &Problem{Code: code, Subject: destination.Name, Guard: GuardShortTTL,
		Text: fmt.Sprintf("they may expire in queue %q because of %s, and it dead-letters them to no queue; "+
			"start its consumers, give it a dead-letter route for their routing keys, or use --park", destination.Name, cause)}, nil
}

// HasDeadLetterRoute reports whether at least some of the destination's dead letters reach another queue.
func (r *Router) HasDeadLetterRoute(ctx context.Context, destination *Destination) (bool, error) {
	settings := destination.Settings
	switch {
	case settings.DeadLetterExchange == nil:
		return false, nil
	case settings.DeadLetterKey != nil:
		return r.hasDeadLetterRouteForKey(ctx, destination, "")
	case *settings.DeadLetterExchange == "":
		return false, nil
	}
	exchange, err := r.fetchCachedExchange(ctx, *settings.DeadLetterExchange)
	return len(exchange.Bindings) > 0 || exchange.hasAlternate, err
}

func (r *Router) hasDeadLetterRouteForKey(ctx context.Context, destination *Destination, key string) (bool, error) {
	settings := destination.Settings
	if settings.DeadLetterExchange == nil {
		return false, nil
	}
	if settings.DeadLetterKey != nil {
		key = *settings.DeadLetterKey
	}
	if hasRoute, isCached := destination.deadLetterRoutes[key]; isCached {
		return hasRoute, nil
	}
	hasRoute, err := r.reachesOtherQueue(ctx, *settings.DeadLetterExchange, key, destination.Name, maxExchangeDepth)
	if destination.deadLetterRoutes == nil {
		destination.deadLetterRoutes = map[string]bool{}
	}
	if err == nil && len(destination.deadLetterRoutes) < maxCachedKeyCount {
		destination.deadLetterRoutes[key] = hasRoute
	}
	return hasRoute, err
}

// reachesOtherQueue reports whether exchangeName certainly routes key to a queue other than excludedQueue.
// RabbitMQ drops an expired message that is dead-lettered back to its own queue.
func (r *Router) reachesOtherQueue(ctx context.Context, exchangeName, key, excludedQueue string, depth int) (bool, error) {
	if depth == 0 || exchangeName == "" && (key == excludedQueue || key == "") {
		return false, nil
	}
	if exchangeName == "" {
		_, err := r.Client.FetchQueueDepth(ctx, key)
		if errors.Is(err, brokererr.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	}
	exchange, err := r.fetchCachedExchange(ctx, exchangeName)
	if err != nil {
		return false, err
	}
	bindings := exchange.MatchBindings(key)
	if len(bindings) == 0 && exchange.hasAlternate {
		return r.reachesOtherQueue(ctx, r.policySet.AlternateExchange(exchange.Exchange), key, excludedQueue, depth-1)
	}
	for _, binding := range bindings {
		if exchange.Type == "headers" && len(binding.Arguments) > 0 {
			continue // Whether it matches depends on each message.
		}
		isReached := binding.Kind == "queue" && binding.Destination != excludedQueue
		if binding.Kind != "queue" {
			isReached, err = r.reachesOtherQueue(ctx, binding.Destination, key, excludedQueue, depth-1)
		}
		if isReached || err != nil {
			return isReached, err
		}
	}
	return false, nil
}
