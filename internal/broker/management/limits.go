package management

import (
	"context"
	"errors"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

// LimitUsage is the value of a vhost or user limit, and how much of it is used.
type LimitUsage struct {
	brokererr.Limit
	Value int
	// UsedCount lags by one statistics interval. It is a lower bound if the user may not list the objects of other users.
	UsedCount int
}

// FetchLimitUsage returns nil if limit is not set for the client's vhost or user.
func (c *Client) FetchLimitUsage(ctx context.Context, limit brokererr.Limit) (*LimitUsage, error) {
	path := []string{"vhost-limits", c.Vhost}
	if limit.IsPerUser {
		path = []string{"user-limits", c.User()}
	}
	owners, err := fetchPath[[]struct{ Value map[string]int }](ctx, c, nil, path...)
	if errors.Is(err, brokererr.ErrNotFound) { // A user of an external authentication backend has no limits.
		return nil, nil
	}
	if err != nil || len(owners) == 0 {
		return nil, err
	}
	value, isSet := owners[0].Value[limit.Name]
	if !isSet || value < 0 {
		return nil, nil
	}
	usedCount, err := c.countLimitedObjects(ctx, limit)
	return &LimitUsage{Limit: limit, Value: value, UsedCount: usedCount}, err
}

func (c *Client) countLimitedObjects(ctx context.Context, limit brokererr.Limit) (int, error) {
	path := []string{"connections"}
	switch limit {
	case brokererr.VhostQueueLimit:
		queues, err := c.ListQueueDefinitions(ctx, c.Vhost)
		return len(queues), err
	case brokererr.VhostConnectionLimit:
		path = []string{"vhosts", c.Vhost, "connections"}
	case brokererr.UserChannelLimit:
		path = []string{"channels"}
	}
	objects, err := fetchPath[[]struct{ User string }](ctx, c, selectColumns("user"), path...)
	count := 0
	for _, object := range objects {
		if !limit.IsPerUser || object.User == c.User() {
			count++
		}
	}
	return count, err
}
