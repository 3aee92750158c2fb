package scenario

import (
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// nonIncidents are workloads that resemble an incident but need no action.
var nonIncidents = []Scenario{
	{"steady", "Publish and ack rates are constant.", diagnose.Healthy, "", (*script).startWithSpareCapacity},
	{"steady-busy", "Rates are constant at over 1,000 messages per second.", diagnose.Healthy, "", func(s *script) {
		s.rate = s.drawUniform(1000, 1600)
		s.setInitialPhase(5, func(p *Phase) { p.Prefetch = 200 })
	}},
	{"near-capacity", "Random arrivals keep the consumers 85% busy.", diagnose.Healthy, "", func(s *script) {
		s.isPoisson = true
		s.setInitialPhase(1.18, nil)
	}},
	{"quiet", "Messages arrive several seconds apart.", diagnose.Healthy, "", func(s *script) {
		s.rate, s.isPoisson = s.drawUniform(0.05, 0.4), true
		s.setInitialPhase(s.drawUniform(2.5, 20), nil)
	}},
	{"unused", "An empty queue with no consumer.", diagnose.Healthy, "", func(*script) {}},
	{"publisher-stops", "Publishing stops, so acks stop too.", diagnose.Healthy, "", func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withRateFactor(0))
	}},
	{"traffic-falls", "The publish rate falls, and the ack rate follows it.", diagnose.Healthy, "", func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withRateFactor(s.drawUniform(0.1, 0.3)))
	}},
	{"peak-absorbed", "Traffic triples, and the consumers keep up.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(5, nil)
		s.addFaultPhase(s.withRateFactor(3))
	}},
	{"slower-but-enough", "Handlers take three times as long, and still keep up.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(4.5, nil)
		s.addFaultPhase(s.withCapacity(1.5))
	}},
	{"batches", "A batch arrives every 10 to 25 s and is consumed in a few seconds.", diagnose.Healthy, "", func(s *script) {
		every := s.drawUniform(10, 25)
		s.startWithBatches(every, every/s.drawUniform(2, 6))
	}},
	{"aliased-batches", "The batch interval is close to the broker's sample interval, so the depth appears to rise.", diagnose.Healthy, "", func(s *script) {
		every := s.drawUniform(5.1, 5.5)
		s.useClassicQueue()
		s.startWithBatches(every, 1.3)
	}},
	{"one-burst", "A single burst has already been consumed.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(3, nil)
		s.addFaultPhase(func(p *Phase) { p.Burst = int(s.rate * s.drawUniform(10, 20)) })
	}},
	{"deploy", "Every consumer is disconnected for several seconds.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(3, nil)
		s.addFaultPhase(stopConsumers)
		s.addPhaseAtOffset(s.drawUniform(4, 10), func(p *Phase) { p.Consumers = s.consumerCount })
	}},
	{"rolling-deploy", "Consumers are replaced several times, and their unacked messages are requeued.", diagnose.Healthy, "", func(s *script) {
		s.startWithSpareCapacity()
		for i := range 5 {
			s.addPhaseAtOffset(float64(i)*s.drawUniform(7, 9), func(p *Phase) { p.Generation++ })
		}
	}},
	{"long-handlers", "Hundreds of messages are unacked, because each takes 12 to 20 s.", diagnose.Healthy, "", func(s *script) {
		s.rate = s.drawUniform(20, 80)
		s.setInitialPhase(1, func(p *Phase) {
			p.HandlerDuration, p.Concurrency, p.Prefetch = secondsToDuration(s.drawUniform(12, 20)), 2000/s.consumerCount, 2000/s.consumerCount
		})
	}},
	{"long-jobs", "Infrequent messages take about 30 s each.", diagnose.Healthy, "", func(s *script) {
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.04, 0.08), 4, false
		s.setInitialPhase(1, func(p *Phase) { p.HandlerDuration, p.Prefetch = secondsToDuration(s.drawUniform(20, 35)), 1 })
	}},
	{"batched-acks", "A consumer acks everything at once, every 10 to 20 s.", diagnose.Healthy, "", func(s *script) {
		s.consumerCount, s.rate = 1, s.drawUniform(5, 50)
		s.setInitialPhase(3, func(p *Phase) { p.AckInterval, p.Prefetch = secondsToDuration(s.drawUniform(10, 20)), 1500 })
	}},
	{"auto-ack", "Consumers use automatic acknowledgement.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(2, func(p *Phase) { p.AutoAck = true })
	}},
	{"polling", "Workers use basic.get, so the queue shows no consumer.", diagnose.Healthy, "", func(s *script) {
		s.rate = s.drawUniform(3, 30)
		s.setInitialPhase(4, func(p *Phase) { p.Poll = true })
	}},
	{"some-retries", "One attempt in five is requeued, and the consumers have spare capacity.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(2.5, func(p *Phase) { p.Fault, p.FaultRatio = Requeue, 0.2 })
	}},
	{"some-rejects", "One message in ten is dead-lettered.", diagnose.Healthy, "", func(s *script) {
		s.DeadLetters = s.Queue + ".dlq"
		s.setInitialPhase(2, func(p *Phase) { p.Fault, p.FaultRatio = Reject, 0.1 })
	}},
	{"capped-with-room", "A queue stays below its max-length and message TTL.", diagnose.Healthy, "", func(s *script) {
		s.Args["x-max-length"], s.Args["x-message-ttl"] = int32(10000), int32(60000)
		s.startWithSpareCapacity()
	}},

	{"catching-up", "Consumers reconnect and reduce a backlog.", diagnose.Draining, "", func(s *script) {
		s.setInitialPhase(s.drawUniform(1.3, 1.6), nil)
		s.addPhaseAtOffset(-70, stopConsumers)
		s.addFaultPhase(func(p *Phase) { p.Consumers = s.consumerCount })
	}},
	{"import", "A single import takes several minutes to consume.", diagnose.Draining, "", func(s *script) {
		s.rate = s.drawUniform(3, 25)
		s.setInitialPhase(2, nil)
		s.addFaultPhase(func(p *Phase) { p.Burst = int(s.rate * s.drawUniform(150, 300)) })
	}},
	{"flood-over", "A surge has ended, and its backlog shrinks.", diagnose.Draining, "", func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.setInitialPhase(2, nil)
		s.addPhaseAtOffset(-40, s.withRateFactor(6))
		s.addFaultPhase(s.withRateFactor(1))
	}},
	{"scaled-up", "A growing backlog shrinks after consumers are added.", diagnose.Draining, "", func(s *script) {
		s.setInitialPhase(0.35, nil)
		s.addFaultPhase(func(p *Phase) { p.Consumers *= 4 })
	}},

	{"delay-queue", "Messages wait for a TTL and are then dead-lettered to another queue.", diagnose.Parked, diagnose.Scheduled, func(s *script) {
		s.DeadLetters, s.Args["x-message-ttl"] = s.Queue+".due", int32(s.drawUniform(10, 60)*1000)
		s.Phases = []Phase{{Arrivals: Arrivals{Rate: s.rate}}}
		s.otherWorkloads = []Workload{{Queue: s.DeadLetters, Phases: []Phase{{Handling: Handling{Consumers: 1, Prefetch: 50, HandlerDuration: time.Millisecond}}}}}
	}},
	{"error-queue", "An error queue holds old failed messages.", diagnose.Parked, "", func(s *script) {
		s.Queue, s.Preload = "invoices_error", int(s.drawLogUniform(10, 2000))
	}},
	{"stream", "A stream retains every message.", diagnose.Parked, "", func(s *script) {
		s.Args["x-queue-type"] = "stream"
		s.Phases = []Phase{{Arrivals: Arrivals{Rate: s.drawUniform(1, 10)}}}
	}},
}
