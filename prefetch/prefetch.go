// Package prefetch lets `spillway prefetch` change a Go consumer's prefetch while it runs.
//
// A broker cannot change a consumer's prefetch; the consumer must subscribe again. A Subscription does that without interrupting its
// Go channel of deliveries. The only dependency of this package is amqp091-go.
//
// The consumer's user needs configure, write and read on names that start with "spillway.control".
package prefetch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Exchange is the direct exchange for requests. The routing key is the queue name.
const Exchange = "spillway.control"

// Marker is the consumer argument that tells Spillway that a consumer accepts requests. Its value is the range, such as "1-1000".
const Marker = "x-spillway-prefetch"

// Request is the JSON body of a request. A request is ignored unless it has a user_id property, which the broker validates.
type Request struct {
	Version  int `json:"v"`
	Prefetch int `json:"prefetch"`
	// LeaseMillis, if above 0, is the duration of the change. The consumer runs the timer, so it reverts even if the sender has exited.
	LeaseMillis int64 `json:"lease_ms,omitempty"`
	// CancelFirst cancels the old consumer before it starts the new one. It is for a classic queue with a single active consumer: when
	// RabbitMQ 3 activates a standby, the next published message is delivered out of order or crashes the queue.
	CancelFirst bool `json:"cancel_first,omitempty"`
}

const (
	requestVersion     = 1
	defaultMaxPrefetch = 1000
	// protocolMaxPrefetch is the limit of the 16-bit prefetch-count field of basic.qos.
	protocolMaxPrefetch = 65535
	// defaultAckTimeout is the default of Options.Settle.
	defaultAckTimeout = 3 * time.Second
	// idlePollInterval is short, because acks are deferred until the consumer is idle.
	idlePollInterval = 2 * time.Millisecond
	// idleThreshold is the time without a delivery after which none is assumed to be in transit.
	idleThreshold = 200 * time.Millisecond
)

// Options configure a Subscription.
type Options struct {
	// Initial is the prefetch to start with. As in basic.qos, 0 is unlimited.
	Initial int
	// Min and Max clamp the requested prefetch. They default to 1 and 1,000. Initial is always allowed.
	Min, Max int
	// Users, if not empty, lists the broker users whose requests are accepted.
	Users []string
	// Args are the consumer's arguments.
	Args amqp.Table
	// Settle is the maximum time that a change waits for the application to ack its pending deliveries. The default is 3 s. If a single
	// active consumer has standbys, set it above the processing time of a full prefetch window.
	Settle time.Duration
	// OnChange, if set, is called after each change. user is the requester, or "" when a lease expires.
	OnChange func(prefetch int, user string)
}

// Subscription consumes one queue on a dedicated AMQP channel.
type Subscription struct {
	opts        Options
	queue       string
	ch, control *amqp.Channel
	out         chan amqp.Delivery
	acks        *acknowledger
	closed      chan *amqp.Error

	tag         string
	in          <-chan amqp.Delivery
	prefetch    int
	cancelFirst bool
	// buffered is keyed by delivery tag. Tags are per channel, so they give the order even while two consumers overlap.
	buffered         map[uint64]amqp.Delivery
	next             uint64
	lastDeliveryTime time.Time
}

// Consume subscribes to a queue, with manual acks.
func Consume(conn *amqp.Connection, queue string, opts Options) (_ *Subscription, err error) {
	opts.Min = max(opts.Min, 1)
	if opts.Max == 0 {
		opts.Max = max(defaultMaxPrefetch, opts.Min)
	}
	if opts.Settle == 0 {
		opts.Settle = defaultAckTimeout
	}
	if opts.Initial < 0 || opts.Min > opts.Max || max(opts.Max, opts.Initial) > protocolMaxPrefetch {
		return nil, errors.New("prefetch: Min must not be above Max, and every value must be from 0 to 65535")
	}
	s := &Subscription{opts: opts, queue: queue, out: make(chan amqp.Delivery), buffered: map[uint64]amqp.Delivery{}, next: 1}
	defer func() {
		if err != nil {
			err = fmt.Errorf("prefetch: %w", err)
			logIgnoredError("close subscription", s.Close())
		}
	}()
	s.control, err = conn.Channel()
	if err != nil {
		return nil, err
	}
	requests, err := consumeRequests(s.control, queue)
	if err != nil {
		return nil, err
	}
	s.ch, err = conn.Channel()
	if err != nil {
		return nil, err
	}
	s.acks, s.closed = &acknowledger{ch: s.ch}, s.ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := s.startConsumer(opts.Initial); err != nil {
		return nil, err
	}
	go s.runEventLoop(requests)
	return s, nil
}

func consumeRequests(ch *amqp.Channel, queue string) (<-chan amqp.Delivery, error) {
	name := Exchange + "." + rand.Text()
	if err := ch.ExchangeDeclare(Exchange, "direct", true, false, false, false, nil); err != nil {
		return nil, err
	}
	if _, err := ch.QueueDeclare(name, false, true, true, false, amqp.Table{"x-queue-type": "classic"}); err != nil {
		return nil, err
	}
	if err := ch.QueueBind(name, queue, Exchange, false, nil); err != nil {
		return nil, err
	}
	return ch.Consume(name, "", true, false, false, false, nil)
}

// Deliveries returns the channel of messages, which stays the same across prefetch changes. It is closed after Close, when the
// connection closes, or when the broker cancels the consumer.
func (s *Subscription) Deliveries() <-chan amqp.Delivery { return s.out }

// Close ends the subscription. The broker requeues the unacked messages.
func (s *Subscription) Close() (err error) {
	if s.acks != nil {
		s.acks.resumeAcks()
	}
	for _, ch := range []*amqp.Channel{s.control, s.ch} {
		if ch != nil {
			err = errors.Join(err, ch.Close())
		}
	}
	return err
}

func (s *Subscription) startConsumer(prefetch int) (err error) {
	if err := s.ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	args := amqp.Table{Marker: fmt.Sprintf("%d-%d", s.opts.Min, s.opts.Max)}
	maps.Copy(args, s.opts.Args)
	s.tag, s.prefetch = "ctag-"+rand.Text(), prefetch
	s.acks.resetWindow()
	s.in, err = s.ch.Consume(s.queue, s.tag, false, false, false, false, args)
	return err
}

// logIgnoredError writes a debug line for err, unless it is nil.
func logIgnoredError(operation string, err error) {
	if err != nil {
		slog.Debug("prefetch: ignored error", "operation", operation, "error", err)
	}
}
