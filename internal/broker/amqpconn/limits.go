package amqpconn

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

// Channel opens a channel. At a channel limit the broker closes the whole connection, and the error is an ErrLimit.
func (c *Conn) Channel() (*amqp.Channel, error) {
	channel, err := c.Connection.Channel()
	err = c.TranslateLimit(err)
	if errors.Is(err, brokererr.ErrLimit) {
		c.channelLimitErr.Store(&err)
	}
	return channel, err
}

// ChannelLimitError returns the ErrLimit with which the broker has closed the connection, or nil.
func (c *Conn) ChannelLimitError() error {
	if err := c.channelLimitErr.Load(); err != nil {
		return *err
	}
	return nil
}

// TranslateLimit is brokererr.TranslateLimit for an error of this connection.
func (c *Conn) TranslateLimit(err error) error {
	if limitErr := c.ChannelLimitError(); limitErr != nil && err != nil {
		return limitErr
	}
	return brokererr.TranslateLimit(err, c.Config.Vhost, c.User)
}
