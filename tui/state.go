package tui

import (
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

// An automatic chart range covers the available history, within these bounds.
const (
	autoChartRange    time.Duration = 0
	minAutoChartRange               = time.Minute
	maxAutoChartRange               = 10 * time.Minute
)

// sharedState is the data that the root model writes and the views read.
type sharedState struct {
	brokerState
	// events is the end of the audit log, oldest first.
	events         []*audit.Event
	incident       string
	isPlayback     bool
	showsAllVhosts bool
}

// brokerState is the last snapshot and the connection state. It is reset when the context or vhost changes.
type brokerState struct {
	connectionInfo
	frame
	fetchedAt time.Time
	pollErr   error
	// lastActions has the most recent confirmed task that has finished, for each queue.
	lastActions map[diagnose.Key]*task
}

// connectionInfo is the context and vhost that are displayed, and the context's protections.
type connectionInfo struct {
	contextName, vhost                      string
	isReadOnly, isProtected, requiresReason bool
}

// frame is one snapshot with its verdicts, indexed by queue.
type frame struct {
	snapshot *diagnose.Snapshot
	verdicts []*diagnose.Verdict
	queues   map[diagnose.Key]action.Observation
	holdings holdingIndex
	// nestedVerdicts is verdicts, with each holding queue after its source.
	nestedVerdicts []*diagnose.Verdict
	// groups is nestedVerdicts, with similar queues and the holding queues of one source folded.
	groups   []diagnosis.VerdictGroup
	findings []diagnose.Finding
}

func classifySnapshot(monitor *diagnosis.Monitor, snapshot *diagnose.Snapshot) frame {
	f := frame{snapshot: snapshot, verdicts: monitor.Classify(snapshot), queues: make(map[diagnose.Key]action.Observation, len(snapshot.Queues))}
	f.holdings, f.findings = buildHoldingIndex(f.verdicts), monitor.DetectFindings(snapshot, f.verdicts)
	topLevelVerdicts := f.holdings.removeHoldings(f.verdicts)
	f.nestedVerdicts = f.holdings.insertHoldings(topLevelVerdicts)
	f.groups = f.holdings.insertHoldingGroups(diagnosis.GroupVerdicts(topLevelVerdicts, monitor.Scope.Patterns))
	for i := range snapshot.Queues {
		f.queues[snapshot.Queues[i].Key()] = action.Observation{Queue: &snapshot.Queues[i]}
	}
	for _, verdict := range f.verdicts {
		f.queues[verdict.Key()] = action.Observation{Queue: f.queues[verdict.Key()].Queue, Verdict: verdict}
	}
	return f
}

func (s *brokerState) recordAction(finished *task) {
	if s.lastActions == nil {
		s.lastActions = map[diagnose.Key]*task{}
	}
	s.lastActions[buildQueueKey(finished.vhost, finished.call)] = finished
}

func (s *sharedState) allowsActions() bool { return !s.isPlayback && !s.isReadOnly }

// buildChart returns the chart of a queue for the timeRange that ends at the last snapshot. timeRange may be autoChartRange.
func (s *sharedState) buildChart(key diagnose.Key, timeRange time.Duration) chart {
	c := chart{points: s.queues[key].Queue.Points(), to: s.snapshot.At}
	if timeRange == autoChartRange {
		timeRange = minAutoChartRange
		if len(c.points) > 0 {
			timeRange = min(max(timeRange, c.to.Sub(c.points[0].At)), maxAutoChartRange)
		}
	}
	c.from = c.to.Add(-timeRange)
	for _, event := range s.events {
		wasApplied := event.Type == audit.ActionEvent && event.Status != audit.Refused
		isSameVhost := event.Cluster == s.snapshot.Cluster && event.Vhost == key.Vhost
		if wasApplied && isSameVhost && (event.Queue == key.Name || slices.Contains(event.Others, key.Name)) {
			c.markers = append(c.markers, chartMarker{event.Time, text.EscapeControlChars(event.Action)})
		}
	}
	return c
}
