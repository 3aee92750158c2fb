package scenario

import (
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// compoundScenarios are faults under irregular traffic, sequences of faults, and recoveries.
var compoundScenarios = []Scenario{
	{"gone-between-batches", "Messages arrive in batches, and the consumers exit.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.startWithBatches(s.drawUniform(8, 20), 4)
		s.addFaultPhase(stopConsumers)
	}},
	{"gone-at-its-cap", "The consumers exit, and the depth stays constant at max-length.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.Args["x-max-length"] = int32(s.rate * s.drawUniform(2, 8))
		s.startWithSpareCapacity()
		s.addFaultPhase(stopConsumers)
	}},
	{"gone-with-a-ttl", "The consumers exit, and messages expire into a dead-letter queue.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.DeadLetters, s.Args["x-message-ttl"] = s.Queue+".dlq", int32(s.drawUniform(5000, 20000))
		s.startWithSpareCapacity()
		s.addFaultPhase(stopConsumers)
	}},
	{"pollers-gone", "Workers that use basic.get stop polling.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.rate = s.drawUniform(3, 30)
		s.setInitialPhase(4, func(p *Phase) { p.Poll = true })
		s.addFaultPhase(stopConsumers)
	}},
	{"auto-ack-gone", "Consumers that use automatic acknowledgement exit.", diagnose.Stalled, diagnose.NoConsumers, func(s *script) {
		s.setInitialPhase(2, func(p *Phase) { p.AutoAck = true })
		s.addFaultPhase(stopConsumers)
	}},
	{"hung-between-batches", "Messages arrive in batches, and the consumers hang.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.startWithBatches(s.drawUniform(6, 12), 3)
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-in-a-flood", "A surge starts, and then the consumers hang.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.startWithSpareCapacity()
		s.addPhaseAtOffset(-25, s.withRateFactor(5))
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-after-a-deploy", "New consumers replace the old, and hang at once.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Generation, p.Fault = 1, Hang })
	}},
	{"hung-single-active", "The one active consumer hangs, while the others stand by.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.Args["x-single-active-consumer"], s.consumerCount = true, 3
		s.setInitialPhase(6, nil)
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-at-its-cap", "Consumers hang, and the queue drops its oldest messages at max-length.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.Args["x-max-length"] = int32(s.rate * s.drawUniform(3, 10))
		s.startWithSpareCapacity()
		s.addFaultPhase(injectFault(Hang))
	}},
	{"hung-with-retries", "Consumers that always requeued a few messages hang.", diagnose.Stalled, diagnose.HungConsumers, func(s *script) {
		s.setInitialPhase(2.5, func(p *Phase) { p.Fault, p.FaultRatio = Requeue, 0.15 })
		s.addFaultPhase(injectFault(Hang))
	}},
	{"fast-requeue", "Every attempt fails at once, and is requeued.", diagnose.Stalled, diagnose.Poison, func(s *script) {
		s.useClassicQueue()
		s.rate = s.drawUniform(2, 30)
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) { p.Fault, p.HandlerDuration = Requeue, 20*time.Millisecond })
	}},
	{"poison-quiet", "One poison message blocks the only consumer of a low-rate queue.", diagnose.Stalled, diagnose.Poison, func(s *script) {
		s.useClassicQueue()
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.4, 1), 1, false
		s.setInitialPhase(4, func(p *Phase) { p.Prefetch = 1 })
		s.addFaultPhase(func(p *Phase) { p.Poison = 1 })
	}},
	{"rejecting-a-backlog", "Consumers start to reject every message, so a backlog shrinks.", diagnose.Stalled, diagnose.Rejecting, func(s *script) {
		s.rate = s.drawUniform(5, 30)
		s.DeadLetters, s.Preload = s.Queue+".dlq", int(s.rate*200)
		s.setInitialPhase(1.5, nil)
		s.addFaultPhase(injectFault(Reject))
	}},
	{"rejecting-busy", "Consumers reject hundreds of messages per second.", diagnose.Stalled, diagnose.Rejecting, func(s *script) {
		s.rate = s.drawUniform(300, 600)
		s.setInitialPhase(4, func(p *Phase) { p.Prefetch = 100 })
		s.addFaultPhase(injectFault(Reject))
	}},
	{"crash-loop-on-a-backlog", "Consumers keep crashing on a backlog.", diagnose.Stalled, diagnose.Flapping, func(s *script) {
		s.rate = s.drawUniform(10, 50)
		s.Preload = int(s.rate * 150)
		s.setInitialPhase(1.5, nil)
		s.addFaultPhase(func(p *Phase) { p.Fault, p.CrashInterval = Crash, secondsToDuration(s.drawUniform(3, 6)) })
	}},

	{"slowed-to-a-crawl", "Consumer throughput falls to about 5% of the publish rate.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.rate = s.drawUniform(30, 120)
		s.startWithSpareCapacity()
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.04, 0.08)))
	}},
	{"slowed-by-degrees", "Handler time increases in steps.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.setInitialPhase(2, nil)
		for i, factor := range []float64{1.4, 1, 0.8, 0.6, 0.5, 0.4} {
			s.addPhaseAtOffset(float64(10*i-30), s.withCapacity(factor))
		}
	}},
	{"slowed-with-batches", "Messages arrive in batches, and the handlers slow down.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.startWithBatches(s.drawUniform(6, 12), 3)
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.25, 0.45)))
	}},
	{"slowed-as-traffic-rises", "Traffic rises by a third just as the handlers slow down.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) {
			s.withRateFactor(1.3)(p)
			s.withCapacity(s.drawUniform(0.25, 0.45))(p)
		})
	}},
	{"slowed-after-a-deploy", "New consumers replace the old, and are much slower.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.startWithSpareCapacity()
		s.addFaultPhase(func(p *Phase) {
			p.Generation++
			s.withCapacity(s.drawUniform(0.25, 0.5))(p)
		})
	}},
	{"slowed-a-while-ago", "The slowdown has lasted longer than the baseline before it.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.startWithSpareCapacity()
		s.addPhaseAtOffset(-55, s.withCapacity(s.drawUniform(0.3, 0.55)))
	}},
	{"slowed-while-draining", "Handlers slow down, so a shrinking backlog grows again.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.Preload = int(s.rate * 150)
		s.setInitialPhase(1.6, nil)
		s.addFaultPhase(s.withCapacity(s.drawUniform(0.4, 0.7)))
	}},
	{"most-consumers-gone", "Three of four consumers exit.", diagnose.Slow, diagnose.ConsumersSlowed, func(s *script) {
		s.consumerCount = 4
		s.setInitialPhase(s.drawUniform(1.4, 2), nil)
		s.addFaultPhase(func(p *Phase) { p.Consumers = 1 })
	}},
	{"too-few-for-batches", "Each batch arrives before the previous one is consumed.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.startWithBatches(s.drawUniform(8, 15), s.drawUniform(0.55, 0.7))
	}},
	{"too-few-quiet", "A message arrives every 1 to 2 s, and the only consumer needs longer.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.5, 1), 1, false
		s.setInitialPhase(s.drawUniform(0.45, 0.6), func(p *Phase) { p.Prefetch = 10 })
	}},
	{"hours-of-work", "Nothing is published, and the backlog takes hours to consume.", diagnose.Slow, diagnose.TooFewConsumers, func(s *script) {
		s.rate, s.consumerCount = s.drawUniform(1, 2), 1
		s.Preload = int(s.rate * 6000)
		s.setInitialPhase(1, s.withRateFactor(0))
	}},
	{"refusing-at-its-cap", "A queue is at max-length and rejects publishes.", diagnose.Slow, diagnose.Overflowing, func(s *script) {
		s.Args["x-max-length"], s.Args["x-overflow"] = int32(s.rate*s.drawUniform(3, 15)), "reject-publish"
		s.setInitialPhase(s.drawUniform(0.4, 0.7), nil)
	}},
	{"at-its-byte-cap", "A queue is at max-length-bytes and drops its oldest messages.", diagnose.Slow, diagnose.Overflowing, func(s *script) {
		s.Args["x-max-length-bytes"] = int32(500 * s.rate * s.drawUniform(3, 15))
		s.setInitialPhase(s.drawUniform(0.4, 0.7), func(p *Phase) { p.Size = 500 })
	}},

	{"flood-in-batches", "The usual batches become five times as large.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.startWithBatches(s.drawUniform(3, 7), 2)
		s.addFaultPhase(func(p *Phase) { p.Burst *= 5 })
	}},
	{"flood-from-nothing", "A surge starts on an idle queue.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.Preload = 1
		s.setInitialPhase(1, s.withRateFactor(0))
		s.addFaultPhase(s.withRateFactor(s.drawUniform(3, 5)))
	}},
	{"flood-unlimited", "A surge is delivered to consumers with unlimited prefetch.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.setInitialPhase(1.6, func(p *Phase) { p.Prefetch = 0 })
		s.addFaultPhase(s.withRateFactor(s.drawUniform(4, 7)))
	}},
	{"flood-outruns-scaling", "The consumer count doubles during a surge, and the backlog still grows.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.setInitialPhase(1.5, nil)
		s.addFaultPhase(s.withRateFactor(s.drawUniform(7, 9)))
		s.addPhaseAtOffset(15, func(p *Phase) { p.Consumers *= 2 })
	}},
	{"flood-after-a-deploy", "A surge starts after a short consumer restart.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 60)
		s.setInitialPhase(2.2, nil)
		s.addPhaseAtOffset(-40, stopConsumers)
		s.addPhaseAtOffset(-32, func(p *Phase) { p.Consumers = s.consumerCount })
		s.addFaultPhase(s.withRateFactor(s.drawUniform(5, 7)))
	}},
	{"flood-on-a-backlog", "A surge starts while a backlog is shrinking.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 30)
		s.Preload = int(s.rate * 150)
		s.setInitialPhase(1.5, nil)
		s.addFaultPhase(s.withRateFactor(s.drawUniform(4, 6)))
	}},
	{"flood-with-retries", "A surge starts while consumers requeue 10% of the messages.", diagnose.Surge, diagnose.Flood, func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.setInitialPhase(2.2, func(p *Phase) { p.Fault, p.FaultRatio = Requeue, 0.1 })
		s.addFaultPhase(s.withRateFactor(s.drawUniform(5, 7)))
	}},

	{"hang-over", "Hung consumers are replaced, and the backlog shrinks.", diagnose.Draining, "", func(s *script) {
		s.setInitialPhase(s.drawUniform(1.25, 1.4), nil)
		s.addPhaseAtOffset(-55, injectFault(Hang))
		s.addFaultPhase(func(p *Phase) { p.Generation, p.Fault = 1, "" })
	}},
	{"outage-over", "A dependency recovers, and the retries end.", diagnose.Draining, "", func(s *script) {
		s.useClassicQueue()
		s.setInitialPhase(s.drawUniform(1.25, 1.4), nil)
		s.addPhaseAtOffset(-55, injectFault(Requeue))
		s.addFaultPhase(injectFault(""))
	}},
	{"publisher-braked", "Consumers are still slow, but the publisher has been stopped.", diagnose.Draining, "", func(s *script) {
		s.setInitialPhase(2, nil)
		s.addPhaseAtOffset(-60, s.withCapacity(0.3))
		s.addFaultPhase(s.withRateFactor(0))
	}},
	{"draining-quiet", "A backlog of several minutes drains at one message every 1 to 2 s.", diagnose.Draining, "", func(s *script) {
		s.rate, s.consumerCount = s.drawUniform(0.5, 1), 1
		s.Preload = int(s.rate * 400)
		s.setInitialPhase(1, s.withRateFactor(0))
	}},
	{"draining-under-batches", "A backlog shrinks, while batches keep coming.", diagnose.Draining, "", func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.Preload = int(s.rate * 200)
		s.startWithBatches(s.drawUniform(8, 15), 1.6)
	}},

	{"short-hang", "Consumers hung for a while, were replaced, and have caught up.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(4, nil)
		s.addPhaseAtOffset(-15, injectFault(Hang))
		s.addPhaseAtOffset(5, func(p *Phase) { p.Generation, p.Fault = 1, "" })
	}},
	{"short-outage", "Every attempt fails for 10 s, and then the consumers recover.", diagnose.Healthy, "", func(s *script) {
		s.useClassicQueue()
		s.setInitialPhase(4, nil)
		s.addPhaseAtOffset(-5, injectFault(Requeue))
		s.addPhaseAtOffset(5, injectFault(""))
	}},
	{"deploy-between-batches", "Messages arrive in batches, and the consumers are replaced.", diagnose.Healthy, "", func(s *script) {
		s.rate = s.drawUniform(5, 40)
		s.startWithBatches(s.drawUniform(8, 14), 1.6)
		s.addPhaseAtOffset(s.drawUniform(0, 10), func(p *Phase) { p.Generation++ })
	}},
	{"scaled-down", "Half of the consumers exit, and the rest have enough capacity.", diagnose.Healthy, "", func(s *script) {
		s.consumerCount = 4
		s.setInitialPhase(3, nil)
		s.addFaultPhase(func(p *Phase) { p.Consumers = 2 })
	}},
	{"retired", "The publisher stops, and then the consumers exit.", diagnose.Healthy, "", func(s *script) {
		s.startWithSpareCapacity()
		s.addPhaseAtOffset(-5, s.withRateFactor(0))
		s.addPhaseAtOffset(5, stopConsumers)
	}},
	{"waking-up", "An idle queue starts to receive messages, within consumer capacity.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(2, s.withRateFactor(0))
		s.addPhaseAtOffset(s.drawUniform(0, 20), s.withRateFactor(1))
	}},
	{"waves", "The publish rate varies by 50%, within consumer capacity.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(1.7, nil)
		for i := range 8 {
			s.addPhaseAtOffset(float64(20*i-80), func(p *Phase) { p.Rate, p.Ramp = s.rate*(0.5+float64(i%2)), 20*time.Second })
		}
	}},
	{"on-and-off", "A publisher alternates between short bursts and longer pauses.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(0.8, s.withRateFactor(0))
		for at := -85.0; at < 90; at += s.drawUniform(18, 28) {
			s.addPhaseAtOffset(at, s.withRateFactor(1))
			s.addPhaseAtOffset(at+s.drawUniform(4, 8), s.withRateFactor(0))
		}
	}},
	{"one-at-a-time", "One consumer with a prefetch of 1 takes seconds per message, and has enough capacity.", diagnose.Healthy, "", func(s *script) {
		s.rate, s.consumerCount, s.isPoisson = s.drawUniform(0.1, 0.2), 1, false
		s.setInitialPhase(1.3, func(p *Phase) { p.Prefetch = 1 })
	}},
	{"unlimited-but-fine", "Consumers have no prefetch limit, and keep up.", diagnose.Healthy, "", func(s *script) {
		s.setInitialPhase(1.5, func(p *Phase) { p.Prefetch = 0 })
	}},
	{"standing-by", "A single active consumer has enough capacity, and two are on standby.", diagnose.Healthy, "", func(s *script) {
		s.Args["x-single-active-consumer"], s.consumerCount = true, 3
		s.setInitialPhase(6, nil)
	}},
	{"looping-harmlessly", "One poison message is requeued repeatedly, and the other messages are consumed.", diagnose.Healthy, "", func(s *script) {
		s.useClassicQueue()
		s.consumerCount, s.rate = 4, s.drawUniform(10, 40)
		s.setInitialPhase(4, nil)
		s.addFaultPhase(func(p *Phase) { p.Poison = 1 })
	}},
	{"fed-by-a-delay", "Messages arrive only through a delay queue, within consumer capacity.", diagnose.Healthy, "", func(s *script) {
		s.startWithSpareCapacity()
		s.publishThroughDelayQueue()
	}},
}
