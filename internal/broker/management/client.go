// Package management is the client of RabbitMQ's management HTTP API. It also computes the settings of a queue
// from its arguments and policies, and matches routing keys against bindings.
package management

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

const (
	// maxReplySize, in bytes, bounds the memory for one response body.
	maxReplySize = 1 << 30
	// maxIdleConnections for each host exceeds the number of concurrent requests, so that connections are reused.
	maxIdleConnections = 16
	// idleConnectionTimeout keeps a connection open between two polls.
	idleConnectionTimeout = 30 * time.Second
	// minClockSkew is the smallest skew that Now corrects. The Date header has a resolution of 1 s and may be 2 s old.
	minClockSkew = 5 * time.Second
)

// Client accesses the management API of one cluster as one user. It is safe for concurrent use, and connects on demand.
type Client struct {
	endpoint.Address
	httpClient *http.Client
	// apiNodeIndex is the index of the API address that responded last, which is tried first.
	apiNodeIndex atomic.Int32
	// clockSkew is the broker's time minus the local time, in nanoseconds.
	clockSkew atomic.Int64
	// minLatency is the duration of the fastest request, in nanoseconds.
	minLatency    atomic.Int64
	pathEncodings *pathEncodings
}

// NewClient returns a client for the address.
func NewClient(a endpoint.Address) *Client {
	c := &Client{Address: a, pathEncodings: &pathEncodings{}, httpClient: &http.Client{
		Timeout:   endpoint.ReplyTimeout,
		Transport: newProxyTransport(a),
		// A redirect would turn a DELETE into a GET, or send the password to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if a.Tokens != nil {
		a.Tokens.SetVerifier(c.verifyToken)
	}
	return c
}

// WithVhost returns a client for another vhost of the same cluster.
func (c *Client) WithVhost(vhost string) *Client {
	other := &Client{Address: c.Address, pathEncodings: c.pathEncodings, httpClient: c.httpClient}
	other.Vhost = vhost
	other.apiNodeIndex.Store(c.apiNodeIndex.Load())
	other.minLatency.Store(c.minLatency.Load())
	return other
}

// Now returns the current time on the broker's clock, which is the clock of its sample timestamps.
func (c *Client) Now() time.Time {
	if skew := time.Duration(c.clockSkew.Load()); skew.Abs() > minClockSkew {
		return time.Now().Add(skew)
	}
	return time.Now()
}
