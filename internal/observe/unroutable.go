package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// exchangeStatsWindow is the period in which the published and routed counts of an exchange are compared.
const exchangeStatsWindow = time.Minute

type cachedUnroutableStats struct {
	stats     diagnose.UnroutableStats
	fetchedAt time.Time
}

// addUnroutableStats adds the statistics of each vhost in scope whose drop counter increased in totals.
// It sends no request if there is no such vhost.
func (o *Observer) addUnroutableStats(ctx context.Context, snapshot *diagnose.Snapshot, totals []management.VhostTotals) {
	if o.queueNames != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, clientListTimeout)
	defer cancel()
	current := map[string]cachedUnroutableStats{}
	for _, total := range totals {
		if total.Stats.DropSeries.Increase() <= 0 || o.vhost != "" && total.Vhost != o.vhost {
			continue
		}
		cached := o.unroutableByVhost[total.Vhost]
		if time.Since(cached.fetchedAt) > fineStep {
			stats, err := o.fetchUnroutableStats(ctx, total.Vhost)
			if err != nil {
				debuglog.IgnoreError("fetch the unroutable statistics of vhost "+total.Vhost, err)
				continue
			}
			cached = cachedUnroutableStats{stats, time.Now()}
		}
		current[total.Vhost] = cached
		snapshot.Unroutable = append(snapshot.Unroutable, cached.stats)
	}
	o.unroutableByVhost = current
}

func (o *Observer) fetchUnroutableStats(ctx context.Context, vhost string) (diagnose.UnroutableStats, error) {
	stats := diagnose.UnroutableStats{Vhost: vhost}
	// The coarse history provides only the samples that precede the fine history.
	for _, historyRange := range []management.HistoryRange{{Age: fineHistoryWindow, Step: fineStep}, {Age: coarseHistoryWindow, Step: coarseStep}} {
		series, err := o.client.FetchDropHistory(ctx, vhost, historyRange)
		if err != nil {
			return stats, err
		}
		for _, sample := range series.Samples {
			if count := len(stats.Dropped); count == 0 || sample.Timestamp < stats.Dropped[count-1].At {
				stats.Dropped = append(stats.Dropped, diagnose.CounterSample{At: sample.Timestamp, Count: int64(sample.Sample)})
			}
		}
	}
	slices.Reverse(stats.Dropped)

	exchanges, err := o.client.ListExchangeStats(ctx, vhost, management.HistoryRange{Age: exchangeStatsWindow, Step: fineStep})
	debuglog.IgnoreError("list exchange statistics", err)
	for _, exchange := range exchanges {
		if publishedCount := int64(exchange.Stats.PublishedSeries.Increase()); publishedCount > 0 {
			stats.Exchanges = append(stats.Exchanges, diagnose.ExchangeCounts{Name: exchange.Name,
				PublishedCount: publishedCount, RoutedCount: int64(exchange.Stats.RoutedSeries.Increase())})
		}
	}
	clients := o.clientsByVhost[vhost]
	if clients == nil {
		clients = o.fetchClients(ctx, vhost)
	}
	stats.Publishers = clients.listDroppedPublishers()
	return stats, nil
}

// listDroppedPublishers returns the sorted names of the connections that publish unroutable messages.
func (c *vhostClients) listDroppedPublishers() []string {
	var names []string
	for _, channel := range c.channels {
		if channel.Stats.DropSeries.Rate > 0 {
			names = append(names, cmp.Or(c.connections[channel.Connection.Name].Label, channel.Connection.Name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
