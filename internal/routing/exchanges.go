package routing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// exchangeCacheTTL bounds how long a move uses bindings that may have changed.
	exchangeCacheTTL = 5 * time.Second
	// maxCachedKeyCount bounds each cache whose keys are routing keys.
	maxCachedKeyCount = 10_000
	// maxListedQueueCount keeps the text of a problem short.
	maxListedQueueCount = 4
)

type cachedExchange struct {
	management.Exchange
	fetchedAt    time.Time
	hasAlternate bool
	// queueByKey caches resolveSingleQueue.
	queueByKey map[string]string
}

// FetchExchange returns an exchange with its bindings. An exchange that does not exist has none.
func (r *Router) FetchExchange(ctx context.Context, name string) (management.Exchange, error) {
	exchange, err := r.fetchCachedExchange(ctx, name)
	return exchange.Exchange, err
}

// fetchCachedExchange keeps using an expired entry if the management API fails.
func (r *Router) fetchCachedExchange(ctx context.Context, name string) (cachedExchange, error) {
	cached, isCached := r.exchanges[name]
	if isCached && time.Since(cached.fetchedAt) < exchangeCacheTTL {
		return cached, nil
	}
	policySet, err := r.FetchPolicySet(ctx)
	if err != nil {
		return cached, err
	}
	exchange, err := r.Client.FetchExchange(ctx, name)
	switch {
	case err == nil, errors.Is(err, brokererr.ErrNotFound):
		cached = cachedExchange{Exchange: exchange, hasAlternate: policySet.HasAlternateExchange(exchange), queueByKey: map[string]string{}}
	case !isCached:
		return cached, err
	default:
		debuglog.IgnoreError("refresh exchange "+name, err)
	}
	cached.fetchedAt = time.Now()
	r.exchanges[name] = cached
	return cached, nil
}

// resolveSingleQueue returns the only queue to which the exchange routes keys, or "".
func (x cachedExchange) resolveSingleQueue(keys ...string) string {
	if queue, isCached := x.queueByKey[keys[0]]; isCached && len(keys) == 1 {
		return queue
	}
	queue := ""
	for i, binding := range x.MatchBindings(keys...) {
		if !x.RoutesByKey() || x.Internal || binding.Kind != "queue" || i > 0 && binding.Destination != queue {
			queue = ""
			break
		}
		queue = binding.Destination
	}
	if len(keys) == 1 && len(x.queueByKey) < maxCachedKeyCount {
		x.queueByKey[keys[0]] = queue
	}
	return queue
}

// ResolveOrigin returns the queue of a failure that records only an exchange and a routing key, or only hints.
func (r *Router) ResolveOrigin(ctx context.Context, failure message.Failure) (string, *Problem, error) {
	if failure.Hints != nil {
		return r.resolveHints(ctx, failure.Hints)
	}
	exchange, err := r.fetchCachedExchange(ctx, failure.Exchange)
	if err != nil {
		return "", nil, err
	}
	if queue := exchange.resolveSingleQueue(failure.Key); queue != "" {
		return queue, nil, nil
	}
	var queues []string
	for _, binding := range exchange.MatchBindings(failure.Key) {
		queues = append(queues, binding.Destination)
	}
	if len(queues) == 0 {
		return "", &Problem{Code: ProblemOriginUnroutable, Subject: failure.Exchange,
			Text: fmt.Sprintf("their original exchange %q now routes them to no queue; name one with --to", failure.Exchange)}, nil
	}
	slices.Sort(queues)
	queues = slices.Compact(queues)
	return "", &Problem{Code: ProblemOriginAmbiguous, Subject: fmt.Sprintf("%q %q", failure.Exchange, queues),
		Text: fmt.Sprintf("their original exchange %q may route them to %s; name one with --to", failure.Exchange, text.FormatList(queues, maxListedQueueCount))}, nil
}

// ForwardingExchangeName returns the name of the fanout exchange through which queue receives messages with their routing keys.
func ForwardingExchangeName(queue string) string { return endpoint.ResourceName("to", queue) }

// DeclareForwardingExchange declares the forwarding exchange of queue, and binds the queue to it.
// The exchange exists as long as the queue does, because some consumers retry through a delivery's exchange.
func DeclareForwardingExchange(conn *amqpconn.Conn, queue string) error {
	name := ForwardingExchangeName(queue)
	err := conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		if err := channel.ExchangeDeclare(name, "fanout", true, true, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind(queue, "", name, false, nil)
	})
	if brokererr.ReplyCode(err) == amqp.NotFound {
		// An auto-delete exchange that never had a binding is not deleted by the broker.
		deleteErr := conn.WithUtilityChannel(func(channel *amqp.Channel) error { return channel.ExchangeDelete(name, true, false) })
		debuglog.IgnoreError("delete exchange "+name, deleteErr)
	}
	return err
}

// DeclareForwardingExchange is the function of that name on the router's connection, or through the management API if IsAPIOnly is set.
func (r *Router) DeclareForwardingExchange(ctx context.Context, queue string) error {
	if r.IsAPIOnly {
		return r.Client.DeclareBoundExchange(ctx, management.Exchange{Name: ForwardingExchangeName(queue), Type: "fanout", AutoDelete: true},
			management.Binding{Kind: "queue", Destination: queue})
	}
	conn, err := r.Conn(ctx)
	if err != nil {
		return err
	}
	return DeclareForwardingExchange(conn, queue)
}
