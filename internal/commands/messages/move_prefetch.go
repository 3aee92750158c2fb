package messages

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/move/amqpsink"
)

// prefetchPlanInputs requests what the plan of a move reads after the source. The job must have acquired its lock.
func (m *moveRun) prefetchPlanInputs(ctx context.Context) {
	m.job.RequestAMQP10Usage(ctx)
	if m.router != nil {
		m.router.PrefetchConn(ctx)
	}
	if m.job.WillApply() {
		m.job.PrefetchObservations(ctx, m.job.Plan.Queue)
	}
}

// prefetchDestinations starts the diagnosis of the first queues. If the move follows at once, it also dials the publisher
// and probes the permissions. Call it after any AMQP 1.0 sample, whose connection would otherwise raise the peak connection count.
func (m *moveRun) prefetchDestinations(ctx context.Context, queues []string) {
	queues = queues[:min(len(queues), maxDiagnosedDestinations)]
	if m.router == m.job.Router() {
		m.job.PrefetchObservations(ctx, slices.DeleteFunc(slices.Clone(queues), IsHoldingQueue)...)
	}
	if !m.job.WillApply() || m.usesShovel {
		return
	}
	m.reservedPublisher = amqpsink.ReservePublisher(ctx, m.router.Client)
	if m.prescan != nil {
		return // The prescan has probed the routes of its messages.
	}
	async.Prefetch("probe the permission to forward", func() error {
		for _, queue := range queues {
			if _, err := m.router.CanRepublish(ctx, queue); err != nil {
				return err
			}
		}
		return nil
	})
}
