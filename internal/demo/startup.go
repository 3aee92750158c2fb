package demo

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// consumerListTimeout covers two statistics intervals, and a slow start of the workloads.
	consumerListTimeout = 15 * time.Second
	// consumerListPollInterval is short because the user waits for the first screen.
	consumerListPollInterval = 250 * time.Millisecond
)

// waitForListedConsumers waits until the management API lists the initial consumers of workloads.
// Until then a preloaded queue has the statistics of a queue without consumers. A timeout is not an error.
func waitForListedConsumers(ctx context.Context, env *app.Env, workloads []scenario.Workload) error {
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return err
	}
	isUnlisted := func(workload scenario.Workload) bool {
		if len(workload.Phases) == 0 || workload.Phases[0].Consumers == 0 {
			return false
		}
		queue, err := environment.Client.FetchQueue(ctx, workload.Queue)
		debuglog.IgnoreError("fetch the consumers of a demo queue", err)
		return len(queue.ConsumerDetails) == 0
	}
	_, err = wait.Until(ctx, consumerListPollInterval, consumerListTimeout, func() (bool, error) {
		return !slices.ContainsFunc(workloads, isUnlisted), nil
	})
	return err
}
