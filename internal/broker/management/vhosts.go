package management

import (
	"context"
	"errors"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/text"
)

// VhostTotals is the message counters of a vhost, summed over its queues.
type VhostTotals struct {
	Vhost string `json:"name"`
	Stats Stats  `json:"message_stats"`
}

// ListVhostTotals reads the counters of every vhost that the user can see.
func (c *Client) ListVhostTotals(ctx context.Context, historyRange HistoryRange) ([]VhostTotals, error) {
	return fetchPath[[]VhostTotals](ctx, c, historyRange.addToQuery(selectColumns("name", "message_stats")), "vhosts")
}

// ListVhosts lists the vhosts that the user can see.
func (c *Client) ListVhosts(ctx context.Context) ([]string, error) {
	list, err := fetchPath[[]struct{ Name string }](ctx, c, selectColumns("name"), "vhosts")
	names := make([]string, len(list))
	for i, v := range list {
		names[i] = v.Name
	}
	return names, err
}

// translateVhostNotFound replaces an ErrNotFound from a request on vhost with an error that names the vhost.
func (c *Client) translateVhostNotFound(ctx context.Context, vhost string, err error) error {
	if vhost == "" || !errors.Is(err, brokererr.ErrNotFound) {
		return err
	}
	names, listErr := c.ListVhosts(ctx)
	if listErr != nil {
		return listErr
	}
	return brokererr.Newf(brokererr.ErrNotFound, "no vhost %q on %s; %s", vhost, c.Host(),
		text.SuggestName(vhost, names, "the user has access to no vhost, so check its permissions"))
}
