package simulator

import (
	"bytes"
	"compress/gzip"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
)

// buildConstantWorkload has 10 arrivals a second and a capacity of 20 a second.
func buildConstantWorkload(duration int) *Workload {
	jobs := make([]Job, 10*duration)
	for i := range jobs {
		jobs[i] = Job{float64(i) / 10, 1}
	}
	config := Config{Name: "jobs", ConsumerCount: 2, Prefetch: 5, JobSeconds: 0.1, CounterLag: 2, DepthLag: 4}
	return &Workload{Baseline: Simulate(config, jobs, SpeedChange{}, duration), jobs: jobs}
}

func TestSpeedChangeDelaysCompletion(t *testing.T) {
	for _, test := range []struct{ factor, start, duration, expected float64 }{
		{0.5, 0, 5, 5}, {0.5, 8, 4, 14}, {0.5, 12, 2, 16}, {0.5, 18, 3, 22}, {0.5, 20, 3, 23}, {0, 9, 2, 21}, {0, 15, 2, 22},
	} {
		actual := SpeedChange{Start: 10, End: 20, Factor: test.factor}.computeCompletionTime(test.start, test.duration)
		if actual != test.expected {
			t.Errorf("%+v: got %v", test, actual)
		}
	}
}

func TestMeanDepthMatchesQueueingTheory(t *testing.T) {
	// An M/M/2 queue at utilization u holds 2u/(1-u²) jobs on average.
	const duration, utilization = 50000, 0.7
	random := NewRandom(1, t.Name())
	jobs := appendPoissonJobs(nil, random, 0, duration, 2*utilization, 0)
	for i := range jobs {
		jobs[i].Size = random.ExpFloat64()
	}
	run := Simulate(Config{ConsumerCount: 2, Prefetch: 1, JobSeconds: 1}, jobs, SpeedChange{}, duration)
	var meanDepth float64
	for second := range duration {
		meanDepth += float64(run.CountMessages(second)) / duration
	}
	expected := 2 * utilization / (1 - utilization*utilization)
	if math.Abs(meanDepth/expected-1) > 0.05 {
		t.Errorf("mean depth is %.2f, expected %.2f", meanDepth, expected)
	}
}

func TestHangFillsPrefetchWindowsAndDrainsAtSpareCapacity(t *testing.T) {
	incident := buildConstantWorkload(2000).InjectFault(Hang, NewRandom(1, t.Name()), 100, 400, 2000)
	queue := incident.BuildSnapshot(300).Queues[0]
	if *queue.Unacked != 10 || *queue.ConsumerDetails[0].Unacked != 5 || math.Abs(float64(*queue.Ready)-1990) > 2 {
		t.Errorf("200 s into the hang: ready %d, unacked %d, expected about 1990 and 10", *queue.Ready, *queue.Unacked)
	}
	// 3,000 messages accumulate, and drain at 10 a second until second 700.
	for second, expected := range map[int]diagnose.State{130: "", 300: diagnose.Stalled, 500: diagnose.Draining, 690: "", 800: ""} {
		truth, isScored := incident.ComputeTruth(second)
		if isScored != (expected != "") || isScored && truth.State != expected {
			t.Errorf("second %d: got %+v, scored %v, expected %q", second, truth, isScored, expected)
		}
		if truth.State == diagnose.Draining && math.Abs(float64(second+truth.DrainSeconds)-700) > 2 {
			t.Errorf("second %d: drains in %d s, expected to clear at second 700", second, truth.DrainSeconds)
		}
	}
}

func TestSnapshotHasBrokerRetention(t *testing.T) {
	const now = 4003
	samples := buildConstantWorkload(now).Baseline.BuildSnapshot(now).Queues[0].Samples
	stepCounts := map[int64]int{}
	for i := 1; i < len(samples); i++ {
		stepCounts[(samples[i].At-samples[i-1].At)/1000]++
	}
	if stepCounts[fineStep] != 119 || stepCounts[coarseStep] != 50 {
		t.Errorf("the counts of steps by length are %v, expected 119 of 5 s and 50 of 60 s", stepCounts)
	}
	newest := samples[len(samples)-1]
	if newest.At != ConvertToTime(3995).UnixMilli() || newest.Published != 39931 {
		t.Errorf("the newest sample is %+v, expected the counters of second 3993 at second 3995", newest)
	}
}

func TestGeneratedCasesAreDeterministicAndMatchTheirDefinitions(t *testing.T) {
	traffics := ListGeneratedTraffic()
	for _, traffic := range traffics {
		workload, incidents := GenerateIncidents(traffic, 7, 0)
		if workload.Baseline.MaxWait > MaxHealthyWait {
			t.Errorf("%s: the fault-free run has a wait of %.0f s", traffic.Name, workload.Baseline.MaxWait)
		}
		for _, incident := range incidents {
			if !incident.HasBacklog(incident.End) || incident.HasBacklog(incident.Start) {
				t.Errorf("%s: expected a backlog at the end of the fault and none at its start: %s", traffic.Name, incident)
			}
		}
		cases := GenerateCases(traffic, 7, 0)
		last := cases[len(cases)-1]
		snapshot, err := FindSnapshot(traffics, 7, last.ID)
		if err != nil || !reflect.DeepEqual(snapshot, last.Run.BuildSnapshot(last.Second)) {
			t.Errorf("%s differs when generated again; error: %v", last.ID, err)
		}
	}
}

func TestFindSnapshotRejectsInvalidIDs(t *testing.T) {
	for _, id := range []string{"", "long-jobs/x/none/1", "absent/0/none/1", "long-jobs/0/absent/1", "long-jobs/0/none/-1", "long-jobs/0/none/99999"} {
		if _, err := FindSnapshot(ListGeneratedTraffic(), 1, id); err == nil {
			t.Errorf("%q: expected an error", id)
		}
	}
}

const traceHeader = "TIMESTAMP,ContextTokens,GeneratedTokens\n"

func TestTraceIsNormalizedAndLooped(t *testing.T) {
	plain := []byte(traceHeader + "2023-11-16 18:17:05.5000000,1000,20\n2023-11-16 18:17:03.5000000,0,10\n")
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	if _, err := compressor.Write(plain); err != nil || compressor.Close() != nil {
		t.Fatal("compress the trace:", err)
	}
	expected := []Job{{0, 0.5}, {2, 1.5}}
	for _, content := range [][]byte{plain, compressed.Bytes()} {
		jobs, err := parseTrace(content)
		if err != nil || !slices.Equal(jobs, expected) {
			t.Errorf("got %v, %v, expected %v", jobs, err, expected)
		}
	}
	if jobs := loopTrace(expected, NewRandom(1, t.Name()), 100); len(jobs) != 50 {
		t.Errorf("100 s of the loop have %d jobs, expected 50", len(jobs))
	}
}

func TestInvalidTracesAreRejected(t *testing.T) {
	const row = "2023-11-16 18:17:03,1,1\n"
	for _, content := range []string{
		"", "\x1f\x8b", "a,b,c\n" + row + row, traceHeader + row + row, traceHeader + row + "now,1,1\n", traceHeader + row + "1,2\n",
	} {
		if _, err := parseTrace([]byte(content)); err == nil {
			t.Errorf("%q: expected an error", content)
		}
	}
}
