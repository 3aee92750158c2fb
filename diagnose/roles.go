package diagnose

import (
	"slices"
	"strings"
)

// queueGroup is the retry and dead-letter queues of one work queue.
type queueGroup struct {
	retries []*Queue
	// routedTargets are the dead-letter queues that the broker routes the work queue's rejections to.
	routedTargets []*Queue
	// publishTargets are the dead-letter queues that the work queue's consumers may publish to.
	publishTargets []*Queue
	// hasRetryRoute is set if the broker routes rejections to a retry queue.
	hasRetryRoute bool
}

// findSeries returns the cached intervals of q.
func (p *peers) findSeries(q *Queue) series {
	history, isCached := p.histories[q]
	if !isCached {
		history = fillSkippedCounters(buildSeries(q))
		p.histories[q] = history
	}
	return history
}

func (p *peers) findQueues(vhost string, names []string) []*Queue {
	var found []*Queue
	for _, name := range names {
		if q := p.findQueue(vhost, name); q != nil {
			found = append(found, q)
		}
	}
	return found
}

// findConfiguredRole returns "" if the role of q is to be inferred.
func (p *peers) findConfiguredRole(q *Queue) Role {
	if p.lookupLimits == nil {
		return ""
	}
	if role := p.lookupLimits(q.Name).Role; role != RoleIgnore {
		return role
	}
	return ""
}

// resolveRole returns the configured role of q, or else infers RoleWork, RoleDelay or RoleDeadLetter.
func (p *peers) resolveRole(q *Queue) Role {
	role, isCached := p.roles[q]
	if isCached {
		return role
	}
	role = p.findConfiguredRole(q)
	switch {
	case role != "":
	case p.isDelayQueue(q):
		role = RoleDelay
	case p.isDeadLetterQueue(q):
		role = RoleDeadLetter
	default:
		role = RoleWork
	}
	p.roles[q] = role
	return role
}

// hadActiveConsumers reports whether consumers ever kept up with the queue. A replay or a forward also
// counts as completions, but it reduces a backlog and so does not match.
func (s series) hadActiveConsumers() bool {
	return s.countMatches(func(v *interval) bool {
		return v.completed > 0 && v.arrived > 0 && max(v.startDepth, v.depth) <= v.completed
	}) >= 2
}

// hasLifetimeCompletions reports whether the counters, which are older than the history, show that q was consumed.
func (q *Queue) hasLifetimeCompletions() bool {
	if len(q.Samples) == 0 {
		return false
	}
	last := q.Samples[len(q.Samples)-1]
	return last.Published > 0 && float64(last.Acked+last.AutoAcked) > counterJitter*float64(last.Published)
}

// isDelayQueue reports whether q holds messages for a time and then passes them to a work queue.
func (p *peers) isDelayQueue(q *Queue) bool {
	if role := p.findConfiguredRole(q); role != "" {
		return role == RoleDelay
	}
	if isDramatiqDelayName(q.Name) {
		return true
	}
	if !q.hasNoConsumers() || q.DeadLetterExchange == nil || p.findSeries(q).hadActiveConsumers() {
		return false
	}
	if ErrorName(q.Name) {
		returnsToSource := slices.ContainsFunc(q.DeadLettersTo, func(name string) bool { return slices.Contains(q.DeadLettersFrom, name) })
		return q.TTLSeconds != nil && returnsToSource
	}
	hasOnlyErrorTargets := len(q.DeadLettersTo) > 0 && !slices.ContainsFunc(q.DeadLettersTo, func(name string) bool { return !ErrorName(name) })
	if IsDelayName(q.Name) && (q.TTLSeconds != nil || !hasOnlyErrorTargets) {
		return true
	}
	if hasOnlyErrorTargets || q.hasLifetimeCompletions() {
		return false
	}
	// The API does not show a per-message TTL. Its signs are a consumed target, or messages that leave without a delivery.
	hasConsumedTarget := slices.ContainsFunc(p.findQueues(q.Vhost, q.DeadLettersTo), func(target *Queue) bool {
		return toFloat(target.Consumers) > 0 && !ErrorName(target.Name)
	})
	rates := p.findSeries(q).summarizeRates()
	isExpiring := rates.dropped > minorShare*rates.in && rates.dropped*rates.seconds >= minEventCount && q.MaxLength == nil && q.MaxBytes == nil
	return q.TTLSeconds != nil || hasConsumedTarget || isExpiring
}

func (p *peers) isDeadLetterQueue(q *Queue) bool {
	if toFloat(q.Consumers) > 0 {
		// A consumed queue such as payment.failed may carry business events.
		return hasDeadLetterWord(q.Name) || len(q.DeadLettersFrom) > 0 && ErrorName(q.Name)
	}
	if ErrorName(q.Name) {
		return true
	}
	// Messages from a delay queue are work that is due, and need a consumer.
	hasWorkSource := slices.ContainsFunc(q.DeadLettersFrom, func(name string) bool {
		source := p.findQueue(q.Vhost, name)
		return source == nil || !p.isDelayQueue(source)
	})
	return hasWorkSource && !p.findSeries(q).hadActiveConsumers()
}

// indexGroups indexes the queues that have a history by group name, and lists the dead-letter queues that belong to no named group.
func (p *peers) indexGroups() {
	if p.namedGroups != nil {
		return
	}
	p.namedGroups = map[Key][]*Queue{}
	for i := range p.queues {
		if q := &p.queues[i]; len(q.Samples) > 0 {
			key := q.GroupKey()
			p.namedGroups[key] = append(p.namedGroups[key], q)
		}
	}
	for i := range p.queues {
		q := &p.queues[i]
		isPublishedTo := len(q.Samples) > 0 && q.Samples[len(q.Samples)-1].Published > q.Samples[0].Published
		if isPublishedTo && p.resolveRole(q) == RoleDeadLetter && !strings.HasPrefix(q.Name, HoldingPrefix) && len(p.listOwners(q)) == 0 {
			p.sharedDeadLetterQueues = append(p.sharedDeadLetterQueues, q)
		}
	}
}

// listOwners returns the work queues that are linked to the retry or dead-letter queue q by name or, failing that, by a route.
func (p *peers) listOwners(q *Queue) []*Queue {
	selectWorkQueues := func(queues []*Queue) []*Queue {
		return slices.DeleteFunc(slices.Clone(queues), func(other *Queue) bool { return p.resolveRole(other) != RoleWork })
	}
	if owners := selectWorkQueues(p.namedGroups[q.GroupKey()]); len(owners) > 0 {
		return owners
	}
	return selectWorkQueues(p.findQueues(q.Vhost, q.DeadLettersFrom))
}

// findGroup returns the retry and dead-letter queues of work.
func (p *peers) findGroup(work *Queue) queueGroup {
	p.indexGroups()
	var group queueGroup
	targets := p.findQueues(work.Vhost, work.DeadLettersTo)
	for _, target := range targets {
		if target == work || p.resolveRole(target) == RoleDelay {
			group.hasRetryRoute = true
		} else {
			group.routedTargets = append(group.routedTargets, target)
		}
	}
	linked := slices.Concat(targets, p.findQueues(work.Vhost, work.DeadLettersFrom), p.namedGroups[work.GroupKey()], p.sharedDeadLetterQueues)
	for i, q := range linked {
		if q.Vhost != work.Vhost || len(q.Samples) == 0 || slices.Contains(linked[:i], q) {
			continue
		}
		role := p.resolveRole(q)
		// A delay queue that feeds several work queues cannot be attributed to one of them.
		if role == RoleDelay && (len(q.DeadLettersTo) <= 1 || q.GroupKey() == work.GroupKey()) {
			group.retries = append(group.retries, q)
		} else if role == RoleDeadLetter {
			group.publishTargets = append(group.publishTargets, q)
		}
	}
	return group
}

// listWorkQueues returns the work queues of vhost. It includes each queue that has no history, whose role is not inferred.
func (p *peers) listWorkQueues(vhost string) []*Queue {
	var queues []*Queue
	for i := range p.queues {
		if q := &p.queues[i]; q.Vhost == vhost && (q.CurrentRates != nil || p.resolveRole(q) == RoleWork) {
			queues = append(queues, q)
		}
	}
	return queues
}
