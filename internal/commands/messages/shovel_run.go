package messages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// shovelPollInterval is for the shovel's status. The counts and the policies cost the broker more, and are read every shovelCheckInterval.
	shovelPollInterval  = 50 * time.Millisecond
	shovelCheckInterval = 200 * time.Millisecond
	// shovelTerminatedTimeout lets a shovel that has finished delete itself before its state counts as a failure.
	shovelTerminatedTimeout = 2 * time.Second
	// shovelIdleTimeout ends a shovel that cannot reach its count, because other consumers took some of the messages.
	shovelIdleTimeout = 5 * time.Second
	// shovelNoProgressTimeout ends a shovel while the source's ready count does not change.
	shovelNoProgressTimeout = time.Minute
	// shovelDeleteTimeout bounds the deletion, which also runs after a cancellation.
	shovelDeleteTimeout = 10 * time.Second
)

var errShovelNotStarted = errors.New("the shovel terminated before it moved a message")

// shovelRun is the state of one shovel, from its creation to the final counts.
type shovelRun struct {
	job         *action.Job
	source      *queuesource.Queue
	destination *routing.Destination
	protocol    string
	// followDuration is 0 if the shovel ends after plannedCount messages.
	followDuration time.Duration
	plannedCount   int64

	initial shovelCounts
	// initialPublishCount is the forwarding exchange's counter before the shovel started.
	initialPublishCount int64
	// reportedCount is the highest count in the shovel's status, which has one from RabbitMQ 4.1.
	reportedCount           int64
	hasDestinationConsumers bool
	// hasDisappeared is set if the shovel deleted itself or was deleted by a user. The broker does not say which.
	hasDisappeared bool
	// statusGap is the longest time for which the shovel can have run after its last status. statusRequestedAt is that of the last request.
	statusGap         time.Duration
	statusRequestedAt time.Time
	// isDrained is set if the shovel was idle on an empty source at its last status.
	isDrained bool
}

func (r *forwardRun) prepareShovelRun(ctx context.Context) (*shovelRun, error) {
	destination, err := r.router.ResolveDestination(ctx, r.destinations[0])
	if err != nil {
		return nil, err
	}
	run := &shovelRun{job: r.job, source: r.source, destination: destination, followDuration: r.followDuration, protocol: protocolAMQP091}
	if r.findLocalShovelObstacle(destination) == "" {
		run.protocol = protocolLocal
	}
	if err := run.waitForCurrentCounts(ctx); err != nil {
		return nil, err
	}
	run.initial, err = run.fetchCounts(ctx)
	run.plannedCount = r.computeShovelCount(int64(run.initial.source.Ready))
	return run, err
}

// prepareExchange declares the forwarding exchange, and reads its counter.
func (s *shovelRun) prepareExchange(ctx context.Context) error {
	if err := s.job.Router().DeclareForwardingExchange(ctx, s.destination.Name); err != nil {
		return err
	}
	publishCount, err := s.job.Client.FetchExchangePublishCount(ctx, routing.ForwardingExchangeName(s.destination.Name))
	if err != nil {
		return err
	}
	s.initialPublishCount = publishCount.Value
	return s.checkDestinationSettings(ctx)
}

// runShovel creates the shovel and waits for its end.
func (s *shovelRun) runShovel(ctx context.Context) (isCreated bool, err error) {
	s.statusRequestedAt = time.Now()
	if err := s.job.Client.PutShovel(ctx, s.buildShovel()); err != nil {
		return false, err
	}
	return true, s.waitForEnd(ctx)
}

// waitForEnd returns nil if the shovel has disappeared, the source is drained, or followDuration has passed.
func (s *shovelRun) waitForEnd(ctx context.Context) error {
	startedAt, changedAt, readyCount := time.Now(), time.Now(), s.initial.source.Ready
	checkedAt, isFollowing := startedAt, s.followDuration > 0
	for {
		if err := wait.Sleep(ctx, shovelPollInterval); err != nil {
			return context.Cause(ctx)
		}
		status, err := s.refreshStatus(ctx)
		if err != nil {
			return err
		}
		if time.Since(checkedAt) < shovelCheckInterval && !s.hasDisappeared {
			continue
		}
		checkedAt = time.Now()
		counts, err := s.fetchCounts(ctx)
		if err != nil {
			return err
		}
		if err := s.checkDestinationSettings(ctx); err != nil || s.hasDisappeared {
			return err
		}
		if counts.source.Ready != readyCount {
			readyCount, changedAt = counts.source.Ready, time.Now()
		}
		idleDuration := time.Since(changedAt)
		s.job.Control.Report(max(s.reportedCount, int64(s.initial.source.Ready-readyCount)), s.plannedCount)
		switch {
		case status.State == "terminated" && s.reportedCount == 0 && readyCount >= s.initial.source.Ready:
			return fmt.Errorf("%w: %s; check the broker's log", errShovelNotStarted, status.Reason)
		case status.State == "terminated" && idleDuration > shovelTerminatedTimeout:
			return fmt.Errorf("the shovel terminated: %s; check the broker's log, then rerun the command", status.Reason)
		case s.job.Control.Progress().Paused:
			return errors.New("a shovel cannot pause, so it was stopped; rerun the command to continue")
		case isFollowing && time.Since(startedAt) >= s.followDuration:
			return nil
		case !isFollowing && readyCount == 0 && idleDuration > shovelIdleTimeout && !s.hasUnackedMessages(ctx):
			s.isDrained = true
			return nil
		case (readyCount > 0 || !isFollowing) && idleDuration > shovelNoProgressTimeout:
			return fmt.Errorf("the shovel made no progress for %s; check the broker's log", shovelNoProgressTimeout)
		}
	}
}

// refreshStatus updates hasDisappeared and reportedCount. The status is the zero value if the broker lists none.
func (s *shovelRun) refreshStatus(ctx context.Context) (management.ShovelStatus, error) {
	name := ShovelName(s.job.ID)
	previousRequestAt := s.statusRequestedAt
	s.statusRequestedAt = time.Now()
	statuses, err := s.job.Client.ListShovelStatuses(ctx)
	debuglog.IgnoreError("list shovel statuses", err) // The no-progress timeout covers a status that cannot be read.
	var status management.ShovelStatus
	if index := slices.IndexFunc(statuses, func(listed management.ShovelStatus) bool { return listed.Name == name }); index >= 0 {
		status = statuses[index]
	}
	s.reportedCount = max(s.reportedCount, status.Forwarded.Value)
	if status.State == "running" {
		return status, nil
	}
	shovels, err := s.job.Client.ListShovels(ctx)
	s.statusGap = time.Since(previousRequestAt)
	s.hasDisappeared = err == nil && !slices.ContainsFunc(shovels, func(shovel management.Shovel) bool { return shovel.Name == name })
	return status, err
}

// checkDestinationSettings returns an error if the current policies can drop messages that the planned ones keep.
func (s *shovelRun) checkDestinationSettings(ctx context.Context) error {
	client := s.job.Client
	policySet, err := client.RefreshPolicies(ctx, s.source.PolicySet, client.Vhost)
	if err != nil {
		return fmt.Errorf("cannot read the policies of queue %q: %w", s.destination.Name, err)
	}
	planned, current := s.destination.Settings, policySet.ResolveSettings(s.destination.Info)
	isShorter := func(a, b *time.Duration) bool { return a != nil && (b == nil || *a < *b) }
	var key string
	switch {
	case current.MaxLength != nil:
		key = "max-length"
	case current.MaxBytes != nil:
		key = "max-length-bytes"
	case isShorter(current.TTL, planned.TTL):
		key = "message-ttl"
	case isShorter(current.Expires, planned.Expires):
		key = "expires"
	default:
		return nil
	}
	return fmt.Errorf("a policy set %s on queue %q during the move, which can drop messages; rerun the command without --engine shovel", key, s.destination.Name)
}

// hasUnackedMessages reports whether the shovel may have messages in flight. It is false if other consumers make that undecidable.
func (s *shovelRun) hasUnackedMessages(ctx context.Context) bool {
	if s.initial.source.Consumers > 0 {
		return false
	}
	queue, err := s.job.Client.FetchQueueDepth(ctx, s.source.Info.Name)
	debuglog.IgnoreError("fetch the unacked count of the source", err)
	return err != nil || queue.Unacked.Value > 0
}

// deleteShovel also runs after ctx is cancelled.
func (s *shovelRun) deleteShovel(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shovelDeleteTimeout)
	defer cancel()
	return s.job.Client.DeleteShovel(ctx, ShovelName(s.job.ID))
}
