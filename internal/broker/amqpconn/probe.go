package amqpconn

import (
	"crypto/rand"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// The probes in this file test a permission of the user without side effects. The management API shows
// permissions only to administrators, so each probe sends a method that has no effect.

// interpretProbeResult reports whether err, the result of a probe, shows that the user has the permission.
func interpretProbeResult(err error) (bool, error) {
	switch brokererr.ReplyCode(err) {
	case amqp.AccessRefused:
		return false, nil
	case amqp.NotFound, amqp.PreconditionFailed: // the permission is checked first
		return true, nil
	}
	return err == nil, err
}

// CanPublish reports whether the user may publish to an exchange with a key.
func (c *Conn) CanPublish(exchange, key string) (bool, error) {
	return interpretProbeResult(c.TranslateLimit(c.publishProbe(exchange, key)))
}

// RestrictsRoutingKeys reports whether a topic permission keeps the user from publishing to exchange with an arbitrary key.
func (c *Conn) RestrictsRoutingKeys(exchange string) bool {
	err := c.publishProbe(exchange, rand.Text())
	debuglog.IgnoreError("probe a topic permission", err)
	return brokererr.ReplyCode(err) == amqp.AccessRefused && strings.Contains(brokererr.ReplyText(err), "access to topic")
}

func (c *Conn) publishProbe(exchange, key string) error {
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	defer func() { debuglog.IgnoreError("close the probe channel", ch.Close()) }()
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	// The broker checks the permission on basic.publish, and a rolled-back transaction delivers nothing.
	if err := ch.Tx(); err != nil {
		return err
	}
	debuglog.IgnoreError("publish the permission probe", ch.Publish(exchange, key, false, false, amqp.Publishing{}))
	err = ch.TxRollback()
	if err != nil {
		if cause := <-closed; cause != nil {
			err = cause
		}
	}
	return err
}

// CanForward combines CanPublish, CanBind and CanDeclare. It uses two channels concurrently.
func (c *Conn) CanForward(exchange, key, queue string) (bool, error) {
	publishProbe := async.Start(func() (bool, error) { return c.CanPublish(exchange, key) })
	canConfigure, configureErr := c.CanBind(queue, exchange)
	if canConfigure {
		canConfigure, configureErr = c.CanDeclare(exchange) // It is second because it always closes the channel.
	}
	canPublish, publishErr := publishProbe.Wait()
	// A connection error of one probe can fail the other with amqp.ErrClosed, which does not name the cause.
	if publishErr == nil || errors.Is(publishErr, amqp.ErrClosed) && configureErr != nil {
		return canPublish && canConfigure, configureErr
	}
	return false, publishErr
}

// CanBind reports whether the user may bind queue to exchange: write permission on queue and read permission on exchange.
func (c *Conn) CanBind(queue, exchange string) (bool, error) {
	return interpretProbeResult(c.WithUtilityChannel(func(ch *amqp.Channel) error {
		return ch.QueueUnbind(queue, endpoint.Prefix+rand.Text(), exchange, nil)
	}))
}

// CanDeclare reports whether the user may declare an exchange of that name.
func (c *Conn) CanDeclare(exchange string) (bool, error) {
	return interpretProbeResult(c.WithUtilityChannel(func(ch *amqp.Channel) error {
		// The permission is checked before the arguments, and this argument is invalid.
		return ch.ExchangeDeclare(exchange, "fanout", true, true, false, false, amqp.Table{"alternate-exchange": int32(0)})
	}))
}

// CanRead reports whether the user may consume the queue.
func (c *Conn) CanRead(queue string) (bool, error) {
	return interpretProbeResult(c.WithUtilityChannel(func(ch *amqp.Channel) error {
		// The permission is checked before the arguments, and a non-numeric x-priority is invalid.
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": "probe"})
		if err == nil {
			err = ch.Close()
		}
		return err
	}))
}
