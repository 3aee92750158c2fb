package amqpsink

import (
	"context"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/routing"
)

func newTestDestination(settings management.Settings) *destination {
	d := &destination{initial: &routing.Destination{Name: "orders", Settings: settings}}
	d.settings.Store(&settings)
	return d
}

func TestCanFitRequiresCurrentMeasurement(t *testing.T) {
	settings := &management.Settings{MaxLength: new(int64(10)), MaxBytes: new(int64(1000))}
	now := time.Now().Add(time.Minute) // This does not expire while the test runs.
	for name, test := range map[string]struct {
		measured capacity
		expected bool
	}{
		"exact fit":           {capacity{settings: settings, freeCount: 1, freeBytes: 100, measuredAt: now}, true},
		"at max-length":       {capacity{settings: settings, freeBytes: 100, measuredAt: now}, false},
		"at max-length-bytes": {capacity{settings: settings, freeCount: 1, freeBytes: 99, measuredAt: now}, false},
		"expired":             {capacity{settings: settings, freeCount: 1, freeBytes: 100}, false},
		"replaced settings":   {capacity{settings: new(*settings), freeCount: 1, freeBytes: 100, measuredAt: now}, false},
	} {
		if actual := test.measured.canFit(settings, 100); actual != test.expected {
			t.Errorf("%s: canFit is %t", name, actual)
		}
	}
}

func TestReserveCapacityLocksOnceAndSubtracts(t *testing.T) {
	d := newTestDestination(management.Settings{MaxBytes: new(int64(1000))})
	d.capacity = capacity{settings: d.settings.Load(), freeBytes: 1000}
	lockCount := 0
	sink := &Sink{LockQueue: func(context.Context, string) error {
		lockCount++
		return nil
	}}
	for range 3 {
		if err := sink.reserveCapacity(t.Context(), d, 300); err != nil {
			t.Fatal(err)
		}
	}
	if lockCount != 1 || d.capacity.freeBytes != 100 {
		t.Errorf("%d locks and %d free bytes, expected 1 and 100", lockCount, d.capacity.freeBytes)
	}
}

func TestSubtractLiveReserveIsBounded(t *testing.T) {
	for publishRate, expected := range map[float64]int64{0: 1000, 1: 900, 40: 800, 5000: 500} {
		d := newTestDestination(management.Settings{})
		d.initial.Info.Stats.PublishSeries.Rate = publishRate
		if actual := subtractLiveReserve(d, 1000, 1); actual != expected {
			t.Errorf("publish rate %v: %d, expected %d", publishRate, actual, expected)
		}
	}
}

func TestSumPrefetchRequiresEveryConsumerToBeLimited(t *testing.T) {
	limited, unlimited := management.Consumer{AckRequired: true, Prefetch: 10}, management.Consumer{AckRequired: true}
	for name, test := range map[string]struct {
		consumers     []management.Consumer
		consumerCount int
		expectedSum   int64
		isBounded     bool
	}{
		"outdated list": {[]management.Consumer{limited}, 0, 0, true},
		"limited":       {[]management.Consumer{limited, limited}, 2, 20, true},
		"unlimited":     {[]management.Consumer{limited, unlimited}, 2, 10, false},
		"not listed":    {[]management.Consumer{limited}, 2, 10, false},
	} {
		if sum, isBounded := sumPrefetch(test.consumers, test.consumerCount); sum != test.expectedSum || isBounded != test.isBounded {
			t.Errorf("%s: sum %d, bounded %t", name, sum, isBounded)
		}
	}
}
