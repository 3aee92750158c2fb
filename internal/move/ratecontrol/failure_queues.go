package ratecontrol

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/routing"
)

const (
	// maxFailureQueueCount bounds the passive declares of one review, and the traffic that the tap copies.
	maxFailureQueueCount = 32
	// depthNoiseFactor multiplies the square root of a retry queue's depth. With Poisson arrivals, that is
	// two standard deviations of the difference between two readings.
	depthNoiseFactor = 3
)

// failureQueue is a queue that receives the replayed messages that fail.
type failureQueue struct {
	name     string
	bindings []management.Binding
	isRetry  bool

	initialReady, ready int
	// initialPublished and published are publish counters, which exclude arrivals by dead-lettering.
	initialPublished, published int64
}

// failureQueueSet holds the source of a replay, the queues that its destinations dead-letter into, and the
// retry queues that dead-letter into its destinations. It is safe for concurrent use.
type failureQueueSet struct {
	router *routing.Router
	source string

	mu           sync.Mutex
	topology     topology
	tap          failureTap
	queues       []*failureQueue
	destinations map[string]bool
	statsReadAt  time.Time
}

func newFailureQueueSet(router *routing.Router, source string, counter *failureCounter) *failureQueueSet {
	return &failureQueueSet{router: router, source: source, destinations: map[string]bool{},
		topology: topology{client: router.Client, exchanges: map[string]management.Exchange{}},
		tap:      failureTap{client: router.Client, counter: counter}}
}

// attachSource adds the source on its first call. On later calls it reopens a tap whose connection was lost.
func (s *failureQueueSet) attachSource(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queues) == 0 {
		return s.addQueue(ctx, s.source, false)
	}
	if !s.tap.isOpen() {
		for _, queue := range s.queues {
			s.tap.addBindings(ctx, queue.bindings)
		}
	}
	return nil
}

// addDestination adds the failure queues of destination. It must be called before the first send to it.
func (s *failureQueueSet) addDestination(ctx context.Context, destination *routing.Destination) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.destinations[destination.Name] = true
	// An arrival in a destination is no failure.
	if index := s.findQueue(destination.Name); index >= 0 {
		s.tap.removeBindings(s.queues[index].bindings)
		s.queues = slices.Delete(s.queues, index, index+1)
	}
	// A destination without consumers may be a delay queue, whose dead letters have not failed.
	if destination.Count.Consumers == 0 {
		return
	}
	retryQueues, err := s.topology.listRetryCandidates(ctx, destination.Name)
	if err != nil {
		slog.Debug("cannot list the retry queues", "destination", destination.Name, "error", err)
	}
	targets := s.topology.listDeadLetterTargets(ctx, destination.Settings)
	for _, name := range slices.Concat(retryQueues, targets) {
		if s.destinations[name] || s.findQueue(name) >= 0 || strings.HasPrefix(name, endpoint.Prefix) || len(s.queues) >= maxFailureQueueCount {
			continue
		}
		if err := s.addQueue(ctx, name, slices.Contains(retryQueues, name)); err != nil {
			slog.Debug("cannot monitor a failure queue", "queue", name, "error", err)
		}
	}
}

func (s *failureQueueSet) findQueue(name string) (index int) {
	return slices.IndexFunc(s.queues, func(queue *failureQueue) bool { return queue.name == name })
}

func (s *failureQueueSet) addQueue(ctx context.Context, name string, isRetry bool) error {
	count, err := fetchCount(ctx, s.router, name)
	if err != nil {
		return err
	}
	if isRetry && count.Consumers > 0 {
		return nil // It is a work queue that dead-letters into the destination.
	}
	pendingStats := async.Start(func() (management.Queue, error) {
		return s.router.Client.FetchQueueHistory(ctx, s.router.Client.Vhost, name, management.HistoryRange{})
	})
	bindings, err := s.topology.listTappableBindings(ctx, name)
	if err != nil {
		return err
	}
	stats, err := pendingStats.Wait()
	if err != nil {
		return err
	}
	s.tap.addBindings(ctx, bindings)
	s.queues = append(s.queues, &failureQueue{name: name, bindings: bindings, isRetry: isRetry,
		initialReady: count.Ready, ready: count.Ready, initialPublished: stats.Stats.Publish, published: stats.Stats.Publish})
	return nil
}

// fetchSample reads every queue but the source's depth. A queue that cannot be read keeps its last values.
func (s *failureQueueSet) fetchSample(ctx context.Context, needsStatistics bool) depthSample {
	s.mu.Lock()
	defer s.mu.Unlock()
	if needsStatistics && time.Since(s.statsReadAt) >= statisticsPollInterval {
		s.refreshStatistics(ctx)
	}
	var sample depthSample
	var retryDepth int
	for _, queue := range s.queues {
		sample.publishedCount += max(0, queue.published-queue.initialPublished)
		if queue.name == s.source {
			continue
		}
		count, err := fetchCount(ctx, s.router, queue.name)
		debuglog.IgnoreError("count queue "+queue.name, err)
		if err == nil {
			queue.ready = count.Ready
		}
		sample.growth += int64(queue.ready - queue.initialReady)
		if queue.isRetry {
			retryDepth += queue.initialReady
		}
	}
	sample.depthNoise = depthNoiseFactor * math.Sqrt(float64(retryDepth))
	return sample
}

func (s *failureQueueSet) refreshStatistics(ctx context.Context) {
	s.statsReadAt = time.Now()
	for _, queue := range s.queues {
		stats, err := s.router.Client.FetchQueueHistory(ctx, s.router.Client.Vhost, queue.name, management.HistoryRange{})
		debuglog.IgnoreError("fetch the statistics of queue "+queue.name, err)
		if err == nil {
			queue.published = stats.Stats.Publish
		}
	}
}

func (s *failureQueueSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tap.conn.Close()
}

// fetchCount returns the current ready and consumer counts of queue.
func fetchCount(ctx context.Context, router *routing.Router, queue string) (broker.Count, error) {
	conn, err := router.Conn(ctx)
	if err != nil {
		return broker.Count{}, err
	}
	return router.Client.FetchCount(ctx, conn, queue)
}
