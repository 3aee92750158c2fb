package diagnose

import (
	"slices"
	"time"
)

// Tracker classifies successive snapshots of one cluster, and debounces the verdicts. The zero value is usable.
type Tracker struct{ states map[Key]trackedState }

// trackedState is what a Tracker keeps of a queue that is not healthy.
type trackedState struct {
	verdict *Verdict // the last one returned
	// arrivalBaseline and capacityBaseline are the rates before the incident, which can outlast the history.
	arrivalBaseline, capacityBaseline *float64
	// pendingSince is when the rules first disagreed with verdict.
	pendingSince time.Time
}

func (s trackedState) getState() State {
	if s.verdict == nil || s.verdict.State == Healthy {
		return ""
	}
	return s.verdict.State
}

// Classify returns a verdict for each queue, worst first.
func (t *Tracker) Classify(snapshot *Snapshot, opts Options) []*Verdict {
	peers := newPeers(snapshot.Queues, opts)
	verdicts := make([]*Verdict, len(snapshot.Queues))
	states := map[Key]trackedState{}
	for i := range snapshot.Queues {
		q := &snapshot.Queues[i]
		var limits Limits
		if opts.Limits != nil {
			limits = opts.Limits(q.Name)
		}
		state := t.states[q.Key()]
		var congestion Congestion
		if state.verdict != nil {
			congestion = state.verdict.Congestion
		}
		f := extractFeatures(q, snapshot, peers, limits, state)
		verdicts[i] = buildVerdict(f, applyRules(f), congestion, opts)
		state.debounceVerdict(verdicts[i], f)
		verdicts[i].IsIgnored, verdicts[i].urgency = limits.Role == RoleIgnore, rateUrgency(verdicts[i], q, snapshot.At)
		if verdicts[i].State != Healthy || verdicts[i].Congestion != OK {
			states[q.Key()] = state
		}
	}
	t.states = states
	slices.SortFunc(verdicts, CompareSeverity)
	return verdicts
}

// debounceVerdict reports a new incident at once. If v changes or ends an incident, it restores
// the previous diagnosis in v until the change has lasted.
func (s *trackedState) debounceVerdict(v *Verdict, f *features) {
	old, now := s.verdict, f.snapshot.At.Add(f.snapshot.Late)
	s.verdict = v
	if old != nil && old.State == v.State && old.Since != nil {
		v.Since = old.Since
	}
	if old != nil && old.State.IsIncident() && (old.State != v.State || old.Cause != v.Cause) && v.AgeSeconds <= staleSeconds {
		if s.pendingSince.IsZero() {
			s.pendingSince = now
		}
		if now.Sub(s.pendingSince).Seconds() < computeDebounceSeconds(old, v, f) {
			if v.State == Healthy && f.getDepth() > 0 {
				v.DrainSeconds = old.DrainSeconds // That of a healthy queue is 0, whatever its depth.
			}
			v.State, v.Cause, v.OtherCauses, v.Since = old.State, old.Cause, old.OtherCauses, old.Since
			v.Summary, v.Evidence, v.Advice, v.Congestion, v.TooNew = old.Summary, old.Evidence, old.Advice, old.Congestion, false
			v.SuggestedPrefetch = old.SuggestedPrefetch
			return
		}
	}
	s.pendingSince = time.Time{}
	s.arrivalBaseline = keepBaseline(s.arrivalBaseline, f.backlog.rise, v.Cause == Flood)
	s.capacityBaseline = keepBaseline(s.capacityBaseline, f.backlog.fall, v.Cause == ConsumersSlowed)
}

// keepBaseline returns the first rate that was recorded for a change, for as long as that change is the cause.
func keepBaseline(recorded *float64, change *rateChange, isCause bool) *float64 {
	switch {
	case !isCause || change == nil:
		return nil
	case recorded != nil:
		return recorded
	}
	return new(change.oldRate)
}

// computeDebounceSeconds returns how long next must last before it replaces the incident old. The time grows with the age of
// the incident. On a noisy queue it also grows with the wait, because a lull can look like a recovery for minutes.
func computeDebounceSeconds(old, next *Verdict, f *features) float64 {
	seconds := debounceSeconds
	if old.State == Stalled {
		return seconds
	}
	if old.Since != nil {
		seconds = max(seconds, min(maxDebounceSeconds, debounceAgeShare*f.snapshot.At.Sub(*old.Since).Seconds()))
	}
	if next.State == Stalled && f.typicalAckGapSeconds == 0 {
		return min(seconds, failureWindowSeconds)
	}
	// A flood that still grows has not ended because its baseline has left the history.
	isSameFlood := old.State == Surge && next.State == Slow && f.backlog.rates.net > 0 && (f.backlog.fall == nil || !f.backlog.fall.isCertain)
	if isSameFlood || f.backlog.oldestWaitSeconds > f.limits.MaxWait.Seconds()/2 && f.isNoisy() {
		return max(seconds, min(fineHistorySeconds, precedentFactor*f.backlog.oldestWaitSeconds))
	}
	return seconds
}
