package messages

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// A quorum queue counts the move's consumer until it has applied the last ack.
	lastAckTimeout      = 5 * time.Second
	lastAckPollInterval = 50 * time.Millisecond
	// maxHoldingSourceBytes leaves space for the prefix and the ID in a queue name of 255 bytes.
	maxHoldingSourceBytes = 200
)

// buildHoldingQueueName returns a name that ends in the action's ID, so that a park can be undone without its audit log.
func buildHoldingQueueName(queue, id string) string { return BuildHoldingPrefix(queue) + id }

// BuildHoldingPrefix returns the name of a holding queue of queue, without the action's ID.
func BuildHoldingPrefix(queue string) string {
	return diagnose.HoldingPrefix + strings.ToValidUTF8(queue[:min(len(queue), maxHoldingSourceBytes)], "") + "."
}

// IsHoldingQueue reports whether queue is a holding queue, which `forward --park` declares.
func IsHoldingQueue(queue string) bool { return strings.HasPrefix(queue, diagnose.HoldingPrefix) }

// NewHoldingResource returns the audit resource for a holding queue.
func NewHoldingResource(queue string) audit.Resource {
	return audit.Resource{Kind: audit.ResourceHoldingQueue, Name: queue}
}

// planHoldingQueue checks the policies that the holding queue will inherit. It has the type of its source.
func (r *forwardRun) planHoldingQueue(ctx context.Context) error {
	queueType := r.source.Info.Type
	d, err := r.router.AssumeDeclared(ctx, management.Queue{Name: r.destinations[0], Vhost: r.job.Plan.Vhost, Type: queueType, Durable: true,
		Arguments: management.Definition(r.source.PolicySet.HoldingQueueArguments(queueType))})
	if err != nil {
		return err
	}
	if ttl := d.Settings.TTL; ttl != nil {
		r.job.Plan.RecordGuard(action.GuardShortTTL, fmt.Sprintf("a policy gives every new queue in this vhost a TTL of %s, "+
			"so parked messages would expire; exempt spillway.* from it, or use `archive --remove`", *ttl))
	}
	return nil
}

func (r *forwardRun) declareHoldingQueue(ctx context.Context) error {
	arguments := r.job.Holder().Arguments()
	maps.Copy(arguments, r.source.PolicySet.HoldingQueueArguments(r.source.Info.Type))
	if r.router.IsAPIOnly {
		return r.job.Client.DeclareQueue(ctx, r.destinations[0], management.Definition(arguments))
	}
	conn, err := r.router.Conn(ctx)
	if err != nil {
		return err
	}
	err = conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(r.destinations[0], true, false, false, false, arguments)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot declare the holding queue: %s", brokererr.ReplyText(err))
	}
	return nil
}

// deleteHoldingIfEmpty deletes a holding queue that has no ready, unacked or delayed message, and reports whether it did.
// It keeps the queue if the outcome's counts show a shortfall. Delayed messages are added to o.Problems.
func deleteHoldingIfEmpty(ctx context.Context, job *action.Job, queue string, o *action.Outcome) bool {
	if o.Reconciled != nil && !*o.Reconciled {
		return false
	}
	err := deleteEmptyQueue(context.WithoutCancel(ctx), job, queue)
	if err != nil {
		slog.Debug("the holding queue was not deleted", "queue", queue, "reason", err)
	}
	if delayed, isDelayed := errors.AsType[delayedMessagesError](err); isDelayed {
		o.Problems = append(o.Problems, &routing.Problem{Code: routing.ProblemDelayed, Subject: queue, Text: delayed.Error(), Count: delayed.count})
	}
	return err == nil
}

var errNotEmpty = errors.New("the queue is not empty")

// delayedMessagesError reports a holding queue that has no ready message and is not empty.
type delayedMessagesError struct {
	queue string
	count int64
}

func (e delayedMessagesError) Error() string {
	return fmt.Sprintf("they are delayed in queue %q; rerun the command when their delay has ended", e.queue)
}

func deleteEmptyQueue(ctx context.Context, job *action.Job, queue string) error {
	if job.Router().IsAPIOnly {
		return errors.New("only an AMQP connection can verify that the queue is empty")
	}
	conn, err := job.Router().Conn(ctx)
	if err != nil {
		return err
	}
	info, err := job.Client.FetchQueueDepth(ctx, queue)
	if err != nil {
		return err
	}
	if err := checkParkHasEnded(ctx, job, lock.ParseHolder(info).ID); err != nil {
		return err
	}
	var count broker.Count
	_, err = wait.Until(ctx, lastAckPollInterval, lastAckTimeout, func() (_ bool, err error) {
		count, err = job.Client.FetchVerifiedCount(ctx, conn, info)
		return count.Ready > 0 || count.Consumers == 0, err
	})
	// A quorum queue does not support if-empty, and its unacked count lags.
	isClassic := info.Type != "quorum"
	if err != nil || count != (broker.Count{}) || isClassic && info.Unacked.Value > 0 {
		return errors.Join(err, errNotEmpty)
	}
	if err := checkNoDelayedMessages(ctx, job, info); err != nil {
		return err
	}
	return conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		// Only a get goes through a quorum queue's log, and so proves that it has no ready message.
		if _, hasMessage, err := channel.Get(queue, false); err != nil || hasMessage {
			return errors.Join(err, channel.Close(), errNotEmpty)
		}
		_, err := channel.QueueDelete(queue, isClassic, isClassic, false)
		return err
	})
}

// checkParkHasEnded returns an error while the park that owns a holding queue may still publish to it.
func checkParkHasEnded(ctx context.Context, job *action.Job, ownerID string) error {
	if ownerID == job.ID {
		return nil
	}
	queues, err := job.Client.ListQueueDepths(ctx, job.Client.Vhost)
	if slices.ContainsFunc(lock.ListHolders(queues), func(holder lock.Holder) bool { return holder.ID == ownerID }) {
		return errors.New("the `forward --park` that declared the queue is still running")
	}
	return err
}

// checkNoDelayedMessages waits until the total count is current, if the queue can have delayed messages. No other count includes them.
func checkNoDelayedMessages(ctx context.Context, job *action.Job, info management.Queue) error {
	policySet, err := job.Router().FetchPolicySet(ctx)
	if err != nil || info.Type != "quorum" || !policySet.IsAtLeast(4, 3) {
		return err
	}
	// A holding queue of the first release does not disable delayed retry, and a policy may have been removed since it delayed a message.
	if _, isDisabled := info.Arguments["x-delayed-retry-min"]; isDisabled && !policySet.ResolveSettings(info).DelayedRetry {
		return nil
	}
	if err := wait.Sleep(ctx, management.QuorumTotalsLag); err != nil {
		return err
	}
	current, err := job.Client.FetchQueueDepth(ctx, info.Name)
	if err != nil || !current.Total.Valid {
		return errors.Join(err, errNotEmpty)
	}
	if current.Total.Value > 0 {
		return delayedMessagesError{queue: info.Name, count: current.Total.Value}
	}
	return nil
}
