package management

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// Shovel is a dynamic shovel's definition.
type Shovel struct {
	Name  string     `json:"name"`
	Value Definition `json:"value"`
}

// ShovelStatus is the runtime state of a shovel.
type ShovelStatus struct {
	Name      string    `json:"name"`
	State     string    `json:"state"`
	Reason    string    `json:"reason"`
	Forwarded NullInt64 `json:"forwarded"` // from RabbitMQ 4.1
}

// ListShovels lists the vhost's dynamic shovels. It needs the policymaker tag.
func (c *Client) ListShovels(ctx context.Context) ([]Shovel, error) {
	return fetchPath[[]Shovel](ctx, c, nil, "parameters", "shovel", c.Vhost)
}

// ListShovelStatuses lists the states of the vhost's shovels. It needs the monitoring tag and the shovel management plugin.
func (c *Client) ListShovelStatuses(ctx context.Context) ([]ShovelStatus, error) {
	return fetchPath[[]ShovelStatus](ctx, c, nil, "shovels", c.Vhost)
}

// PutShovel creates a shovel, or updates and restarts an existing one.
func (c *Client) PutShovel(ctx context.Context, s Shovel) error {
	body, err := json.Marshal(s)
	if err != nil {
		return err
	}
	_, err = c.sendWithFailover(ctx, request{method: http.MethodPut, path: []string{"parameters", "shovel", c.Vhost, s.Name}, body: body})
	if err == nil {
		return nil
	}
	// The broker quotes the URIs that it rejects, including their passwords.
	redacted := c.Redact(endpoint.HidePasswords(err.Error()))
	if redacted != err.Error() {
		return errors.New(redacted)
	}
	return err
}

// DeleteShovel deletes a shovel. It returns nil if the shovel does not exist.
func (c *Client) DeleteShovel(ctx context.Context, name string) error {
	_, err := c.sendWithFailover(ctx, request{method: http.MethodDelete, path: []string{"parameters", "shovel", c.Vhost, name}})
	if errors.Is(err, brokererr.ErrNotFound) {
		return nil
	}
	return err
}

// ReadsFrom reports whether the first src-uri of the shovel names vhost.
func (s Shovel) ReadsFrom(vhost string) bool {
	uri, ok := s.Value.LookupString("src-uri")
	if list, _ := s.Value["src-uri"].([]any); !ok && len(list) > 0 {
		uri, _ = list[0].(string)
	}
	u, err := url.Parse(uri)
	return err == nil && cmp.Or(strings.TrimPrefix(u.Path, "/"), "/") == vhost
}
