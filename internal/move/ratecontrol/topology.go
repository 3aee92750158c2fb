package ratecontrol

import (
	"context"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/routing"
)

// maxExchangeDepth bounds the exchange-to-exchange bindings that are followed, which may form a cycle.
const maxExchangeDepth = 3

// topology reads and caches the dead-letter routes of a vhost. The router's caches belong to another goroutine.
type topology struct {
	client    *broker.Client
	exchanges map[string]management.Exchange
	// settings has an entry for each application queue with a dead-letter exchange. It is nil until it is read.
	settings map[string]management.Settings
}

func (t *topology) fetchExchange(ctx context.Context, name string) (management.Exchange, error) {
	if exchange, isCached := t.exchanges[name]; isCached {
		return exchange, nil
	}
	exchange, err := t.client.FetchExchange(ctx, name)
	if err == nil {
		t.exchanges[name] = exchange
	}
	return exchange, err
}

func (t *topology) loadSettings(ctx context.Context) error {
	if t.settings != nil {
		return nil
	}
	pendingQueues := async.Start(func() ([]management.Queue, error) { return t.client.ListQueueDefinitions(ctx, t.client.Vhost) })
	rules, err := t.client.FetchPolicySet(ctx, t.client.Vhost)
	if err != nil {
		return err
	}
	queues, err := pendingQueues.Wait()
	if err != nil {
		return err
	}
	t.settings = map[string]management.Settings{}
	for _, queue := range queues {
		settings := rules.ResolveSettings(queue)
		if settings.DeadLetterExchange != nil && !strings.HasPrefix(queue.Name, endpoint.Prefix) {
			t.settings[queue.Name] = settings
		}
	}
	return nil
}

// listDeadLetterTargets returns the queues that may receive the dead letters of a queue with these settings.
func (t *topology) listDeadLetterTargets(ctx context.Context, settings management.Settings) []string {
	if settings.DeadLetterExchange == nil {
		return nil
	}
	return t.listRoutedQueues(ctx, *settings.DeadLetterExchange, settings.DeadLetterKey, maxExchangeDepth)
}

// listRoutedQueues returns the queues that exchangeName routes key to. A nil key stands for any key.
func (t *topology) listRoutedQueues(ctx context.Context, exchangeName string, key *string, depth int) []string {
	if exchangeName == "" {
		if key == nil {
			return nil
		}
		return []string{*key}
	}
	exchange, err := t.fetchExchange(ctx, exchangeName)
	if err != nil {
		t.exchanges[exchangeName] = management.Exchange{} // Many queues may name one missing exchange.
		return nil
	}
	bindings := exchange.Bindings
	if key != nil {
		bindings = exchange.MatchBindings(*key)
	}
	var queues []string
	for _, binding := range bindings {
		if binding.Kind == "queue" {
			queues = append(queues, binding.Destination)
		} else if depth > 1 {
			queues = append(queues, t.listRoutedQueues(ctx, binding.Destination, key, depth-1)...)
		}
	}
	return queues
}

// listRetryCandidates returns the sorted names of the queues that may dead-letter into destination.
func (t *topology) listRetryCandidates(ctx context.Context, destination string) ([]string, error) {
	pendingBindings := async.Start(func() ([]management.Binding, error) { return t.client.ListBindings(ctx, destination) })
	if err := t.loadSettings(ctx); err != nil {
		return nil, err
	}
	bindings, err := pendingBindings.Wait()
	if err != nil {
		return nil, err
	}
	var queues []string
	for name, settings := range t.settings {
		exchange := *settings.DeadLetterExchange
		isBound := exchange == "" || slices.ContainsFunc(bindings, func(b management.Binding) bool { return b.Source == exchange })
		// Through the default exchange, a message that keeps its routing key may name any queue.
		keepsKey := exchange == "" && settings.DeadLetterKey == nil && settings.TTL != nil
		if keepsKey || isBound && slices.Contains(t.listDeadLetterTargets(ctx, settings), destination) {
			queues = append(queues, name)
		}
	}
	slices.Sort(queues)
	return queues, nil
}

// listTappableBindings returns the bindings of queue that can be copied. An exchange that distributes
// messages among its queues is left out, since the tap would take a share of them.
func (t *topology) listTappableBindings(ctx context.Context, queue string) ([]management.Binding, error) {
	bindings, err := t.client.ListBindings(ctx, queue)
	return slices.DeleteFunc(bindings, func(binding management.Binding) bool {
		exchange, err := t.fetchExchange(ctx, binding.Source)
		return err != nil || !exchange.RoutesByKey() && exchange.Type != "headers" || binding.Source == routing.ForwardingExchangeName(queue)
	}), err
}
