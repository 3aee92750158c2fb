package simulator

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// Traffic is a kind of fault-free load.
type Traffic struct {
	Name string
	// GenerateJobs returns the jobs that arrive in duration seconds, sorted by arrival time. Their mean size is about 1.
	GenerateJobs func(random *rand.Rand, duration float64) []Job
	// HasLongJobs is set if a job takes minutes. Such a queue is provisioned by adding consumers, and not by shortening the jobs.
	HasLongJobs bool
	// IsPeriodic is set for scheduled batches. Larger batches would have the cause periodic, so their flood is always a steady stream.
	IsPeriodic bool
}

// ListGeneratedTraffic returns every kind of traffic that needs no trace file.
func ListGeneratedTraffic() []Traffic {
	return []Traffic{
		{Name: "smooth", GenerateJobs: generateSmoothJobs},
		{Name: "bursty", GenerateJobs: generateBurstyJobs},
		{Name: "heavy-tailed", GenerateJobs: generateHeavyTailedJobs},
		{Name: "daily-ramp", GenerateJobs: generateDailyRampJobs},
		{Name: "batches", GenerateJobs: generateBatchJobs, IsPeriodic: true},
		{Name: "long-jobs", GenerateJobs: generateLongJobs, HasLongJobs: true},
	}
}

func drawUniform(random *rand.Rand, low, high float64) float64 {
	return low + (high-low)*random.Float64()
}

func drawLogUniform(random *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, random.Float64())
}

// drawLogNormal returns a value with a mean of 1, whose logarithm has the standard deviation sigma.
func drawLogNormal(random *rand.Rand, sigma float64) float64 {
	return math.Exp(sigma*random.NormFloat64() - sigma*sigma/2)
}

// appendPoissonJobs appends Poisson arrivals at rate per second from start to end, with log-normal sizes.
func appendPoissonJobs(jobs []Job, random *rand.Rand, start, end, rate, sizeSigma float64) []Job {
	for arrivalTime := start + random.ExpFloat64()/rate; arrivalTime < end; arrivalTime += random.ExpFloat64() / rate {
		jobs = append(jobs, Job{arrivalTime, drawLogNormal(random, sizeSigma)})
	}
	return jobs
}

func sortJobs(jobs []Job) {
	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Compare(a.ArrivalTime, b.ArrivalTime) })
}

// generateSmoothJobs returns Poisson arrivals at 1 to 15 per second, of similar sizes.
func generateSmoothJobs(random *rand.Rand, duration float64) []Job {
	return appendPoissonJobs(nil, random, 0, duration, drawLogUniform(random, 1, 15), 0.3)
}

// generateBurstyJobs alternates bursts of varying rate, with a mean length of 15 to 90 s, and lulls with a mean length of 30 to 150 s.
// On half of the queues nothing arrives in a lull; on the others, a tenth of the mean burst rate.
func generateBurstyJobs(random *rand.Rand, duration float64) (jobs []Job) {
	burstRate := drawLogUniform(random, 3, 20)
	meanBurstSeconds, meanLullSeconds := drawUniform(random, 15, 90), drawUniform(random, 30, 150)
	hasBackgroundLoad := random.IntN(2) == 0
	for start := 0.0; start < duration; {
		burstEnd := min(duration, start+meanBurstSeconds*drawLogNormal(random, 0.7))
		jobs = appendPoissonJobs(jobs, random, start, burstEnd, burstRate*drawLogNormal(random, 0.5), 0.7)
		start = min(duration, burstEnd+meanLullSeconds*drawLogNormal(random, 0.7))
		if hasBackgroundLoad {
			jobs = appendPoissonJobs(jobs, random, burstEnd, start, burstRate/10, 0.7)
		}
	}
	return jobs
}

// generateHeavyTailedJobs returns Poisson arrivals with Pareto sizes of shape 1.2 to 1.8, truncated at 300 times the minimum.
func generateHeavyTailedJobs(random *rand.Rand, duration float64) []Job {
	const maxSizeRatio = 300
	jobs := appendPoissonJobs(nil, random, 0, duration, drawLogUniform(random, 1, 15), 0)
	shape := drawUniform(random, 1.2, 1.8)
	meanSize := (shape - math.Pow(maxSizeRatio, 1-shape)) / (shape - 1)
	for i := range jobs {
		jobs[i].Size = min(maxSizeRatio, math.Exp(random.ExpFloat64()/shape)) / meanSize
	}
	return jobs
}

// generateDailyRampJobs follows a daily cycle from a random time of day. The rate rises 3 to 8 times within 1 to 3 hours,
// and falls in the same way 12 hours later. The first 2 hours of the run overlap one of the ramps.
func generateDailyRampJobs(random *rand.Rand, duration float64) (jobs []Job) {
	const stepSeconds = 10
	peakRate := drawLogUniform(random, 3, 15)
	nightRate := peakRate / drawUniform(random, 3, 8)
	rampSeconds := drawUniform(random, 3600, 3*3600)
	rampMidpoint := drawUniform(random, 1800, 7200) + float64(random.IntN(2))*daySeconds/2
	for start := 0.0; start < duration; start += stepSeconds {
		secondsFromMidpoint := math.Asin(math.Sin(2*math.Pi*(start-rampMidpoint)/daySeconds)) * daySeconds / (2 * math.Pi)
		level := min(1, max(0, 0.5+secondsFromMidpoint/rampSeconds))
		jobs = appendPoissonJobs(jobs, random, start, min(duration, start+stepSeconds), nightRate+level*(peakRate-nightRate), 0.5)
	}
	return jobs
}

// generateBatchJobs publishes a batch within 1 to 10 s, every 1, 2, 5 or 10 minutes. Half of the queues also have a steady load.
func generateBatchJobs(random *rand.Rand, duration float64) (jobs []Job) {
	periods := []float64{60, 120, 300, 600}
	period := periods[random.IntN(len(periods))]
	batchSize, publishSeconds := drawLogUniform(random, 100, 1000), drawUniform(random, 1, 10)
	for start := drawUniform(random, 0, period); start < duration; start += period {
		rate := batchSize * drawUniform(random, 0.8, 1.2) / publishSeconds
		jobs = appendPoissonJobs(jobs, random, start, min(duration, start+publishSeconds), rate, 0.5)
	}
	if random.IntN(2) == 0 {
		jobs = appendPoissonJobs(jobs, random, 0, duration, batchSize/period/3, 0.5)
		sortJobs(jobs)
	}
	return jobs
}

// generateLongJobs returns Poisson arrivals at 1 to 12 per minute.
func generateLongJobs(random *rand.Rand, duration float64) []Job {
	return appendPoissonJobs(nil, random, 0, duration, drawLogUniform(random, 1, 12)/60, 0.4)
}
