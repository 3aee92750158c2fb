// Package broker is the client of one RabbitMQ cluster. Client adds AMQP connections and live queue counts to the
// management API client. Its subpackages are endpoint (addresses), management (HTTP API), amqpconn (AMQP
// connections) and brokererr (errors). The tests of all of them that need a real broker are in this package.
package broker

import (
	"errors"
	"sync/atomic"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// Client accesses one vhost of a cluster as one user. It is safe for concurrent use, and connects on demand.
type Client struct {
	*management.Client
	// amqpNodeIndex is the index of the AMQP address that responded last, which is tried first.
	amqpNodeIndex atomic.Int32
	hasConnected  atomic.Bool
}

// NewClient returns a client for address.
func NewClient(address endpoint.Address) *Client {
	return &Client{Client: management.NewClient(address)}
}

// WithVhost returns a client for another vhost of the same cluster.
func (c *Client) WithVhost(vhost string) *Client { return &Client{Client: c.Client.WithVhost(vhost)} }

// IsAMQPUnavailable reports whether err, from Dial, means that no AMQP connection is possible, although the credentials may be valid.
func IsAMQPUnavailable(err error) bool {
	return errors.Is(err, brokererr.ErrUnreachable) || errors.Is(err, brokererr.ErrLimit) || errors.Is(err, ErrNoAMQPAddress)
}
