package simulator

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
)

// FaultKind is a kind of injected fault.
type FaultKind string

// The kinds of fault. The mean load is the fault-free work that arrives per second while the fault lasts.
const (
	// Slowdown reduces the speed of every consumer, so that capacity is 30 to 80% of the mean load.
	Slowdown FaultKind = "slowdown"
	// Flood raises the mean load to 1.3 to 2.5 times the capacity, and to at least 2.5 times its fault-free value.
	// It either multiplies each arrival, which keeps the bursts and lulls, or adds a steady stream.
	Flood FaultKind = "flood"
	// Hang stops every consumer. Each stays connected and fills its prefetch window.
	Hang FaultKind = "hang"
)

// FaultKinds lists every kind of fault.
var FaultKinds = []FaultKind{Slowdown, Flood, Hang}

// Incident is a run of a workload with a fault from second Start to second End.
type Incident struct {
	*Run
	Kind       FaultKind
	Start, End int

	workload *Workload
	// factor is the consumers' speed or, for a flood, the load, relative to the fault-free run.
	factor        float64
	isSteadyFlood bool
}

// InjectFault simulates the first duration seconds of the workload, with a fault from start to end.
func (w *Workload) InjectFault(kind FaultKind, random *rand.Rand, start, end, duration int) *Incident {
	incident := &Incident{Kind: kind, Start: start, End: end, workload: w}
	startIndex, endIndex := w.findJobIndex(start), w.findJobIndex(end)
	affectedJobs := w.jobs[startIndex:endIndex]
	var totalSize float64
	for _, job := range affectedJobs {
		totalSize += job.Size
	}
	utilization := max(1, totalSize) / float64(end-start) / w.Baseline.Config.Capacity()
	jobs := w.jobs
	change := SpeedChange{Start: float64(start), End: float64(end)}
	switch kind {
	case Slowdown:
		incident.factor = min(1, utilization) * drawUniform(random, 0.3, 0.8)
		change.Factor = incident.factor
	case Flood:
		incident.factor = max(2.5, drawUniform(random, 1.3, 2.5)/utilization)
		incident.isSteadyFlood = w.Traffic.IsPeriodic || random.IntN(2) == 0
		jobs = slices.Concat(w.jobs[:startIndex], incident.generateFloodJobs(random, affectedJobs), w.jobs[endIndex:])
		change = SpeedChange{}
	}
	incident.Run = Simulate(w.Baseline.Config, jobs, change, duration)
	return incident
}

// findJobIndex returns the index of the first job that arrives at or after second.
func (w *Workload) findJobIndex(second int) int {
	return sort.Search(len(w.jobs), func(i int) bool { return w.jobs[i].ArrivalTime >= float64(second) })
}

// generateFloodJobs returns originals and factor-1 times as many additional jobs, whose sizes are drawn from originals.
func (i *Incident) generateFloodJobs(random *rand.Rand, originals []Job) []Job {
	jobs := make([]Job, 0, int(float64(len(originals))*i.factor*1.05))
	drawSize := func() float64 { return originals[random.IntN(len(originals))].Size }
	// The additional jobs are a Poisson process over time for a steady flood, and otherwise over the indexes of originals.
	extraPerOriginal := i.factor - 1
	if i.isSteadyFlood {
		rate := extraPerOriginal * float64(len(originals)) / float64(i.End-i.Start)
		remaining := originals
		for arrivalTime := float64(i.Start) + random.ExpFloat64()/rate; arrivalTime < float64(i.End); arrivalTime += random.ExpFloat64() / rate {
			for ; len(remaining) > 0 && remaining[0].ArrivalTime <= arrivalTime; remaining = remaining[1:] {
				jobs = append(jobs, remaining[0])
			}
			jobs = append(jobs, Job{arrivalTime, drawSize()})
		}
		return append(jobs, remaining...)
	}
	position := random.ExpFloat64() / extraPerOriginal
	for index, original := range originals {
		jobs = append(jobs, original)
		for ; position < float64(index+1); position += random.ExpFloat64() / extraPerOriginal {
			jobs = append(jobs, Job{original.ArrivalTime, drawSize()})
		}
	}
	return jobs
}

// String lists the parameters of the fault and of its workload.
func (i *Incident) String() string {
	kind := string(i.Kind)
	if i.isSteadyFlood {
		kind = "steady-flood"
	}
	return fmt.Sprintf("%s factor=%.3g duration=%ds %s", kind, i.factor, i.End-i.Start, i.workload)
}
