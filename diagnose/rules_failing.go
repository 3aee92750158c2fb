package diagnose

// classifyFailing applies when consumers ack, but most messages end in a dead-letter queue or are retried without end.
func classifyFailing(f *features) *assessment {
	// A queue that acks nothing is assessed by classifySilence.
	isSilenceLong := f.silence.sumSeconds() >= minWindowSeconds && !f.isUsualAckGap()
	if !f.group.isFailing || f.group.outcomes.completed == 0 || isSilenceLong || len(f.snapshot.Alarms) > 0 && len(f.silence) > 0 {
		return nil
	}
	return &assessment{state: Stalled, cause: Failing, summary: describeFailing, span: f.group.failureSpan, notes: []message{describeRetryQueues}}
}
