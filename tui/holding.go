package tui

import (
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/commands/messages"
)

// holdingRowPrefix starts the name of a row that is nested under its source queue.
const holdingRowPrefix = "└ holding"

// holdingIndex links holding queues and their source queues. It omits a holding queue whose source is not in the snapshot.
type holdingIndex struct {
	sourceByHolding  map[diagnose.Key]*diagnose.Verdict
	holdingsBySource map[*diagnose.Verdict][]*diagnose.Verdict
}

// splitHoldingName splits the name of a holding queue before the ID of the action that declared it.
func splitHoldingName(name string) (prefix, actionID string) {
	index := strings.LastIndex(name, ".") + 1
	return name[:index], name[index:]
}

func buildHoldingIndex(verdicts []*diagnose.Verdict) holdingIndex {
	holdingsByPrefix := map[diagnose.Key][]*diagnose.Verdict{}
	for _, verdict := range verdicts {
		if messages.IsHoldingQueue(verdict.Name) {
			prefix, _ := splitHoldingName(verdict.Name)
			key := diagnose.Key{Vhost: verdict.Vhost, Name: prefix}
			holdingsByPrefix[key] = append(holdingsByPrefix[key], verdict)
		}
	}
	index := holdingIndex{map[diagnose.Key]*diagnose.Verdict{}, map[*diagnose.Verdict][]*diagnose.Verdict{}}
	for _, source := range verdicts {
		key := diagnose.Key{Vhost: source.Vhost, Name: messages.BuildHoldingPrefix(source.Name)}
		holdings := holdingsByPrefix[key]
		if len(holdings) == 0 || messages.IsHoldingQueue(source.Name) {
			continue
		}
		// Long source names can be truncated to the same prefix.
		delete(holdingsByPrefix, key)
		index.holdingsBySource[source] = holdings
		for _, holding := range holdings {
			index.sourceByHolding[holding.Key()] = source
		}
	}
	return index
}

// removeHoldings returns verdicts without the indexed holding queues.
// A source takes the position of its first holding queue if that is earlier, so that nesting never lowers a queue's rank.
func (h holdingIndex) removeHoldings(verdicts []*diagnose.Verdict) []*diagnose.Verdict {
	remaining := make([]*diagnose.Verdict, 0, len(verdicts))
	isListed := map[*diagnose.Verdict]bool{}
	for _, verdict := range verdicts {
		if source := h.sourceByHolding[verdict.Key()]; source != nil {
			verdict = source
		}
		if !isListed[verdict] {
			remaining = append(remaining, verdict)
		}
		if h.holdingsBySource[verdict] != nil {
			isListed[verdict] = true
		}
	}
	return remaining
}

// insertHoldingGroups returns groups, each followed by one group with the holding queues of its members.
func (h holdingIndex) insertHoldingGroups(groups []diagnosis.VerdictGroup) []diagnosis.VerdictGroup {
	nested := make([]diagnosis.VerdictGroup, 0, len(groups))
	for _, group := range groups {
		nested = append(nested, group)
		var holdings diagnosis.VerdictGroup
		for _, member := range group.Members {
			holdings.Members = append(holdings.Members, h.holdingsBySource[member]...)
		}
		if len(holdings.Members) > 1 {
			holdings.Pattern = holdingRowPrefix
		}
		if len(holdings.Members) > 0 {
			nested = append(nested, holdings)
		}
	}
	return nested
}

// insertHoldings returns sources, each followed by its holding queues.
func (h holdingIndex) insertHoldings(sources []*diagnose.Verdict) []*diagnose.Verdict {
	nested := make([]*diagnose.Verdict, 0, len(sources)+len(h.sourceByHolding))
	for _, source := range sources {
		nested = append(append(nested, source), h.holdingsBySource[source]...)
	}
	return nested
}

// hasHeldMessages reports whether any of sources has a holding queue that is not healthy. An empty holding queue is healthy.
func (h holdingIndex) hasHeldMessages(sources ...*diagnose.Verdict) bool {
	return slices.ContainsFunc(sources, func(source *diagnose.Verdict) bool {
		return slices.ContainsFunc(h.holdingsBySource[source], func(holding *diagnose.Verdict) bool { return holding.State != diagnose.Healthy })
	})
}
