package diagnose

import "slices"

// message formats one sentence of evidence. The messages are in messages*.go.
type message func(*features) string

// assessment is the result of a rule.
type assessment struct {
	state       State
	cause       Cause
	otherCauses []Cause
	summary     message
	// notes are further evidence. A note that returns "" is omitted.
	notes []message
	// span covers the time since the state began. It is empty if that is unknown.
	span series
	// rates overrides features.recent in the verdict's metrics.
	rates *rateSummary
	// isTooNew is set on an Unknown queue that will have statistics in a few seconds.
	isTooNew bool
}

// rule returns nil if it does not apply. A rule is pure: it changes nothing and formats no text.
type rule func(*features) *assessment

// rules is in order of precedence. The first assessment is the verdict.
var rules = []rule{
	classifyTemporary,
	classifyStale,
	classifyDown,
	classifyUnmeasured,
	classifyByCurrentRates,
	classifyStreamLag,
	classifyParked,
	classifyAbandoned,
	classifyIdleScheduler,
	classifyNoConsumers,
	classifyUncountedConsumers,
	classifyFailing,
	classifyConsumerTimeout,
	classifyScheduled,
	classifyByDepthOnly,
	classifyUnusableStatistics,
	classifyAlarm,
	classifyNoActiveConsumer,
	classifyFlapping,
	classifySilence,
	classifySomeConsumersHung,
	classifyScheduledAmongWork,
	classifyBacklog,
	classifyUnsampledJump,
}

func applyRules(f *features) *assessment {
	for _, classify := range rules {
		if a := classify(f); a != nil {
			return a
		}
	}
	return classifyHealthy(f)
}

// addCause makes cause the primary cause if a has none, and otherwise a secondary cause.
func (a *assessment) addCause(cause Cause, evidence message) {
	if a.cause == "" {
		a.cause, a.summary = cause, evidence
		return
	}
	if cause != a.cause && !slices.Contains(a.otherCauses, cause) {
		a.otherCauses = append(a.otherCauses, cause)
	}
	a.notes = append(a.notes, evidence)
}

func classifyHealthy(f *features) *assessment {
	if f.recent.out == 0 && f.getDepth() == 0 {
		return classifyEmpty(f)
	}
	return &assessment{state: Healthy, summary: describeHealthy, notes: []message{describeMinorRedeliveries, describeMinorRejections, describeAutoAck}}
}

// classifyEmpty assesses a queue with no ready or unacked message.
func classifyEmpty(f *features) *assessment {
	if toFloat(f.Delayed) > 0 {
		return &assessment{state: Parked, cause: Scheduled, summary: describeDelayed}
	}
	return &assessment{state: Healthy, summary: describeEmpty, notes: []message{describeMinorRejections, describeAutoAck}}
}
