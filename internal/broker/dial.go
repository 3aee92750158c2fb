package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// handshakeTimeout bounds the AMQP handshake, which takes several round trips.
	handshakeTimeout = 2 * endpoint.ConnectTimeout
	// heartbeatInterval determines how soon both peers detect a dead TCP connection.
	heartbeatInterval = 10 * time.Second
)

// ErrNoAMQPAddress is the error of Dial if only the management API is configured.
var ErrNoAMQPAddress = errors.New("there is no AMQP connection, because only --api is set; set the broker's AMQP address with --url")

var errNoAMQPResponse = errors.New("the server did not respond with AMQP")

// Dial connects to the first reachable node. role is part of the connection name that the broker lists.
func (c *Client) Dial(ctx context.Context, role string) (*amqpconn.Conn, error) {
	if len(c.AMQP) == 0 {
		return nil, ErrNoAMQPAddress
	}
	var firstErr error
	startIndex := int(c.amqpNodeIndex.Load())
	for offset := range c.AMQP {
		nodeIndex := (startIndex + offset) % len(c.AMQP)
		logger := slog.With("host", endpoint.FormatHostPort(c.AMQP[nodeIndex]), "vhost", c.Vhost, "role", role)
		conn, err := c.dialNode(ctx, c.AMQP[nodeIndex], role, logger)
		if err != nil {
			logger.Debug("AMQP connection failed", "error", err, "remaining_nodes", len(c.AMQP)-offset-1)
		}
		if !errors.Is(err, brokererr.ErrUnreachable) {
			c.amqpNodeIndex.Store(int32(nodeIndex))
			return conn, err
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return nil, firstErr
}

// dialNode connects to node. A connection that logs in with a token receives every later token.
func (c *Client) dialNode(ctx context.Context, node *url.URL, role string, logger *slog.Logger) (*amqpconn.Conn, error) {
	var conn *amqpconn.Conn
	err := c.Tokens.Authenticate(ctx, func(token string) (err error) {
		conn, err = c.openConnection(ctx, node, role, token, logger)
		if err == nil && token != "" {
			go c.sendNewTokens(conn, token, logger)
		}
		return err
	})
	return conn, err
}

func (c *Client) openConnection(ctx context.Context, node *url.URL, role, token string, logger *slog.Logger) (*amqpconn.Conn, error) {
	ctx, stopTimeout, cancel := c.startFirstByteTimeout(ctx, endpoint.FormatHostPort(node))
	defer cancel()
	socket, err := c.dialSocket(ctx, node)
	if err != nil {
		return nil, translateTransportError(ctx, node, err)
	}
	// amqp091-go clears this deadline when the connection is open.
	debuglog.IgnoreError("set the handshake deadline", socket.SetDeadline(time.Now().Add(handshakeTimeout)))
	stopCloseOnCancel := context.AfterFunc(ctx, func() { debuglog.IgnoreError("close the socket", socket.Close()) })
	defer stopCloseOnCancel()

	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName("spillway " + role)
	config := amqp.Config{SASL: c.listSASLMechanisms(token), Vhost: c.Vhost, Heartbeat: heartbeatInterval, Locale: "en_US", Properties: properties}
	conn, err := amqpconn.Open(&firstByteConn{Conn: socket, onFirstByte: stopTimeout}, config, logger)
	if err != nil {
		return nil, c.translateHandshakeError(ctx, node, err)
	}
	conn.User = c.User()
	c.hasConnected.Store(true)
	return conn, nil
}

// translateHandshakeError converts an error of amqpconn.Open to an error for the user.
func (c *Client) translateHandshakeError(ctx context.Context, node *url.URL, err error) error {
	if transportErr, ok := errors.AsType[*amqpconn.TransportError](err); ok {
		return translateTransportError(ctx, node, transportErr.Cause)
	}
	err = brokererr.TranslateLimit(err, c.Vhost, c.User())
	switch {
	case errors.Is(err, brokererr.ErrLimit):
		return err
	case errors.Is(err, amqp.ErrVhost) || brokererr.ReplyCode(err) == amqp.NotAllowed:
		// The handshake fails in the same way for a missing vhost and for a missing permission.
		_, listErr := c.ListQueueDepths(ctx, c.Vhost)
		if errors.Is(listErr, brokererr.ErrNotFound) {
			return listErr
		}
		debuglog.IgnoreError("check that the vhost exists", listErr)
		return c.NewVhostAccessError(c.Login.User)
	case brokererr.ReplyCode(err) == amqp.AccessRefused && c.Tokens != nil:
		return brokererr.Newf(brokererr.ErrLogin, "the broker at %s refused the token; check token_command and the token's scopes", endpoint.FormatHostPort(node))
	case brokererr.ReplyCode(err) == amqp.AccessRefused:
		return brokererr.Newf(brokererr.ErrLogin, "the broker at %s refused the password of user %q; check the user and password in the URL or the context",
			endpoint.FormatHostPort(node), c.Login.User)
	}
	debuglog.IgnoreError("AMQP handshake", err)
	return translateTransportError(ctx, node, errNoAMQPResponse)
}

// translateTransportError converts a TCP or TLS error to an ErrUnreachable, or returns the cause of ctx if ctx has ended.
func translateTransportError(ctx context.Context, node *url.URL, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	host := endpoint.FormatHostPort(node)
	// The TLS alert with which a broker rejects a client certificate does not always arrive.
	if node.Scheme == "amqps" && (amqpconn.IsConnectionClosed(err) || errors.Is(err, errNoAMQPResponse)) {
		return brokererr.Newf(brokererr.ErrUnreachable, "cannot reach the broker at %s: %v; "+
			"set cert_file and key_file to a client certificate that the broker trusts, or check the scheme and the port", host, errNoAMQPResponse)
	}
	return brokererr.NewUnreachable("the broker", host, err, "check that RabbitMQ is running on that host, or set its address with --url")
}

// dialSocket opens a TCP connection to node, with TLS if its scheme is amqps.
func (c *Client) dialSocket(ctx context.Context, node *url.URL) (net.Conn, error) {
	socket, err := c.DialContext(ctx, "tcp", endpoint.FormatHostPort(node))
	if err != nil || node.Scheme != "amqps" {
		return socket, err
	}
	config := cmp.Or(c.TLS, &tls.Config{}).Clone()
	config.ServerName = cmp.Or(config.ServerName, node.Hostname())
	tlsSocket := tls.Client(socket, config)
	handshakeCtx, cancel := context.WithTimeout(ctx, endpoint.ConnectTimeout)
	defer cancel()
	if err := tlsSocket.HandshakeContext(handshakeCtx); err != nil {
		debuglog.IgnoreError("close the socket", socket.Close())
		return nil, err
	}
	return tlsSocket, nil
}

// listSASLMechanisms returns the authentication mechanisms to offer, in order of preference. token is "" for a password login.
func (c *Client) listSASLMechanisms(token string) []amqp.Authentication {
	if token != "" {
		return []amqp.Authentication{&amqp.PlainAuth{Username: c.Login.User, Password: token}}
	}
	plain := &amqp.PlainAuth{Username: c.Login.User, Password: c.Login.Password}
	if c.Login.Password == "" && c.TLS != nil && len(c.TLS.Certificates) > 0 {
		return []amqp.Authentication{&amqp.ExternalAuth{}, plain}
	}
	return []amqp.Authentication{plain}
}
