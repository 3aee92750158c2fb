package management

import "context"

// ExchangeStats is the history of the messages that an exchange received, and of those that it routed to queues.
type ExchangeStats struct {
	Name  string           `json:"name"`
	Stats ExchangeCounters `json:"message_stats"`
}

// ExchangeCounters is the message_stats of an exchange.
type ExchangeCounters struct {
	PublishedSeries TimeSeries `json:"publish_in_details"`
	RoutedSeries    TimeSeries `json:"publish_out_details"`
}

// UnmarshalJSON accepts the [] that the broker returns for an exchange that has no statistics.
func (c *ExchangeCounters) UnmarshalJSON(data []byte) error {
	type withoutMethods ExchangeCounters
	return unmarshalObject(data, (*withoutMethods)(c))
}

// ListExchangeStats lists the counters of the exchanges of vhost.
func (c *Client) ListExchangeStats(ctx context.Context, vhost string, historyRange HistoryRange) ([]ExchangeStats, error) {
	return fetchPath[[]ExchangeStats](ctx, c, historyRange.addToQuery(selectColumns("name", "message_stats")), "exchanges", vhost)
}

// FetchDropHistory returns the history of the number of unroutable messages that vhost has dropped.
func (c *Client) FetchDropHistory(ctx context.Context, vhost string, historyRange HistoryRange) (TimeSeries, error) {
	// The endpoint of a single vhost requires the administrator tag, but the list does not.
	query := historyRange.addToQuery(selectColumns("name", "message_stats.drop_unroutable_details"))
	totals, err := fetchPath[[]VhostTotals](ctx, c, query, "vhosts")
	for _, total := range totals {
		if total.Vhost == vhost {
			return total.Stats.DropSeries, err
		}
	}
	return TimeSeries{}, err
}
