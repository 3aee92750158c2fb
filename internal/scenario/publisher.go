package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

// poisonMessageType is the type property of a message that every consumer requeues.
const poisonMessageType = "poison"

func newOrderMessage(queue string, n, size int) amqp.Publishing {
	tenant := fmt.Sprint("t", n%3+1)
	body := fmt.Sprintf(`{"order":%d,"tenant":%q,"total":%d.%02d`, n, tenant, n*37%400, n*13%100)
	if size > len(body) {
		body += `,"note":"` + strings.Repeat("x", size-len(body)) + `"`
	}
	return amqp.Publishing{ContentType: "application/json", MessageId: fmt.Sprint(queue, "-", n),
		Headers: amqp.Table{"tenant": tenant}, Body: []byte(body + "}")}
}

// dialBroker opens a connection with the given client connection name. It closes when ctx ends.
func dialBroker(ctx context.Context, url, name string, delay time.Duration) (*amqp.Connection, error) {
	props := amqp.NewConnectionProperties()
	props.SetClientConnectionName(name)
	return amqp.DialConfig(url, amqp.Config{Properties: props, Dial: newDialer(ctx, delay)})
}

const (
	// publishInterval is short enough that arrivals look continuous in the broker's statistics.
	publishInterval = 20 * time.Millisecond
	// maxCatchUpSeconds bounds the burst that follows a pause of the publisher.
	maxCatchUpSeconds = 1
)

// arrivalSchedule computes how many messages a workload publishes at each tick.
type arrivalSchedule struct {
	runner   *workloadRunner
	random   *rand.Rand
	lastTick time.Time
	// credit accumulates at the publish rate. The next message is due when it reaches nextCost.
	credit, nextCost   float64
	phaseIndex         int // -1 before the first tick
	pendingPoisonCount int
	nextBurst          time.Time // zero if no batch is scheduled
}

func newArrivalSchedule(runner *workloadRunner) *arrivalSchedule {
	return &arrivalSchedule{runner: runner, random: rand.New(rand.NewPCG(runner.seed, 1)), lastTick: runner.startTime, nextCost: 1, phaseIndex: -1}
}

// advanceTo returns the phase at now and the number of messages that became due since the previous call.
func (s *arrivalSchedule) advanceTo(now time.Time) (phase Phase, dueCount int) {
	phase, index := s.runner.findPhase(now)
	rate := phase.Rate
	if elapsed := now.Sub(s.runner.startTime) - phase.At; index > 0 && elapsed < phase.Ramp {
		previousRate := s.runner.Phases[index-1].Rate
		rate = previousRate + (rate-previousRate)*elapsed.Seconds()/phase.Ramp.Seconds()
	}
	s.credit += rate * min(now.Sub(s.lastTick).Seconds(), maxCatchUpSeconds)
	s.lastTick = now
	for ; s.credit >= s.nextCost; dueCount++ {
		s.credit -= s.nextCost
		s.nextCost = 1
		if phase.Poisson {
			s.nextCost = s.random.ExpFloat64()
		}
	}
	if index != s.phaseIndex {
		// Batches keep their schedule if the new phase has the same interval.
		if s.phaseIndex < 0 || phase.BurstInterval == 0 || phase.BurstInterval != s.runner.Phases[s.phaseIndex].BurstInterval {
			s.nextBurst = now
		}
		s.phaseIndex, s.pendingPoisonCount = index, phase.Poison
	}
	if !s.nextBurst.IsZero() && !now.Before(s.nextBurst) {
		dueCount += phase.Burst
		s.nextBurst = s.nextBurst.Add(phase.BurstInterval)
		if phase.BurstInterval == 0 {
			s.nextBurst = time.Time{}
		}
	}
	return phase, dueCount
}

func (p *workloadRunner) runPublisher(ctx context.Context) {
	schedule := newArrivalSchedule(p)
	sentCount := p.Preload
	var channel *amqp.Channel
	for wait.Sleep(ctx, publishInterval) == nil {
		phase, dueCount := schedule.advanceTo(time.Now())
		if dueCount > 0 && (channel == nil || channel.IsClosed()) {
			var err error
			channel, err = p.openPublisherChannel(ctx)
			if err != nil {
				debuglog.IgnoreError("open workload publisher", err)
				continue
			}
		}
		for range dueCount {
			sentCount++
			message := newOrderMessage(p.Queue, sentCount, phase.Size)
			if schedule.pendingPoisonCount > 0 {
				message.Type = poisonMessageType
				schedule.pendingPoisonCount--
			}
			// The next tick reopens a closed channel.
			debuglog.IgnoreError("publish workload message", channel.Publish("", p.Queue, false, false, message))
		}
	}
}

func (p *workloadRunner) openPublisherChannel(ctx context.Context) (*amqp.Channel, error) {
	conn, err := dialBroker(ctx, p.url, p.Queue+"-publisher", 0)
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}
