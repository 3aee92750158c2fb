package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	deadLetterWords = strings.Fields(`dlq dlx dl xq dead letter letters lettered deadletter deadletters deadlettered error errors err failed
		failure failures fault faults skipped rejected parked parking lot parkinglot poison poisoned quarantine quarantined graveyard`)
	delayWords = strings.Fields("dq retry retries delay delayed wait waiting backoff deferred scheduled ttl")
	// genericWords do not identify a workload: orders.work and orders.dlq belong together.
	genericWords = strings.Fields("q queue work main messages")

	// generatedNamePattern matches a server-generated name, Spring's anonymous queues, a UUID and a long hexadecimal ID.
	generatedNamePattern = regexp.MustCompile(`^amq[._]gen|^spring\.gen-|\.anonymous\.|^stomp-subscription-|^mqtt-subscription-|` +
		`(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24})`)
	replyWordPattern = regexp.MustCompile(`(?i)(^|[^a-z])(reply|replies|callback)([^a-z]|$)`)
)

// splitNameWords returns the lowercase words of name, which it splits at punctuation and at camel case boundaries.
func splitNameWords(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, char := range name {
		if unicode.IsUpper(char) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		if unicode.IsLetter(char) || unicode.IsDigit(char) {
			spaced.WriteRune(unicode.ToLower(char))
		} else {
			spaced.WriteByte(' ')
		}
		previous = char
	}
	return strings.Fields(spaced.String())
}

// ParseGroupName returns the part of name that a work queue shares with its retry and dead-letter queues:
// "orders" for orders, orders.retry.5s and OrdersDLQ. hasRoleWord is true if name has a word such as retry or dlq.
func ParseGroupName(name string) (group string, hasRoleWord bool) {
	var groupWords []string
	isAfterDelayWord := false
	for _, word := range splitNameWords(name) {
		switch {
		case slices.Contains(delayWords, word):
			hasRoleWord, isAfterDelayWord = true, true
		case slices.Contains(deadLetterWords, word):
			hasRoleWord = true
		case slices.Contains(genericWords, word):
		case isAfterDelayWord && unicode.IsDigit(rune(word[0])): // a delay or an attempt number
		default:
			groupWords = append(groupWords, word)
		}
	}
	return strings.Join(groupWords, "."), hasRoleWord
}

// IsDelayName reports whether name has a word that marks a retry or delay queue.
func IsDelayName(name string) bool {
	return slices.ContainsFunc(splitNameWords(name), func(word string) bool { return slices.Contains(delayWords, word) })
}

// isDramatiqDelayName reports whether name is that of the queue from which Dramatiq workers hold delayed messages unacked.
func isDramatiqDelayName(name string) bool { return strings.HasSuffix(name, ".DQ") }

func isGeneratedName(name string) bool { return generatedNamePattern.MatchString(name) }

// isReplyName reports whether name is that of a client's private reply queue, or of a Celery control or event queue.
func isReplyName(name string) bool {
	return strings.HasSuffix(name, ".pidbox") || strings.HasPrefix(name, "celeryev.") || isGeneratedName(name) && replyWordPattern.MatchString(name)
}

// hasDeadLetterWord reports whether name has a word that only a dead-letter queue has, such as dlq.
func hasDeadLetterWord(name string) bool {
	return ErrorName(name) && errorWord.MatchString(strings.Join(splitNameWords(name), "."))
}

// GroupKey identifies the queues that have the same group name as q. See ParseGroupName.
func (q *Queue) GroupKey() Key {
	group, _ := ParseGroupName(q.Name)
	return Key{q.Vhost, group}
}
