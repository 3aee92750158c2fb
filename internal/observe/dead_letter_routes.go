package observe

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// maxExchangeFetchCount is the number of dead-letter exchanges up to which fetching each exchange once
// costs less than listing the bindings of each queue.
const maxExchangeFetchCount = 4

// deadLetterRoutes resolves dead-letter routes, and caches the exchanges and bindings that it fetches.
type deadLetterRoutes struct {
	client  *broker.Client
	sources map[diagnose.Key][]deadLetterSource // by exchange
	keys    map[diagnose.Key]*string            // dead-letter-routing-key, by source queue

	mu        sync.Mutex
	exchanges map[diagnose.Key]func() (management.Exchange, error)
	bindings  map[diagnose.Key]func() ([]management.Binding, error)
}

type deadLetterSource struct {
	queue string
	key   *string
}

func newDeadLetterRoutes(client *broker.Client) *deadLetterRoutes {
	return &deadLetterRoutes{
		client:    client,
		exchanges: map[diagnose.Key]func() (management.Exchange, error){},
		bindings:  map[diagnose.Key]func() ([]management.Binding, error){},
	}
}

func (r *deadLetterRoutes) indexSources(listed []management.Queue, settings []management.Settings) {
	r.sources, r.keys = map[diagnose.Key][]deadLetterSource{}, map[diagnose.Key]*string{}
	for i, q := range listed {
		if s := settings[i]; s.DeadLetterExchange != nil {
			exchange := diagnose.Key{Vhost: q.Vhost, Name: *s.DeadLetterExchange}
			r.sources[exchange] = append(r.sources[exchange], deadLetterSource{q.Name, s.DeadLetterKey})
			r.keys[diagnose.Key{Vhost: q.Vhost, Name: q.Name}] = s.DeadLetterKey
		}
	}
}

// fetchCached calls fetchValue once for each key, and again after an error. For ErrNotFound it returns the zero value.
func fetchCached[T any](r *deadLetterRoutes, cache map[diagnose.Key]func() (T, error), key diagnose.Key, fetchValue func() (T, error)) (T, error) {
	r.mu.Lock()
	cachedFetch := cache[key]
	if cachedFetch == nil {
		cachedFetch = sync.OnceValues(fetchValue)
		cache[key] = cachedFetch
	}
	r.mu.Unlock()
	v, err := cachedFetch()
	if errors.Is(err, brokererr.ErrNotFound) {
		debuglog.IgnoreError("fetch the dead-letter route of "+key.Name, err)
		return v, nil
	}
	if err != nil {
		r.mu.Lock()
		delete(cache, key)
		r.mu.Unlock()
	}
	return v, err
}

func (r *deadLetterRoutes) fetchExchange(ctx context.Context, key diagnose.Key) (management.Exchange, error) {
	return fetchCached(r, r.exchanges, key, func() (management.Exchange, error) {
		return r.client.WithVhost(key.Vhost).FetchExchange(ctx, key.Name)
	})
}

// listTargetQueues returns the queues to which exchange can route the dead letters of source.
func (r *deadLetterRoutes) listTargetQueues(ctx context.Context, exchange diagnose.Key, source deadLetterSource) ([]string, error) {
	if exchange.Name == "" {
		if source.key == nil {
			return nil, nil
		}
		return []string{*source.key}, nil
	}
	x, err := r.fetchExchange(ctx, exchange)
	// Without dead-letter-routing-key, a message keeps its original routing key. Assume that it is
	// the queue name if a binding matches that name, and otherwise that it can be any key.
	matches := x.MatchBindings(source.queue)
	if source.key != nil {
		matches = x.MatchBindings(*source.key)
	} else if len(matches) == 0 {
		matches = x.Bindings
	}
	var names []string
	for _, b := range matches {
		if b.Kind == "queue" && !isInternalQueue(b.Destination) {
			names = append(names, b.Destination)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// resolveRoutes sets DeadLettersTo and DeadLettersFrom of q.
func (r *deadLetterRoutes) resolveRoutes(ctx context.Context, q *diagnose.Queue) (err error) {
	if q.DeadLetterExchange != nil {
		exchange := diagnose.Key{Vhost: q.Vhost, Name: *q.DeadLetterExchange}
		q.DeadLettersTo, err = r.listTargetQueues(ctx, exchange, deadLetterSource{q.Name, r.keys[q.Key()]})
		if err != nil {
			return err
		}
	}
	exchanges, err := r.listSourceExchanges(ctx, q)
	for _, exchange := range exchanges {
		for _, source := range r.sources[exchange] {
			targets, err := r.listTargetQueues(ctx, exchange, source)
			if err != nil {
				return err
			}
			if source.queue != q.Name && slices.Contains(targets, q.Name) {
				q.DeadLettersFrom = append(q.DeadLettersFrom, source.queue)
			}
		}
	}
	slices.Sort(q.DeadLettersFrom)
	return err
}

// listSourceExchanges returns the exchanges that can route dead letters to q, including the default exchange.
func (r *deadLetterRoutes) listSourceExchanges(ctx context.Context, q *diagnose.Queue) ([]diagnose.Key, error) {
	exchanges := []diagnose.Key{{Vhost: q.Vhost}}
	var bindings []management.Binding
	var err error
	if len(r.sources) > maxExchangeFetchCount {
		bindings, err = fetchCached(r, r.bindings, q.Key(), func() ([]management.Binding, error) {
			return r.client.WithVhost(q.Vhost).ListBindings(ctx, q.Name)
		})
	} else {
		for key := range r.sources {
			if key.Vhost == q.Vhost && key.Name != "" {
				x, err := r.fetchExchange(ctx, key)
				if err != nil {
					return nil, err
				}
				bindings = append(bindings, x.Bindings...)
			}
		}
	}
	for _, b := range bindings {
		if key := (diagnose.Key{Vhost: q.Vhost, Name: b.Source}); b.Destination == q.Name && !slices.Contains(exchanges, key) {
			exchanges = append(exchanges, key)
		}
	}
	return exchanges, err
}

// resolveDeadLetterRoutes sets DeadLettersTo and DeadLettersFrom of each of queues.
func (o *Observer) resolveDeadLetterRoutes(ctx context.Context, queues []*diagnose.Queue) error {
	if len(o.routes.sources) == 0 {
		return nil
	}
	return forEachQueue(ctx, queues, o.routes.resolveRoutes)
}
