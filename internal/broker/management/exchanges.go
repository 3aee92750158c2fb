package management

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/internal/async"
)

// Binding routes from an exchange to a queue or to another exchange.
type Binding struct {
	Source      string     `json:"source"`
	Destination string     `json:"destination"`
	Kind        string     `json:"destination_type"`
	Key         string     `json:"routing_key"`
	Arguments   Definition `json:"arguments"`
}

// Exchange is an exchange and the bindings whose source it is.
type Exchange struct {
	Name       string     `json:"name"`
	Type       string     `json:"type"`
	Vhost      string     `json:"vhost"`
	AutoDelete bool       `json:"auto_delete"`
	Internal   bool       `json:"internal"`
	Arguments  Definition `json:"arguments"`
	Bindings   []Binding
}

// FetchExchange reads an exchange and its bindings.
func (c *Client) FetchExchange(ctx context.Context, name string) (Exchange, error) {
	query := selectColumns("name", "vhost", "type", "internal", "arguments")
	query.Set("disable_stats", "true")
	pendingBindings := async.Start(func() ([]Binding, error) {
		return fetchPath[[]Binding](ctx, c, nil, "exchanges", c.Vhost, name, "bindings", "source")
	})
	x, err := fetchPath[Exchange](ctx, c, query, "exchanges", c.Vhost, name)
	if err == nil {
		x.Bindings, err = pendingBindings.Wait()
	}
	return x, err
}

// ListExchanges lists the exchanges of the vhost, without their bindings.
func (c *Client) ListExchanges(ctx context.Context) ([]Exchange, error) {
	query := selectColumns("name", "vhost", "type", "internal", "arguments")
	query.Set("disable_stats", "true")
	return fetchPath[[]Exchange](ctx, c, query, "exchanges", c.Vhost)
}

// ListBindings lists the bindings to a queue from named exchanges.
func (c *Client) ListBindings(ctx context.Context, queue string) ([]Binding, error) {
	all, err := fetchPath[[]Binding](ctx, c, nil, "queues", c.Vhost, queue, "bindings")
	return slices.DeleteFunc(all, func(b Binding) bool { return b.Source == "" }), err
}
