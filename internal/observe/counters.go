package observe

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// resetRatio separates two reasons for a decrease of a counter. The broker revises its newest samples by a small amount,
// whereas a restart or a redeclared queue starts at 0. A value below resetRatio times the previous one is a reset.
const resetRatio = 0.5

// Counters holds the cumulative message counts of one queue.
type Counters struct {
	Published, Delivered, Acked, AutoAcked, Redelivered int64
}

// EnableCounters makes FetchSnapshot also read the counters of the queues whose history it does not fetch.
// On a large broker that costs one more queue listing for each snapshot.
func (o *Observer) EnableCounters() { o.areCountersEnabled = true }

// Counters returns the counters of the last successful snapshot, which decrease only at a reset.
// It omits a queue for which the broker has none. EnableCounters must have been called.
func (o *Observer) Counters() map[diagnose.Key]Counters { return o.counters }

// storeListedCounters keeps the counters in listed, the result of ListQueueRates, for updateCounters.
func (o *Observer) storeListedCounters(listed []management.Queue) {
	if !o.areCountersEnabled {
		return
	}
	o.listedCounters = make(map[diagnose.Key]Counters, len(listed))
	for i := range listed {
		stats := &listed[i].Stats
		o.listedCounters[diagnose.Key{Vhost: listed[i].Vhost, Name: listed[i].Name}] = Counters{
			Published: stats.Publish, Delivered: stats.Deliver + stats.Get, Acked: stats.Ack,
			AutoAcked: stats.DeliverNoAck + stats.GetNoAck, Redelivered: stats.Redeliver,
		}
	}
}

func (o *Observer) updateCounters(queues []diagnose.Queue) {
	if !o.areCountersEnabled {
		return
	}
	counters := make(map[diagnose.Key]Counters, len(queues))
	for i := range queues {
		key := queues[i].Key()
		current, isKnown := o.findCounters(&queues[i])
		if isKnown {
			counters[key] = suppressRevisions(o.counters[key], current)
		}
	}
	o.counters, o.listedCounters = counters, nil
}

// findCounters prefers the queue listing to the samples, so that the source of a queue does not change when it becomes a candidate.
func (o *Observer) findCounters(q *diagnose.Queue) (counters Counters, isKnown bool) {
	if q.DepthOnly || q.Down != "" {
		return Counters{}, false
	}
	listed, isListed := o.listedCounters[q.Key()]
	switch {
	case isListed:
		return listed, true
	case len(q.Samples) > 0:
		return extractCounters(&q.Samples[len(q.Samples)-1]), true
	case o.IsSampling() && o.sampler.totals[q.Key()] != nil:
		return extractCounters(o.sampler.totals[q.Key()]), true
	}
	return Counters{}, false
}

func extractCounters(s *diagnose.Sample) Counters {
	return Counters{Published: s.Published, Delivered: s.Delivered, Acked: s.Acked, AutoAcked: s.AutoAcked, Redelivered: s.Redelivered}
}

// suppressRevisions keeps each counter of previous that is slightly lower in current. Prometheus reads every decrease as a reset.
func suppressRevisions(previous, current Counters) Counters {
	selectValue := func(previousValue, currentValue int64) int64 {
		if float64(currentValue) < resetRatio*float64(previousValue) {
			return currentValue
		}
		return max(previousValue, currentValue)
	}
	return Counters{
		Published:   selectValue(previous.Published, current.Published),
		Delivered:   selectValue(previous.Delivered, current.Delivered),
		Acked:       selectValue(previous.Acked, current.Acked),
		AutoAcked:   selectValue(previous.AutoAcked, current.AutoAcked),
		Redelivered: selectValue(previous.Redelivered, current.Redelivered),
	}
}
