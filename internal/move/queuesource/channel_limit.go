package queuesource

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/wait"
)

// At a user's max-channels limit the broker closes the whole connection, which reorders a quorum queue if several channels
// hold messages. For a user with that limit, a session therefore opens all of its channels before it fetches a message.
const (
	// otherChannelCount channels are left for the lock, the probes, the publishers and the failure tap.
	otherChannelCount = 12
	// minQuorumChannelCount channels hold the head, one batch, and the rest of the messages that had been requeued before.
	minQuorumChannelCount = 3
	// A session reserves baseChannelCount channels and one for each batch, up to maxReservedChannelCount.
	baseChannelCount        = 16
	maxReservedChannelCount = 256
	// maxPrefetch is the largest value of basic.qos.
	maxPrefetch              = math.MaxUint16
	emptyChannelPollInterval = 2 * time.Millisecond
)

// requestChannelLimit sets channelLimit, once for all sessions. A later count would include the channels of the previous session.
func (s *Source) requestChannelLimit(ctx context.Context) {
	if s.channelLimit == nil {
		s.channelLimit = async.Start(func() (*management.LimitUsage, error) {
			return s.Client.FetchLimitUsage(ctx, brokererr.UserChannelLimit)
		})
	}
}

// reserveChannels opens the channels for readyCount messages if the user has a limit. It returns an ErrLimit if there are too few.
func (p *channelPool) reserveChannels(readyCount int) error {
	r := p.reader
	limit, err := r.channelLimit.Wait()
	debuglog.IgnoreError("fetch the user's channel limit", err)
	if limit == nil {
		return nil
	}
	minCount := 1
	if r.isQuorum() {
		minCount = minQuorumChannelCount
	}
	neededCount := baseChannelCount + readyCount/defaultBatchSize + int(r.Info.ReadyBytes.Value/maxBatchBytes)
	count := min(max(limit.Value-limit.UsedCount-otherChannelCount, minCount), neededCount, maxReservedChannelCount, p.spareCount())
	p.limitErr = limit.NewError(r.Client.Vhost, r.Client.User(), limit.Value)
	if r.Mode == ReadOnly && count < min(neededCount, maxReservedChannelCount) && r.Info.Returned.Value > maxPrefetch {
		return fmt.Errorf("a scan of queue %q must hold its %d requeued messages to preserve their order, and %w", r.Name(), r.Info.Returned.Value, p.limitErr)
	}
	for len(p.opening) < count {
		p.startOpening(unknownPrefetch)
	}
	var errs []error
	for _, opening := range p.opening {
		_, err := opening.Wait()
		errs = append(errs, err)
	}
	err = errors.Join(errs...)
	if errors.Is(err, brokererr.ErrLimit) {
		return p.limitErr
	}
	return err
}

// describeExhaustion returns the reason why the pool has no spare channel.
func (p *channelPool) describeExhaustion() string {
	if p.limitErr != nil {
		return p.limitErr.Error()
	}
	return "the broker's channel_max allows no more channels on which to hold messages"
}

// waitForChannel blocks while every channel is full of messages that are about to be acked.
func (r *reader) waitForChannel(ctx context.Context) error {
	for r.isQuorum() && r.channels.spareCount() <= 0 && r.channels.findEmptyIndex() < 0 && r.hold.count.Load() == 0 && !r.isEnding.Load() {
		if err := wait.Sleep(ctx, emptyChannelPollInterval); err != nil {
			return err
		}
	}
	return nil
}

// planLastChannel keeps a quorum queue's last channel for the order-preserving scan, if one may be needed, and sizes its batch for all of that scan.
func (r *reader) planLastChannel(demand move.Demand) error {
	isLast := r.channels.spareCount() == 1 && r.channels.findEmptyIndex() < 0
	if !isLast || !r.isQuorum() || r.hold.count.Load() == 0 || !r.isLastRedelivered || r.tail.isEnabled.Load() {
		return nil
	}
	if min(demand.MaxCount, r.batchSize) >= r.countUnreadOriginals() {
		return nil
	}
	if !demand.IsOrderScan {
		return r.reachHoldLimit(r.channels.describeExhaustion())
	}
	if !r.hasMarkedNearLimit {
		r.batchSize = maxPrefetch
	}
	return nil
}
