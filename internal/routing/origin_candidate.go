package routing

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/message"
)

// MayBeOrigin reports whether failure names queue or, if it names none, whether its exchange and key are bound to queue.
func (r *Router) MayBeOrigin(ctx context.Context, failure message.Failure, queue string) (bool, error) {
	if failure.Queue != "" || failure.Exchange == "" {
		return failure.Queue == queue, nil
	}
	exchange, err := r.fetchCachedExchange(ctx, failure.Exchange)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(exchange.MatchBindings(failure.Key), func(binding management.Binding) bool { return binding.Destination == queue }), nil
}
