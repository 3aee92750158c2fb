package scenario

import (
	"math"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// script builds the workloads of a scenario. Recordings depend on the scenario's name and on the order of its random draws.
type script struct {
	*rand.Rand
	Workload
	otherWorkloads []Workload

	faultAt       time.Duration
	rate          float64
	consumerCount int
	isPoisson     bool
}

func (s *script) drawUniform(low, high float64) float64 { return low + (high-low)*s.Float64() }

func (s *script) drawLogUniform(low, high float64) float64 {
	return math.Exp(s.drawUniform(math.Log(low), math.Log(high)))
}

func secondsToDuration(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (s *script) useClassicQueue() { delete(s.Args, "x-queue-type") }

// newPhase returns a phase that publishes at s.rate, with consumers that can process capacity times that rate.
func (s *script) newPhase(capacity float64) Phase {
	return Phase{
		Arrivals: Arrivals{Rate: s.rate, Poisson: s.isPoisson},
		Handling: Handling{Consumers: s.consumerCount, Prefetch: []int{5, 10, 20, 50}[s.IntN(4)],
			HandlerDuration: secondsToDuration(float64(s.consumerCount) / (capacity * s.rate))},
	}
}

// setInitialPhase sets the first phase. change, which may be nil, modifies it.
func (s *script) setInitialPhase(capacity float64, change func(*Phase)) {
	p := s.newPhase(capacity)
	if change != nil {
		change(&p)
	}
	s.Phases = []Phase{p}
}

// startWithSpareCapacity starts with consumers that can process 1.5 to 2.5 times s.rate.
func (s *script) startWithSpareCapacity() { s.setInitialPhase(s.drawUniform(1.5, 2.5), nil) }

// startWithBatches starts with an average of s.rate, published in one batch every intervalSeconds.
func (s *script) startWithBatches(intervalSeconds, capacity float64) {
	s.setInitialPhase(capacity, func(p *Phase) {
		p.Rate, p.Burst, p.BurstInterval = 0, int(s.rate*intervalSeconds), secondsToDuration(intervalSeconds)
	})
}

// addPhaseAtOffset appends a modified copy of the last phase. offset is in seconds from the fault, and may be negative.
func (s *script) addPhaseAtOffset(offset float64, change func(*Phase)) {
	p := s.Phases[len(s.Phases)-1]
	p.At = max(p.At, s.faultAt+secondsToDuration(offset))
	if p.BurstInterval == 0 {
		p.Burst = 0
	}
	change(&p)
	s.Phases = append(s.Phases, p)
}

func (s *script) addFaultPhase(change func(*Phase)) { s.addPhaseAtOffset(0, change) }

// withCapacity sets the handler time so that the consumers can process factor times s.rate.
func (s *script) withCapacity(factor float64) func(*Phase) {
	return func(p *Phase) {
		p.HandlerDuration = secondsToDuration(float64(p.Consumers*max(p.Concurrency, 1)) / (factor * s.rate))
	}
}

func (s *script) withRateFactor(factor float64) func(*Phase) {
	return func(p *Phase) { p.Rate = factor * s.rate }
}

func injectFault(fault Fault) func(*Phase) { return func(p *Phase) { p.Fault = fault } }

func stopConsumers(p *Phase) { p.Consumers = 0 }

// publishThroughDelayQueue moves the arrivals of the first phase to a queue that dead-letters into s.Queue after a TTL.
func (s *script) publishThroughDelayQueue() {
	s.otherWorkloads = []Workload{{
		Queue:  s.Queue + ".wait",
		Args:   amqp.Table{"x-message-ttl": delayQueueTTLMillis, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.Queue},
		Phases: []Phase{{Arrivals: s.Phases[0].Arrivals}},
	}}
	s.Phases[0].Rate = 0
}
