package prefetch

import (
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// acknowledger wraps the channel's acknowledgement methods, so that acks can be deferred during a prefetch change.
type acknowledger struct {
	ch *amqp.Channel

	mu sync.Mutex
	// pendingDeliveries lists the deliveries that the application has not acked or rejected, in tag order.
	pendingDeliveries []delivery
	// window counts the deliveries of the current consumer that are unacked on the broker.
	window       int
	isPaused     bool
	deferredAcks []deferredAck
}

type delivery struct {
	tag     uint64
	current bool
}

type deferredAck struct {
	send        func() error
	windowCount int
}

// resetWindow starts the window count for a new consumer.
func (a *acknowledger) resetWindow() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.window = 0
	for i := range a.pendingDeliveries {
		a.pendingDeliveries[i].current = false
	}
	for i := range a.deferredAcks {
		a.deferredAcks[i].windowCount = 0
	}
}

func (a *acknowledger) findDelivery(tag uint64) (int, bool) {
	return slices.BinarySearchFunc(a.pendingDeliveries, tag, func(d delivery, tag uint64) int { return int(int64(d.tag - tag)) })
}

func (a *acknowledger) trackDelivery(tag uint64, current bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i, _ := a.findDelivery(tag)
	a.pendingDeliveries = slices.Insert(a.pendingDeliveries, i, delivery{tag, current})
	if current {
		a.window++
	}
}

func (a *acknowledger) countDeliveries() (pendingCount, windowCount int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.pendingDeliveries), a.window
}

func (a *acknowledger) acknowledgeTag(tag uint64, multiple bool, send func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	to, found := a.findDelivery(tag)
	from := to
	if found {
		to++
	}
	if multiple {
		from = 0
	}
	s := deferredAck{send: send}
	for _, d := range a.pendingDeliveries[from:to] {
		if d.current {
			s.windowCount++
		}
	}
	// Acked deliveries are usually near the start, so shifting the prefix copies fewer elements.
	copy(a.pendingDeliveries[to-from:], a.pendingDeliveries[:from])
	a.pendingDeliveries = a.pendingDeliveries[to-from:]
	if a.isPaused {
		a.deferredAcks = append(a.deferredAcks, s)
		return nil
	}
	a.window -= s.windowCount
	return send()
}

func (a *acknowledger) pauseAcks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isPaused = true
}

func (a *acknowledger) resumeAcks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.deferredAcks {
		a.window -= s.windowCount
		logIgnoredError("send deferred ack", s.send()) // fails only if the channel is closed, which ends the subscription
	}
	a.isPaused, a.deferredAcks = false, nil
}

func (a *acknowledger) Ack(tag uint64, multiple bool) error {
	return a.acknowledgeTag(tag, multiple, func() error { return a.ch.Ack(tag, multiple) })
}

func (a *acknowledger) Nack(tag uint64, multiple, requeue bool) error {
	return a.acknowledgeTag(tag, multiple, func() error { return a.ch.Nack(tag, multiple, requeue) })
}

func (a *acknowledger) Reject(tag uint64, requeue bool) error {
	return a.acknowledgeTag(tag, false, func() error { return a.ch.Reject(tag, requeue) })
}
