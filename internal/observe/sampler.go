package observe

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// sampleTolerance lets a poll that is slightly early take its sample.
const sampleTolerance = 100 * time.Millisecond

// sampler builds time series one sample at a time, for a broker that retains no history.
type sampler struct {
	endpoints []*url.URL
	sampledAt time.Time
	// lastValues is the latest value of each Prometheus series. Before RabbitMQ 4 each channel has its own series,
	// which ends when the channel closes, so only the increases can be summed.
	lastValues map[string]float64
	totals     map[diagnose.Key]*diagnose.Sample
	consumers  map[diagnose.Key]int64
}

// discoverEndpoints returns the configured Prometheus endpoints, or else the broker's own if it is reachable.
// Without an endpoint, samples have only depths.
func (o *Observer) discoverEndpoints(ctx context.Context) []*url.URL {
	discovered := o.client.FindPrometheusURL(o.policySet.Overview)
	if discovered == nil || len(o.scope.Prometheus) > 0 {
		return o.scope.Prometheus
	}
	if _, err := o.client.FetchURL(ctx, "Prometheus", discovered.JoinPath("metrics", "detailed")); err != nil {
		debuglog.IgnoreError("probe the broker's Prometheus endpoint", err)
		return nil
	}
	return []*url.URL{discovered}
}

// collectSamples appends a sample to the history of each queue if one is due, and sets its samples and consumer count.
func (o *Observer) collectSamples(ctx context.Context, queues []*diagnose.Queue) error {
	if o.sampler == nil {
		o.sampler = &sampler{endpoints: o.discoverEndpoints(ctx), totals: map[diagnose.Key]*diagnose.Sample{}}
	}
	s := o.sampler
	isDue := time.Since(s.sampledAt) >= fineStep-sampleTolerance
	if isDue {
		if err := s.scrapeEndpoints(ctx, o); err != nil {
			return err
		}
		s.sampledAt = time.Now()
	}
	var consumerCountQueues []*diagnose.Queue
	for _, q := range queues {
		total := s.totals[q.Key()]
		if sumDepth(q) == 0 && !o.requiresHistory(q) && len(queues) > maxFullHistoryQueueCount && (total == nil || total.Delivered == total.Acked) {
			continue
		}
		history := o.touchHistory(q)
		if isDue && q.Ready != nil {
			next := diagnose.Sample{}
			if total != nil {
				next = *total
			}
			next.At, next.Ready, next.Unacked = o.client.Now().UnixMilli(), *q.Ready, sumDepth(q)-*q.Ready
			history.samples = mergeSamples(history.samples, []diagnose.Sample{next})
		}
		q.CurrentRates = nil
		q.Samples = history.samples
		q.DepthOnly = len(s.totals) == 0 // a broker with statistics disabled exports no counters to Prometheus
		if n, ok := s.consumers[q.Key()]; ok {
			q.Consumers = &n
		}
		if sumDepth(q) > 0 || o.scope.HasExactName(q.Name) {
			consumerCountQueues = append(consumerCountQueues, q)
		}
	}
	return o.fetchConsumerCounts(ctx, consumerCountQueues)
}

// fetchConsumerCounts reads the consumers from the management API or, if its statistics are disabled, over AMQP.
func (o *Observer) fetchConsumerCounts(ctx context.Context, queues []*diagnose.Queue) error {
	if o.policySet.DisableStats {
		o.fetchConsumerCountsOverAMQP(ctx, queues)
		return nil
	}
	return forEachQueue(ctx, queues, func(ctx context.Context, q *diagnose.Queue) (err error) {
		history := o.histories[q.Key()]
		history.details, err = o.client.FetchQueueHistory(ctx, q.Vhost, q.Name, management.HistoryRange{})
		if err == nil {
			history.copyToQueue(q)
		}
		return err
	})
}

// fetchConsumerCountsOverAMQP sets each unknown consumer count with a passive declare. After an error the count stays unknown.
func (o *Observer) fetchConsumerCountsOverAMQP(ctx context.Context, queues []*diagnose.Queue) {
	connsByVhost := map[string]*amqpconn.Conn{}
	for _, q := range queues {
		if q.Consumers != nil {
			continue
		}
		client := o.client.WithVhost(q.Vhost)
		conn, wasDialed := connsByVhost[q.Vhost]
		if !wasDialed {
			var err error
			conn, err = client.Dial(ctx, "diagnose")
			debuglog.IgnoreError("connect to count consumers", err)
			if errors.Is(err, brokererr.ErrUnreachable) {
				return // The other vhosts have the same port.
			}
			connsByVhost[q.Vhost] = conn
			defer conn.Close()
		}
		if conn == nil {
			continue
		}
		count, err := client.FetchCount(ctx, conn, q.Name)
		debuglog.IgnoreError("count consumers", err)
		if err == nil {
			q.Consumers = new(int64(count.Consumers))
		}
	}
}
