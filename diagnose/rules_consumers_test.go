package diagnose

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// buildSampledQueue returns a queue with the given seconds of history, at the broker's retention.
// update changes the running sample once every 5 s.
func buildSampledQueue(seconds int, consumers []Consumer, update func(second int, sample *Sample)) Queue {
	q := Queue{Name: "q", Consumers: new(int64(len(consumers))), ConsumerDetails: consumers}
	var sample Sample
	for second := 5; second <= seconds; second += 5 {
		sample.At = int64(second) * 1000
		update(second, &sample)
		if age := seconds - second; age <= 600 || age <= 3600 && second%60 == 0 {
			q.Samples = append(q.Samples, sample)
		}
	}
	q.Ready, q.Unacked = &sample.Ready, &sample.Unacked
	return q
}

func assertConsumerVerdict(t *testing.T, name string, q Queue, state State, cause Cause) *Verdict {
	t.Helper()
	verdict := Classify(&Snapshot{At: time.UnixMilli(q.Samples[len(q.Samples)-1].At), Queues: []Queue{q}}, Options{})[0]
	if verdict.State != state || verdict.Cause != cause {
		t.Errorf("%s: verdict is %s %q, expected %s %q: %v", name, verdict.State, verdict.Cause, state, cause, verdict.Evidence)
	}
	return verdict
}

func advanceCounters(sample *Sample, publishedCount, completedCount int64) {
	sample.Published += publishedCount
	sample.Delivered += completedCount
	sample.Acked += completedCount
	sample.Ready += publishedCount - completedCount
}

func TestSomeConsumersHung(t *testing.T) {
	hung := ChannelActivity{NoAckSeconds: 40, NoDeliverySeconds: 35}
	for name, test := range map[string]struct {
		rate, unackedCount int64
		suspectCount       int
		activity           ChannelActivity
		peerGapSeconds     float64
		product            string
		isHung             bool
	}{
		"one of six":                 {rate: 20, unackedCount: 10, suspectCount: 1, activity: hung, isHung: true},
		"five of six":                {rate: 20, unackedCount: 10, suspectCount: 5, activity: hung, isHung: true},
		"unlimited prefetch":         {rate: 20, unackedCount: 130, suspectCount: 1, activity: ChannelActivity{NoAckSeconds: 40}, isHung: true},
		"a stopped Celery worker":    {rate: 20, unackedCount: 10, suspectCount: 1, activity: hung, product: "py-amqp", isHung: true},
		"scheduled Celery tasks":     {rate: 20, unackedCount: 10, suspectCount: 1, activity: ChannelActivity{NoAckSeconds: 40}, product: "py-amqp"},
		"a short pause":              {rate: 20, unackedCount: 10, suspectCount: 1, activity: ChannelActivity{NoAckSeconds: 15}},
		"a job of a known length":    {rate: 20, unackedCount: 10, suspectCount: 1, activity: hung, peerGapSeconds: 30},
		"peers that complete little": {rate: 1, unackedCount: 10, suspectCount: 1, activity: hung},
		"one message":                {rate: 20, unackedCount: 1, suspectCount: 1, activity: hung},
	} {
		var consumers []Consumer
		var expectedConnections []string
		for i := range 6 {
			consumer := Consumer{Connection: fmt.Sprint("worker-", i), Prefetch: 10, Product: test.product,
				Activity: &ChannelActivity{MaxAckGapSeconds: test.peerGapSeconds}}
			if i < test.suspectCount {
				consumer.Unacked, consumer.Activity = &test.unackedCount, &test.activity
				expectedConnections = append(expectedConnections, consumer.Connection)
			}
			consumers = append(consumers, consumer)
		}
		q := buildSampledQueue(300, consumers, func(_ int, sample *Sample) {
			advanceCounters(sample, 5*test.rate, 5*test.rate)
			sample.Unacked = test.unackedCount * int64(test.suspectCount)
		})
		if !test.isHung {
			assertConsumerVerdict(t, name, q, Healthy, "")
		} else if verdict := assertConsumerVerdict(t, name, q, Slow, SomeConsumersHung); !slices.Equal(verdict.HungConnections, expectedConnections) {
			t.Errorf("%s: HungConnections is %v, expected %v", name, verdict.HungConnections, expectedConnections)
		}
	}
}

func TestConsumerTimeoutRequiresRedeliveryAtTheTimeout(t *testing.T) {
	const onsetSecond = 600
	for name, test := range map[string]struct {
		timeoutSeconds, redeliveryPeriod, duration int
		cause                                      Cause
	}{
		"first timeout":             {1800, 1830, 1900, ConsumerTimeout},
		"20 minutes after":          {1800, 1830, 3000, ConsumerTimeout},
		"timeout not reported":      {0, 1830, 1900, ConsumerTimeout},
		"many short timeouts":       {60, 120, 1000, ConsumerTimeout},
		"before the first timeout":  {1800, 1830, 1500, HungConsumers},
		"restart before timeout":    {1800, 900, 1500, HungConsumers},
		"restart long past timeout": {300, 900, 1000, HungConsumers},
		"continuous requeues":       {1800, 5, 2400, Poison},
	} {
		consumers := []Consumer{{Connection: "worker", Prefetch: 10, TimeoutSeconds: float64(test.timeoutSeconds)}}
		q := buildSampledQueue(onsetSecond+test.duration, consumers, func(second int, sample *Sample) {
			switch {
			case second < onsetSecond:
				advanceCounters(sample, 10, 10)
			case second == onsetSecond:
				sample.Published += 10
				sample.Delivered += 10
				sample.Unacked = 10
			case (second-onsetSecond)%test.redeliveryPeriod == 0:
				sample.Delivered += 10
				sample.Redelivered += 10
			default:
				advanceCounters(sample, 10, 0)
			}
		})
		verdict := assertConsumerVerdict(t, name, q, Stalled, test.cause)
		if test.cause == ConsumerTimeout && slices.ContainsFunc(verdict.Advice, func(advice Advice) bool { return slices.Contains(advice.Argv, "kick") }) {
			t.Errorf("%s: advice includes kick: %v", name, verdict.Advice)
		}
	}
}

func TestNoActiveConsumer(t *testing.T) {
	for unackedCount, cause := range map[int64]Cause{0: NoActiveConsumer, 10: HungConsumers} {
		consumers := []Consumer{{Connection: "a", Prefetch: 10, Standby: unackedCount == 0}, {Connection: "b", Prefetch: 10, Standby: true}}
		q := buildSampledQueue(300, consumers, func(second int, sample *Sample) {
			if second <= 240 {
				advanceCounters(sample, 50, 50)
				return
			}
			advanceCounters(sample, 50, 0)
			sample.Unacked = unackedCount
		})
		q.SingleActive = true
		assertConsumerVerdict(t, fmt.Sprint(unackedCount, " unacked"), q, Stalled, cause)
	}
}

func TestConsumersWithoutCounters(t *testing.T) {
	for name, test := range map[string]struct {
		initialDepth, capacity int64 // capacity is per sample, from second 240; 100 messages arrive per sample
		hasPublishCounter      bool
		state                  State
		cause                  Cause
	}{
		"current":            {0, 200, true, Healthy, ""},
		"draining":           {20_000, 200, true, Draining, ""},
		"slowed":             {0, 40, true, Slow, ConsumersSlowed},
		"hung":               {0, 0, true, Stalled, HungConsumers},
		"current, no rates":  {0, 200, false, Healthy, ""},
		"draining, no rates": {20_000, 200, false, Draining, ""},
		"growing, no rates":  {0, 40, false, Unknown, ""},
	} {
		for seed := range uint64(20) {
			random, readyCount := rand.New(rand.NewPCG(seed, 0)), test.initialDepth
			q := buildSampledQueue(300, []Consumer{{HasNoCounters: true}}, func(second int, sample *Sample) {
				capacity := test.capacity
				if second < 240 {
					capacity = 200
				}
				readyCount = max(0, readyCount+100-capacity)
				sample.Ready, sample.Unacked = readyCount, 80
				if test.hasPublishCounter {
					// The counter and the depth are read at different times.
					sample.Published = int64(20*second) + random.Int64N(15)
				}
			})
			assertConsumerVerdict(t, name, q, test.state, test.cause)
		}
	}
}

func TestChannelPrefetch(t *testing.T) {
	for name, test := range map[string]struct {
		channelPrefetch int
		unackedCount    int64
		cause           Cause
	}{
		"reported limit of 1": {1, 1, PrefetchTooLow},
		"inferred limit of 1": {0, 1, PrefetchTooLow},
		"inferred limit of 8": {0, 8, TooFewConsumers},
	} {
		q := buildSampledQueue(120, []Consumer{{Connection: "worker", ChannelPrefetch: test.channelPrefetch}}, func(_ int, sample *Sample) {
			advanceCounters(sample, 100, 25)
			sample.Unacked = test.unackedCount
		})
		assertConsumerVerdict(t, name, q, Slow, test.cause)
		if q.ConsumerDetails[0].Prefetch != 0 {
			t.Errorf("%s: Classify modified the snapshot", name)
		}
	}
}

func TestStreamLag(t *testing.T) {
	connectedAt := time.UnixMilli(0)
	full := Consumer{Connection: "reader", Prefetch: 10, Unacked: new(int64(10)), Since: &connectedAt}
	stalled := full
	stalled.Activity = &ChannelActivity{NoAckSeconds: 40, NoDeliverySeconds: 40}
	buildNativeConsumer := func(lag, consumedCount int64) Consumer {
		return Consumer{Connection: "reader", HasNoCounters: true, Since: &connectedAt, Offsets: &StreamOffsets{Lag: lag, ConsumedCount: consumedCount}}
	}
	for name, test := range map[string]struct {
		consumer  Consumer
		readCount int64 // per sample; 100 messages arrive per sample
		state     State
		cause     Cause
	}{
		"stalled":                    {stalled, 0, Slow, StreamLag},
		"slow":                       {full, 40, Slow, StreamLag},
		"current":                    {full, 100, Parked, ""},
		"filtered":                   {Consumer{Connection: "reader", Prefetch: 10, Unacked: new(int64(0))}, 10, Parked, ""},
		"stream protocol, slow":      {buildNativeConsumer(4000, 2000), 0, Slow, StreamLag},
		"stream protocol, current":   {buildNativeConsumer(30, 5900), 0, Parked, ""},
		"stream protocol, replaying": {buildNativeConsumer(900_000, 500_000), 0, Parked, ""},
	} {
		q := buildSampledQueue(300, []Consumer{test.consumer}, func(_ int, sample *Sample) {
			advanceCounters(sample, 100, test.readCount)
			sample.Ready = sample.Published
		})
		q.Type = "stream"
		assertConsumerVerdict(t, name, q, test.state, test.cause)
	}
}
