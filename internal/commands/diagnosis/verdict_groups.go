package diagnosis

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// minGroupSize is the smallest number of queues that are folded. Fewer rows are easier to read than a pattern.
	minGroupSize = 4
	// minPrefixGroupSize applies to names that share only a prefix. So many are unlikely to have been chosen one by one.
	minPrefixGroupSize = 20
)

// VerdictGroup is one row of a queue list: a single queue, or similarly named queues with the same state and cause.
type VerdictGroup struct {
	// Pattern is a glob that matches every member. It is "" for a single queue.
	Pattern string
	// Members has at least one verdict, in the order of the input.
	Members []*diagnose.Verdict
}

type groupKey struct {
	vhost, pattern string
	classification
	isIgnored bool
}

func newGroupKey(verdict *diagnose.Verdict, pattern string) groupKey {
	return groupKey{verdict.Vhost, pattern, classification{verdict.State, verdict.Cause}, verdict.IsIgnored}
}

// GroupVerdicts folds similar verdicts. Each group has the position of its first member. A queue whose name
// is in exactPatterns is not folded, and neither is a group whose Pattern is.
func GroupVerdicts(verdicts []*diagnose.Verdict, exactPatterns []string) []VerdictGroup {
	keys, memberCounts := buildGroupKeys(verdicts)
	var groups []VerdictGroup
	indexByKey := map[groupKey]int{}
	for i, verdict := range verdicts {
		key := keys[i]
		if memberCounts[key] < minGroupSize || slices.Contains(exactPatterns, key.pattern) || slices.Contains(exactPatterns, verdict.Name) {
			groups = append(groups, VerdictGroup{Members: verdicts[i : i+1 : i+1]})
			continue
		}
		index, exists := indexByKey[key]
		if !exists {
			index = len(groups)
			indexByKey[key] = index
			groups = append(groups, VerdictGroup{Pattern: key.pattern})
		}
		groups[index].Members = append(groups[index].Members, verdict)
	}
	return groups
}

// buildGroupKeys returns the key of each verdict, and the number of verdicts that have each key.
func buildGroupKeys(verdicts []*diagnose.Verdict) (keys []groupKey, memberCounts map[groupKey]int) {
	prefixCounts := map[groupKey]int{}
	for _, verdict := range verdicts {
		key := newGroupKey(verdict, buildPrefixPattern(verdict.Name))
		keys = append(keys, key)
		prefixCounts[key]++
	}
	memberCounts = map[groupKey]int{}
	for i, verdict := range verdicts {
		if keys[i].pattern == "" || prefixCounts[keys[i]] < minPrefixGroupSize {
			keys[i].pattern = buildNamePattern(verdict.Name)
		}
		memberCounts[keys[i]]++
	}
	return keys, memberCounts
}

// IsFolded reports whether the group is displayed by its Pattern.
func (g VerdictGroup) IsFolded() bool { return g.Pattern != "" }

// BuildRow returns the verdict of a single queue. For a folded group it returns a verdict for display only,
// with the sums of the members' counts and rates, and their longest wait and drain time.
func (g VerdictGroup) BuildRow() *diagnose.Verdict {
	if !g.IsFolded() {
		return g.Members[0]
	}
	row := *g.Members[0]
	row.Name = fmt.Sprintf("%s ×%s", g.Pattern, text.FormatCount(len(g.Members)))
	for _, member := range g.Members[1:] {
		row.Ready, row.Unacked = addOptional(row.Ready, member.Ready), addOptional(row.Unacked, member.Unacked)
		row.Consumers = addOptional(row.Consumers, member.Consumers)
		row.InRate, row.OutRate = addOptional(row.InRate, member.InRate), addOptional(row.OutRate, member.OutRate)
		row.WaitSeconds = selectLonger(row.WaitSeconds, member.WaitSeconds)
		row.DrainSeconds = selectLonger(row.DrainSeconds, member.DrainSeconds)
	}
	return &row
}

// addOptional returns the sum of the values that are not nil, or nil if both are.
func addOptional[T int64 | float64](a, b *T) *T {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return new(*a + *b)
}

// selectLonger returns the longer of two durations in seconds. A nil duration is unbounded.
func selectLonger(a, b *float64) *float64 {
	if a == nil || b == nil {
		return nil
	}
	return new(max(*a, *b))
}
