package lock

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

// visibilityAttemptCount, at pollInterval, gives a new queue at least 2 s to appear in the management API.
// It is a count and not a timeout, so that a slow API is still asked several times.
const visibilityAttemptCount = 20

// ErrDifferentCluster means that the AMQP address and the management API address belong to different clusters.
var ErrDifferentCluster = errors.New("the management API does not show a queue that was just declared over AMQP, " +
	"so the two addresses belong to different clusters; check --url and --api, or --to-url and --to-api")

// VerifySameCluster declares a temporary queue on conn, and returns ErrDifferentCluster if the management API of client does not show it.
// The check is skipped if the queue cannot be declared.
func VerifySameCluster(ctx context.Context, client *broker.Client, conn *amqpconn.Conn, jobID string) error {
	name := endpoint.ResourceName("probe", jobID)
	err := conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic", idArgument: jobID})
		return err
	})
	if err != nil {
		debuglog.IgnoreError("declare the probe queue", err)
		return nil
	}
	err = verifyQueueIsVisible(ctx, client, name, jobID)
	debuglog.IgnoreError("delete the probe queue", deleteQueue(conn, name))
	return err
}

// verifyQueueIsVisible checks that the management API shows the queue that jobID has declared.
// Two clusters can have the same name, but only one has this queue.
func verifyQueueIsVisible(ctx context.Context, client *broker.Client, name, jobID string) error {
	for range visibilityAttemptCount {
		queue, err := client.FetchQueueDepth(ctx, name)
		if err == nil && ParseHolder(queue).ID == jobID {
			return nil
		}
		if err != nil && !errors.Is(err, brokererr.ErrNotFound) {
			return err
		}
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return ErrDifferentCluster
}
