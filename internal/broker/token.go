package broker

import (
	"context"
	"log/slog"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
)

// sendNewTokens sends conn each token that replaces loginToken, until conn is closed.
// The broker closes a connection whose token has expired.
func (c *Client) sendNewTokens(conn *amqpconn.Conn, loginToken string, logger *slog.Logger) {
	ctx, cancel := context.WithCancel(context.Background())
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer cancel()
		if reason := <-closed; reason != nil {
			logger.Debug("stopped sending new tokens", "code", reason.Code)
		}
	}()
	for token := loginToken; ; {
		newToken, isReplaced := c.Tokens.WaitForNewToken(ctx, token)
		if !isReplaced {
			return
		}
		err := conn.UpdateToken(newToken)
		logger.Debug("sent a new token on the AMQP connection", "error", err)
		token = newToken
	}
}
