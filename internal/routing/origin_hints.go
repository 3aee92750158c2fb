package routing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

// resolveHints returns the only queue that agrees with hints.
func (r *Router) resolveHints(ctx context.Context, hints *message.OriginHints) (string, *Problem, error) {
	queues, err := r.listBoundQueues(ctx, hints.Routes)
	if len(queues) == 0 && err == nil {
		queues, err = r.listNamedQueues(ctx, hints)
	}
	slices.Sort(queues)
	queues = slices.Compact(queues)
	switch {
	case err != nil:
		return "", nil, err
	case len(queues) == 0:
		return "", &Problem{Code: ProblemOriginUnknown, Subject: hints.Transport,
			Text: fmt.Sprintf("no queue matches their delay queue or their transport %q; name one with --to", hints.Transport)}, nil
	case len(queues) > 1:
		return "", &Problem{Code: ProblemOriginAmbiguous, Subject: fmt.Sprintf("%q", queues),
			Text: fmt.Sprintf("their origin may be any of %s; name one with --to", text.FormatList(queues, maxListedQueueCount))}, nil
	}
	return queues[0], nil, nil
}

// listBoundQueues returns, for each route, the queue of its exchange that its key names, or else those to which it routes.
func (r *Router) listBoundQueues(ctx context.Context, routes []message.OriginRoute) ([]string, error) {
	var named, routed []string
	for _, route := range routes {
		if route.Exchange == "" {
			continue
		}
		exchange, err := r.fetchCachedExchange(ctx, route.Exchange)
		if err != nil {
			return nil, err
		}
		for _, binding := range exchange.Bindings {
			if binding.Kind == "queue" && binding.Destination == route.Key {
				named = append(named, binding.Destination)
			}
		}
		for _, binding := range exchange.MatchBindings(route.Key) {
			if binding.Kind == "queue" {
				routed = append(routed, binding.Destination)
			}
		}
	}
	if len(named) > 0 {
		return named, nil
	}
	return routed, nil
}

// listNamedQueues returns the existing queues that a key of hints names, or else the one that its transport names.
func (r *Router) listNamedQueues(ctx context.Context, hints *message.OriginHints) ([]string, error) {
	var queues []string
	for _, route := range hints.Routes {
		exists, err := r.fetchQueueExists(ctx, route.Key)
		if err != nil {
			return nil, err
		}
		if exists {
			queues = append(queues, route.Key)
		}
	}
	if len(queues) > 0 {
		return queues, nil
	}
	exists, err := r.fetchQueueExists(ctx, hints.Transport)
	if !exists {
		return nil, err
	}
	return []string{hints.Transport}, nil
}

func (r *Router) fetchQueueExists(ctx context.Context, name string) (bool, error) {
	if exists, isCached := r.queueExists[name]; isCached || name == "" {
		return exists, nil
	}
	_, err := r.Client.FetchQueue(ctx, name)
	if err != nil && !errors.Is(err, brokererr.ErrNotFound) {
		return false, err
	}
	if len(r.queueExists) < maxCachedKeyCount {
		r.queueExists[name] = err == nil
	}
	return err == nil, nil
}
