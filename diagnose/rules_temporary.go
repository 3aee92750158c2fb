package diagnose

import "strings"

// classifyTemporary applies to a reply or control queue, and to any other client-owned queue that is too new to have statistics.
func classifyTemporary(f *features) *assessment {
	if f.limits.Role != "" && f.limits.Role != RoleIgnore || f.Down != "" || f.CurrentRates != nil || f.snapshot.Late.Seconds() > staleSeconds {
		return nil
	}
	isNew := f.Ready == nil || f.history.sumSeconds() < minWindowSeconds && f.getDepth() <= smallDepth
	isClientOwned := f.Exclusive || f.AutoDelete || f.Expires && isGeneratedName(f.Name)
	if isNew && isClientOwned || isReplyName(f.Name) && f.getDepth() <= smallDepth {
		return &assessment{state: Healthy, summary: describeTemporaryQueue}
	}
	return nil
}

// classifyAbandoned applies to a subscriber's queue that has outlived its consumer. It needs evidence that the queue is not a work queue.
func classifyAbandoned(f *features) *assessment {
	if !f.isUnattended() || f.getDepth() == 0 || f.limits.Role == RoleWork || toFloat(f.Unacked) > 0 {
		return nil
	}
	hasGeneratedName := isGeneratedName(f.Name)
	isPrivate := isReplyName(f.Name) || strings.HasPrefix(f.Name, "amq.gen") || hasGeneratedName && (f.Expires || f.AutoDelete)
	// An expiry policy can cover work queues too, so x-expires alone counts only if the queue was never consumed.
	hasEvidence := hasGeneratedName || f.Expires && !f.hasLifetimeCompletions()
	if !isPrivate && (!hasEvidence || f.history.sum(getCompleted) > 0) {
		return nil
	}
	return &assessment{state: Parked, cause: Abandoned, summary: describeAbandoned, notes: []message{describeSubscriberEvidence}}
}
