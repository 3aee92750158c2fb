package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	amqp10 "github.com/Azure/go-amqp"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// sampleCreditBatch is the number of messages requested at once, which bounds the memory of a sample.
	sampleCreditBatch = 16
	// sampleIdleTimeout ends a sample when the queue has fewer ready messages than were requested.
	sampleIdleTimeout = 2 * time.Second
)

// AMQP10Sample describes the first messages of a queue as an AMQP 1.0 consumer receives them.
type AMQP10Sample struct {
	// MessageCount is the number of messages read.
	MessageCount int
	// AffectedCount is the number of those that a move over AMQP 0-9-1 would change.
	AffectedCount int
	// Fields lists the sorted names of the fields that such a move would drop or change.
	Fields []string
}

// SampleAMQP10Fields reads the first count messages of queue over AMQP 1.0 and requeues them in order.
// It requires RabbitMQ 4. With an error, the sample covers the messages read before it.
//
// It has the side effects of a scan, and cannot save a message at its delivery limit. On a quorum queue,
// the caller must therefore first scan the queue over AMQP 0-9-1, check that each message read is below its delivery
// limit, and pass the number of messages that the scan requeued as count, which preserves their order.
func (c *Client) SampleAMQP10Fields(ctx context.Context, queue string, count int) (AMQP10Sample, error) {
	if count == 0 {
		return AMQP10Sample{}, nil
	}
	sample, err := c.sampleAMQP10Fields(ctx, queue, count)
	remoteErr, isRemote := errors.AsType[*amqp10.Error](err)
	if isRemote && remoteErr.Condition == amqp10.ErrCondInternalError {
		// The description is an Erlang stack trace, as when RabbitMQ 4.2 cannot convert a decimal header.
		err = fmt.Errorf("the broker reported %s; see its log", remoteErr.Condition)
	}
	if err != nil {
		return sample, fmt.Errorf("cannot read queue %q over AMQP 1.0: %w", queue, err)
	}
	return sample, nil
}

func (c *Client) sampleAMQP10Fields(ctx context.Context, queue string, count int) (AMQP10Sample, error) {
	setupCtx, cancelSetup := context.WithTimeout(ctx, endpoint.ReplyTimeout)
	defer cancelSetup()
	conn, err := c.dialAMQP10(setupCtx)
	if err != nil {
		slog.Debug("AMQP 1.0 connection failed", "vhost", c.Vhost, "error", err)
		return AMQP10Sample{}, err
	}
	slog.Debug("AMQP 1.0 connection opened", "vhost", c.Vhost)
	defer func() {
		debuglog.IgnoreError("close the AMQP 1.0 connection", conn.Close())
		slog.Debug("AMQP 1.0 connection closed", "vhost", c.Vhost)
	}()
	session, err := conn.NewSession(setupCtx, nil)
	if err != nil {
		return AMQP10Sample{}, err
	}
	address := "/queues/" + strings.ReplaceAll(url.QueryEscape(queue), "+", "%20")
	const manualCredit = -1
	receiver, err := session.NewReceiver(setupCtx, address, &amqp10.ReceiverOptions{Credit: manualCredit})
	if err != nil {
		return AMQP10Sample{}, err
	}
	sample, err := receiveSample(ctx, receiver, count)
	// Detaching the link requeues its unsettled messages in order.
	closeCtx, cancelClose := context.WithTimeout(context.WithoutCancel(ctx), endpoint.ReplyTimeout)
	defer cancelClose()
	closeErr := receiver.Close(closeCtx)
	if err != nil {
		return sample, err
	}
	return sample, closeErr
}

func receiveSample(ctx context.Context, receiver *amqp10.Receiver, count int) (AMQP10Sample, error) {
	var sample AMQP10Sample
	for sample.MessageCount < count {
		if sample.MessageCount%sampleCreditBatch == 0 {
			if err := receiver.IssueCredit(uint32(min(sampleCreditBatch, count-sample.MessageCount))); err != nil {
				return sample, err
			}
		}
		receiveCtx, cancel := context.WithTimeout(ctx, sampleIdleTimeout)
		received, err := receiver.Receive(receiveCtx, nil)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			break
		}
		if err != nil {
			return sample, err
		}
		sample.addMessage(listAMQP10OnlyFields(received))
	}
	return sample, nil
}

func (s *AMQP10Sample) addMessage(fields []string) {
	s.MessageCount++
	if len(fields) == 0 {
		return
	}
	s.AffectedCount++
	s.Fields = append(s.Fields, fields...)
	slices.Sort(s.Fields)
	s.Fields = slices.Compact(s.Fields)
}

// dialAMQP10 connects to the node that accepted the last AMQP 0-9-1 connection, with the same credentials.
func (c *Client) dialAMQP10(ctx context.Context) (*amqp10.Conn, error) {
	if len(c.AMQP) == 0 {
		return nil, errors.New("no AMQP address is configured; set one with --url")
	}
	var conn *amqp10.Conn
	err := c.Tokens.Authenticate(ctx, func(token string) (err error) {
		conn, err = c.openAMQP10Connection(ctx, token)
		return err
	})
	return conn, err
}

// openAMQP10Connection logs in with token, or with the password or the certificate if token is "".
func (c *Client) openAMQP10Connection(ctx context.Context, token string) (*amqp10.Conn, error) {
	socket, err := c.dialSocket(ctx, c.AMQP[c.amqpNodeIndex.Load()])
	if err != nil {
		return nil, err
	}
	mechanism := amqp10.SASLTypePlain(c.Login.User, cmp.Or(token, c.Login.Password))
	if c.listSASLMechanisms(token)[0].Mechanism() == "EXTERNAL" {
		mechanism = amqp10.SASLTypeExternal("")
	}
	conn, err := amqp10.NewConn(ctx, socket, &amqp10.ConnOptions{HostName: "vhost:" + c.Vhost, SASLType: mechanism, ContainerID: "spillway sample"})
	if err != nil {
		debuglog.IgnoreError("close the socket", socket.Close())
	}
	return conn, err
}
