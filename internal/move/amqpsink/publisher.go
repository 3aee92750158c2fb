package amqpsink

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

// Publisher publishes with confirms on a connection of its own, so that an alarm blocks no ack.
// One goroutine at a time may call Publish, and one may wait for its confirmations.
type Publisher struct {
	conn    *amqpconn.Conn
	channel *amqp.Channel
	// closeCause blocks until the channel has closed.
	closeCause        func() error
	returns           chan amqp.Return
	returned          []amqp.Return
	declaredExchanges map[string]bool
}

// Dial opens a Publisher.
func Dial(ctx context.Context, client *broker.Client) (*Publisher, error) {
	conn, err := client.Dial(ctx, "publisher")
	if err != nil {
		return nil, err
	}
	channel, err := conn.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	if err != nil {
		conn.Abort()
		return nil, err
	}
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	return &Publisher{conn: conn, channel: channel, declaredExchanges: map[string]bool{},
		// The client drops a return if this channel is full.
		returns:    channel.NotifyReturn(make(chan amqp.Return, 2*move.MaxInFlightCount)),
		closeCause: sync.OnceValue(func() error { return explainClose(<-closed) })}, nil
}

// ReservePublisher calls Dial in the background, for Sink.ReservedPublisher. The publisher is closed if ctx ends before a sink opens.
func ReservePublisher(ctx context.Context, client *broker.Client) *async.Reservation[*Publisher] {
	return async.Reserve(ctx, func() (*Publisher, error) { return Dial(ctx, client) }, (*Publisher).Close)
}

func explainClose(cause *amqp.Error) error {
	switch {
	case cause == nil:
		return amqp.ErrClosed
	case cause.Code == amqp.AccessRefused || cause.Code == amqp.PreconditionFailed:
		return move.NewPermanentError("the broker refused a message: %s; exclude it with --where, or correct the cause and rerun the command",
			brokererr.ReplyText(cause))
	}
	return cause
}

// IsBlocked reports whether the broker has blocked the connection because of an alarm.
func (p *Publisher) IsBlocked() bool { return p.conn.BlockedReason() != "" }

// Abort drops the connection, which fails every pending confirmation.
func (p *Publisher) Abort() { p.conn.Abort() }

// Close closes the connection.
func (p *Publisher) Close() { p.conn.CloseWithoutReply() }

// Publish sends msg as a mandatory publish. The confirmation is nil if there is an error.
func (p *Publisher) Publish(msg *message.Message, route routing.Route) (move.Confirmation, error) {
	if route.IsForwarding && !p.declaredExchanges[route.Exchange] {
		err := routing.DeclareForwardingExchange(p.conn, route.Destination.Name)
		if code := brokererr.ReplyCode(err); code == amqp.AccessRefused || code == amqp.PreconditionFailed {
			return nil, move.NewPermanentError("cannot declare exchange %q: %s; `spillway doctor` prints the grant", route.Exchange, brokererr.ReplyText(err))
		}
		if err != nil {
			return nil, err
		}
		p.declaredExchanges[route.Exchange] = true
	}
	confirm, err := p.channel.PublishWithDeferredConfirm(route.Exchange, route.Key, true, false, msg.ToPublishing())
	if err != nil && p.channel.IsClosed() {
		return nil, p.closeCause()
	}
	if err != nil {
		return nil, err
	}
	return &publishConfirmation{publisher: p, confirm: confirm, message: msg, route: route}, nil
}

type publishConfirmation struct {
	publisher *Publisher
	confirm   *amqp.DeferredConfirmation
	message   *message.Message
	route     routing.Route
}

func (c *publishConfirmation) IsDone() bool {
	select {
	case <-c.confirm.Done():
		return true
	default:
		return false
	}
}

func (c *publishConfirmation) Wait() error {
	p, queue := c.publisher, c.route.Destination.Name
	if !c.confirm.Wait() {
		if p.channel.IsClosed() {
			return p.closeCause()
		}
		// A queue that crashes also nacks, and may have stored the message.
		return fmt.Errorf("queue %q nacked a message; it may be at its max-length, or have no leader", queue)
	}
	// The broker confirms an unroutable message after it has returned it. A return does not identify
	// its publish, so every identical message counts as returned and stays in the source.
	for len(p.returns) > 0 {
		p.returned = append(p.returned, <-p.returns)
	}
	for i := range p.returned {
		returned := &p.returned[i]
		if returned.Exchange == c.route.Exchange && returned.RoutingKey == c.route.Key && returned.MessageId == c.message.MessageId && bytes.Equal(returned.Body,
			c.message.Body) {
			return fmt.Errorf("no binding routes to queue %q any more, so %w", queue, move.ErrNotAccepted)
		}
	}
	return nil
}
