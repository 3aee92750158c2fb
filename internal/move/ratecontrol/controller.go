// Package ratecontrol decides when a move may send its next message: rate limits, budgets, pauses during alarms,
// and the canary and circuit breaker of a replay.
package ratecontrol

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	reviewInterval    = 200 * time.Millisecond
	alarmPollInterval = time.Second
	pausePollInterval = 10 * time.Millisecond
)

// RateLimit is how fast a move may send, in messages per second.
type RateLimit struct {
	// Rate is the fixed rate, or 0 for no limit.
	Rate float64
	// IsAdaptive replaces Rate by a canary, followed by the rate that the destinations' consumers sustain.
	IsAdaptive bool
	// Max is an upper bound that no request overrides, or 0 for none.
	Max float64
}

// Controller is a move.Throttle. The sender calls Wait, and a goroutine started by Watch updates the limits.
type Controller struct {
	limit   RateLimit
	control *move.Control
	// router reaches the destinations' cluster. It is nil if the sink is a file.
	router *routing.Router

	limiter   *rate.Limiter
	sentCount atomic.Int64
	// maxSentCount is the total that an adaptive move may have sent so far.
	maxSentCount atomic.Int64
	pauseReason  atomic.Pointer[string]

	mu       sync.Mutex
	monitors map[string]*destinationMonitor

	// These belong to the goroutine of Watch.
	ramp         ramp
	breaker      *circuitBreaker
	alarms       []string
	alarmsReadAt time.Time
}

// NewController returns a controller. router and breakerConfig may be nil.
func NewController(limit RateLimit, control *move.Control, router *routing.Router, breakerConfig *CircuitBreakerConfig) *Controller {
	c := &Controller{limit: limit, control: control, router: router, limiter: rate.NewLimiter(rate.Inf, 1),
		monitors: map[string]*destinationMonitor{}, ramp: ramp{rate: initialAdaptiveRate}}
	c.maxSentCount.Store(math.MaxInt64)
	if limit.IsAdaptive {
		c.maxSentCount.Store(canaryCount)
	}
	if breakerConfig != nil {
		c.breaker = newCircuitBreaker(*breakerConfig, router)
	}
	c.applyRate()
	return c
}

func (c *Controller) isAdaptive() bool { return c.limit.IsAdaptive && c.control.RequestedRate() == nil }

func (c *Controller) applyRate() {
	perSecond := c.limit.Rate
	if requested := c.control.RequestedRate(); requested != nil {
		perSecond = *requested
	} else if c.limit.IsAdaptive {
		perSecond = c.ramp.rate
	}
	if c.limit.Max > 0 && (perSecond == 0 || perSecond > c.limit.Max) {
		perSecond = c.limit.Max
	}
	c.control.ReportRate(perSecond)
	setLimit(c.limiter, perSecond)
}

// setLimit allows a burst of 50 ms of work, to compensate for a late timer. A new limit starts with one token.
func setLimit(limiter *rate.Limiter, perSecond float64) {
	limit := rate.Limit(perSecond)
	if perSecond == 0 {
		limit = rate.Inf
	}
	previous := limiter.Limit()
	if previous == limit {
		return
	}
	limiter.SetLimit(limit)
	limiter.SetBurst(max(2, int(perSecond/20)))
	if previous == rate.Inf {
		limiter.AllowN(time.Now(), int(limiter.Tokens())-1)
	}
}

// Rate returns the limit in force, or 0 if there is none.
func (c *Controller) Rate() float64 { return c.control.Progress().Pace }

// Wait blocks until one message may be sent to destination.
func (c *Controller) Wait(ctx context.Context, destination *routing.Destination) error {
	for reason := c.findPauseReason(); reason != ""; {
		c.control.SetWaitReason(reason)
		if err := wait.Sleep(ctx, pausePollInterval); err != nil {
			return err
		}
		reason = c.findPauseReason()
		c.control.SetWaitReason(reason)
	}
	if destination != nil {
		if err := c.ensureMonitor(ctx, destination).waitForBudget(ctx, c.control); err != nil {
			return err
		}
	}
	if err := takeToken(ctx, c.limiter); err != nil {
		return err
	}
	c.sentCount.Add(1)
	return nil
}

func (c *Controller) findPauseReason() string {
	if c.control.IsPaused() {
		return "paused"
	}
	if reason := c.pauseReason.Load(); reason != nil {
		return *reason
	}
	if c.sentCount.Load() >= c.maxSentCount.Load() && c.isAdaptive() {
		return "waiting for the destination's consumers to ack the first messages"
	}
	return ""
}

// takeToken sleeps in short intervals, so that a new limit takes effect at once.
func takeToken(ctx context.Context, limiter *rate.Limiter) error {
	for limiter.Limit() != rate.Inf && !limiter.Allow() { // Allow reads the clock even without a limit.
		delay := time.Duration((1 - limiter.Tokens()) / float64(limiter.Limit()) * float64(time.Second))
		if err := wait.Sleep(ctx, min(delay, reviewInterval)); err != nil {
			return err
		}
	}
	return nil
}

// ensureMonitor returns the monitor of destination, and creates it before the first send. Only the sender calls it.
func (c *Controller) ensureMonitor(ctx context.Context, destination *routing.Destination) *destinationMonitor {
	c.mu.Lock()
	monitor := c.monitors[destination.Name]
	c.mu.Unlock()
	if monitor != nil {
		return monitor
	}
	monitor = newDestinationMonitor(destination)
	if c.breaker != nil {
		c.breaker.queues.addDestination(ctx, destination)
		monitor.initialUnacked, _ = monitor.fetchUnackedCount(ctx, c.router)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.monitors[destination.Name] = monitor
	return monitor
}

func (c *Controller) listMonitors() []*destinationMonitor {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.monitors))
}

// Watch updates the limits until stop is called.
func (c *Controller) Watch(ctx context.Context, abort func(error)) (stop func(), err error) {
	if c.breaker != nil {
		if err := c.breaker.startSession(ctx, c.sentCount.Load()); err != nil {
			return nil, err
		}
	}
	return wait.RunPeriodically(ctx, reviewInterval, func(ctx context.Context) {
		if err := c.updateLimits(ctx); err != nil && ctx.Err() == nil {
			abort(err)
		}
	}), nil
}

// updateLimits reads the broker and sets the limits. A read that fails is repeated by the next call.
func (c *Controller) updateLimits(ctx context.Context) error {
	defer c.applyRate()
	if c.router == nil {
		return nil
	}
	c.refreshAlarms(ctx)
	monitors := c.listMonitors()
	for _, monitor := range monitors {
		monitor.refreshCounts(ctx, c.router, c.isAdaptive(), c.breaker != nil)
	}
	var pauseReason string
	var err error
	if c.isAdaptive() {
		var maxSentCount int64
		maxSentCount, pauseReason, err = c.ramp.updateRate(time.Now(), summarizeLoad(monitors), c.sentCount.Load())
		c.maxSentCount.Store(maxSentCount)
	}
	if c.breaker != nil && err == nil {
		var breakerReason string
		breakerReason, err = c.breaker.evaluateFailures(ctx, monitors, c.sentCount.Load)
		if breakerReason != "" {
			pauseReason = breakerReason
		}
		c.control.ReportFailures(c.breaker.countFailures())
	}
	if len(c.alarms) > 0 {
		pauseReason = "the broker has an alarm: " + strings.Join(c.alarms, ", ")
		c.ramp.resetNoProgressTimeout()
		err = nil
	}
	if pauseReason == "" {
		c.pauseReason.Store(nil)
	} else {
		c.pauseReason.Store(&pauseReason)
	}
	return err
}

func (c *Controller) refreshAlarms(ctx context.Context) {
	if time.Since(c.alarmsReadAt) < alarmPollInterval {
		return
	}
	c.alarmsReadAt = time.Now()
	alarms, err := c.router.Client.ListAlarms(ctx)
	if err != nil {
		slog.Debug("cannot read alarms", "error", err)
	}
	c.alarms = alarms
}

// CheckCircuitBreaker is called after the source has closed. It waits a bounded time for the result of the
// last messages, and returns an error if they open the circuit breaker or if every message has failed.
func (c *Controller) CheckCircuitBreaker(ctx context.Context) error {
	if c.breaker == nil || c.sentCount.Load() == 0 {
		return nil
	}
	c.control.SetWaitReason("waiting for the consumers to process the last messages")
	defer c.control.SetWaitReason("")
	return c.breaker.waitForResults(ctx, c.listMonitors(), c.sentCount.Load())
}

// Close releases the circuit breaker's connection, and returns the number of messages that failed again.
func (c *Controller) Close() (failureCount int64) {
	if c.breaker == nil {
		return 0
	}
	c.breaker.queues.close()
	return c.breaker.countFailures()
}
