package history

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/observe"
)

// BrokerRetention is how long the management API keeps the samples of a queue by default.
const BrokerRetention = time.Hour

// Broker reads the management API's samples: 5 s apart for the last 10 minutes, and 60 s apart for the rest of the hour.
type Broker struct{ Client *broker.Client }

// Fetch implements Source.
func (b Broker) Fetch(ctx context.Context, query Query) (*History, error) {
	client := b.Client
	if query.Vhost != "" {
		client = client.WithVhost(query.Vhost)
	}
	query.Scope.Prometheus = nil
	snapshot, err := observe.New(client, query.Scope).FetchFullHistory(ctx)
	if err != nil {
		return nil, err
	}
	result := &History{Cluster: snapshot.Cluster, Version: snapshot.Version}
	for _, queue := range snapshot.Queues {
		queue.Samples = slices.DeleteFunc(slices.Clone(queue.Samples), func(s diagnose.Sample) bool {
			return s.At < query.Start.UnixMilli() || s.At > query.End.UnixMilli()
		})
		if len(queue.Samples) > 0 {
			result.includeSamples(queue.Samples)
			result.Queues = append(result.Queues, Series{Queue: queue})
		}
	}
	if len(result.Queues) == 0 {
		return nil, fmt.Errorf("the broker has %w of a matching queue at %s; it keeps one hour, and none if its metrics collector is off; "+
			"check the pattern and --vhost, or read a Prometheus server with --history URL", ErrNoData, FormatTime(query.End))
	}
	return result, nil
}
