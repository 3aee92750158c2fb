package simulator

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
)

// Workload is one queue with its traffic, provisioned so that it has no backlog without a fault.
type Workload struct {
	Traffic Traffic
	// Baseline is the fault-free run.
	Baseline *Run

	jobs []Job
}

// NewRandom returns a generator that depends only on seed and label, so that one case can be reproduced without the others.
func NewRandom(seed uint64, label string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(label))
	return rand.New(rand.NewPCG(seed, hash.Sum64()))
}

// NewWorkload generates duration seconds of traffic and provisions consumers for it. From a mean utilization of 50 to 85%,
// capacity rises in steps of about 15% until no job waits longer than maxWait, so bursty queues do build up waits close to maxWait.
func NewWorkload(name string, traffic Traffic, random *rand.Rand, duration int, maxWait float64) *Workload {
	const capacityStep = 1.15
	jobs := traffic.GenerateJobs(random, float64(duration))
	requiredCapacity := float64(max(1, len(jobs))) / float64(duration) / drawUniform(random, 0.5, 0.85)
	prefetches := []int{1, 4, 10, 20, 50}
	config := Config{
		Name: name, ConsumerCount: 2 + random.IntN(11), Prefetch: prefetches[random.IntN(len(prefetches))],
		CounterLag: random.IntN(fineStep), DepthLag: random.IntN(fineStep + 1),
	}
	config.JobSeconds = float64(config.ConsumerCount) / requiredCapacity
	if traffic.HasLongJobs {
		config.JobSeconds = drawUniform(random, 60, 300)
		config.ConsumerCount = int(math.Ceil(requiredCapacity * config.JobSeconds))
		config.Prefetch = 1
	}
	for {
		baseline := Simulate(config, jobs, SpeedChange{}, duration)
		switch {
		case baseline.MaxWait <= maxWait:
			return &Workload{Traffic: traffic, Baseline: baseline, jobs: jobs}
		case traffic.HasLongJobs:
			config.ConsumerCount = int(math.Ceil(float64(config.ConsumerCount) * capacityStep))
		default:
			config.JobSeconds /= capacityStep
		}
	}
}

// String lists the parameters of the workload.
func (w *Workload) String() string {
	config := w.Baseline.Config
	return fmt.Sprintf("rate=%.3g/s capacity=%.3g/s consumers=%d prefetch=%d job=%.3gs baseline_max_wait=%.0fs",
		float64(len(w.jobs))/float64(w.Baseline.Duration()), config.Capacity(), config.ConsumerCount, config.Prefetch, config.JobSeconds, w.Baseline.MaxWait)
}
