package move_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

var errInjected = errors.New("injected failure")

// fakeBroker is an in-memory source queue and destination. It fails call number failingCall of failingMethod.
type fakeBroker struct {
	mu                  sync.Mutex
	source, destination []int
	callCount           int
	failingCall         int
	failingMethod       string
	hasFailed           bool
	// failsAfterEffect makes the failing call take effect before it returns its error, as when only the reply is lost.
	failsAfterEffect bool
	// cancel replaces the error of the failing call, if it is set.
	cancel func()
	// republishes makes Retain publish a copy to the tail of the source.
	republishes  bool
	hasConsumers bool
	openCount    int
	// unreleasedCount is the number of deliveries on which Release has not been called.
	unreleasedCount int
}

func newFakeBroker() *fakeBroker {
	broker := &fakeBroker{}
	for id := range messageCount {
		broker.source = append(broker.source, id)
	}
	return broker
}

// recordCall counts one call of method, and runs effect unless the call fails before it.
func (b *fakeBroker) recordCall(method string, effect func()) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if method == b.failingMethod {
		b.callCount++
	}
	isFailing := method == b.failingMethod && b.callCount == b.failingCall
	b.hasFailed = b.hasFailed || isFailing
	if isFailing && b.cancel != nil {
		b.cancel()
		isFailing = false
	}
	if effect != nil && (!isFailing || b.failsAfterEffect) {
		effect()
	}
	if isFailing {
		return errInjected
	}
	return nil
}

type fakeSource struct{ *fakeBroker }

func (fakeSource) Name() string { return "source" }

func (s fakeSource) Open(context.Context, func(error)) (move.Reader, error) {
	if err := s.recordCall("Source.Open", nil); err != nil {
		return nil, err
	}
	s.openCount++
	return &fakeReader{fakeBroker: s.fakeBroker, initialCount: len(s.source)}, nil
}

type fakeReader struct {
	*fakeBroker
	initialCount int
	unacked      []*fakeDelivery
}

type fakeDelivery struct {
	broker  *fakeBroker
	id      int
	message message.Message
}

func (d *fakeDelivery) Load() (*message.Message, error) {
	return &d.message, d.broker.recordCall("Delivery.Load", nil)
}
func (d *fakeDelivery) Unload() bool  { return false }
func (d *fakeDelivery) BodySize() int { return 0 }

func (d *fakeDelivery) Release() {
	d.broker.mu.Lock()
	defer d.broker.mu.Unlock()
	d.broker.unreleasedCount--
}

func (r *fakeReader) InitialCount() int64 { return int64(r.initialCount) }
func (r *fakeReader) HasConsumers() bool  { return r.hasConsumers }
func (r *fakeReader) PendingCount() int   { return 0 }

const fakeBatchSize = 4

func (r *fakeReader) Fetch(_ context.Context, demand move.Demand) (batch []move.Delivery, err error) {
	err = r.recordCall("Reader.Fetch", func() {
		count := min(demand.MaxCount, fakeBatchSize, len(r.source))
		for _, id := range r.source[:count] {
			d := &fakeDelivery{broker: r.fakeBroker, id: id}
			d.message.MessageId = strconv.Itoa(id)
			r.unacked, batch = append(r.unacked, d), append(batch, d)
		}
		r.source = r.source[count:]
		r.unreleasedCount += count
	})
	if len(batch) == 0 {
		time.Sleep(time.Millisecond)
	}
	return batch, err
}

func (r *fakeReader) Ack(deliveries []move.Delivery) error {
	return r.recordCall("Reader.Ack", func() {
		r.unacked = slices.DeleteFunc(r.unacked, func(d *fakeDelivery) bool { return slices.Contains(deliveries, move.Delivery(d)) })
	})
}

func (r *fakeReader) Retain(_ context.Context, delivery move.Delivery, _ bool) (move.Confirmation, error) {
	if err := r.recordCall("Reader.Retain", nil); err != nil || !r.republishes {
		return nil, err
	}
	return fakeConfirmation{r.fakeBroker, &r.source, delivery.(*fakeDelivery).id}, nil
}

func (r *fakeReader) Close() (move.ReadSummary, error) {
	var requeued []int
	for _, d := range r.unacked {
		requeued = append(requeued, d.id)
	}
	r.source = append(requeued, r.source...) // A broker requeues even if the connection is lost.
	if err := r.recordCall("Reader.Close", nil); err != nil {
		return move.ReadSummary{}, err
	}
	return move.ReadSummary{RemainingCount: new(int64(len(r.source))), IsVerified: true}, nil
}

type fakeSink struct {
	move.NoSink
	*fakeBroker
}

func (s fakeSink) Open(context.Context) error { return s.recordCall("Sink.Open", nil) }

func (s fakeSink) Send(_ context.Context, msg *message.Message, _ routing.Route) (move.Confirmation, error) {
	if err := s.recordCall("Sink.Send", nil); err != nil {
		return nil, err
	}
	return fakeConfirmation{s.fakeBroker, &s.destination, parseID(msg)}, nil
}

// fakeConfirmation stores its message only in Wait, so an ack that precedes a successful Wait loses the message.
type fakeConfirmation struct {
	broker *fakeBroker
	queue  *[]int
	id     int
}

func (fakeConfirmation) IsDone() bool { return true }

func (c fakeConfirmation) Wait() error {
	return c.broker.recordCall("Confirmation.Wait", func() { *c.queue = append(*c.queue, c.id) })
}

type fakeThrottle struct {
	*fakeBroker
	rate float64
}

func (t fakeThrottle) Watch(context.Context, func(error)) (func(), error) {
	return func() {}, t.recordCall("Throttle.Watch", nil)
}

func (t fakeThrottle) Wait(context.Context, *routing.Destination) error {
	return t.recordCall("Throttle.Wait", nil)
}
func (t fakeThrottle) Rate() float64 { return t.rate }

type fakeLedger struct {
	*fakeBroker
	entryCount int64
}

func (l *fakeLedger) Add(_, _ string, _, _ []byte, _, _ string) { l.entryCount++ }
func (l *fakeLedger) Flush() error                              { return l.recordCall("Ledger.Flush", nil) }

func parseID(msg *message.Message) int {
	id, _ := strconv.Atoi(msg.MessageId)
	return id
}

// newSelector selects the messages whose ID is a multiple of divisor.
func (b *fakeBroker) newSelector(divisor int) move.Selector {
	return func(_ context.Context, msg *message.Message) (move.Decision, error) {
		return move.Decision{IsSelected: parseID(msg)%divisor == 0}, b.recordCall("Selector", nil)
	}
}

func (b *fakeBroker) newMove(divisor int) *move.Move {
	return &move.Move{Source: fakeSource{b}, Select: b.newSelector(divisor), Sink: fakeSink{fakeBroker: b},
		Throttle: fakeThrottle{fakeBroker: b}, Control: &move.Control{}, Ledger: &fakeLedger{fakeBroker: b}}
}
