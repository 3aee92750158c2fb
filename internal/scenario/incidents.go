package scenario

import (
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

var incidents = []Scenario{
	{"consumers-gone", "Every consumer exits.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(stopConsumers)
	}},
	{"consumers-gone-quiet", "The only consumer of a low-rate queue exits.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.rate, s.consumerCount = s.drawUniform(0.3, 1), 1
		s.startWithSpareCapacity()
		s.addFaultPhase(stopConsumers)
	}},
	{"never-consumed", "A queue with a backlog has never had a consumer.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.Preload = int(s.drawLogUniform(50, 5000))
	}},
	{"due-work-abandoned", "Messages arrive only through a delay queue, and the consumers exit.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.startWithSpareCapacity()
		s.publishThroughDelayQueue()
		s.addFaultPhase(stopConsumers)
	}},
	{"hung", "Consumers block indefinitely on their next message.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-quiet", "Consumers hang at one message every few seconds.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.3, 0.8), 1, false
		s.startWithSpareCapacity()
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-busy", "Consumers hang at about 1,000 messages per second.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.rate = s.drawUniform(800, 1500)
		s.setInitialPhase(4, func(p *Phase) { p.Prefetch = 200 })
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-unlimited", "Consumers with unlimited prefetch hang, so the ready count stays 0.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.setInitialPhase(2, func(p *Phase) { p.Prefetch = 0 })
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-while-draining", "Consumers hang on a backlog while nothing is published.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.rate = s.drawUniform(5, 30)
		s.Preload = int(s.rate * 200)
		s.setInitialPhase(1, s.withRateFactor(0))
		s.addFaultPhase(injectFault(Hang))
	}},
	{"memory-alarm", "A memory alarm blocks every publisher.", diagnose.Stalled, diagnose.Broker, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Alarm = true })
	}},
	{"poison", "Each consumer receives a message that it requeues indefinitely.", diagnose.Stalled, diagnose.Poison, func(s *script) {
		s.useClassicQueue()
		s.setInitialPhase(4, func(p *Phase) { p.Prefetch = 1 })
		s.addFaultPhase(func(p *Phase) { p.Poison = s.consumerCount })
	}},
	{"downstream-outage", "Each attempt times out after a second or two, and is requeued.", diagnose.Stalled, diagnose.Poison, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Fault, p.HandlerDuration = Requeue, secondsToDuration(s.drawUniform(0.5, 2)) })
	}},
	{"rejecting", "Consumers reject everything, so the queue stays empty.", diagnose.Stalled, diagnose.Rejecting, func(s *script) {
		s.DeadLetters = s.Queue + ".dlq"
		s.startWithSpareCapacity()
		s.addFaultPhase(injectFault(Reject))
	}},
	{"rejecting-into-nothing", "Consumers reject every message, and the queue has no dead-letter exchange.",
		diagnose.Stalled, diagnose.Rejecting, func(s *script) {
			s.rate = s.drawLogUniform(0.7, 30)
			s.startWithSpareCapacity()
			s.addFaultPhase(injectFault(Reject))
		}},
	{"crash-loop", "Consumers repeatedly work, hang and crash.", diagnose.Stalled, diagnose.Flapping, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Fault, p.CrashInterval = Crash, secondsToDuration(s.drawUniform(4, 7)) })
	}},
	{"fast-crash-loop", "Consumers crash every few seconds.", diagnose.Stalled, diagnose.Flapping, func(s *script) {
		s.setInitialPhase(1.4, nil)
		s.addFaultPhase(func(p *Phase) { p.Fault, p.CrashInterval = Crash, secondsToDuration(s.drawUniform(1, 2.5)) })
	}},

	{"slowed", "A dependency slows the handlers to a fraction of their speed.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.15, 0.5)))
	}},
	{"slowed-a-little", "Consumer throughput falls slightly below the publish rate.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.rate = s.drawUniform(30, 120)
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.65, 0.8)))
	}},
	{"slowed-quiet", "Handlers slow down at about 1 message per second.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.8, 2), 1, false
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.25, 0.4)))
	}},
	{"slowed-busy", "Handlers slow down at about 1,000 messages per second.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.rate = s.drawUniform(700, 1300)
		s.setInitialPhase(4, func(p *Phase) { p.Prefetch = 100 })
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.3, 0.5)))
	}},
	{"too-few", "Consumer capacity is below the publish rate from the start.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.setInitialPhase(s.drawUniform(0.55, 0.8), nil)
	}},
	{"outgrown", "The publish rate grows by half and exceeds consumer capacity.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.rate, s.isPoisson = s.drawUniform(20, 120), false
		s.setInitialPhase(1.1, nil)
		s.addFaultPhase(s.withRateFactor(s.drawUniform(1.4, 1.5)))
	}},
	{"standing-backlog", "A backlog that shrinks too slowly to clear in half an hour.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.rate, s.isPoisson = s.drawUniform(5, 15), false
		s.Preload = int(s.rate * 900)
		s.setInitialPhase(1.08, nil)
	}},
	{"low-prefetch", "High-latency consumers with a prefetch of 1 wait for each message.", diagnose.Slow, diagnose.PrefetchTooLow, func(s *script) {
		delay := s.drawUniform(0.02, 0.05)
		s.rate = s.drawUniform(1.5, 2) * float64(s.consumerCount) / (2 * delay)
		s.setInitialPhase(8, func(p *Phase) { p.Prefetch, p.Delay = 1, secondsToDuration(delay) })
	}},
	{"hoarding", "A consumer with no prefetch limit takes the whole backlog.", diagnose.Slow, diagnose.Hoarding, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.setInitialPhase(s.drawUniform(0.5, 0.7), func(p *Phase) { p.Prefetch = 0 })
	}},
	{"retry-storm", "Half of the attempts fail and are requeued.", diagnose.Slow, diagnose.RetryInflation, func(s *script) {
		s.setInitialPhase(1.3, nil)
		s.addFaultPhase(func(p *Phase) { p.Fault, p.FaultRatio = Requeue, s.drawUniform(0.5, 0.7) })
	}},
	{"retry-loop", "Most attempts fail and are retried through a delay queue.", diagnose.Slow, diagnose.RetryInflation, func(s *script) {
		s.RetryAfter = secondsToDuration(s.drawUniform(1, 4))
		s.setInitialPhase(1.3, nil)
		s.addFaultPhase(func(p *Phase) { p.Fault, p.FaultRatio = Reject, s.drawUniform(0.55, 0.7) })
	}},
	{"single-active", "Three consumers share a queue with a single active consumer.", diagnose.Slow, diagnose.SingleConsumer, func(s *script) {
		s.Args["x-single-active-consumer"], s.consumerCount = true, 3
		s.setInitialPhase(s.drawUniform(1.5, 2.1), nil)
	}},
	{"hot-shard", "One of four shards receives five times the rate of the others.", diagnose.Slow, diagnose.HotShard, func(s *script) {
		s.consumerCount, s.rate = 1, s.drawUniform(10, 40)
		s.setInitialPhase(s.drawUniform(0.5, 0.7), nil)
		for i := range 3 {
			coldShard := s.Phases[0]
			coldShard.Rate /= 5
			s.otherWorkloads = append(s.otherWorkloads, Workload{Queue: fmt.Sprint(s.Queue, ".", i+1), Phases: []Phase{coldShard}})
		}
		s.Queue += ".0"
	}},
	{"at-its-cap", "A queue is at max-length and drops its oldest messages.", diagnose.Slow, diagnose.Overflowing, func(s *script) {
		s.Args["x-max-length"] = int32(s.rate * s.drawUniform(2, 15))
		s.setInitialPhase(s.drawUniform(0.4, 0.7), nil)
	}},
	{"expiring", "Messages expire before they are delivered.", diagnose.Slow, diagnose.Overflowing, func(s *script) {
		s.Args["x-message-ttl"] = int32(s.drawUniform(4000, 15000))
		s.setInitialPhase(s.drawUniform(0.4, 0.7), nil)
	}},

	{"flood", "A publisher sends several times its usual rate.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withRateFactor(s.drawUniform(4, 8)))
	}},
	{"doubling", "Traffic a little more than doubles.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(15, 120)
		s.setInitialPhase(1.25, nil)
		s.addFaultPhase(s.withRateFactor(s.drawUniform(2.1, 2.6)))
	}},
	{"flood-quiet", "The publish rate of a low-rate queue rises 10 to 40 times.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate, s.consumerCount = s.drawUniform(0.3, 1), 1
		s.setInitialPhase(3, nil)
		s.addFaultPhase(s.withRateFactor(s.drawUniform(10, 40)))
	}},
	{"flood-busy", "The publish rate rises to thousands of messages per second.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(400, 600)
		s.setInitialPhase(1.6, func(p *Phase) { p.Prefetch = 100 })
		s.addFaultPhase(s.withRateFactor(s.drawUniform(4, 5)))
	}},
	{"flood-ramp", "Traffic climbs to several times its usual rate.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.setInitialPhase(1.4, nil)
		s.addPhaseAtOffset(-10, func(p *Phase) { p.Rate, p.Ramp = s.drawUniform(5, 7)*s.rate, 45*time.Second })
	}},
	{"flood-lasting", "A surge has lasted longer than the baseline before it.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.startWithSpareCapacity()
		s.addPhaseAtOffset(-60, s.withRateFactor(s.drawUniform(4, 6)))
	}},
	{"scheduled-job", "A job causes a surge every 30 s.", diagnose.Surge, diagnose.Periodic, func(s *script) {
		s.rate = s.drawUniform(5, 25)
		s.setInitialPhase(2, nil)
		// The peaks are timed so that one is active at each scored snapshot.
		for start := -75.0; start < 120; start += 30 {
			s.addPhaseAtOffset(start, s.withRateFactor(8))
			s.addPhaseAtOffset(start+17, s.withRateFactor(1))
		}
	}},

	{"dead-letters", "A fraction of the messages is rejected to a dead-letter queue.", diagnose.Parked, diagnose.DeadLetters, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Fault, p.FaultRatio = Reject, s.drawUniform(0.2, 0.5) })
		work := s.Workload
		work.Queue, work.DeadLetters = s.Queue+".work", "leftovers-of-billing"
		s.Workload, s.otherWorkloads = Workload{Queue: work.DeadLetters}, []Workload{work}
	}},
}
