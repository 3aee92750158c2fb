package broker

import (
	"context"
	"log/slog"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// leaderWaitTimeout bounds the wait for a quorum queue to elect a leader.
	leaderWaitTimeout = 20 * time.Second
	// leaderPollInterval is the delay between two checks of a quorum queue that has no leader.
	leaderPollInterval = 300 * time.Millisecond
	// maxReliableCountLatency is below the 250 ms after which the broker reports 0 for a quorum queue that has not responded.
	maxReliableCountLatency = 200 * time.Millisecond
	// maxZeroCountAttempts is the number of zero counts after which a slow one is accepted. On a high-latency
	// connection, every response exceeds maxReliableCountLatency.
	maxZeroCountAttempts = 8
)

// Count is the current number of ready messages and consumers of a queue.
type Count struct{ Ready, Consumers int }

// FetchCount uses a passive declare, which does not lag as the statistics do.
// If conn is nil, or the broker requires the configure permission for that and the user lacks it, FetchCount uses the management API.
func (c *Client) FetchCount(ctx context.Context, conn *amqpconn.Conn, queue string) (Count, error) {
	if conn == nil {
		return c.fetchCountFromAPI(ctx, queue)
	}
	var q amqp.Queue
	err := conn.WithUtilityChannel(func(ch *amqp.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	switch brokererr.ReplyCode(err) {
	case amqp.NotFound:
		return Count{}, brokererr.Newf(brokererr.ErrNotFound, "queue %q does not exist, or its node is down; check the name and `rabbitmqctl cluster_status`", queue)
	case amqp.ResourceLocked:
		return Count{}, brokererr.Newf(brokererr.ErrForbidden, "queue %q is exclusive to another connection; run the command on a non-exclusive queue", queue)
	case amqp.AccessRefused:
		return c.fetchCountFromAPI(ctx, queue)
	}
	return Count{q.Messages, q.Consumers}, err
}

// fetchCountFromAPI lags by up to management.QuorumTotalsLag for a quorum queue.
func (c *Client) fetchCountFromAPI(ctx context.Context, queue string) (Count, error) {
	depth, err := c.FetchQueueDepth(ctx, queue)
	if err != nil {
		return Count{}, err
	}
	stats, err := c.FetchQueue(ctx, queue)
	return Count{int(depth.Ready.Value), len(stats.ConsumerDetails)}, err
}

// FetchVerifiedCount is FetchCount for a decision that depends on the queue being empty. The broker reports
// 0 messages and 0 consumers for a quorum queue that has no leader or takes more than 250 ms to respond.
func (c *Client) FetchVerifiedCount(ctx context.Context, conn *amqpconn.Conn, q management.Queue) (Count, error) {
	hasLeader := false
	deadline := time.Now().Add(leaderWaitTimeout)
	for attempt := 1; time.Now().Before(deadline); attempt++ {
		start := time.Now()
		count, err := c.FetchCount(ctx, conn, q.Name)
		if err != nil || count != (Count{}) || q.Type != "quorum" {
			return count, err
		}
		if hasLeader && (time.Since(start) < maxReliableCountLatency || attempt > maxZeroCountAttempts) {
			return count, nil
		}
		current, err := c.FetchQueueDepth(ctx, q.Name)
		debuglog.IgnoreError("fetch the quorum queue's leader", err)
		hasLeader = err == nil && hasOnlineLeader(current)
		slog.Debug("retry", "operation", "verify that the quorum queue is empty", "queue", q.Name, "attempt", attempt, "has_leader", hasLeader)
		if hasLeader {
			continue
		}
		if err := wait.Sleep(ctx, leaderPollInterval); err != nil {
			return count, err
		}
	}
	return Count{}, brokererr.Newf(brokererr.ErrUnreachable,
		"quorum queue %q has no leader after %s, so its length is unknown; bring a majority of its members online, then rerun the command", q.Name, leaderWaitTimeout)
}

// hasOnlineLeader reports whether a majority of the members of q is online, including the leader if the broker names one.
func hasOnlineLeader(q management.Queue) bool {
	return (q.Leader == "" || slices.Contains(q.Online, q.Leader)) && 2*len(q.Online) > len(q.Members)
}
