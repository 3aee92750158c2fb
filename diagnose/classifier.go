package diagnose

import (
	"slices"
	"time"
)

// Classify diagnoses every queue of a snapshot from that snapshot alone. It returns the verdicts worst first.
func Classify(snapshot *Snapshot, opts Options) []*Verdict {
	return new(Tracker).Classify(snapshot, opts)
}

// buildVerdict converts the assessment of one queue to its verdict: evidence, metrics and advice.
func buildVerdict(f *features, a *assessment, previous Congestion, opts Options) *Verdict {
	v := &Verdict{Name: f.Name, Vhost: f.Vhost, State: a.state, Cause: a.cause, OtherCauses: append([]Cause{}, a.otherCauses...),
		Summary: a.summary(f), Ready: f.Ready, Unacked: f.Unacked, Delayed: f.Delayed, Consumers: f.Consumers,
		AgeSeconds: *roundMetric(f.ageSeconds), Advice: []Advice{}, TooNew: a.isTooNew}
	v.Evidence = []string{v.Summary}
	for _, describe := range a.notes {
		v.addEvidence(describe(f))
	}
	v.addEvidence(describeDelayed(f))
	v.addEvidence(describePendingDeadLetters(f))
	if outcomes := f.group.outcomes; outcomes.target != nil {
		v.FailureRatio, v.deadLetterQueue = outcomes.computeFailureRatio(), outcomes.target.Name
	}
	if len(a.span) > 0 {
		first := &a.span[0]
		if a.span.startMillis() == f.Samples[0].At && first.startDepth > 2*first.completed*sampleSeconds/first.seconds {
			v.addEvidence(describeUnknownStart(a.span))
		} else {
			v.Since = new(time.UnixMilli(a.span.startMillis()).UTC())
		}
	}
	rates := f.recent
	if a.rates != nil {
		rates = *a.rates
	}
	computeMetrics(v, f, rates)
	if v.Cause != Broker && f.CurrentRates == nil {
		v.addEvidence(describeBlockedPublishers(f, v.State))
	}
	AddAdvice(v, f.Queue, f.snapshot, opts)
	v.HungConnections, v.hungChannels = listHungClients(f, v)
	v.Congestion = computeCongestion(v, f, rates, previous)
	return v
}

// addEvidence ignores a sentence that is empty or already present.
func (v *Verdict) addEvidence(sentence string) {
	if sentence != "" && !slices.Contains(v.Evidence, sentence) {
		v.Evidence = append(v.Evidence, sentence)
	}
}
