package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
	"github.com/spillway-mq/spillway/prefetch"
)

const (
	// reconcileInterval bounds the delay between a phase change and the change of the consumers.
	reconcileInterval = 100 * time.Millisecond
	// reconnectDelay simulates the restart time of an application.
	reconnectDelay = 300 * time.Millisecond
	// emptyPollDelay is the pause after basic.get finds the queue empty.
	emptyPollDelay = 200 * time.Millisecond
	// poisonHandlerTime is added for a poison message, to bound the rate of its requeue loop.
	poisonHandlerTime = 10 * time.Millisecond
	// maxOversleep and timerResolution bound the oversleep that is subtracted from the next handler time.
	maxOversleep    = 2 * time.Millisecond
	timerResolution = time.Millisecond
	// maxPrefetch is above the prefetch of every scenario.
	maxPrefetch = 5000
)

// reconcileConsumers keeps the consumer count equal to that of the current phase, until ctx ends.
func (p *workloadRunner) reconcileConsumers(ctx context.Context) {
	type consumerConfig struct {
		prefetch, concurrency, generation int
		delay                             time.Duration
	}
	var (
		wg      sync.WaitGroup
		running []context.CancelFunc
		current consumerConfig
	)
	defer wg.Wait()
	for isActive := true; isActive; isActive = wait.Sleep(ctx, reconcileInterval) == nil {
		phase, _ := p.findPhase(time.Now())
		expectedCount := phase.Consumers
		if content, err := os.ReadFile(p.consumerCountPath); err == nil {
			if _, err := fmt.Sscan(string(content), &expectedCount); err != nil {
				debuglog.IgnoreError("parse consumer count", err) // the scale command is still writing the file
				continue
			}
		}
		keptCount := min(expectedCount, len(running))
		if next := (consumerConfig{phase.Prefetch, phase.Concurrency, phase.Generation, phase.Delay}); next != current {
			current, keptCount = next, 0
		}
		for _, stop := range running[keptCount:] {
			stop()
		}
		running = running[:keptCount]
		for len(running) < expectedCount {
			consumerCtx, stop := context.WithCancel(ctx)
			running = append(running, stop)
			c := &consumer{workloadRunner: p, number: len(running)}
			wg.Go(func() {
				for isActive := true; isActive; isActive = wait.Sleep(consumerCtx, reconnectDelay) == nil {
					debuglog.IgnoreError("run workload consumer", c.runConnection(consumerCtx))
				}
			})
		}
	}
}

// consumer simulates one application instance. It reconnects when its connection closes.
type consumer struct {
	*workloadRunner
	number int
	// isHangCleared is set when a hung consumer is disconnected, because a restart clears the hang.
	isHangCleared atomic.Bool
}

func (c *consumer) runConnection(ctx context.Context) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	phase, _ := c.findPhase(time.Now())
	conn, err := dialBroker(ctx, c.url, fmt.Sprintf("%s-worker-%d", c.Queue, c.number), phase.Delay)
	if err != nil {
		return err
	}
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		if <-closed != nil {
			disconnect()
		}
	}()
	deliveries, err := c.openDeliveries(ctx, conn, phase)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	for i := range max(phase.Concurrency, 1) {
		wg.Go(func() {
			c.handleDeliveries(ctx, disconnect, deliveries, rand.New(rand.NewPCG(c.seed, uint64(c.number<<16+i))))
		})
	}
	wg.Wait()
	return nil
}

func (c *consumer) openDeliveries(ctx context.Context, conn *amqp.Connection, phase Phase) (<-chan amqp.Delivery, error) {
	if !phase.Poll && !phase.AutoAck {
		sub, err := prefetch.Consume(conn, c.Queue, prefetch.Options{Initial: phase.Prefetch, Max: maxPrefetch})
		if err != nil {
			return nil, err
		}
		return sub.Deliveries(), nil
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	if !phase.Poll {
		return ch.Consume(c.Queue, "", true, false, false, false, nil)
	}
	polled := make(chan amqp.Delivery)
	go func() {
		defer close(polled)
		for {
			d, ok, err := ch.Get(c.Queue, phase.AutoAck)
			if err != nil {
				debuglog.IgnoreError("poll workload queue", err)
				return
			}
			if !ok {
				debuglog.IgnoreError("wait for next poll", wait.Sleep(ctx, emptyPollDelay))
				continue
			}
			select {
			case polled <- d:
			case <-ctx.Done():
			}
		}
	}()
	return polled, nil
}

func (c *consumer) handleDeliveries(ctx context.Context, disconnect func(), deliveries <-chan amqp.Delivery, random *rand.Rand) {
	connectedAt, lastAck := time.Now(), time.Now()
	var busyUntil time.Time
	for d := range deliveries {
		now := time.Now()
		phase, _ := c.findPhase(now)
		switch {
		case phase.Fault == Hang && !c.isHangCleared.Load():
			<-ctx.Done()
			c.isHangCleared.Store(true)
			return
		case phase.Fault == Crash && now.Sub(connectedAt) > phase.CrashInterval:
			debuglog.IgnoreError("simulate hang", wait.Sleep(ctx, phase.CrashInterval))
			disconnect()
			return
		}
		// Subtract the previous oversleep from this handler time, so that short handlers reach their configured rate.
		if floor := now.Add(-min(phase.HandlerDuration, maxOversleep) - timerResolution); busyUntil.Before(floor) {
			busyUntil = floor
		}
		if d.Type == poisonMessageType {
			busyUntil = busyUntil.Add(poisonHandlerTime)
		}
		busyUntil = busyUntil.Add(time.Duration(float64(phase.HandlerDuration) * (0.8 + 0.4*random.Float64())))
		if remaining := time.Until(busyUntil); remaining > 0 && wait.Sleep(ctx, remaining) != nil {
			return
		}
		failed := phase.FaultRatio == 0 || random.Float64() < phase.FaultRatio
		// An ack or nack fails only if the connection is closed, which also ends the loop.
		switch {
		case phase.AutoAck:
		case d.Type == poisonMessageType:
			debuglog.IgnoreError("requeue poison message", d.Nack(false, true))
		case failed && (phase.Fault == Reject || phase.Fault == Requeue):
			debuglog.IgnoreError("nack workload message", d.Nack(false, phase.Fault == Requeue))
		case time.Since(lastAck) >= phase.AckInterval:
			lastAck = time.Now()
			debuglog.IgnoreError("ack workload message", d.Ack(phase.AckInterval > 0))
		}
	}
}
