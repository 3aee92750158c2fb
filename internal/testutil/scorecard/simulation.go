package scorecard

import (
	"fmt"
	"io"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
	"github.com/spillway-mq/spillway/internal/text"
)

// The tolerances of the estimates.
const (
	maxSinceError  = 3 * time.Minute
	maxDrainFactor = 1.5
)

// Ratio counts the readings for which a condition holds.
type Ratio struct{ Count, Total int }

func (r *Ratio) add(condition bool) {
	r.Total++
	if condition {
		r.Count++
	}
}

// Percent is 0 if there are no readings.
func (r Ratio) Percent() float64 { return 100 * float64(r.Count) / float64(max(1, r.Total)) }

func (r Ratio) String() string { return fmt.Sprintf("%.1f%% of %d", r.Percent(), r.Total) }

// Accuracy holds the measures of one kind of traffic. An estimate that is absent counts as incorrect.
type Accuracy struct {
	Name string
	// State counts correct states during faults and recoveries.
	State Ratio
	// Cause counts correct primary causes during faults.
	Cause Ratio
	// FalseAlarms counts incidents and unknown states in fault-free runs.
	FalseAlarms Ratio
	// Since counts onsets within maxSinceError of the injection of the fault, even if that was during a lull.
	Since Ratio
	// Drain counts drain times within maxDrainFactor of the simulated one, during recoveries.
	Drain Ratio
}

// addVerdict scores one reading, and returns the name of the first measure that it fails, or "".
func (a *Accuracy) addVerdict(reading simulator.Case, verdict *diagnose.Verdict) (failedMeasure string) {
	if reading.Incident == nil {
		isAlarm := verdict.State.IsIncident() || verdict.State == diagnose.Unknown
		a.FalseAlarms.add(isAlarm)
		if isAlarm {
			return "false-alarm"
		}
		return ""
	}
	score := func(name string, ratio *Ratio, isCorrect bool) {
		ratio.add(isCorrect)
		if !isCorrect && failedMeasure == "" {
			failedMeasure = name
		}
	}
	score("state", &a.State, verdict.State == reading.Truth.State)
	if reading.Truth.State == diagnose.Draining {
		expected, actual := float64(reading.Truth.DrainSeconds), verdict.DrainSeconds
		score("drain", &a.Drain, actual != nil && *actual <= expected*maxDrainFactor && *actual >= expected/maxDrainFactor)
		return failedMeasure
	}
	score("cause", &a.Cause, verdict.Cause == reading.Truth.Cause)
	onset := simulator.ConvertToTime(reading.Incident.Start)
	score("since", &a.Since, verdict.Since != nil && verdict.Since.Sub(onset).Abs() <= maxSinceError)
	return failedMeasure
}

// SimulationScore is the accuracy of the classifier on simulated traffic.
type SimulationScore struct {
	ByTraffic []Accuracy
	Total     Accuracy
	// Mismatches has one line for each incorrect reading. It starts with the measure and the ID of the case.
	Mismatches []string
}

// ScoreSimulation classifies the cases of workloadCount workloads of each kind of traffic.
func ScoreSimulation(traffics []simulator.Traffic, seed uint64, workloadCount int) *SimulationScore {
	score := &SimulationScore{Total: Accuracy{Name: "total"}}
	for _, traffic := range traffics {
		accuracy := Accuracy{Name: traffic.Name}
		for index := range workloadCount {
			for _, reading := range simulator.GenerateCases(traffic, seed, index) {
				verdict := diagnose.Classify(reading.Run.BuildSnapshot(reading.Second), diagnose.Options{})[0]
				score.Total.addVerdict(reading, verdict)
				failedMeasure := accuracy.addVerdict(reading, verdict)
				if failedMeasure != "" {
					score.Mismatches = append(score.Mismatches, formatMismatch(failedMeasure, reading, verdict))
				}
			}
		}
		score.ByTraffic = append(score.ByTraffic, accuracy)
	}
	return score
}

func formatMismatch(failedMeasure string, reading simulator.Case, verdict *diagnose.Verdict) string {
	expected, actual := fmt.Sprint(reading.Truth.State, "/", reading.Truth.Cause), fmt.Sprint(verdict.State, "/", verdict.Cause)
	if reading.Truth.State == diagnose.Draining {
		expected += fmt.Sprintf(" drain=%ds", reading.Truth.DrainSeconds)
		if verdict.DrainSeconds != nil {
			actual += fmt.Sprintf(" drain=%.0fs", *verdict.DrainSeconds)
		}
	} else if reading.Incident != nil && verdict.Since != nil {
		actual += fmt.Sprintf(" since_error=%+.0fs", verdict.Since.Sub(simulator.ConvertToTime(reading.Incident.Start)).Seconds())
	}
	return fmt.Sprintf("%s %s: expected %s, got %s [%s] %s", failedMeasure, reading.ID, expected, actual, reading.Parameters, verdict.Summary)
}

// Print writes the measures of each kind of traffic, their totals and their targets.
func (s *SimulationScore) Print(w io.Writer) {
	var rows [][]string
	addRow := func(a Accuracy) {
		rows = append(rows, []string{a.Name, a.State.String(), a.Cause.String(), a.FalseAlarms.String(), a.Since.String(), a.Drain.String()})
	}
	for _, accuracy := range s.ByTraffic {
		addRow(accuracy)
	}
	addRow(s.Total)
	rows = append(rows, []string{"target", "97%", "95%", "1%", "85%", "75%"})
	text.WriteTable(w, []string{"traffic", ">state", ">cause", ">false alarms", ">since", ">drain time"}, rows)
}
