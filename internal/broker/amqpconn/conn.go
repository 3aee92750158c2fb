// Package amqpconn provides an AMQP 0-9-1 connection with batched writes, a forced close, and permission probes.
package amqpconn

import (
	"errors"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/amqpframe"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// closeTimeout bounds the wait for connection.close-ok, which a blocked or unresponsive broker never sends.
	closeTimeout = 2 * time.Second
	// closeFlushDelay is the time for connection.close to reach the socket before the process may exit.
	closeFlushDelay = 5 * time.Millisecond
	// minHighLatencyHandshake is the duration of the handshake's three round trips from which a link has high latency.
	minHighLatencyHandshake = 100 * time.Millisecond
)

// Conn is an AMQP connection that can be closed even while the broker does not read from it.
type Conn struct {
	*amqp.Connection
	socket            *bufferedConn
	handshakeDuration time.Duration
	blockedReason     atomic.Pointer[string]
	// User is the user name in the errors of TranslateLimit.
	User string
	// channelLimitErr is set after a channel limit has closed the connection.
	channelLimitErr atomic.Pointer[error]

	// connectionMethodMu serializes the calls on channel 0, whose replies amqp091-go does not match to their requests.
	connectionMethodMu sync.Mutex

	mu             sync.Mutex
	utilityChannel *amqp.Channel
}

// MaxHeaderFrameSize is the size in bytes, frame overhead included, of the largest content header frame that
// the broker accepts; a larger one closes the connection. RabbitMQ applies frame_max to the payload alone.
func (c *Conn) MaxHeaderFrameSize() int {
	if c.Config.FrameSize == 0 {
		return math.MaxInt
	}
	return c.Config.FrameSize + amqpframe.Overhead
}

// BlockedReason returns the reason in connection.blocked, or "" if the connection is not blocked.
func (c *Conn) BlockedReason() string {
	if reason := c.blockedReason.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Close performs the AMQP close handshake, unless the connection is blocked, and closes the socket after at most closeTimeout.
func (c *Conn) Close() {
	if c == nil {
		return
	}
	if c.BlockedReason() == "" {
		abortTimer := time.AfterFunc(closeTimeout, c.Abort)
		c.connectionMethodMu.Lock()
		debuglog.IgnoreError("close the AMQP connection", c.Connection.Close())
		c.connectionMethodMu.Unlock()
		abortTimer.Stop()
	}
	c.Abort()
}

// UpdateToken replaces the token of the connection. It blocks until the broker replies or the connection is closed.
func (c *Conn) UpdateToken(token string) error {
	c.connectionMethodMu.Lock()
	defer c.connectionMethodMu.Unlock()
	return c.UpdateSecret(token, "token refresh")
}

// IsHighLatency reports whether the handshake was slow enough that saving a round trip is noticeable.
func (c *Conn) IsHighLatency() bool { return c.handshakeDuration >= minHighLatencyHandshake }

// CloseWithoutReply is Close for a connection that has no outstanding publish or ack, so that connection.close-ok carries no information.
// On a high-latency link it finishes in the background. The broker still receives the close several round trips before a later dial completes.
func (c *Conn) CloseWithoutReply() {
	if c == nil || !c.IsHighLatency() {
		c.Close()
		return
	}
	go c.Close()
	time.Sleep(closeFlushDelay)
}

// WithReadsPaused runs action while socket reads are blocked. amqp091-go buffers deliveries without limit,
// so this is how a slow consumer applies backpressure to the broker.
func (c *Conn) WithReadsPaused(action func() error) error {
	c.socket.readLock.Lock()
	defer c.socket.readLock.Unlock()
	return action()
}

// Abort closes the socket, which unblocks every pending call on the connection.
func (c *Conn) Abort() {
	if err := c.socket.Close(); !errors.Is(err, net.ErrClosed) {
		debuglog.IgnoreError("close the socket", err)
	}
}

// StartReplyTimer drops the connection unless the timer is stopped within endpoint.ReplyTimeout.
// A node can stop responding to methods while it still sends heartbeats.
func (c *Conn) StartReplyTimer() *time.Timer { return time.AfterFunc(endpoint.ReplyTimeout, c.Abort) }

// OpenUtilityChannel saves the next WithUtilityChannel one round trip.
func (c *Conn) OpenUtilityChannel() error {
	return c.WithUtilityChannel(func(*amqp.Channel) error { return nil })
}

// WithUtilityChannel runs action on a shared channel, which is reopened after the broker closes it with a channel error.
func (c *Conn) WithUtilityChannel(action func(*amqp.Channel) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.utilityChannel == nil || c.utilityChannel.IsClosed() {
		ch, err := c.Channel()
		if err != nil {
			return err
		}
		c.utilityChannel = ch
	}
	defer c.StartReplyTimer().Stop()
	return c.TranslateLimit(action(c.utilityChannel))
}
