package diagnose

import (
	"math"
	"testing"
	"time"
)

// ratePhase is a period with constant rates, in messages per second. The broker has no counter for routedIn and expired.
type ratePhase struct {
	seconds                                                  float64
	published, routedIn, delivered, acked, rejected, expired float64
}

// buildAckingPhase returns a phase in which each message is published, delivered and acked.
func buildAckingPhase(seconds, rate float64) ratePhase {
	return ratePhase{seconds: seconds, published: rate, delivered: rate, acked: rate}
}

// buildRateQueue returns a queue with a sample every 5 s. It has one consumer if any phase has deliveries.
func buildRateQueue(name string, phases ...ratePhase) Queue {
	q := Queue{Name: name, Type: "classic", Consumers: new(int64(0))}
	var published, delivered, acked, ready, unacked float64
	at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	round := func(count float64) int64 { return int64(math.Round(count)) }
	for _, phase := range phases {
		if phase.delivered > 0 {
			q.Consumers, q.ConsumerDetails = new(int64(1)), []Consumer{{Connection: name + "-worker", Prefetch: 100}}
		}
		for range int(phase.seconds / 5) {
			at = at.Add(5 * time.Second)
			published += 5 * phase.published
			delivered += 5 * phase.delivered
			acked += 5 * phase.acked
			ready += 5 * (phase.published + phase.routedIn - phase.delivered - phase.expired)
			unacked += 5 * (phase.delivered - phase.acked - phase.rejected)
			q.Samples = append(q.Samples, Sample{At: at.UnixMilli(), Ready: round(ready), Unacked: round(unacked),
				Published: round(published), Delivered: round(delivered), Acked: round(acked)})
		}
	}
	q.Ready, q.Unacked = new(round(ready)), new(round(unacked))
	return q
}

func addDeadLetterRoute(source, target *Queue) {
	source.DeadLetterExchange = new("")
	source.DeadLettersTo = append(source.DeadLettersTo, target.Name)
	target.DeadLettersFrom = append(target.DeadLettersFrom, source.Name)
}

// classifyByName returns the verdicts of queues at the time of the first queue's newest sample.
func classifyByName(roles map[string]Role, queues ...Queue) map[string]*Verdict {
	snap := &Snapshot{Version: "4.2.5", Queues: queues}
	if samples := queues[0].Samples; len(samples) > 0 {
		snap.At = time.UnixMilli(samples[len(samples)-1].At)
	}
	verdicts := map[string]*Verdict{}
	for _, v := range Classify(snap, Options{Limits: func(queue string) Limits { return Limits{Role: roles[queue]} }}) {
		verdicts[v.Name] = v
	}
	return verdicts
}

func assertStateAndCause(t *testing.T, v *Verdict, state State, cause Cause) {
	t.Helper()
	if v.State != state || v.Cause != cause {
		t.Errorf("%s is %s %q, expected %s %q: %v", v.Name, v.State, v.Cause, state, cause, v.Evidence)
	}
}

func assertWithinTenPercent(t *testing.T, description string, actual *float64, expected float64) {
	t.Helper()
	if actual == nil {
		t.Errorf("%s is null, expected %v", description, expected)
	} else if math.Abs(*actual-expected) > 0.1*expected {
		t.Errorf("%s is %v, expected %v", description, *actual, expected)
	}
}

func hasAdvisedCommand(v *Verdict, command string) bool {
	for _, advice := range v.Advice {
		if len(advice.Argv) > 0 && advice.Argv[0] == command {
			return true
		}
	}
	return false
}
