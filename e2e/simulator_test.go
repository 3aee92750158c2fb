package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
	"github.com/spillway-mq/spillway/internal/wait"
)

// Every paired drill has 4 consumers with a capacity of 40/s, and 20 arrivals a second outside its fault. Times are seconds.
const (
	pairedConsumerCount, pairedPrefetch = 4, 10
	pairedJobSeconds, pairedArrivalRate = 0.1, 20
	pairedReadingSecond                 = 150
)

// pairedDrill is one fault, which is run both on a broker and in the simulator.
type pairedDrill struct {
	name                     string
	faultStart, faultEnd     int
	speedFactor, arrivalRate float64
	expectedState            diagnose.State
}

func convertSeconds(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second))
}

func (d pairedDrill) buildWorkload() scenario.Workload {
	normal := scenario.Phase{
		Arrivals: scenario.Arrivals{Rate: pairedArrivalRate},
		Handling: scenario.Handling{Consumers: pairedConsumerCount, Prefetch: pairedPrefetch, HandlerDuration: convertSeconds(pairedJobSeconds)},
	}
	faulty, recovered := normal, normal
	faulty.At, recovered.At = convertSeconds(float64(d.faultStart)), convertSeconds(float64(d.faultEnd))
	faulty.Rate = d.arrivalRate
	if d.speedFactor == 0 {
		faulty.Fault = scenario.Hang
	} else {
		faulty.HandlerDuration = convertSeconds(pairedJobSeconds / d.speedFactor)
	}
	return scenario.Workload{Queue: d.name, Phases: []scenario.Phase{normal, faulty, recovered}}
}

func (d pairedDrill) simulateRun(duration int) *simulator.Run {
	var jobs []simulator.Job
	for arrivalTime := 0.0; arrivalTime < float64(duration); {
		rate := float64(pairedArrivalRate)
		if arrivalTime >= float64(d.faultStart) && arrivalTime < float64(d.faultEnd) {
			rate = d.arrivalRate
		}
		arrivalTime += 1 / rate
		jobs = append(jobs, simulator.Job{ArrivalTime: arrivalTime, Size: 1})
	}
	config := simulator.Config{Name: d.name, ConsumerCount: pairedConsumerCount, Prefetch: pairedPrefetch, JobSeconds: pairedJobSeconds}
	// The middle of the range of lags that the simulator draws from.
	config.CounterLag, config.DepthLag = 2, 3
	change := simulator.SpeedChange{Start: float64(d.faultStart), End: float64(d.faultEnd), Factor: d.speedFactor}
	return simulator.Simulate(config, jobs, change, duration)
}

func TestLongSimulatorMatchesBroker(t *testing.T) {
	t.Parallel()
	const afterReading = 2 * pairedReadingSecond
	drills := []pairedDrill{
		{"control", 90, afterReading, 1, pairedArrivalRate, diagnose.Healthy},
		{"slowdown", 90, afterReading, 0.2, pairedArrivalRate, diagnose.Slow},
		{"flood", 90, afterReading, 1, 100, diagnose.Surge},
		{"hang", 90, afterReading, 0, pairedArrivalRate, diagnose.Stalled},
		{"recovery", 45, 85, 1, 120, diagnose.Draining},
	}
	var workloads []scenario.Workload
	for _, drill := range drills {
		workloads = append(workloads, drill.buildWorkload())
	}
	vhost := brokertest.NewVhost(t)
	startTime := vhost.RunWorkloads(workloads...).Started
	brokertest.RequireNoError(t, wait.Sleep(t.Context(), time.Until(startTime.Add(pairedReadingSecond*time.Second))))
	snapshot, err := observe.New(vhost.Client(), observe.Scope{}).FetchSnapshot(t.Context())
	brokertest.RequireNoError(t, err)
	verdicts := diagnose.Classify(snapshot, diagnose.Options{})

	for _, drill := range drills {
		t.Run(drill.name, func(t *testing.T) {
			verdictIndex := slices.IndexFunc(verdicts, func(v *diagnose.Verdict) bool { return v.Name == drill.name })
			queueIndex := slices.IndexFunc(snapshot.Queues, func(q diagnose.Queue) bool { return q.Name == drill.name })
			if verdictIndex < 0 || queueIndex < 0 {
				t.Fatal("the queue is not in the snapshot")
			}
			run := drill.simulateRun(afterReading)
			actual, simulated := verdicts[verdictIndex], diagnose.Classify(run.BuildSnapshot(pairedReadingSecond), diagnose.Options{})[0]
			if actual.State != drill.expectedState || simulated.State != actual.State || simulated.Cause != actual.Cause {
				t.Errorf("expected %s from both; broker: %s/%s, simulator: %s/%s", drill.expectedState, actual.State, actual.Cause, simulated.State, simulated.Cause)
			}
			if drill.expectedState.IsIncident() {
				assertDepthTrailsCounters(t, "broker", snapshot.Queues[queueIndex].Samples)
				assertDepthTrailsCounters(t, "simulator", run.BuildSnapshot(pairedReadingSecond).Queues[0].Samples)
			}
			assertSimilarCurves(t, snapshot.Queues[queueIndex].Samples, startTime, run)
		})
	}
}

// assertSimilarCurves checks that each value that the broker sampled is within the range of the simulated samples of about the same time.
func assertSimilarCurves(t *testing.T, brokerSamples []diagnose.Sample, startTime time.Time, run *simulator.Run) {
	t.Helper()
	const (
		// maxTimeOffset allows for the broker's emission interval of 5 s, and for the phase between the two sample grids.
		maxTimeOffset = 10 * time.Second
		// The tolerances allow for the timer jitter of the real consumers.
		relativeTolerance, absoluteTolerance = 0.05, 10
		minSampleCount                       = 25
	)
	series := map[string]func(diagnose.Sample) int64{
		"ready":     func(s diagnose.Sample) int64 { return s.Ready },
		"unacked":   func(s diagnose.Sample) int64 { return s.Unacked },
		"published": func(s diagnose.Sample) int64 { return s.Published },
		"delivered": func(s diagnose.Sample) int64 { return s.Delivered },
		"acked":     func(s diagnose.Sample) int64 { return s.Acked },
	}
	simulatedSamples := run.BuildSnapshot(run.Duration()).Queues[0].Samples
	brokerSamples = slices.DeleteFunc(slices.Clone(brokerSamples), func(s diagnose.Sample) bool { return s.At < startTime.UnixMilli() })
	if len(brokerSamples) < minSampleCount {
		t.Fatalf("the broker has %d samples, expected at least %d", len(brokerSamples), minSampleCount)
	}
	for _, sample := range brokerSamples {
		elapsed := time.UnixMilli(sample.At).Sub(startTime)
		for name, readValue := range series {
			var nearbyValues []float64
			for _, simulated := range simulatedSamples {
				if time.UnixMilli(simulated.At).Sub(simulator.Epoch.Add(elapsed)).Abs() <= maxTimeOffset {
					nearbyValues = append(nearbyValues, float64(readValue(simulated)))
				}
			}
			low, high := slices.Min(nearbyValues), slices.Max(nearbyValues)
			tolerance := relativeTolerance*high + absoluteTolerance
			if actual := float64(readValue(sample)); actual < low-tolerance || actual > high+tolerance {
				t.Errorf("%s at %s: the broker has %.0f, the simulator %.0f to %.0f", name, elapsed, actual, low, high)
			}
		}
	}
}

// assertDepthTrailsCounters checks, on a growing backlog, that the depth of the newest sample is older than its counters by about one step at most.
func assertDepthTrailsCounters(t *testing.T, source string, samples []diagnose.Sample) {
	t.Helper()
	const minLagSeconds, maxLagSeconds = -1, 7
	first, last := samples[len(samples)-5], samples[len(samples)-1]
	countedDepth := last.Published - last.Acked
	growthRate := float64(countedDepth-(first.Published-first.Acked)) / (float64(last.At-first.At) / 1000)
	lagSeconds := float64(countedDepth-last.Ready-last.Unacked) / growthRate
	if lagSeconds < minLagSeconds || lagSeconds > maxLagSeconds {
		t.Errorf("%s: the depth trails the counters by %.1f s, expected %d to %d s", source, lagSeconds, minLagSeconds, maxLagSeconds)
	}
}
