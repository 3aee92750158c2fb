package diagnosis

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/operation"
)

// changeEmitter is the state of one run of diagnose --follow.
type changeEmitter struct {
	options *diagnoseOptions
	env     *operation.Invocation
	monitor *Monitor
	changes ChangeTracker
	// activeCodes has the finding codes of the previous snapshot.
	activeCodes map[diagnose.FindingCode]bool
}

func newChangeEmitter(options *diagnoseOptions, env *operation.Invocation, monitor *Monitor) *changeEmitter {
	return &changeEmitter{options: options, env: env, monitor: monitor, changes: ChangeTracker{}}
}

// emitChanges emits one event for each verdict of snapshot that has changed, and one for each new finding.
func (e *changeEmitter) emitChanges(snapshot *diagnose.Snapshot) {
	verdicts := e.monitor.Classify(snapshot)
	for _, verdict := range e.changes.Update(verdicts, e.options.shouldShow) {
		e.emitEvent(NewDiagnosis(snapshot, []*diagnose.Verdict{verdict}, nil))
	}
	codes := map[diagnose.FindingCode]bool{}
	for _, finding := range e.monitor.DetectFindings(snapshot, verdicts) {
		codes[finding.Code] = true
		if !e.activeCodes[finding.Code] {
			event := NewDiagnosis(snapshot, nil, nil)
			event.Findings = []diagnose.Finding{finding}
			e.emitEvent(event)
		}
	}
	e.activeCodes = codes
}

func (e *changeEmitter) emitEvent(event *Diagnosis) {
	event.Counts, event.showVhosts, event.isChangeEvent = nil, e.options.AllVhosts, true
	e.env.Emit(event)
}

// ChangeTracker holds the last reported state and cause of each queue.
type ChangeTracker map[diagnose.Key]classification

type classification struct {
	state diagnose.State
	cause diagnose.Cause
}

// Update stores and returns the verdicts whose state or cause differs from the last reported one.
// A queue that has never been reported is included only if shouldReport accepts its verdict.
func (c ChangeTracker) Update(verdicts []*diagnose.Verdict, shouldReport func(*diagnose.Verdict) bool) (changed []*diagnose.Verdict) {
	for _, verdict := range verdicts {
		current := classification{verdict.State, verdict.Cause}
		previous, wasReported := c[verdict.Key()]
		if previous != current && (wasReported || shouldReport(verdict)) {
			c[verdict.Key()] = current
			changed = append(changed, verdict)
		}
	}
	return changed
}
