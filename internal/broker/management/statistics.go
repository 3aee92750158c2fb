package management

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"time"
)

// StatisticsLag is the maximum age of the management API's counters and depths.
const StatisticsLag = 12 * time.Second

// QuorumTotalsLag is the maximum age of the total and unacked counts that FetchQueueDepth returns
// for a quorum queue, which reports them every 5 s.
const QuorumTotalsLag = 6 * time.Second

// FetchExchangePublishCount returns the number of messages published to exchange, which lags by up to StatisticsLag.
// It is not known before the first publish, or if the broker collects no statistics.
func (c *Client) FetchExchangePublishCount(ctx context.Context, exchange string) (NullInt64, error) {
	type exchangeStatistics struct {
		MessageStats json.RawMessage `json:"message_stats"`
	}
	statistics, err := fetchPath[exchangeStatistics](ctx, c, nil, "exchanges", c.Vhost, exchange)
	if err != nil {
		return NullInt64{}, err
	}
	var counters struct {
		PublishCount NullInt64 `json:"publish_in"`
	}
	err = unmarshalObject(statistics.MessageStats, &counters)
	return counters.PublishCount, err
}

// TimeSeries is the current rate of a metric and, if a HistoryRange was requested, its samples, newest first.
type TimeSeries struct {
	Rate    float64 `json:"rate"`
	Samples []struct {
		Sample    float64 `json:"sample"`
		Timestamp int64   `json:"timestamp"`
	} `json:"samples"`
}

// Increase returns the newest sample minus the oldest.
func (c TimeSeries) Increase() float64 {
	if len(c.Samples) == 0 {
		return 0
	}
	return c.Samples[0].Sample - c.Samples[len(c.Samples)-1].Sample
}

// Stats are the message counters of a queue, a vhost or a channel.
type Stats struct {
	Publish      int64 `json:"publish"`
	Deliver      int64 `json:"deliver"`
	DeliverNoAck int64 `json:"deliver_no_ack"`
	Get          int64 `json:"get"`
	GetNoAck     int64 `json:"get_no_ack"`
	Ack          int64 `json:"ack"`
	Redeliver    int64 `json:"redeliver"`

	PublishSeries      TimeSeries `json:"publish_details"`
	DeliverSeries      TimeSeries `json:"deliver_details"`
	DeliverNoAckSeries TimeSeries `json:"deliver_no_ack_details"`
	GetSeries          TimeSeries `json:"get_details"`
	GetNoAckSeries     TimeSeries `json:"get_no_ack_details"`
	AckSeries          TimeSeries `json:"ack_details"`
	RedeliverSeries    TimeSeries `json:"redeliver_details"`
	// DropSeries counts the unroutable messages that were published without the mandatory flag. A queue has none.
	DropSeries TimeSeries `json:"drop_unroutable_details"`
}

// CompletionRate returns the acks and auto-ack deliveries per second.
func (s Stats) CompletionRate() float64 {
	return s.AckSeries.Rate + s.DeliverNoAckSeries.Rate + s.GetNoAckSeries.Rate
}

// HistoryRange requests samples up to Age old, at intervals of Step. The zero value requests none.
type HistoryRange struct{ Age, Step time.Duration }

func (s HistoryRange) addToQuery(query url.Values) url.Values {
	if s.Age > 0 {
		for _, family := range []string{"lengths", "msg_rates"} {
			query.Set(family+"_age", fmt.Sprint(int(s.Age.Seconds())))
			query.Set(family+"_incr", fmt.Sprint(int(s.Step.Seconds())))
		}
	}
	return query
}
