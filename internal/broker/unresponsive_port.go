package broker

import (
	"context"
	"net"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// minFirstByteTimeout allows for one retransmitted SYN.
	minFirstByteTimeout = 3 * time.Second
	// firstByteRoundTrips exceeds the round trips of a SOCKS, a TCP and a TLS handshake, and of the AMQP protocol header.
	firstByteRoundTrips   = 10
	firstBytePollInterval = 100 * time.Millisecond
)

// startFirstByteTimeout returns a context that ends with an ErrUnreachable if the AMQP port at host has sent nothing for much longer
// than the management API takes to respond. That distinguishes a port that drops packets from a slow link.
// stopTimeout must be called at the first byte, and cancel when the dial has ended.
// The timeout does not apply before the first API response, or to a client that has connected before.
func (c *Client) startFirstByteTimeout(parent context.Context, host string) (ctx context.Context, stopTimeout, cancel func()) {
	ctx, cancelDial := context.WithCancelCause(parent)
	timeoutCtx, stopTimeout := context.WithCancel(ctx)
	startedAt := time.Now()
	go func() {
		hasTimedOut, err := wait.Until(timeoutCtx, firstBytePollInterval, handshakeTimeout, func() (bool, error) {
			latency := c.MinLatency()
			return !c.hasConnected.Load() && latency > 0 && time.Since(startedAt) > max(minFirstByteTimeout, firstByteRoundTrips*latency), nil
		})
		if timeoutCtx.Err() == nil {
			debuglog.IgnoreError("wait for the first byte", err)
		}
		if hasTimedOut {
			cancelDial(brokererr.Newf(brokererr.ErrUnreachable, "cannot reach the broker at %s: no response in %s, although the management API responds; "+
				"open or forward that AMQP port, or set its address with --url", host, text.FormatDuration(time.Since(startedAt))))
		}
	}()
	return ctx, stopTimeout, func() { cancelDial(nil) }
}

// firstByteConn calls onFirstByte when the first read has returned. Only one goroutine may read.
type firstByteConn struct {
	net.Conn
	onFirstByte func()
}

func (c *firstByteConn) Read(buffer []byte) (int, error) {
	size, err := c.Conn.Read(buffer)
	if c.onFirstByte != nil {
		c.onFirstByte()
		c.onFirstByte = nil
	}
	return size, err
}
