package simulator

import (
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// Epoch is the wall-clock time of second 0 of every run.
var Epoch = time.Date(2025, time.January, 6, 0, 0, 0, 0, time.UTC)

// The broker's default sample retention, in seconds.
const (
	fineStep, fineHistoryWindow     = 5, 600
	coarseStep, coarseHistoryWindow = 60, 3600
)

// consumerTimeoutSeconds is reported for every consumer. It exceeds every simulated hang, so the broker never closes a channel.
const consumerTimeoutSeconds = 7200

// ConvertToTime returns the wall-clock time of a second of a run.
func ConvertToTime(second int) time.Time { return Epoch.Add(time.Duration(second) * time.Second) }

// BuildSnapshot returns what an observer with no earlier samples reads at a second: the live depth, and the broker's hour of history.
func (r *Run) BuildSnapshot(second int) *diagnose.Snapshot {
	queue := diagnose.Queue{
		Name: r.Config.Name, Vhost: "/", Type: "classic",
		Ready:     new(int64(r.published[second] - r.delivered[second])),
		Unacked:   new(int64(r.delivered[second] - r.acked[second])),
		Consumers: new(int64(len(r.consumers))),
		Samples:   r.listSamples(second),
	}
	queue.ConsumerDetails = make([]diagnose.Consumer, len(r.consumers))
	for i, consumer := range r.consumers {
		connection := fmt.Sprint(r.Config.Name, "-worker-", i+1)
		queue.ConsumerDetails[i] = diagnose.Consumer{
			Connection: connection, Channel: connection + " (1)", Prefetch: r.Config.Prefetch, Since: new(Epoch), TimeoutSeconds: consumerTimeoutSeconds,
			Unacked: new(countUntil(consumer.deliveryTimes, second) - countUntil(consumer.ackTimes, second)),
		}
	}
	return &diagnose.Snapshot{At: ConvertToTime(second), Cluster: "simulator", Version: "4.2.5", Queues: []diagnose.Queue{queue}}
}

// listSamples returns the retained samples at second now, oldest first. The newest is one to two steps old.
func (r *Run) listSamples(now int) []diagnose.Sample {
	newest := now/fineStep*fineStep - fineStep
	oldestFine := max(0, newest+fineStep-fineHistoryWindow)
	samples := make([]diagnose.Sample, 0, coarseHistoryWindow/coarseStep+fineHistoryWindow/fineStep)
	for second := max(0, now/coarseStep*coarseStep-coarseHistoryWindow); second <= oldestFine-coarseStep/2; second += coarseStep {
		samples = append(samples, r.buildSample(second))
	}
	for second := oldestFine; second <= newest; second += fineStep {
		samples = append(samples, r.buildSample(second))
	}
	return samples
}

func (r *Run) buildSample(second int) diagnose.Sample {
	counterTime := max(0, second-r.Config.CounterLag)
	depthTime := max(0, counterTime-r.Config.DepthLag)
	return diagnose.Sample{
		At:        ConvertToTime(second).UnixMilli(),
		Ready:     int64(r.published[depthTime] - r.delivered[depthTime]),
		Unacked:   int64(r.delivered[depthTime] - r.acked[depthTime]),
		Published: int64(r.published[counterTime]), Delivered: int64(r.delivered[counterTime]), Acked: int64(r.acked[counterTime]),
	}
}

// ListScrapes returns a sample for every intervalSeconds from second 0 to lastSecond, as a Prometheus server stores them.
func (r *Run) ListScrapes(intervalSeconds, lastSecond int) (samples []diagnose.Sample) {
	for second := 0; second <= min(lastSecond, r.Duration()); second += intervalSeconds {
		samples = append(samples, r.buildSample(second))
	}
	return samples
}
