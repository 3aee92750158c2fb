package consumers

import (
	"strconv"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

func newConsumers(connections ...string) []management.Consumer {
	consumers := make([]management.Consumer, len(connections))
	for i, connection := range connections {
		consumers[i].Tag, consumers[i].AckRequired, consumers[i].Channel.Connection = strconv.Itoa(i), true, connection
	}
	return consumers
}

func TestHasInstanceCount(t *testing.T) {
	const target, consumersPerInstance = 2, 2
	for _, test := range []struct {
		connections []string
		expected    bool
	}{
		{[]string{"a", "b"}, true},
		{[]string{"a", "a", "", ""}, true},
		{[]string{"a", "a", ""}, false},
		{[]string{"a", "a"}, false},
	} {
		if hasInstanceCount(newConsumers(test.connections...), target, consumersPerInstance) != test.expected {
			t.Errorf("connections %q: expected %v", test.connections, test.expected)
		}
	}
}

func TestParsePrefetchCount(t *testing.T) {
	const rejected = -1
	for value, expected := range map[string]int64{"unlimited": 0, "0": 0, "65535": 65535, "65536": rejected, "-2": rejected, "1.5": rejected} {
		options := prefetchOptions{count: rejected}
		err := options.parseCount(value)
		if options.count != expected || (err != nil) != (expected == rejected) {
			t.Errorf("%q: count %d and error %v, expected %d", value, options.count, err, expected)
		}
	}
}

func TestRateAfterChangeExcludesEarlySamples(t *testing.T) {
	changeTime := time.Unix(1000, 0)
	var points []diagnose.Point
	for i, rate := range []float64{1, 10, 21} {
		points = append(points, diagnose.Point{At: changeTime.Add(time.Duration(i+1) * 5 * time.Second), Out: rate})
	}
	if computeRateAfter(points[:2], changeTime) != nil {
		t.Error("a sample from 5 s after the change was used")
	}
	rate := computeRateAfter(points, changeTime)
	if rate == nil || *rate != 15.5 {
		t.Errorf("rate %v, expected 15.5", rate)
	}
}

func TestUnlistedPrefetchIsVerifiedByUnackedCount(t *testing.T) {
	for _, test := range []struct {
		ready, unacked int64
		expected       bool
	}{{100, 50, true}, {100, 46, true}, {100, 44, false}, {100, 51, false}, {0, 50, false}} {
		sample := consumerSample{consumers: newConsumers("a")}
		sample.queue.Ready.Value, sample.queue.Unacked.Value = test.ready, test.unacked
		verifier := prefetchVerifier{requested: 50, majorVersion: 4, verified: map[[2]string]bool{}}
		if verifier.verifyConsumer(sample, sample.consumers[0]) != test.expected {
			t.Errorf("unexpected result for %+v", test)
		}
	}
}
