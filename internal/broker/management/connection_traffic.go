package management

import "context"

// ConnectionTraffic is the history of the bytes that the broker received on one connection.
type ConnectionTraffic struct {
	HeartbeatTimeout NullInt64  `json:"timeout"` // seconds; 0 if heartbeats are disabled
	ReceivedBytes    TimeSeries `json:"recv_oct_details"`
}

// FetchConnectionTraffic returns the last 10 minutes of a connection's traffic, at the broker's finest resolution.
func (c *Client) FetchConnectionTraffic(ctx context.Context, name string) (ConnectionTraffic, error) {
	query := selectColumns("timeout", "recv_oct_details")
	query.Set("data_rates_age", "600")
	query.Set("data_rates_incr", "5")
	return fetchPath[ConnectionTraffic](ctx, c, query, "connections", name)
}

// HasMissedHeartbeats reports whether no byte arrived for a whole heartbeat timeout. A live client sends two heartbeats in that time.
func (t ConnectionTraffic) HasMissedHeartbeats() bool {
	samples := t.ReceivedBytes.Samples // newest first
	for _, sample := range samples {
		if t.HeartbeatTimeout.Value <= 0 || sample.Sample == 0 || sample.Sample != samples[0].Sample {
			return false
		}
		// The comparison is strict, because some clients send only one heartbeat per timeout.
		if samples[0].Timestamp-sample.Timestamp > 1000*t.HeartbeatTimeout.Value {
			return true
		}
	}
	return false
}
