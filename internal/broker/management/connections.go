package management

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// Consumer is one subscription.
type Consumer struct {
	Tag         string     `json:"consumer_tag"`
	Prefetch    int        `json:"prefetch_count"`
	AckRequired bool       `json:"ack_required"`
	Active      *bool      `json:"active"`
	Timeout     NullInt64  `json:"consumer_timeout"`
	Arguments   Definition `json:"arguments"`
	Channel     ChannelRef `json:"channel_details"`
	Queue       Ref        `json:"queue"`
}

// IsSpillwayConsumer reports whether the consumer belongs to a Spillway move.
func (c Consumer) IsSpillwayConsumer() bool { return strings.HasPrefix(c.Tag, endpoint.Prefix+"move") }

// Connection is a client's connection.
type Connection struct {
	Name             string     `json:"name"`
	Label            string     `json:"user_provided_name"`
	State            string     `json:"state"`
	ConnectedAt      int64      `json:"connected_at"`
	Protocol         string     `json:"protocol"`
	ClientProperties Definition `json:"client_properties"`
	// ReceivedBytes is nil until the connection has statistics.
	ReceivedBytes *TimeSeries `json:"recv_oct_details"`
}

// Product returns the name of the client library, or "" if the client sent none.
func (c Connection) Product() string {
	product, _ := c.ClientProperties.LookupString("product")
	return product
}

// IsAMQP10 reports whether the client uses AMQP 1.0, over TCP or WebSocket.
func (c Connection) IsAMQP10() bool { return strings.HasSuffix(c.Protocol, "AMQP 1-0") }

// Channel is a client's channel, with its counters.
type Channel struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Unacked int64  `json:"messages_unacknowledged"`
	// SharedPrefetch is the limit of a client that uses global QoS, as Celery does. Its consumers report a prefetch of 0.
	// RabbitMQ 4 enforces the limit but does not report it.
	SharedPrefetch int   `json:"global_prefetch_count"`
	Stats          Stats `json:"message_stats"`
	Connection     Ref   `json:"connection_details"`
	ConsumerCount  int   `json:"consumer_count"`
}

func selectChannelColumns() url.Values {
	return selectColumns("name", "state", "global_prefetch_count", "messages_unacknowledged", "consumer_count", "message_stats", "connection_details.name")
}

// ListConnections lists a vhost's connections. Without the monitoring tag it shows the user's own only.
func (c *Client) ListConnections(ctx context.Context, vhost string) ([]Connection, error) {
	query := selectColumns("name", "user_provided_name", "state", "connected_at", "protocol", "client_properties.product", "recv_oct_details")
	return fetchPath[[]Connection](ctx, c, query, "vhosts", vhost, "connections")
}

// ListChannels lists a vhost's channels. Without the monitoring tag it returns only the user's own.
func (c *Client) ListChannels(ctx context.Context, vhost string) ([]Channel, error) {
	query := selectChannelColumns()
	return fetchPath[[]Channel](ctx, c, query, "vhosts", vhost, "channels")
}

// FetchChannel reads one channel, with history.
func (c *Client) FetchChannel(ctx context.Context, name string, historyRange HistoryRange) (Channel, error) {
	query := selectChannelColumns()
	return fetchPath[Channel](ctx, c, historyRange.addToQuery(query), "channels", name)
}

// ListConsumers lists every subscription in the client's vhost.
func (c *Client) ListConsumers(ctx context.Context) ([]Consumer, error) {
	return fetchPath[[]Consumer](ctx, c, nil, "consumers", c.Vhost)
}

// StreamConsumer is a subscription over the stream protocol.
type StreamConsumer struct {
	Queue         Ref   `json:"queue"`
	Connection    Ref   `json:"connection_details"`
	OffsetLag     int64 `json:"offset_lag"`
	ConsumedCount int64 `json:"consumed"`
	Active        *bool `json:"active"`
}

// ListStreamConsumers lists the stream protocol consumers of vhost. It requires the rabbitmq_stream_management plugin.
func (c *Client) ListStreamConsumers(ctx context.Context, vhost string) ([]StreamConsumer, error) {
	return fetchPath[[]StreamConsumer](ctx, c, nil, "stream", "consumers", vhost)
}

// CloseConnection closes a client connection and sends reason to the client. It returns nil if the connection does not exist.
func (c *Client) CloseConnection(ctx context.Context, name, reason string) error {
	_, err := c.sendWithFailover(ctx, request{method: http.MethodDelete, path: []string{"connections", name},
		header: http.Header{"X-Reason": {strings.Trim(strconv.QuoteToASCII(reason), `"`)}}})
	if errors.Is(err, brokererr.ErrNotFound) {
		return nil
	}
	return err
}
