package scorecard

import (
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
	"github.com/spillway-mq/spillway/internal/text"
)

// Times are seconds.
const (
	pollInterval = 10
	// trackerWarmup is how long a tracker runs before its verdicts are scored.
	trackerWarmup = 120
	// maxIgnoredIncidentSeconds is the longest false incident that an alert with a pending period of a minute ignores.
	maxIgnoredIncidentSeconds = 60
	// maxStateChangeCount is the target for one incident. The change from healthy counts.
	maxStateChangeCount = 2
)

// trackVerdicts reads a run through one diagnose.Tracker at each multiple of interval, and yields the verdicts from firstSecond on.
func trackVerdicts(run *simulator.Run, firstSecond, interval int) iter.Seq2[int, *diagnose.Verdict] {
	return func(yield func(int, *diagnose.Verdict) bool) {
		var tracker diagnose.Tracker
		for second := (firstSecond - trackerWarmup) / interval * interval; second <= run.Duration(); second += interval {
			verdict := tracker.Classify(run.BuildSnapshot(second), diagnose.Options{})[0]
			if second >= firstSecond && !yield(second, verdict) {
				return
			}
		}
	}
}

// DayScore counts the false incidents in a day of fault-free queues.
type DayScore struct {
	Name                      string
	QueueCount, IncidentCount int
	// LongIncidents describes each incident that lasted longer than maxIgnoredIncidentSeconds.
	LongIncidents []string
}

// ScoreFaultFreeDay reads queueCount queues every pollInterval for a day. They are divided evenly among the kinds of traffic,
// and there is one score for each kind.
func ScoreFaultFreeDay(traffics []simulator.Traffic, seed uint64, queueCount int) []DayScore {
	scores := make([]DayScore, len(traffics))
	for i, traffic := range traffics {
		scores[i].Name = traffic.Name
	}
	for i := range queueCount {
		trafficIndex, index := i%len(traffics), i/len(traffics)
		scores[trafficIndex].addWorkload(simulator.NewDayWorkload(traffics[trafficIndex], seed, index), index)
	}
	return scores
}

// addWorkload counts each sequence of consecutive incident verdicts as one incident. Each verdict lasts one pollInterval.
func (s *DayScore) addWorkload(workload *simulator.Workload, index int) {
	s.QueueCount++
	incidentSeconds := 0
	for second, verdict := range trackVerdicts(workload.Baseline, simulator.WarmupSeconds, pollInterval) {
		if !verdict.State.IsIncident() {
			incidentSeconds = 0
			continue
		}
		if incidentSeconds == 0 {
			s.IncidentCount++
		}
		if incidentSeconds == maxIgnoredIncidentSeconds {
			s.LongIncidents = append(s.LongIncidents, fmt.Sprintf("%s/%d/day/%d: %s/%s [depth=%d %s] %s",
				s.Name, index, second, verdict.State, verdict.Cause, workload.Baseline.CountMessages(second), workload, verdict.Summary))
		}
		incidentSeconds += pollInterval
	}
}

// PrintDayScores writes one row for each kind of traffic, and their total.
func PrintDayScores(w io.Writer, scores []DayScore) {
	var rows [][]string
	addRow := func(s DayScore) {
		rows = append(rows, []string{s.Name, fmt.Sprint(s.QueueCount), fmt.Sprint(s.IncidentCount), fmt.Sprint(len(s.LongIncidents))})
	}
	total := DayScore{Name: "total"}
	for _, score := range scores {
		addRow(score)
		total.QueueCount += score.QueueCount
		total.IncidentCount += score.IncidentCount
		total.LongIncidents = append(total.LongIncidents, score.LongIncidents...)
	}
	addRow(total)
	text.WriteTable(w, []string{"traffic", ">queues", ">false incidents", ">over a minute"}, rows)
}

// StabilityScore counts the state changes during 45-minute faults. A fault counts only if its backlog, once it exists, never clears.
type StabilityScore struct {
	Name string
	// Stable counts the incidents with at most maxStateChangeCount changes.
	Stable         Ratio
	MaxChangeCount int
	// UnstableIncidents describes each of the others, with the seconds into the fault at which the state changed.
	UnstableIncidents []string
}

// ScoreStability reads each incident every pollInterval. It returns a score for each kind of traffic.
func ScoreStability(traffics []simulator.Traffic, seed uint64, workloadCount int) (scores []StabilityScore) {
	for _, traffic := range traffics {
		score := StabilityScore{Name: traffic.Name}
		for index := range workloadCount {
			_, incidents := simulator.GenerateIncidents(traffic, seed, index)
			for _, incident := range incidents {
				if incident.HasPersistentBacklog() {
					score.addIncident(incident, index)
				}
			}
		}
		scores = append(scores, score)
	}
	return scores
}

func (s *StabilityScore) addIncident(incident *simulator.Incident, index int) {
	var changes []string
	var previousState diagnose.State
	for second, verdict := range trackVerdicts(incident.Run, incident.Start-pollInterval, pollInterval) {
		if previousState != "" && verdict.State != previousState {
			changes = append(changes, fmt.Sprintf("%s@%d", verdict.State, second-incident.Start))
		}
		previousState = verdict.State
	}
	s.Stable.add(len(changes) <= maxStateChangeCount)
	s.MaxChangeCount = max(s.MaxChangeCount, len(changes))
	if len(changes) > maxStateChangeCount {
		s.UnstableIncidents = append(s.UnstableIncidents,
			fmt.Sprintf("%s/%d/%s: [start=%d %s] %s", s.Name, index, incident.Kind, incident.Start, incident, strings.Join(changes, " ")))
	}
}

// PrintStabilityScores writes one row for each kind of traffic, and their total.
func PrintStabilityScores(w io.Writer, scores []StabilityScore) {
	var rows [][]string
	total := StabilityScore{Name: "total"}
	for _, score := range scores {
		rows = append(rows, []string{score.Name, score.Stable.String(), fmt.Sprint(score.MaxChangeCount)})
		total.Stable.Count += score.Stable.Count
		total.Stable.Total += score.Stable.Total
		total.MaxChangeCount = max(total.MaxChangeCount, score.MaxChangeCount)
	}
	rows = append(rows, []string{total.Name, total.Stable.String(), fmt.Sprint(total.MaxChangeCount)})
	text.WriteTable(w, []string{"traffic", ">at most 2 state changes", ">most changes"}, rows)
}
