package ratecontrol

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/message"
)

var startTime = time.Unix(1_000_000, 0)

func timeOfReview(index int) time.Time { return startTime.Add(time.Duration(index) * reviewInterval) }

func TestFailureHistoryRequiresCountAndRatio(t *testing.T) {
	for _, c := range []struct {
		sentCount, failedCount int64
		expected               bool
	}{{9, 9, false}, {50, 10, true}, {51, 10, false}, {1000, 200, true}} {
		var history failureHistory
		history.addSample(counterSample{startTime, c.sentCount, c.failedCount})
		if actual := history.exceedsThreshold(); actual != c.expected {
			t.Errorf("%d of %d: exceedsThreshold = %t", c.failedCount, c.sentCount, actual)
		}
	}
}

func TestFailureHistoryDetectsALateFailureWithinOneSecond(t *testing.T) {
	var history failureHistory
	for index := range 505 {
		history.addSample(counterSample{timeOfReview(index), 100 * int64(index), 100 * int64(max(0, index-500))})
		if actual := history.exceedsThreshold(); actual != (index == 504) {
			t.Fatalf("review %d: exceedsThreshold = %t", index, actual)
		}
	}
}

func TestFailureCounterCountsDistinctMessages(t *testing.T) {
	counter := newFailureCounter("own")
	deliver := func(actionID, messageID string, deathCount int64) {
		counter.addDelivery(amqp.Delivery{MessageId: messageID, Headers: amqp.Table{message.ActionHeader: actionID,
			"x-death": []any{amqp.Table{"reason": "rejected", "count": deathCount}}}})
	}
	deliver("own", "a", 1)
	deliver("own", "a", 2) // a retry
	deliver("own", "", 1)
	deliver("own", "", 1) // another message with the same content
	deliver("other", "b", 1)
	if failedCount, foreignCount := counter.readCounts(); failedCount != 3 || foreignCount != 1 {
		t.Errorf("%d failed and %d foreign, expected 3 and 1", failedCount, foreignCount)
	}
}

type replayScenario struct {
	limit, backgroundPerReview, burstSize int64
	fails, isRepublished, lacksCounters   bool
}

// simulateReplay sends messages until the estimator attributes a failure, or for 1000 reviews.
func simulateReplay(c replayScenario) (failedCount, sentCount int64) {
	const sendsPerReview, statisticsLagReviews = 20, 25
	estimator := newFailureEstimator(startTime, 0)
	var failedCounts []int64
	for index := 0; index < 1000 && estimator.failedCount == 0; index++ {
		if !estimator.isPaused() {
			sentCount = min(c.limit, sentCount+sendsPerReview)
		}
		failedCounts = append(failedCounts, 0)
		if c.fails {
			failedCounts[index] = sentCount
		}
		sample := depthSample{at: timeOfReview(index + 1), sentCount: sentCount,
			growth: failedCounts[index] + c.backgroundPerReview*int64(index+1) + c.burstSize*int64(index/12)}
		if index >= statisticsLagReviews && !c.lacksCounters {
			sample.hasCounters, sample.rejectedCount = true, failedCounts[index-statisticsLagReviews]
		}
		if c.isRepublished {
			sample.publishedCount, sample.rejectedCount = sample.rejectedCount, 0
		}
		estimator.addSample(sample, sentCount == c.limit)
	}
	return estimator.failedCount, sentCount
}

func TestEstimatorAttributesGrowth(t *testing.T) {
	for name, c := range map[string]replayScenario{
		"rejects":                      {limit: 665, fails: true},
		"republishes":                  {limit: 665, fails: true, isRepublished: true},
		"no statistics":                {limit: 665, fails: true, lacksCounters: true},
		"rejects beside other traffic": {limit: 665, fails: true, backgroundPerReview: 2},
		"canary":                       {limit: 1, fails: true},
		"other traffic":                {limit: 665, backgroundPerReview: 10},
		"canary beside other traffic":  {limit: 5, backgroundPerReview: 10},
		"other queue's bursts":         {limit: 665, burstSize: 60},
	} {
		t.Run(name, func(t *testing.T) {
			failedCount, sentCount := simulateReplay(c)
			if c.fails && (failedCount == 0 || sentCount >= 250) || !c.fails && (failedCount > 0 || sentCount != c.limit) {
				t.Errorf("%d failures attributed after %d sends", failedCount, sentCount)
			}
		})
	}
}

func TestResultWaitDuration(t *testing.T) {
	for name, c := range map[string]struct {
		// A consumer settles one of five messages in each period, in reviews.
		period              int64
		fails, hidesUnacked bool
		expected            time.Duration
	}{
		"fast and healthy":           {period: 1, expected: minResultWait},
		"slow and healthy":           {period: 10, expected: 2200 * time.Millisecond},
		"slow and failing":           {period: 10, fails: true, expected: 10200 * time.Millisecond},
		"failing, unacked not known": {period: 4, fails: true, hidesUnacked: true, expected: 4*time.Second + nextFailureTimeout},
		"hung":                       {period: 1000, expected: resultTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			buildSample := func(index int) resultSample {
				settledCount := min(5, int64(index)/c.period)
				sample := resultSample{at: timeOfReview(index), includesUnacked: !c.hidesUnacked}
				if !c.hidesUnacked {
					sample.pendingCount = 5 - settledCount
				}
				if c.fails {
					sample.failedCount = settledCount
				}
				return sample
			}
			results, index := newResultWait(buildSample(0)), 1
			for !results.addSample(buildSample(index)) {
				index++
			}
			if actual := timeOfReview(index).Sub(startTime); actual != c.expected {
				t.Errorf("waited %s, expected %s", actual, c.expected)
			}
		})
	}
}

func TestHasOnlyFailures(t *testing.T) {
	for name, c := range map[string]struct {
		elapsed                              time.Duration
		sentCount, pendingCount, failedCount int64
		expected                             bool
	}{
		"all failed":                 {time.Second, 5, 0, 5, true},
		"one succeeded":              {time.Second, 5, 0, 4, false},
		"no success by the timeout":  {resultTimeout, 5, 2, 3, true},
		"no result by the timeout":   {resultTimeout, 5, 5, 0, false},
		"live backlog hides results": {resultTimeout, 1000, 999, 1, false},
	} {
		results := newResultWait(resultSample{at: startTime})
		results.addSample(resultSample{at: startTime.Add(c.elapsed), pendingCount: c.pendingCount})
		if actual := results.hasOnlyFailures(c.sentCount, c.failedCount); actual != c.expected {
			t.Errorf("%s: hasOnlyFailures = %t", name, actual)
		}
	}
}
