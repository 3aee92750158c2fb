package amqpconn

import (
	"log/slog"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// TransportError is a TCP or TLS error during the AMQP handshake.
type TransportError struct{ Cause error }

func (e *TransportError) Error() string { return e.Cause.Error() }
func (e *TransportError) Unwrap() error { return e.Cause }

// Open performs the AMQP handshake on socket, and logs the opening and the closing of the connection to logger.
// On failure it closes socket, and returns a *TransportError or the error of amqp091-go.
func Open(socket net.Conn, config amqp.Config, logger *slog.Logger) (*Conn, error) {
	buffered := newBufferedConn(socket)
	startedAt := time.Now()
	connection, err := amqp.Open(buffered, config)
	if err != nil {
		cause := buffered.transportError()
		debuglog.IgnoreError("close the socket", buffered.Close())
		if cause != nil {
			return nil, &TransportError{Cause: cause}
		}
		return nil, err
	}
	// amqp091-go negotiated an unlimited frame size, which must apply only to the frames that it reads.
	connection.Config.FrameSize = buffered.frameReader.FrameMax()
	conn := &Conn{Connection: connection, socket: buffered, handshakeDuration: time.Since(startedAt)}
	logger.Debug("AMQP connection opened")
	go logClose(logger, connection.NotifyClose(make(chan *amqp.Error, 1)))
	go conn.trackBlockedReason(connection.NotifyBlocked(make(chan amqp.Blocking, 4)))
	return conn, nil
}

func logClose(logger *slog.Logger, closed <-chan *amqp.Error) {
	reason := <-closed
	if reason == nil {
		logger.Debug("AMQP connection closed")
		return
	}
	logger.Debug("AMQP connection closed", "code", reason.Code, "by_broker", reason.Server, "reason", reason.Reason)
}

func (c *Conn) trackBlockedReason(notifications <-chan amqp.Blocking) {
	for notification := range notifications {
		if notification.Active {
			c.blockedReason.Store(&notification.Reason)
		} else {
			c.blockedReason.Store(nil)
		}
	}
}
