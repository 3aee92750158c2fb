package management

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

// FetchAMQP10Usage reports whether the cluster may hold native AMQP 1.0 messages, which a move over AMQP 0-9-1
// converts. It reads only the management API, so call it before SampleAMQP10Fields, which increments delivery counts.
//
// It is true if a client has authenticated over AMQP 1.0 since a running node started. For a user without
// the monitoring tag, it is true only while that user has an AMQP 1.0 connection to the vhost.
// It is false before RabbitMQ 4, which stores an AMQP 1.0 message as an AMQP 0-9-1 message that a move preserves.
func (c *Client) FetchAMQP10Usage(ctx context.Context, overview Overview) (bool, error) {
	if overview.MajorVersion() < 4 {
		return false, nil
	}
	var nodes []string
	for _, listener := range overview.Listeners {
		nodes = append(nodes, listener.Node)
	}
	slices.Sort(nodes)
	// The overview has no listeners for a user without the monitoring tag.
	if len(nodes) == 0 {
		return c.fetchAMQP10ConnectionExists(ctx)
	}
	type authAttempts struct {
		Protocol     string `json:"protocol"`
		SuccessCount int64  `json:"auth_attempts_succeeded"`
	}
	for _, node := range slices.Compact(nodes) {
		attempts, err := fetchPath[[]authAttempts](ctx, c, nil, "auth", "attempts", node)
		if errors.Is(err, brokererr.ErrForbidden) {
			return c.fetchAMQP10ConnectionExists(ctx)
		}
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(attempts, func(a authAttempts) bool { return a.Protocol == "amqp10" && a.SuccessCount > 0 }) {
			return true, nil
		}
	}
	return false, nil
}

func (c *Client) fetchAMQP10ConnectionExists(ctx context.Context) (bool, error) {
	type connection struct {
		Protocol string `json:"protocol"`
	}
	connections, err := fetchPath[[]connection](ctx, c, selectColumns("protocol"), "vhosts", c.Vhost, "connections")
	return slices.ContainsFunc(connections, func(c connection) bool { return strings.HasSuffix(c.Protocol, "AMQP 1-0") }), err
}
