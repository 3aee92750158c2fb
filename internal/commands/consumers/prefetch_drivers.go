package consumers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/prefetch"
)

// requestPublishTimeout aborts the publish of a prefetch request, which a resource alarm would block indefinitely.
const requestPublishTimeout = 10 * time.Second

// prefetchDriver is one mechanism for changing the consumers' prefetch count. In the zero value, setPrefetch is nil.
type prefetchDriver struct {
	name        string
	setPrefetch func(ctx context.Context, count int64, lease time.Duration) error
	// restoresAfterLease is set if the consumers restore the previous count by themselves.
	restoresAfterLease bool
	// reachesAllConsumers is set if the driver also changes the consumers whose prefetch is unknown.
	reachesAllConsumers bool
}

// chooseDriver returns the driver for consumers, or the zero value if none applies, and adds its notes to the plan.
func (a *prefetchAction) chooseDriver(ctx context.Context, consumers []management.Consumer) prefetchDriver {
	packageUserCount := 0
	for _, consumer := range consumers {
		bounds, usesPackage := consumer.Arguments.LookupString(prefetch.Marker)
		if usesPackage {
			a.addClampWarning(bounds)
			packageUserCount++
		}
	}
	otherCount := len(consumers) - packageUserCount
	command := a.job.Config.QueueSettings(a.queue).PrefetchCommand
	if len(command) > 0 && otherCount > 0 {
		runCommand := func(ctx context.Context, count int64, _ time.Duration) error {
			return a.runConfiguredCommand(ctx, "prefetch_command", command, fmt.Sprintf("SPILLWAY_PREFETCH=%d", count), a.options.Timeout)
		}
		return prefetchDriver{name: "the prefetch_command", setPrefetch: runCommand, reachesAllConsumers: true}
	}
	if packageUserCount == 0 {
		return a.fetchShovelDriver(ctx)
	}
	if otherCount > 0 {
		a.job.Plan.AddNote("%d of the consumers do not embed the package, and will not change.", otherCount)
	}
	if a.job.Router().IsAPIOnly {
		a.job.Plan.RecordGuard(action.GuardDriver, "the prefetch package is reached only over AMQP; make that port reachable, or set prefetch_command")
	}
	a.planSingleActiveConsumer(ctx)
	return prefetchDriver{name: "the prefetch package", setPrefetch: a.publishRequest, restoresAfterLease: true}
}

// addClampWarning adds a note to the plan if the new count is outside bounds, the "MIN-MAX" that an application accepts.
func (a *prefetchAction) addClampWarning(bounds string) {
	var minCount, maxCount int64
	_, err := fmt.Sscanf(bounds, "%d-%d", &minCount, &maxCount)
	debuglog.IgnoreError("parse prefetch bounds", err)
	if err == nil && (a.options.count < minCount || a.options.count > maxCount) && a.job.Undoes == "" {
		a.job.Plan.AddNote("The application accepts only %d to %d, and will clamp the value.", minCount, maxCount)
	}
}

// fetchShovelDriver returns a driver for the dynamic shovels that consume from the queue, or the zero value if there are none.
func (a *prefetchAction) fetchShovelDriver(ctx context.Context) prefetchDriver {
	shovels, err := a.job.Client.ListShovels(ctx)
	debuglog.IgnoreError("list shovels", err) // a user who may not list shovels cannot change them either
	shovels = slices.DeleteFunc(shovels, func(s management.Shovel) bool {
		return s.Value["src-queue"] != a.queue || !s.ReadsFrom(a.job.Client.Vhost)
	})
	if len(shovels) == 0 {
		return prefetchDriver{}
	}
	a.job.Plan.AddNote("A shovel restarts when it is changed, and may duplicate its unacked messages.")
	updateShovels := func(ctx context.Context, count int64, _ time.Duration) (err error) {
		for _, shovel := range shovels {
			shovel.Value["src-prefetch-count"] = count
			delete(shovel.Value, "prefetch-count")
			err = errors.Join(err, a.job.Client.PutShovel(ctx, shovel))
		}
		return err
	}
	return prefetchDriver{name: "the shovel's src-prefetch-count", setPrefetch: updateShovels}
}

// planSingleActiveConsumer prevents a classic queue from switching to a standby consumer, which RabbitMQ 3 handles incorrectly.
// The consumer must cancel before it resubscribes, which is safe only if it is the only one and the queue is not auto-delete.
func (a *prefetchAction) planSingleActiveConsumer(ctx context.Context) {
	queue := a.observation.Queue
	if !queue.SingleActive || queue.Type == "quorum" || a.majorVersion >= 4 {
		return
	}
	definition, err := a.job.Client.FetchQueue(ctx, a.queue)
	debuglog.IgnoreError("fetch queue definition", err)
	result := a.job.Plan.CheckGuard(action.GuardDriver, err != nil || definition.AutoDelete || len(a.consumers) > 1,
		"RabbitMQ 3 may reorder or crash classic queue %q when its single active consumer changes, "+
			"which cannot be avoided with a standby consumer or auto-delete; change the prefetch in a deployment", a.queue)
	a.cancelFirst = !result.IsRefused()
}

// publishRequest sends a prefetch.Request to the consumers that embed the prefetch package.
func (a *prefetchAction) publishRequest(ctx context.Context, count int64, lease time.Duration) error {
	body, err := json.Marshal(prefetch.Request{Version: 1, Prefetch: int(count), LeaseMillis: lease.Milliseconds(), CancelFirst: a.cancelFirst})
	if err != nil {
		return err
	}
	conn, err := a.job.Client.Dial(ctx, "prefetch")
	if err != nil {
		return err
	}
	defer conn.Close()
	abortTimer := time.AfterFunc(requestPublishTimeout, conn.Abort)
	defer abortTimer.Stop()
	err = conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		if err := channel.Tx(); err != nil {
			return err
		}
		request := amqp.Publishing{UserId: a.job.Client.User(), ContentType: "application/json", Body: body}
		return errors.Join(channel.Publish(prefetch.Exchange, a.queue, false, false, request), channel.TxCommit())
	})
	if err != nil {
		return fmt.Errorf("cannot publish to exchange %s: %s; run `spillway doctor` to check alarms and permissions", prefetch.Exchange, brokererr.ReplyText(err))
	}
	return nil
}
