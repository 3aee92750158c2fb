package diagnose

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a flag on the command line still wins
	os.Exit(m.Run())
}

// phase is a period with a constant arrival rate and capacity.
type phase struct{ seconds, in, capacity float64 }

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// simulateQueue builds the samples of a queue with two consumers, sampled as the broker does.
func simulateQueue(phases ...phase) Queue {
	q := Queue{Name: "q", Consumers: new(int64(2)), ConsumerDetails: []Consumer{{Connection: "a", Prefetch: 10}, {Connection: "b", Prefetch: 10}}}
	published, acked, at := 1000.0, 1000.0, epoch
	for _, s := range phases {
		for range int(s.seconds / 5) {
			published += 5 * s.in
			acked = min(published, acked+5*s.capacity)
			at = at.Add(5 * time.Second)
			depth := int64(published) - int64(acked)
			unacked := min(depth, 20)
			q.Samples = append(q.Samples, Sample{At: at.UnixMilli(), Ready: depth - unacked, Unacked: unacked, Published: int64(published), Acked: int64(acked),
				Delivered: int64(acked) + unacked})
		}
	}
	last := q.Samples[len(q.Samples)-1]
	q.Ready, q.Unacked = &last.Ready, &last.Unacked
	return q
}

func buildSnapshot(q Queue) *Snapshot {
	s := &Snapshot{At: epoch, Queues: []Queue{q}}
	if n := len(q.Samples); n > 0 {
		s.At = time.UnixMilli(q.Samples[n-1].At)
	}
	return s
}

func classifyQueue(q Queue) *Verdict { return Classify(buildSnapshot(q), Options{})[0] }

func TestThreeStatesAreDetectedAtAnyRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := math.Pow(10, rapid.Float64Range(0, 4.5).Draw(t, "log rate"))
		headroom := rapid.Float64Range(1.2, 2).Draw(t, "headroom")
		baseline := phase{rapid.Float64Range(20, 500).Draw(t, "baseline"), rate, headroom * rate}
		faultSeconds := rapid.Float64Range(25, 400).Draw(t, "since the fault")
		for expected, fault := range map[Cause]phase{
			"":              {faultSeconds, rate * rapid.Float64Range(0, 1.1).Draw(t, "harmless"), headroom * rate},
			HungConsumers:   {faultSeconds, rate, 0},
			ConsumersSlowed: {faultSeconds, rate, rate * rapid.Float64Range(0.2, 0.5).Draw(t, "slowed to")},
			Flood:           {faultSeconds, rate * rapid.Float64Range(3, 30).Draw(t, "flood"), headroom * rate},
		} {
			if v := classifyQueue(simulateQueue(baseline, fault)); v.Cause != expected || (expected == "") != (v.State == Healthy) {
				t.Fatalf("expected %q, got %s %q: %v", expected, v.State, v.Cause, v.Evidence)
			}
		}
	})
}

func TestAnyInputGivesValidVerdict(t *testing.T) {
	counter := rapid.OneOf(rapid.Int64Range(0, 3), rapid.Int64Range(-5, 1000), rapid.Int64Range(0, 1e15))
	rapid.Check(t, func(t *rapid.T) {
		drawOptional := func(name string) *int64 { return rapid.Ptr(counter, true).Draw(t, name) }
		q := Queue{Name: "q", Ready: drawOptional("ready"), Unacked: drawOptional("unacked"), Consumers: drawOptional("consumers"), MaxLength: drawOptional("cap"),
			DepthOnly: rapid.Bool().Draw(t, "depth only")}
		at := epoch.UnixMilli()
		for range rapid.IntRange(0, 30).Draw(t, "samples") {
			at += rapid.SampledFrom([]int64{0, 5000, 5000, 5000, 60000}).Draw(t, "step")
			s := Sample{At: at}
			fields := s.listFields()
			for _, f := range fields[1:] {
				*f = counter.Draw(t, "counter")
			}
			q.Samples = append(q.Samples, s)
		}
		before := slices.Clone(q.Samples)
		v := classifyQueue(q)
		if _, err := json.Marshal(v); err != nil || !slices.Contains(States, v.State) || v.Summary == "" || !slices.Equal(before, q.Samples) {
			t.Fatalf("%+v, %v", v, err)
		}
		if v.InRate != nil && (*v.InRate < 0 || *v.OutRate < 0) || q.Ready == nil && v.State != Unknown {
			t.Fatalf("%+v", v)
		}
	})
}

func TestCorruptSamplesCauseNoIncident(t *testing.T) {
	const steps = 24
	for name, corrupt := range map[string]func(samples []Sample, at int){
		"a restart": func(samples []Sample, at int) {
			base := samples[at]
			for i := at; i < len(samples); i++ {
				s := &samples[i]
				s.Published, s.Acked, s.Delivered = s.Published-base.Published+1, s.Acked-base.Acked+1, s.Delivered-base.Delivered+1
			}
		},
		"a counter spike":  func(samples []Sample, at int) { samples[at].Published += 1e12 },
		"a depth spike":    func(samples []Sample, at int) { samples[at].Ready = 1e12 },
		"a missed reading": func(samples []Sample, at int) { samples[at] = Sample{At: samples[at].At} },
	} {
		for at := 1; at < steps; at++ {
			q := simulateQueue(phase{5 * steps, 100, 200})
			corrupt(q.Samples, at)
			if v := classifyQueue(q); v.State != Healthy || math.Abs(*v.InRate-100) > 1 {
				t.Errorf("%s at sample %d: %s at %v/s", name, at, v.State, *v.InRate)
			}
		}
	}
}

func TestMissingDataIsNeverHealthy(t *testing.T) {
	if v := classifyQueue(Queue{Name: "new"}); v.State != Unknown || !v.TooNew || v.Ready != nil || v.InRate != nil || v.Congestion != "" {
		t.Errorf("a queue with no statistics: %+v", v)
	}
	snap := buildSnapshot(simulateQueue(phase{60, 100, 50}))
	snap.At = snap.At.Add(30 * time.Second)
	if v := Classify(snap, Options{})[0]; v.State != Slow || !slices.Contains(v.Evidence, "These statistics are 30s old.") {
		t.Errorf("old statistics: %s %v", v.State, v.Evidence)
	}
	snap.Late = 40 * time.Second
	if v := Classify(snap, Options{})[0]; v.State != Unknown || v.OutRate != nil {
		t.Errorf("stale statistics: %s %v", v.State, v.Evidence)
	}
}

func TestThousandsInFlightAreHealthy(t *testing.T) {
	q := simulateQueue(phase{300, 200, 400})
	for i := range q.Samples {
		q.Samples[i].Unacked, q.Samples[i].Delivered = 6000, q.Samples[i].Delivered+6000
	}
	if *q.Unacked = 6000; classifyQueue(q).State != Healthy {
		t.Error(classifyQueue(q).Evidence)
	}
}

func TestMetrics(t *testing.T) {
	q := simulateQueue(phase{60, 100, 200}, phase{100, 100, 0}, phase{50, 100, 150})
	v := classifyQueue(q)
	if v.State != Draining || *v.DrainSeconds != 150 || *v.WaitSeconds != 50 || *v.OldestSeconds != 75 || !v.OldestEstimated || v.Congestion != Warn {
		t.Errorf("%s, drain %v, wait %v, oldest %v, %s", v.State, *v.DrainSeconds, *v.WaitSeconds, *v.OldestSeconds, v.Congestion)
	}
	strict := Options{Limits: func(string) Limits { return Limits{DrainWithin: time.Minute, MaxWait: 30 * time.Second} }}
	if v := Classify(buildSnapshot(q), strict)[0]; v.State != Slow || *v.RateNeeded != 225 || *v.ConsumersNeeded != 3 || v.Congestion != Reject {
		t.Errorf("under strict limits: %+v", v)
	}
	q = simulateQueue(phase{60, 100, 200}, phase{60, 100, 50})
	q.MaxLength = new(*q.Ready + 5000)
	if v := classifyQueue(q); *v.Harm != "cap" || *v.HarmSeconds != 100 || v.DrainSeconds != nil || !v.Since.Equal(epoch.Add(time.Minute)) {
		t.Errorf("harm %s in %v, since %v", *v.Harm, *v.HarmSeconds, v.Since)
	}
}

func TestTrackerKeepsFloodBaselineAndDebounces(t *testing.T) {
	all := simulateQueue(phase{120, 100, 150}, phase{1500, 500, 150}, phase{5, 0, 300}, phase{60, 500, 150}, phase{100, 0, 3000})
	var tracker Tracker
	var seen []State
	for end := 10; end <= len(all.Samples); end++ {
		q := all
		q.Samples = all.Samples[max(0, end-120):end]
		q.Ready, q.Unacked = &all.Samples[end-1].Ready, &all.Samples[end-1].Unacked
		seen = append(seen, tracker.Classify(buildSnapshot(q), Options{})[0].State)
	}
	if got := slices.Compact(seen); !slices.Equal(got, []State{Healthy, Surge, Draining}) {
		t.Errorf("the states were %v", got)
	}
}

func TestParkedNeedsEvidence(t *testing.T) {
	for name, parked := range map[string]bool{"orders.dlq": true, "orders_error": true, "OrdersDeadLetterQueue": true, "error": true, "tasks.XQ": true,
		"dlq-orders": true,
		"orders":     false, "error-reports": false, "deadline": false, "terror": false} {
		if v := classifyQueue(Queue{Name: name, Ready: new(int64(5)), Consumers: new(int64(0))}); (v.State == Parked) != parked {
			t.Errorf("%s is %s", name, v.State)
		}
	}
	replayed := simulateQueue(phase{60, 10, 0}, phase{10, 0, 20}, phase{60, 0, 0})
	abandoned := simulateQueue(phase{60, 10, 20}, phase{60, 10, 0})
	for expected, q := range map[State]Queue{Parked: replayed, Stalled: abandoned} {
		if q.Consumers, q.ConsumerDetails, q.DeadLettersFrom = new(int64(0)), nil, []string{"work"}; classifyQueue(q).State != expected {
			t.Errorf("a dead-letter target is %s, expected %s", classifyQueue(q).State, expected)
		}
	}
}

func TestAdviceCanBePasted(t *testing.T) {
	q := simulateQueue(phase{60, 10, 20}, phase{60, 10, 0})
	q.Name = "-it's"
	advice := Classify(buildSnapshot(q), Options{Flags: func(string) []string { return []string{"--context", "prod"} }})[0].Advice
	if got := advice[0].Command; got != `spillway kick --context prod -- '-it'\''s'` || !strings.Contains(advice[1].Command, "runbook run stalled") {
		t.Error(advice)
	}
}

// A scan delivers the whole backlog and requeues it, after which every delivery counts as a redelivery.
func TestScanChangesNoVerdict(t *testing.T) {
	parked := simulateQueue(phase{5, 100, 0}, phase{100, 0, 0})
	parked.Name, parked.Consumers, parked.ConsumerDetails = "q.dlq", new(int64(0)), nil
	for name, q := range map[string]Queue{
		"a surge":      simulateQueue(phase{60, 50, 80}, phase{90, 400, 80}),
		"a slow queue": simulateQueue(phase{60, 50, 80}, phase{90, 50, 20}),
		"dead letters": parked,
	} {
		expected := classifyQueue(q)
		for sampleAge := 1; sampleAge <= 10; sampleAge++ {
			scanned, at := q, len(q.Samples)-sampleAge
			scanned.Samples = slices.Clone(q.Samples)
			for i := at; i < len(q.Samples); i++ {
				scanned.Samples[i].Delivered += q.Samples[at].Ready
				scanned.Samples[i].Redelivered = q.Samples[i].Acked - q.Samples[at].Acked
			}
			if got := classifyQueue(scanned); got.State != expected.State || got.Cause != expected.Cause || *got.InRate > 1.1**expected.InRate {
				t.Errorf("%s, %d samples after a scan: %s %s: %v", name, sampleAge, got.State, got.Cause, got.Evidence)
			}
		}
	}
}

func TestQueueEmptiedByReplayIsHealthy(t *testing.T) {
	q := simulateQueue(phase{5, 30, 0}, phase{10, 0, 0}, phase{5, 0, 4}, phase{10, 0, 0}, phase{5, 0, 26}, phase{10, 0, 0})
	q.Consumers, q.ConsumerDetails = new(int64(0)), nil
	for _, scan := range []int{1, 3, 6} {
		for i := scan; i < len(q.Samples); i++ {
			q.Samples[i].Delivered += 150
			q.Samples[i].Redelivered += 150
		}
	}
	if v := classifyQueue(q); v.State != Healthy {
		t.Errorf("%s %s: %v", v.State, v.Cause, v.Evidence)
	}
}

func TestDepthOnlyQueueThatWasRecentlyEmptyIsHealthy(t *testing.T) {
	for _, c := range []struct {
		depths         []int64
		ready, unacked int64
		expected       State
	}{
		{[]int64{0, 0, 0, 0}, 0, 1, Healthy},
		{[]int64{0, 0, 0, 1}, 1, 0, Healthy},
		{[]int64{0, 0, 0, 14}, 4, 10, Healthy},
		{[]int64{1, 0, 0, 0}, 25, 10, Healthy},
		{[]int64{0, 0, 0, 900}, 890, 10, Unknown},
		{[]int64{0, 12, 24, 36}, 26, 10, Unknown},
	} {
		q := Queue{Name: "q", DepthOnly: true, Consumers: new(int64(1)), Ready: &c.ready, Unacked: &c.unacked}
		for i, depth := range c.depths {
			q.Samples = append(q.Samples, Sample{At: epoch.UnixMilli() + int64(i)*5000, Ready: max(0, depth-10), Unacked: min(depth, 10)})
		}
		if v := classifyQueue(q); v.State != c.expected {
			t.Errorf("%+v: %s, %s", c, v.State, v.Summary)
		}
	}
}

func TestOneRedeliveryAfterABurstIsNotFlapping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := math.Pow(10, rapid.Float64Range(0.7, 3).Draw(t, "log rate"))
		q := simulateQueue(phase{60, rate, 2 * rate}, phase{20, 30 * rate, 60 * rate}, phase{30, rate, 2 * rate})
		for i := len(q.Samples) - 6; i < len(q.Samples); i++ {
			s := &q.Samples[i]
			s.Unacked = rapid.Int64Range(0, 3).Draw(t, "in flight")
			s.Acked, s.Delivered, s.Redelivered = s.Acked-s.Unacked, s.Delivered+10, 10
		}
		q.Unacked = new(rapid.Int64Range(0, 3).Draw(t, "in flight now"))
		if v := classifyQueue(q); v.State != Healthy {
			t.Fatalf("%s %q: %v", v.State, v.Cause, v.Evidence)
		}
	})
}

func TestSecondConsumerRestartIsFlapping(t *testing.T) {
	for redeliveredCount, expected := range map[int64]Cause{10: "", 20: Flapping} {
		q := simulateQueue(phase{120, 30, 60})
		n := len(q.Samples)
		for _, burst := range []int{n - 4, n - 2} {
			for i := burst; i < n; i++ {
				q.Samples[i].Delivered += redeliveredCount
				q.Samples[i].Redelivered += redeliveredCount
			}
		}
		for i := range q.ConsumerDetails {
			q.ConsumerDetails[i].Since = new(time.UnixMilli(q.Samples[n-2].At))
		}
		if v := classifyQueue(q); v.Cause != expected {
			t.Errorf("two returns of %d from a prefetch of 20: %s %q, expected %q", redeliveredCount, v.State, v.Cause, expected)
		}
	}
}

func TestBatchesAreMeasuredOverWholeCycles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate, gap := math.Pow(10, rapid.Float64Range(0.5, 4).Draw(t, "log rate")), rapid.IntRange(1, 10).Draw(t, "steps between batches")
		cycles, stepsSinceBatch := rapid.IntRange(4, 9).Draw(t, "cycles"), rapid.IntRange(0, gap).Draw(t, "steps since the last")
		for capacity, isIncident := range map[float64]bool{rapid.Float64Range(0.4, 0.8).Draw(t, "too little"): true, rapid.Float64Range(1.5, 2).Draw(t,
			"enough"): false} {
			phases := []phase{{5, 400 * rate / 5, 0}}
			for range cycles {
				phases = append(phases, phase{5 * float64(gap), 0, capacity * rate}, phase{5, float64(gap+1) * rate, capacity * rate})
			}
			q := simulateQueue(append(phases, phase{5 * float64(stepsSinceBatch), 0, capacity * rate})...)
			// A batch that has just arrived may be classified as a periodic surge.
			if v := classifyQueue(q); v.State.IsIncident() != isIncident && (isIncident || v.State != Surge || stepsSinceBatch > 2) {
				t.Fatalf("consumers that do %.1f of the work: %s %s: %v", capacity, v.State, v.Cause, v.Evidence)
			}
		}
	})
}

func TestSlowlyShrinkingUnackedBacklogIsDraining(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		phases := []phase{{5, 320, 0}, {40, 20, 14}}
		for range rapid.IntRange(7, 30).Draw(t, "steps") {
			phases = append(phases, phase{5, 20, rapid.Float64Range(22, 26).Draw(t, "completions")})
		}
		q := simulateQueue(phases...)
		for i := range q.Samples {
			s := &q.Samples[i]
			s.Ready, s.Unacked, s.Delivered = 0, s.Ready+s.Unacked, s.Published
		}
		q.Ready, q.Unacked, q.ConsumerDetails = new(int64(0)), &q.Samples[len(q.Samples)-1].Unacked, []Consumer{{Connection: "a"}}
		if v := classifyQueue(q); v.State != Draining {
			t.Fatalf("%s %s: %v", v.State, v.Cause, v.Evidence)
		}
	})
}

func TestFirstTrafficAddsFloodAsSecondaryCause(t *testing.T) {
	for idleTime, flood := range map[time.Duration]bool{5 * time.Second: false, time.Minute: true} {
		q := simulateQueue(phase{40, 50, 10})
		q.Samples = slices.Insert(q.Samples, 0, Sample{At: epoch.UnixMilli() - 5000}, Sample{At: epoch.UnixMilli()})
		q.ConsumerDetails[0].Since = new(epoch.Add(-idleTime))
		if v := classifyQueue(q); v.Cause != TooFewConsumers || slices.Contains(v.OtherCauses, Flood) != flood {
			t.Errorf("consumers idle for %v: %s %v", idleTime, v.Cause, v.OtherCauses)
		}
	}
}
