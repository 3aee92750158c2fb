package diagnose

import (
	"fmt"
	"testing"
)

// retryLayouts build a group that receives 10 messages per second. After 120 s, failed of those fail 3 attempts and are dead-lettered.
var retryLayouts = map[string]func(failed float64) []Queue{
	"reject to a TTL queue": func(failed float64) []Queue {
		work := buildRateQueue("orders", buildAckingPhase(120, 10),
			ratePhase{seconds: 90, published: 10, routedIn: 2 * failed, delivered: 10 + 2*failed, acked: 10, rejected: 2 * failed})
		retry := buildRateQueue("hold", ratePhase{seconds: 120}, ratePhase{seconds: 5, routedIn: 2 * failed},
			ratePhase{seconds: 85, routedIn: 2 * failed, expired: 2 * failed})
		retry.TTLSeconds = new(5.0)
		addDeadLetterRoute(&work, &retry)
		addDeadLetterRoute(&retry, &work)
		return []Queue{work, retry, buildRateQueue("orders.dlq", ratePhase{seconds: 120}, ratePhase{seconds: 90, published: failed})}
	},
	"publish to a TTL queue": func(failed float64) []Queue {
		work := buildRateQueue("orders", buildAckingPhase(120, 10),
			ratePhase{seconds: 90, published: 10, routedIn: 2 * failed, delivered: 10 + 2*failed, acked: 10 + 2*failed})
		retry := buildRateQueue("orders.retry.5s", ratePhase{seconds: 120}, ratePhase{seconds: 90, published: 2 * failed, expired: 2 * failed})
		addDeadLetterRoute(&retry, &work)
		return []Queue{work, retry, buildRateQueue("OrdersError", ratePhase{seconds: 120}, ratePhase{seconds: 90, published: failed})}
	},
	"Dramatiq": func(failed float64) []Queue {
		work := buildRateQueue("orders", buildAckingPhase(120, 10),
			ratePhase{seconds: 90, published: 10 + 2*failed, delivered: 10 + 2*failed, acked: 10 + failed, rejected: failed})
		retry := buildRateQueue("orders.DQ", ratePhase{seconds: 120}, buildAckingPhase(90, 2*failed))
		dead := buildRateQueue("orders.XQ", ratePhase{seconds: 120}, ratePhase{seconds: 90, routedIn: failed})
		dead.TTLSeconds = new(604800.0)
		addDeadLetterRoute(&work, &dead)
		addDeadLetterRoute(&retry, &dead)
		return []Queue{work, retry, dead}
	},
	"Celery": func(failed float64) []Queue {
		work := buildRateQueue("orders", buildAckingPhase(120, 10),
			ratePhase{seconds: 90, published: 10 + 2*failed, delivered: 10 + 2*failed, acked: 10 + failed, rejected: failed})
		dead := buildRateQueue("unprocessed", ratePhase{seconds: 120}, ratePhase{seconds: 90, routedIn: failed})
		addDeadLetterRoute(&work, &dead)
		return []Queue{work, dead}
	},
}

func TestFailureRatioCountsDistinctMessages(t *testing.T) {
	for name, buildGroup := range retryLayouts {
		for _, failed := range []float64{0, 2, 8, 10} {
			t.Run(fmt.Sprint(name, "/", failed), func(t *testing.T) {
				v := classifyByName(nil, buildGroup(failed)...)["orders"]
				assertWithinTenPercent(t, "failure_ratio", v.FailureRatio, failed/10)
				if failed < 5 {
					assertStateAndCause(t, v, Healthy, "")
					return
				}
				assertStateAndCause(t, v, Stalled, Failing)
				if !hasAdvisedCommand(v, "inspect") || v.Since == nil {
					t.Errorf("advice is %v and since is %v, expected inspect and a time", v.Advice, v.Since)
				}
			})
		}
	}
}

func TestQueueWithoutAcksStaysRejecting(t *testing.T) {
	for seconds := 5.0; seconds <= 120; seconds += 5 {
		work := buildRateQueue("orders", buildAckingPhase(60, 10), ratePhase{seconds: seconds, published: 10, delivered: 10, rejected: 10})
		dead := buildRateQueue("orders.dlq", ratePhase{seconds: 60}, ratePhase{seconds: seconds, routedIn: 10})
		addDeadLetterRoute(&work, &dead)
		if v := classifyByName(nil, work, dead)["orders"]; v.Cause == Failing || seconds >= 20 && v.Cause != Rejecting {
			t.Errorf("cause after %v s is %q, expected rejecting", seconds, v.Cause)
		}
	}
}

func TestFailingSurvivesSkippedStatistics(t *testing.T) {
	for name, buildGroup := range retryLayouts {
		for age := 1; age <= 8; age++ {
			queues := buildGroup(10)
			samples := queues[0].Samples[len(queues[0].Samples)-age-1:]
			skippedDeliveries, skippedAcks := samples[1].Delivered-samples[0].Delivered, samples[1].Acked-samples[0].Acked
			for i := 1; i < len(samples); i++ {
				samples[i].Delivered -= skippedDeliveries
				samples[i].Acked -= skippedAcks
			}
			if v := classifyByName(nil, queues...)["orders"]; v.Cause != Failing {
				t.Errorf("%s with sample %d skipped is %s %q, expected failing", name, -age, v.State, v.Cause)
			}
		}
	}
}

func TestFailingEndsWhenDeadLettersStop(t *testing.T) {
	dead := buildRateQueue("orders.dlq", ratePhase{seconds: 300, published: 10}, ratePhase{seconds: 25})
	assertStateAndCause(t, classifyByName(nil, buildRateQueue("orders", buildAckingPhase(325, 10)), dead)["orders"], Healthy, "")
}

func TestRetriesWithLongBackoffAreFailingBeforeAnyDeadLetter(t *testing.T) {
	work := buildRateQueue("orders", buildAckingPhase(120, 10), buildAckingPhase(15, 10), buildAckingPhase(30, 20), buildAckingPhase(45, 30))
	retry := buildRateQueue("orders.DQ", ratePhase{seconds: 120}, ratePhase{seconds: 15, published: 10, delivered: 10},
		ratePhase{seconds: 30, published: 20, delivered: 20, acked: 10}, ratePhase{seconds: 45, published: 30, delivered: 30, acked: 20})
	assertStateAndCause(t, classifyByName(nil, work, retry)["orders"], Stalled, Failing)
}

func TestScheduledMessagesAreNotRetries(t *testing.T) {
	filling := buildRateQueue("orders.DQ", ratePhase{seconds: 120, published: 2, delivered: 2})
	assertStateAndCause(t, classifyByName(nil, buildRateQueue("orders", buildAckingPhase(120, 2)), filling)["orders"], Healthy, "")

	work := buildRateQueue("orders", ratePhase{seconds: 120, published: 10, delivered: 10, acked: 9, rejected: 1})
	dead := buildRateQueue("orders.XQ", ratePhase{seconds: 120, routedIn: 1})
	addDeadLetterRoute(&work, &dead)
	v := classifyByName(nil, work, dead, buildRateQueue("orders.DQ", buildAckingPhase(120, 10)))["orders"]
	assertStateAndCause(t, v, Healthy, "")
	assertWithinTenPercent(t, "failure_ratio", v.FailureRatio, 0.1)
}

func TestSharedDeadLetterQueueIsAttributedOnlyWithoutAmbiguity(t *testing.T) {
	orders, dead := buildRateQueue("orders", buildAckingPhase(120, 10)), buildRateQueue("error", ratePhase{seconds: 120, published: 10})
	verdicts := classifyByName(nil, orders, dead, buildRateQueue("search", buildAckingPhase(120, 3)))
	assertStateAndCause(t, verdicts["orders"], Stalled, Failing)
	assertStateAndCause(t, verdicts["search"], Healthy, "")

	busy := buildRateQueue("search", buildAckingPhase(120, 100))
	assertStateAndCause(t, classifyByName(nil, orders, dead, busy)["orders"], Healthy, "")

	var workPhases, deadPhases []ratePhase
	for i := range 24 {
		rate := float64(4 + i*7%13)
		workPhases, deadPhases = append(workPhases, buildAckingPhase(5, rate)), append(deadPhases, ratePhase{seconds: 5, published: rate})
	}
	verdicts = classifyByName(nil, buildRateQueue("orders", workPhases...), buildRateQueue("error", deadPhases...), busy)
	assertStateAndCause(t, verdicts["orders"], Stalled, Failing)
	assertStateAndCause(t, verdicts["search"], Healthy, "")
}

func TestConsumedEventQueueIsNotDeadLetterQueue(t *testing.T) {
	v := classifyByName(nil, buildRateQueue("payment", buildAckingPhase(120, 10)), buildRateQueue("payment.failed", buildAckingPhase(120, 10)))["payment"]
	assertStateAndCause(t, v, Healthy, "")
	if v.FailureRatio != nil {
		t.Errorf("failure_ratio is %v, expected null", *v.FailureRatio)
	}
}

func TestParseGroupName(t *testing.T) {
	for name, expected := range map[string]string{"orders": "orders", "dlq.orders": "orders", "OrdersDLQ": "orders", "orders.retry.30s": "orders",
		"orders-queue": "orders", "orders.2.dead-letter": "orders.2", "error": "", "": ""} {
		if actual, _ := ParseGroupName(name); actual != expected {
			t.Errorf("ParseGroupName(%q) = %q, expected %q", name, actual, expected)
		}
	}
}
