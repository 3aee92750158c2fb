package management

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// Queue is a queue in a management API response. A field that the response omits has its zero value.
type Queue struct {
	Name       string     `json:"name"`
	Vhost      string     `json:"vhost"`
	Type       string     `json:"type"`
	State      string     `json:"state"`
	Durable    bool       `json:"durable"`
	AutoDelete bool       `json:"auto_delete"`
	Exclusive  bool       `json:"exclusive"`
	Arguments  Definition `json:"arguments"`
	Leader     string     `json:"leader"`
	Members    []string   `json:"members"`
	Online     StringList `json:"online"`

	// EffectivePolicy is the merged policy and operator policy that the broker reports. It may lag a change by 10 s.
	EffectivePolicy Definition `json:"effective_policy_definition"`

	Ready             NullInt64  `json:"messages_ready"`
	Unacked           NullInt64  `json:"messages_unacknowledged"`
	Delayed           NullInt64  `json:"messages_delayed"`        // of a quorum queue, from RabbitMQ 4.3; in the statistics only
	Total             NullInt64  `json:"messages"`                // ready, unacked, delayed, and awaiting at-least-once dead-lettering
	DeadLetterPending NullInt64  `json:"messages_dlx"`            // awaiting at-least-once dead-lettering; in the statistics only
	Returned          NullInt64  `json:"messages_ready_returned"` // of a quorum queue, from RabbitMQ 4
	Bytes             NullInt64  `json:"message_bytes"`
	ReadyBytes        NullInt64  `json:"message_bytes_ready"`
	Memory            NullInt64  `json:"memory"`
	HeadTimestamp     NullInt64  `json:"head_message_timestamp"`
	Consumers         NullInt64  `json:"consumers"`
	ConsumerDetails   []Consumer `json:"consumer_details"`

	ReadySeries   TimeSeries `json:"messages_ready_details"`
	UnackedSeries TimeSeries `json:"messages_unacknowledged_details"`
	Stats         Stats      `json:"message_stats"`
}

func buildQueuesPath(vhost string) []string {
	if vhost == "" {
		return []string{"queues"}
	}
	return []string{"queues", vhost}
}

// ListQueueDepths lists the queues of vhost, or of all vhosts if vhost is "", with the request that loads the broker least.
// The depths come from the queue processes, so they are current. The result has no consumers or rates,
// and omits a queue that does not respond; ListQueueDefinitions includes such a queue.
func (c *Client) ListQueueDepths(ctx context.Context, vhost string) ([]Queue, error) {
	query := selectColumns("name", "vhost", "type", "state", "exclusive", "auto_delete", "arguments", "members", "online",
		"messages", "messages_ready", "messages_unacknowledged")
	query.Set("disable_stats", "true")
	query.Set("enable_queue_totals", "true")
	queues, err := fetchPath[[]Queue](ctx, c, query, buildQueuesPath(vhost)...)
	return queues, c.translateVhostNotFound(ctx, vhost, err)
}

// ListQueueDefinitions lists queues without calling their processes. It includes queues whose node or leader is down, and has no depths.
func (c *Client) ListQueueDefinitions(ctx context.Context, vhost string) ([]Queue, error) {
	query := selectColumns("name", "vhost", "type", "state", "exclusive", "auto_delete", "arguments", "leader", "members", "online")
	query.Set("disable_stats", "true")
	return fetchPath[[]Queue](ctx, c, query, buildQueuesPath(vhost)...)
}

// ListQueueRates lists queues with their consumer counts and current rates, without history.
func (c *Client) ListQueueRates(ctx context.Context, vhost string) ([]Queue, error) {
	return fetchPath[[]Queue](ctx, c, selectColumns("name", "vhost", "consumers", "message_stats"), buildQueuesPath(vhost)...)
}

var historyColumns = func() []string {
	names := []string{"name", "vhost", "type", "state", "consumers", "consumer_details", "head_message_timestamp", "memory",
		"message_bytes", "message_bytes_ready", "messages_ready", "messages_unacknowledged", "messages_delayed", "messages_dlx",
		"messages_ready_details", "messages_unacknowledged_details"}
	for _, counter := range []string{"publish", "deliver", "deliver_no_ack", "get", "get_no_ack", "ack", "redeliver"} {
		names = append(names, "message_stats."+counter, "message_stats."+counter+"_details")
	}
	return names
}()

// FetchQueueHistory returns the time series and the consumers of one queue.
func (c *Client) FetchQueueHistory(ctx context.Context, vhost, name string, historyRange HistoryRange) (Queue, error) {
	return fetchPath[Queue](ctx, c, historyRange.addToQuery(selectColumns(historyColumns...)), "queues", vhost, name)
}

// FetchQueue returns one queue of the client's vhost. If it does not exist, the error suggests a similar name.
func (c *Client) FetchQueue(ctx context.Context, name string) (Queue, error) {
	if name == "" {
		return Queue{}, brokererr.Newf(brokererr.ErrNotFound, "the queue name is empty; check the argument or variable that sets it")
	}
	q, err := fetchPath[Queue](ctx, c, nil, "queues", c.Vhost, name)
	if errors.Is(err, brokererr.ErrNotFound) {
		queues, err := c.ListQueueDepths(ctx, c.Vhost)
		if err != nil {
			return q, err
		}
		return q, NewQueueNotFoundError(name, c.Vhost, queues)
	}
	return q, err
}

// FetchQueueDepth returns the current depth of one queue, as ListQueueDepths does.
// If the broker returns status 500, as it does for a queue that is down, the result has only the definition.
func (c *Client) FetchQueueDepth(ctx context.Context, name string) (Queue, error) {
	q, err := fetchPath[Queue](ctx, c, url.Values{"disable_stats": {"true"}, "enable_queue_totals": {"true"}}, "queues", c.Vhost, name)
	if errors.Is(err, brokererr.ErrInternal) {
		queues, listErr := c.ListQueueDefinitions(ctx, c.Vhost)
		debuglog.IgnoreError("list queue definitions", listErr)
		if i := slices.IndexFunc(queues, func(q Queue) bool { return q.Name == name }); i >= 0 {
			return queues[i], nil
		}
	}
	return q, err
}

// NewQueueNotFoundError returns the ErrNotFound for name, with a similar name from queues as a suggestion.
func NewQueueNotFoundError(name, vhost string, queues []Queue) error {
	var names []string
	for _, q := range queues {
		if !q.Exclusive || !strings.HasPrefix(q.Name, endpoint.Prefix) { // exclude lock queues, whose names contain the requested name
			names = append(names, q.Name)
		}
	}
	location := fmt.Sprintf("vhost %q", vhost)
	if vhost == "" {
		location = "any vhost"
	}
	return brokererr.Newf(brokererr.ErrNotFound, "no queue %q in %s; %s", name, location, text.SuggestName(name, names, "there are no queues, so check --vhost"))
}
