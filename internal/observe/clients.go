package observe

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// clientListTimeout bounds the requests for client details. It allows for a loaded broker, because without
	// the client library's name a consumer that holds scheduled messages looks hung.
	clientListTimeout = 10 * time.Second
	// maxPublisherCount is the number of publishers, with the highest rates, that a snapshot has for each vhost.
	maxPublisherCount = 10
)

// vhostClients is the connections and channels of a vhost, by name.
type vhostClients struct {
	connections         map[string]management.Connection
	channels            map[string]management.Channel
	fetchedAt           time.Time
	hasAMQP10Connection bool
	// activities caches the results of addChannelActivity by channel name.
	activities map[string]*diagnose.ChannelActivity
}

// addClientDetails adds the names and start times of consumer connections, and the publishers with the highest rates.
// The lists are long on a large broker, so they are fetched only for a vhost with a queue that needs them.
// A user without permission to list them gets the same verdicts with less evidence.
func (o *Observer) addClientDetails(ctx context.Context, snapshot *diagnose.Snapshot) {
	current := map[string]*vhostClients{}
	var queues []*diagnose.Queue
	for i := range snapshot.Queues {
		q := &snapshot.Queues[i]
		if !o.needsClientDetails(q) {
			continue
		}
		c := current[q.Vhost]
		if c == nil {
			c = o.clientsByVhost[q.Vhost]
			if c == nil || time.Since(c.fetchedAt) > fineStep {
				c = o.fetchClients(ctx, q.Vhost)
			}
			current[q.Vhost] = c
			snapshot.Publishers = append(snapshot.Publishers, c.rankPublishers(q.Vhost)...)
		}
		for j := range q.ConsumerDetails {
			o.addConsumerDetails(&q.ConsumerDetails[j], c, snapshot.At)
		}
		o.markAMQP10Consumers(q, c)
		queues = append(queues, q)
	}
	o.clientsByVhost = current
	o.addChannelActivity(ctx, queues)
	o.addStreamOffsets(ctx, queues)
}

func (o *Observer) needsClientDetails(q *diagnose.Queue) bool {
	if len(q.ConsumerDetails) == 0 {
		return false
	}
	mayUseAMQP10 := slices.ContainsFunc(q.ConsumerDetails, func(c diagnose.Consumer) bool { return c.Connection == "" })
	return o.histories[q.Key()].mayBeUnhealthy || hasUnacked(q) || isStream(q) || mayUseAMQP10 || o.isFocused(q)
}

// addConsumerDetails copies the details of the connection and the channel of consumer from clients.
func (o *Observer) addConsumerDetails(consumer *diagnose.Consumer, clients *vhostClients, now time.Time) {
	conn, isListed := clients.connections[consumer.Connection]
	if isListed && conn.ConnectedAt > 0 {
		consumer.Label, consumer.Since = conn.Label, new(time.UnixMilli(conn.ConnectedAt).UTC())
		consumer.Product, consumer.Protocol = conn.Product(), conn.Protocol
		if conn.ReceivedBytes != nil {
			consumer.ReceiveBytesRate = &conn.ReceivedBytes.Rate
		}
	} else if !isListed && o.hasAllConnections(clients) && strings.Contains(consumer.Connection, " -> ") {
		// The connection is either too new for the statistics or already closed.
		consumer.Since = &now
	}
	if channel, ok := clients.channels[consumer.Channel]; ok {
		consumer.Unacked, consumer.ChannelPrefetch = &channel.Unacked, channel.SharedPrefetch
		consumer.AckRate, consumer.ChannelConsumerCount = &channel.Stats.AckSeries.Rate, channel.ConsumerCount
	}
}

// hasAllConnections reports whether clients includes the connections of other users. Those and the nodes require the same tag.
func (o *Observer) hasAllConnections(clients *vhostClients) bool {
	return len(o.nodes) > 0 && len(clients.connections) > 0
}

// markAMQP10Consumers sets HasNoCounters on the AMQP 1.0 consumers of q. The broker reports neither a connection nor a prefetch for them.
// A new AMQP 0-9-1 consumer looks the same for a few seconds, so the vhost must also have an AMQP 1.0 connection.
// If the user cannot list the connections, the queue must have no recent counted delivery instead.
func (o *Observer) markAMQP10Consumers(q *diagnose.Queue, clients *vhostClients) {
	if !clients.hasAMQP10Connection && (o.hasAllConnections(clients) || o.histories[q.Key()].hasRecentDeliveries()) {
		return
	}
	for i := range q.ConsumerDetails {
		if consumer := &q.ConsumerDetails[i]; consumer.Connection == "" && consumer.Prefetch == 0 {
			consumer.HasNoCounters = true
		}
	}
}

func isStream(q *diagnose.Queue) bool { return q.Type == "stream" }

func hasUnacked(q *diagnose.Queue) bool { return q.Unacked != nil && *q.Unacked > 0 }

func (o *Observer) fetchClients(ctx context.Context, vhost string) *vhostClients {
	ctx, cancel := context.WithTimeout(ctx, clientListTimeout)
	defer cancel()
	c := &vhostClients{connections: map[string]management.Connection{}, channels: map[string]management.Channel{},
		activities: map[string]*diagnose.ChannelActivity{}, fetchedAt: time.Now()}
	var group errgroup.Group
	group.Go(func() error {
		list, err := o.client.ListConnections(ctx, vhost)
		for _, conn := range list {
			c.connections[conn.Name] = conn
			c.hasAMQP10Connection = c.hasAMQP10Connection || conn.IsAMQP10()
		}
		return err
	})
	group.Go(func() error {
		list, err := o.client.ListChannels(ctx, vhost)
		for _, ch := range list {
			c.channels[ch.Name] = ch
		}
		return err
	})
	debuglog.IgnoreError("list connections and channels", group.Wait())
	return c
}

func (c *vhostClients) rankPublishers(vhost string) []diagnose.Publisher {
	byConnection := map[string]*diagnose.Publisher{}
	for _, ch := range c.channels {
		conn := c.connections[ch.Connection.Name]
		isThrottled := ch.State == "flow" || conn.State == "flow" || conn.State == "blocked"
		if ch.Stats.PublishSeries.Rate == 0 && !isThrottled {
			continue
		}
		p := byConnection[ch.Connection.Name]
		if p == nil {
			p = &diagnose.Publisher{Vhost: vhost, Name: cmp.Or(conn.Label, ch.Connection.Name)}
			byConnection[ch.Connection.Name] = p
		}
		p.Rate += ch.Stats.PublishSeries.Rate
		p.Held = p.Held || isThrottled
	}
	var list []diagnose.Publisher
	for _, p := range byConnection {
		list = append(list, *p)
	}
	slices.SortFunc(list, func(a, b diagnose.Publisher) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Name, b.Name))
	})
	return list[:min(len(list), maxPublisherCount)]
}
