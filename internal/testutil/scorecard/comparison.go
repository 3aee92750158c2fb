package scorecard

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/simulator"
	"github.com/spillway-mq/spillway/internal/text"
)

// AlertScore measures one alert, which is evaluated at every scrape.
type AlertScore struct {
	// Detected counts faults during which the alert fires, of those that cause a backlog.
	Detected Ratio
	// Coverage counts evaluations at which the alert fires, from 5 to 45 minutes into a fault and while a backlog exists.
	Coverage Ratio
	// FalseAlarms counts evaluations at which the alert fires in fault-free runs.
	FalseAlarms Ratio

	detectionDelays []time.Duration
}

// addFaultFreeRun and addIncident take the state of the alert at each scrape, from second 0.
func (a *AlertScore) addFaultFreeRun(isFiring []bool) {
	for _, isAlarm := range isFiring[simulator.WarmupSeconds/scrapeInterval:] {
		a.FalseAlarms.add(isAlarm)
	}
}

func (a *AlertScore) addIncident(incident *simulator.Incident, isFiring []bool) {
	firstIndex := incident.Start/scrapeInterval + 1
	hasBacklog := false
	for index := firstIndex; index < len(isFiring); index++ {
		second := index * scrapeInterval
		if second >= incident.Start+simulator.MinReadingDelay && incident.HasBacklog(second) {
			hasBacklog = true
			a.Coverage.add(isFiring[index])
		}
	}
	if !hasBacklog {
		return
	}
	offset := slices.Index(isFiring[firstIndex:], true)
	a.Detected.add(offset >= 0)
	if offset >= 0 {
		a.detectionDelays = append(a.detectionDelays, time.Duration((firstIndex+offset)*scrapeInterval-incident.Start)*time.Second)
	}
}

// formatDelay returns a percentile of the time from the start of a detected fault to the first evaluation at which the alert fires.
func (a *AlertScore) formatDelay(percentile int) string {
	if len(a.detectionDelays) == 0 {
		return "-"
	}
	return slices.Sorted(slices.Values(a.detectionDelays))[(len(a.detectionDelays)-1)*percentile/100].String()
}

// Comparison scores two alerts on the same runs. Spillway's fires while a diagnose.Tracker reports any incident.
type Comparison struct {
	Name                     string
	Spillway, QueueIsGrowing AlertScore
}

// CompareAlerts returns a comparison for each kind of traffic, and then their total.
func CompareAlerts(traffics []simulator.Traffic, seed uint64, workloadCount int) (comparisons []Comparison) {
	total := Comparison{Name: "total"}
	for _, traffic := range traffics {
		comparison := Comparison{Name: traffic.Name}
		for index := range workloadCount {
			workload, incidents := simulator.GenerateIncidents(traffic, seed, index)
			spillway, operator := evaluateAlerts(workload.Baseline, simulator.WarmupSeconds)
			for _, c := range []*Comparison{&comparison, &total} {
				c.Spillway.addFaultFreeRun(spillway)
				c.QueueIsGrowing.addFaultFreeRun(operator)
			}
			for _, incident := range incidents {
				spillway, operator = evaluateAlerts(incident.Run, incident.Start)
				for _, c := range []*Comparison{&comparison, &total} {
					c.Spillway.addIncident(incident, spillway)
					c.QueueIsGrowing.addIncident(incident, operator)
				}
			}
		}
		comparisons = append(comparisons, comparison)
	}
	return append(comparisons, total)
}

// evaluateAlerts returns the state of each alert at each scrape. Spillway's is valid from firstSecond.
func evaluateAlerts(run *simulator.Run, firstSecond int) (spillway, operator []bool) {
	operator = evaluateQueueIsGrowing(run.CountMessages, run.Duration())
	spillway = make([]bool, len(operator))
	for second, verdict := range trackVerdicts(run, firstSecond, scrapeInterval) {
		spillway[second/scrapeInterval] = verdict.State.IsIncident()
	}
	return spillway, operator
}

// PrintComparisons writes one row for each alert on each kind of traffic.
func PrintComparisons(w io.Writer, comparisons []Comparison) {
	var rows [][]string
	addRow := func(traffic, alert string, a *AlertScore) {
		rows = append(rows, []string{traffic, alert, a.Detected.String(), a.formatDelay(50), a.formatDelay(90), a.Coverage.String(),
			fmt.Sprintf("%.2f%% of %d", a.FalseAlarms.Percent(), a.FalseAlarms.Total)})
	}
	for _, c := range comparisons {
		addRow(c.Name, "Spillway", &c.Spillway)
		addRow(c.Name, "QueueIsGrowing", &c.QueueIsGrowing)
	}
	text.WriteTable(w, []string{"traffic", "alert", ">detected", ">median delay", ">p90 delay", ">firing in backlog", ">false alarms"}, rows)
}
