package simulator

import "github.com/spillway-mq/spillway/diagnose"

// The ground truth depends only on the injected fault and the state of the simulation, never on the classifier. Values are seconds.
const (
	// MaxHealthyWait is the longest wait in a fault-free run. A longer wait is therefore caused by the fault.
	MaxHealthyWait = 60
	// minDrainSeconds excludes a backlog that clears within a few samples, for which healthy is as correct as draining.
	minDrainSeconds = 30
	// maxDrainSeconds is the default drain_within. A recovery that takes longer is not draining by definition, and is not scored.
	maxDrainSeconds = 1800
)

// Truth is the correct verdict at one second of an incident.
type Truth struct {
	State diagnose.State
	Cause diagnose.Cause
	// DrainSeconds is set during a recovery: the time until the simulated backlog clears.
	DrainSeconds int
}

// hasExcessDepth reports whether the queue holds more than the fault-free run does at the same second, by more than one job per consumer.
func (i *Incident) hasExcessDepth(second int) bool {
	return i.CountMessages(second) > i.workload.Baseline.CountMessages(second)+i.Config.ConsumerCount
}

// HasBacklog reports whether the queue has excess depth and a job that has waited longer than MaxHealthyWait.
func (i *Incident) HasBacklog(second int) bool {
	return i.hasExcessDepth(second) && i.MeasureWait(second) > MaxHealthyWait
}

// HasPersistentBacklog reports whether a backlog forms during the fault, and the queue then has excess depth until the fault ends.
func (i *Incident) HasPersistentBacklog() bool {
	hasFormed := false
	for second := i.Start; second <= i.End; second++ {
		if hasFormed && !i.hasExcessDepth(second) {
			return false
		}
		hasFormed = hasFormed || i.HasBacklog(second)
	}
	return hasFormed
}

// ExpectedVerdict returns the state and cause of a queue that has a backlog while the fault lasts.
func (k FaultKind) ExpectedVerdict() Truth {
	switch k {
	case Slowdown:
		return Truth{State: diagnose.Slow, Cause: diagnose.ConsumersSlowed}
	case Flood:
		return Truth{State: diagnose.Surge, Cause: diagnose.Flood}
	default:
		return Truth{State: diagnose.Stalled, Cause: diagnose.HungConsumers}
	}
}

// ComputeTruth returns the correct verdict at a second. A reading is scored only while a backlog exists.
// Until the fault ends, the verdict is that of its kind, even during a lull. Afterwards it is draining, and the backlog
// clears at the first second at which the queue is no deeper than in the fault-free run.
func (i *Incident) ComputeTruth(second int) (truth Truth, isScored bool) {
	if !i.HasBacklog(second) {
		return Truth{}, false
	}
	if second <= i.End {
		return i.Kind.ExpectedVerdict(), true
	}
	if !i.hasExcessDepth(min(i.Duration(), second+minDrainSeconds)) {
		return Truth{}, false
	}
	for clearTime := second; clearTime <= min(i.Duration(), second+maxDrainSeconds); clearTime++ {
		if i.CountMessages(clearTime) <= i.workload.Baseline.CountMessages(clearTime) {
			return Truth{State: diagnose.Draining, DrainSeconds: clearTime - second}, clearTime-second >= minDrainSeconds
		}
	}
	return Truth{}, false
}
