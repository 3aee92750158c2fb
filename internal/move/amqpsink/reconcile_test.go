package amqpsink

import (
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

func TestClassifyUnaccounted(t *testing.T) {
	const unaccountedCount = 10
	limited := management.Settings{MaxLength: new(int64(100))}
	for name, test := range map[string]struct {
		settings                                   management.Settings
		deliveredCount, delayedCount, publishCount int64
		hasConsumers, lacksHistory                 bool
		expected                                   reconciliation
		expectedMissingCount                       int64
	}{
		"delivered or delayed":       {deliveredCount: 6, delayedCount: 4, expected: accounted},
		"other publishers":           {deliveredCount: 10, publishCount: 11, expected: indeterminate},
		"purged":                     {expected: shortfall, expectedMissingCount: 10},
		"message-ttl":                {settings: management.Settings{TTL: new(time.Hour)}, expected: indeterminate},
		"no statistics":              {lacksHistory: true, expected: indeterminate},
		"consumers, no length limit": {deliveredCount: 3, expected: indeterminate},
		"consumers and max-length":   {settings: limited, deliveredCount: 3, expected: shortfall, expectedMissingCount: 7},
		"consumers with no counter":  {settings: limited, hasConsumers: true, expected: shortfall, expectedMissingCount: unknownMissingCount},
	} {
		d := newTestDestination(test.settings)
		d.sentCount.Store(unaccountedCount)
		d.reconciler.hasConsumers = test.hasConsumers
		var stats management.Queue
		stats.Stats.Deliver, stats.Stats.Publish, stats.Delayed.Value = test.deliveredCount, test.publishCount, test.delayedCount
		actual, missingCount := d.classifyUnaccounted(unaccountedCount, stats, !test.lacksHistory)
		if actual != test.expected || missingCount != test.expectedMissingCount {
			t.Errorf("%s: %s with %d missing, expected %s with %d", name, actual, missingCount, test.expected, test.expectedMissingCount)
		}
	}
}
