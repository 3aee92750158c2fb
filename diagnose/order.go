package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// urgency orders the verdicts of a list before their states do. A lower value is listed first.
type urgency int

const (
	currentIncident urgency = iota
	oldIncident
	unconsumedIncident // no consumer is attached, and none received a message in the history
	oldUnconsumedIncident
)

// rateUrgency returns the urgency of an incident, and the zero value for another state.
func rateUrgency(verdict *Verdict, queue *Queue, now time.Time) urgency {
	if !verdict.State.IsIncident() {
		return currentIncident
	}
	var first, last Sample
	if len(queue.Samples) > 0 {
		first, last = queue.Samples[0], queue.Samples[len(queue.Samples)-1]
	}
	isOld := first.Ready+first.Unacked > 0 && now.Sub(time.UnixMilli(first.At)) >= minOldIncidentHistory
	if verdict.Since != nil {
		isOld = now.Sub(*verdict.Since) >= oldIncidentAge
	}
	isUnconsumed := verdict.Cause == NoConsumers && last.Delivered+last.AutoAcked == first.Delivered+first.AutoAcked
	switch {
	case isUnconsumed && isOld:
		return oldUnconsumedIncident
	case isUnconsumed:
		return unconsumedIncident
	case isOld && verdict.Cause != Broker:
		return oldIncident
	}
	return currentIncident
}

// CompareSeverity orders verdicts by what to act on first: incidents by urgency, then by state, then by depth.
// An ignored queue follows every other queue that is not healthy.
func CompareSeverity(a, b *Verdict) int {
	if a.State != Healthy || b.State != Healthy { // The depths of healthy queues fluctuate, and would reorder the list.
		order := cmp.Or(cmp.Compare(a.selectTier(), b.selectTier()), cmp.Compare(a.urgency, b.urgency),
			cmp.Compare(slices.Index(States, a.State), slices.Index(States, b.State)),
			cmp.Compare(toFloat(b.Ready)+toFloat(b.Unacked), toFloat(a.Ready)+toFloat(a.Unacked)))
		if order != 0 {
			return order
		}
	}
	return cmp.Or(strings.Compare(a.Vhost, b.Vhost), strings.Compare(a.Name, b.Name))
}

// listTier is a section of a list of verdicts. A lower value is listed first.
type listTier int

const (
	incidentTier listTier = iota
	noIncidentTier
	ignoredTier
	healthyTier
)

func (v *Verdict) selectTier() listTier {
	switch {
	case v.State == Healthy:
		return healthyTier
	case v.IsIgnored:
		return ignoredTier
	case v.State.IsIncident():
		return incidentTier
	}
	return noIncidentTier
}
