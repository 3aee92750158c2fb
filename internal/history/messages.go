package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// ExplainMissingData replaces the summary of each verdict that is unknown because the history lacks counters or samples.
// The classifier's own summary blames the broker's settings.
func ExplainMissingData(snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict) {
	queues := indexQueues(snapshot)
	for _, verdict := range verdicts {
		summary := verdict.Summary
		if IsUnexplainedBacklog(verdict, queues[verdict.Key()]) {
			summary = "The history has only the depth, which cannot distinguish a stall, a slowdown and a surge."
		} else if verdict.State == diagnose.Unknown && verdict.AgeSeconds > maxScrapeInterval.Seconds() {
			summary = fmt.Sprintf("The history has no sample in the %s before this time.", text.FormatSeconds(verdict.AgeSeconds))
		}
		index := slices.Index(verdict.Evidence, verdict.Summary)
		if summary != verdict.Summary && index >= 0 {
			verdict.Summary, verdict.Evidence[index] = summary, summary
		}
	}
}

func indexQueues(snapshot *diagnose.Snapshot) map[diagnose.Key]*diagnose.Queue {
	queues := make(map[diagnose.Key]*diagnose.Queue, len(snapshot.Queues))
	for i := range snapshot.Queues {
		queues[snapshot.Queues[i].Key()] = &snapshot.Queues[i]
	}
	return queues
}

// DescribeGaps returns a warning for the parts of the range from since to until that have no samples.
func (h *History) DescribeGaps(since, until time.Time) []string {
	var ranges []string
	for _, gap := range slices.Concat([]Gap{{since, h.Start}}, h.Gaps, []Gap{{h.End, until}}) {
		start, end := getLater(gap.Start, since), getEarlier(gap.End, until)
		if end.Sub(start) >= maxSampleAge {
			ranges = append(ranges, FormatTime(start)+" to "+FormatTime(end))
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	return []string{"The history has no samples from " + text.FormatList(ranges, maxListedNames) + ", so incidents in that time are not listed."}
}
