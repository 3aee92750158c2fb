package diagnose

import (
	"regexp"
	"strings"
)

// HoldingPrefix starts the name of a queue that Spillway parked messages in.
const HoldingPrefix = "spillway.park."

var (
	// randomSuffix is the base64 part of a name from the broker or from Spring, which may spell an error word by chance.
	randomSuffix = regexp.MustCompile(`\.(gen-|anonymous\.)[\w-]{22}$`)
	wordBreak    = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// errorWord marks an error queue anywhere in a name.
	errorWord = regexp.MustCompile(`(^|[^a-z])(dlq|dlx|dead[^a-z]?letter(s|ed)?|poison(ed)?|parking[^a-z]?lot|quarantined?|graveyard)([^a-z]|$)`)
	// errorEnding marks one only at the end of a name: error-reports is a work queue.
	errorEnding = regexp.MustCompile(`(^|[^a-z])(errors?|err|failed|failures?|faults?|dead|dl|skipped|rejected|parked|xq)([^a-z]+(queue|q|messages))?[^a-z]*$`)
)

// ErrorName reports whether a name is that of an error queue, by the conventions of people and frameworks.
func ErrorName(name string) bool {
	name = randomSuffix.ReplaceAllString(name, "")
	name = strings.ToLower(wordBreak.ReplaceAllString(name, "$1.$2"))
	return errorWord.MatchString(name) || errorEnding.MatchString(name)
}

// classifyParked applies to a queue whose purpose is to store messages.
func classifyParked(f *features) *assessment {
	role := f.peers.resolveRole(f.Queue)
	switch {
	case f.Type == "stream":
		return &assessment{state: Parked, summary: describeStream}
	case strings.HasPrefix(f.Name, HoldingPrefix) && f.getDepth() > 0:
		return &assessment{state: Parked, summary: describeHoldingQueue}
	case f.limits.Role == RoleDelay || role == RoleDelay && !isDramatiqDelayName(f.Name):
		return assessDelayQueue(f)
	case f.getDepth() == 0 || role != RoleDeadLetter || f.limits.Role != RoleDeadLetter && !f.isUnattended():
		return nil
	}
	a := &assessment{state: Parked, summary: describeDeadLetterCount, notes: []message{describeDeadLetterSources}}
	if f.recent.in > 0 && f.history.takeLast(minWindowSeconds).sum(getArrived) > 0 {
		a.span = f.history.takeLastWhile(func(v *interval) bool { return v.nextDepth > v.startDepth })
		a.addCause(DeadLetters, describeDeadLetterRate)
	}
	return a
}

// assessDelayQueue returns the same verdict whether or not the queue is empty at this moment, unless it is unused.
func assessDelayQueue(f *features) *assessment {
	if f.getDepth() == 0 && f.history.sum(getPublished)+f.history.findMax(getDepth) == 0 {
		return classifyEmpty(f)
	}
	return &assessment{state: Parked, cause: Scheduled, summary: describeDelayQueue, rates: f.measureDelayQueueRates()}
}
