package jobcontrol

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
)

const (
	// exchangeCheckInterval is the longest delay before a job detects a stop during a resource alarm.
	exchangeCheckInterval = time.Second
	// replyDialTimeout bounds the dial for a reply. The sender waits no longer than replyTimeout.
	replyDialTimeout = replyTimeout
)

// Listener applies commands to one job. It calls its callbacks from its own goroutine.
type Listener struct {
	Client  *broker.Client
	JobID   string
	Control *move.Control
	// StopJob cancels the job.
	StopJob func(reason string)
	// OnPauseChange is called after a Pause or a Resume has been applied.
	OnPauseChange func(command Command, sender string)

	isReleasing atomic.Bool
}

// Subscribe receives commands through queueName until channel closes. If that cannot be set up, the job runs without remote control.
func (l *Listener) Subscribe(conn *amqpconn.Conn, channel *amqp.Channel, queueName string) {
	deliveries, err := l.consumeCommands(channel, queueName)
	if err != nil {
		debuglog.IgnoreError("subscribe to job control commands", err)
		return
	}
	l.isReleasing.Store(false)
	go l.runReceiveLoop(conn, channel, deliveries)
}

// PrepareForRelease must be called before the queue is deleted. That also deletes the auto-delete exchange, which is then not a Stop.
func (l *Listener) PrepareForRelease() { l.isReleasing.Store(true) }

func (l *Listener) consumeCommands(channel *amqp.Channel, queueName string) (<-chan amqp.Delivery, error) {
	exchange := buildExchangeName(l.JobID)
	if err := channel.ExchangeDeclare(exchange, amqp.ExchangeFanout, false, true, false, false, nil); err != nil {
		return nil, err
	}
	if err := channel.QueueBind(queueName, "", exchange, false, nil); err != nil {
		return nil, err
	}
	return channel.Consume(queueName, exchange, true, false, false, false, nil)
}

func (l *Listener) runReceiveLoop(conn *amqpconn.Conn, channel *amqp.Channel, deliveries <-chan amqp.Delivery) {
	ticker := time.NewTicker(exchangeCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case delivery, isOpen := <-deliveries:
			if !isOpen {
				return
			}
			l.handleCommand(&delivery)
		case <-ticker.C:
			l.stopIfExchangeDeleted(conn, channel)
		}
	}
}

// stopIfExchangeDeleted treats deletion of the exchange as a Stop, because a resource alarm blocks every publish.
// It uses the listener's own channel, so that the job's calls on the utility channel do not wait for it.
func (l *Listener) stopIfExchangeDeleted(conn *amqpconn.Conn, channel *amqp.Channel) {
	defer conn.StartReplyTimer().Stop()
	err := checkExchangeExists(channel, l.JobID)
	if brokererr.ReplyCode(err) == amqp.NotFound && !l.isReleasing.Load() {
		l.StopJob("stopped by `spillway jobs stop`")
		return
	}
	debuglog.IgnoreError("check the job control exchange", err)
}

func (l *Listener) handleCommand(delivery *amqp.Delivery) {
	command, sender := Command(delivery.Type), string(delivery.Body)
	if command == Pause || command == Resume {
		l.Control.Pause(command == Pause)
		l.OnPauseChange(command, sender)
	}
	debuglog.IgnoreError("reply to a job control command", l.publishProgress(delivery.ReplyTo))
	if command == Stop { // after the reply, because the process may exit
		l.StopJob("stopped by " + sender)
	}
}

// publishProgress uses a new connection. If the job's own connection published, a resource alarm would block its acks.
func (l *Listener) publishProgress(exchange string) error {
	ctx, cancel := context.WithTimeout(context.Background(), replyDialTimeout)
	defer cancel()
	conn, err := l.Client.Dial(ctx, "reply")
	if err != nil {
		return err
	}
	defer conn.Close()
	body, err := json.Marshal(l.Control.Progress())
	if err != nil {
		return err
	}
	return conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		return channel.Publish(exchange, "", false, false, amqp.Publishing{CorrelationId: l.JobID, Body: body})
	})
}
