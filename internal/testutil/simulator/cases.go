package simulator

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
)

// The schedule of a scored workload, in seconds.
const (
	// WarmupSeconds gives every reading a full hour of history. A fault starts between it and maxFaultStart.
	WarmupSeconds, maxFaultStart = 3600, 4200
	// MinReadingDelay and maxFaultSeconds bound the time from the start of a fault to a reading: 5 to 45 minutes.
	MinReadingDelay, maxFaultSeconds = 300, 2700
	// A recovery follows a fault of 5 to 20 minutes, and is read at least a minute after the fault ends.
	maxRecoveredFaultSeconds, minRecoveryDelay = 1200, 60
	workloadSeconds                            = maxFaultStart + maxFaultSeconds + maxDrainSeconds
	// In the fault-free day no job waits longer than maxDayWait.
	daySeconds, maxDayWait = 86400, 30
)

// The number of readings of each run. A false alarm is rare, so it takes more readings to measure.
const faultFreeReadingCount, faultReadingCount, recoveryReadingCount = 20, 4, 2

// Case is one reading of a run by an observer with no earlier samples.
type Case struct {
	// ID is TRAFFIC/INDEX/FAULT/SECOND. With the seed, it identifies the case.
	ID     string
	Run    *Run
	Second int
	// Incident is nil in a fault-free run, where every state that is neither an incident nor unknown is correct.
	Incident *Incident
	Truth    Truth
	// Parameters describes the workload and the fault.
	Parameters string
}

// NewDayWorkload returns fault-free workload number index of a kind of traffic. It lasts for a day after WarmupSeconds.
func NewDayWorkload(traffic Traffic, seed uint64, index int) *Workload {
	return NewWorkload("jobs", traffic, NewRandom(seed, fmt.Sprint(traffic.Name, "/day/", index)), WarmupSeconds+daySeconds, maxDayWait)
}

// GenerateIncidents returns workload number index of a kind of traffic, and a run for each kind of fault that ends 45 minutes into it.
func GenerateIncidents(traffic Traffic, seed uint64, index int) (workload *Workload, incidents []*Incident) {
	random := NewRandom(seed, fmt.Sprint(traffic.Name, "/", index))
	workload = NewWorkload("jobs", traffic, random, workloadSeconds, MaxHealthyWait)
	start := drawSecond(random, WarmupSeconds, maxFaultStart)
	for _, kind := range FaultKinds {
		incidents = append(incidents, workload.InjectFault(kind, random, start, start+maxFaultSeconds, start+maxFaultSeconds))
	}
	return workload, incidents
}

// GenerateCases returns readings of workload number index: without a fault, during each kind of fault, and during the recovery from each.
func GenerateCases(traffic Traffic, seed uint64, index int) (cases []Case) {
	workload, incidents := GenerateIncidents(traffic, seed, index)
	start := incidents[0].Start
	random := NewRandom(seed, fmt.Sprint(traffic.Name, "/cases/", index))
	formatID := func(label string, second int) string {
		return fmt.Sprintf("%s/%d/%s/%d", traffic.Name, index, label, second)
	}
	for range faultFreeReadingCount {
		second := drawSecond(random, WarmupSeconds, workloadSeconds)
		cases = append(cases, Case{
			ID: formatID("none", second), Run: workload.Baseline, Second: second, Truth: Truth{State: diagnose.Healthy}, Parameters: workload.String(),
		})
	}
	addReadings := func(label string, incident *Incident, firstSecond, count int) {
		for _, second := range incident.drawScoredSeconds(random, firstSecond, start+maxFaultSeconds, count) {
			truth, _ := incident.ComputeTruth(second)
			parameters := fmt.Sprintf("elapsed=%ds depth=%d wait=%.0fs %s", second-start, incident.CountMessages(second), incident.MeasureWait(second), incident)
			cases = append(cases, Case{ID: formatID(label, second), Run: incident.Run, Second: second, Incident: incident, Truth: truth, Parameters: parameters})
		}
	}
	for _, incident := range incidents {
		kind := incident.Kind
		addReadings(string(kind), incident, start+MinReadingDelay, faultReadingCount)
		end := start + drawSecond(random, MinReadingDelay, maxRecoveredFaultSeconds)
		addReadings(string(kind)+"-recovery", workload.InjectFault(kind, random, start, end, workloadSeconds), end+minRecoveryDelay, recoveryReadingCount)
	}
	return cases
}

func drawSecond(random *rand.Rand, first, last int) int { return first + random.IntN(last-first+1) }

// drawScoredSeconds returns up to count seconds from first to last, drawn uniformly from those at which a reading is scored.
func (i *Incident) drawScoredSeconds(random *rand.Rand, first, last, count int) (seconds []int) {
	for _, offset := range random.Perm(last - first + 1) {
		if len(seconds) == count {
			break
		}
		if _, isScored := i.ComputeTruth(first + offset); isScored {
			seconds = append(seconds, first+offset)
		}
	}
	slices.Sort(seconds)
	return seconds
}

// FindSnapshot generates the snapshot with the ID TRAFFIC/INDEX/FAULT/SECOND again.
// FAULT is as in a Case, or "day" for NewDayWorkload. SECOND may be any second of the run.
func FindSnapshot(traffics []Traffic, seed uint64, id string) (*diagnose.Snapshot, error) {
	parts := strings.Split(id, "/")
	if len(parts) != 4 {
		return nil, errors.New("expected TRAFFIC/INDEX/FAULT/SECOND")
	}
	index, indexErr := strconv.Atoi(parts[1])
	second, secondErr := strconv.Atoi(parts[3])
	if indexErr != nil || secondErr != nil {
		return nil, errors.Join(indexErr, secondErr)
	}
	trafficIndex := slices.IndexFunc(traffics, func(traffic Traffic) bool { return traffic.Name == parts[0] })
	if trafficIndex < 0 {
		return nil, fmt.Errorf("traffic %q is unknown", parts[0])
	}
	run := findRun(traffics[trafficIndex], seed, index, parts[2])
	if run == nil {
		return nil, fmt.Errorf("workload %d has no scored run with the fault %q", index, parts[2])
	}
	if second < 0 || second > run.Duration() {
		return nil, fmt.Errorf("second %d is outside the run, which ends at %d", second, run.Duration())
	}
	return run.BuildSnapshot(second), nil
}

func findRun(traffic Traffic, seed uint64, index int, faultLabel string) *Run {
	if faultLabel == "day" {
		return NewDayWorkload(traffic, seed, index).Baseline
	}
	for _, candidate := range GenerateCases(traffic, seed, index) {
		if strings.Contains(candidate.ID, "/"+faultLabel+"/") {
			return candidate.Run
		}
	}
	return nil
}
