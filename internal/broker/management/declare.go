package management

import (
	"context"
	"encoding/json"
	"net/http"
)

// The methods in this file change the topology for a command that has no AMQP connection. They need the same permissions as over AMQP.

// declaration is the request body that declares a queue, an exchange or a binding.
type declaration struct {
	Type       string     `json:"type,omitempty"`
	Durable    bool       `json:"durable,omitempty"`
	AutoDelete bool       `json:"auto_delete,omitempty"`
	Internal   bool       `json:"internal,omitempty"`
	Key        string     `json:"routing_key"`
	Arguments  Definition `json:"arguments,omitempty"`
}

func (c *Client) sendDeclaration(ctx context.Context, method string, d declaration, path ...string) error {
	body, err := json.Marshal(d)
	if err != nil {
		return err
	}
	_, err = c.sendWithFailover(ctx, request{method: method, path: path, body: body})
	return err
}

// DeclareQueue declares a durable queue. For an existing queue, that restarts its x-expires period.
func (c *Client) DeclareQueue(ctx context.Context, name string, arguments Definition) error {
	return c.sendDeclaration(ctx, http.MethodPut, declaration{Durable: true, Arguments: arguments}, "queues", c.Vhost, name)
}

// DeleteQueue deletes a queue with its messages.
func (c *Client) DeleteQueue(ctx context.Context, name string) error {
	_, err := c.sendWithFailover(ctx, request{method: http.MethodDelete, path: []string{"queues", c.Vhost, name}})
	return err
}

// DeclareBoundExchange declares a durable exchange with the name, type and flags of exchange, and adds binding to it.
func (c *Client) DeclareBoundExchange(ctx context.Context, exchange Exchange, binding Binding) error {
	err := c.sendDeclaration(ctx, http.MethodPut, declaration{Type: exchange.Type, Durable: true, AutoDelete: exchange.AutoDelete, Internal: exchange.Internal},
		"exchanges", c.Vhost, exchange.Name)
	if err != nil {
		return err
	}
	return c.sendDeclaration(ctx, http.MethodPost, declaration{Key: binding.Key, Arguments: binding.Arguments},
		"bindings", c.Vhost, "e", exchange.Name, binding.Kind[:1], binding.Destination)
}
