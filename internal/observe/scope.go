package observe

import (
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/text"
)

// Scope selects the queues to observe, and the Prometheus endpoints to read their counters from.
type Scope struct {
	Patterns   []string // glob patterns; empty selects every queue
	Excludes   []string // glob patterns that override Patterns
	AllVhosts  bool
	Prometheus []*url.URL
}

// Match reports whether a queue is in scope.
func (s Scope) Match(name string) bool {
	matchesName := func(pattern string) bool { return text.MatchGlob(pattern, name) }
	if slices.ContainsFunc(s.Excludes, matchesName) {
		return false
	}
	if isInternalQueue(name) {
		return s.HasExactName(name)
	}
	return len(s.Patterns) == 0 || slices.ContainsFunc(s.Patterns, matchesName)
}

// HasExactName reports whether name itself is one of the patterns.
func (s Scope) HasExactName(name string) bool { return slices.Contains(s.Patterns, name) }

// isInternalQueue reports whether name is a Spillway queue other than a holding queue, such as a lock or a reply queue.
func isInternalQueue(name string) bool {
	return strings.HasPrefix(name, endpoint.Prefix) && !strings.HasPrefix(name, diagnose.HoldingPrefix)
}
