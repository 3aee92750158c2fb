package queuesource

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// trialDelay lets the broker deliver a released suspect to an application's consumer before the next subscription.
	trialDelay = 20 * time.Millisecond
	// maxBacklogSuspectCount bounds the ready messages that a cycle keeps for trials.
	maxBacklogSuspectCount = 16
)

// isSuspectInBacklog reports whether a ready message needs a trial. A consumer that crashes on a message leaves it at the head,
// and a quorum queue without a delivery limit requeues it to the tail, with a higher count than the message before it.
func (r *interceptingReader) isSuspectInBacklog(received candidate) bool {
	c := r.cycle
	if !c.deadline.IsZero() || len(c.suspects) >= maxBacklogSuspectCount || r.interceptor.isSinglePass() {
		return false
	}
	isRequeued := c.backlogCount == 0 && received.isRedelivered
	if r.isQuorum() {
		ownCount := r.schedule.cycleCount
		if r.interceptor.UsesRepublish() {
			ownCount = 0
		}
		isRequeued = received.deliveryCount > max(c.previousDeliveryCount, ownCount)
	}
	return isRequeued && r.isEligible(received)
}

// recordReturns handles messages that consumers have requeued together. Only one that returns alone can be taken,
// since a consumer that crashes or fails a batch also requeues the messages around it.
func (r *interceptingReader) recordReturns(returned []candidate) error {
	c, tracker := r.cycle, &r.interceptor.tracker
	if len(returned) == 0 {
		return nil
	}
	c.isInTrial, c.trialConsumerCount, c.hasFindings = false, 0, true
	for _, suspect := range returned {
		delete(r.schedule.trialCounts, suspect.fingerprint)
		tracker.recordReturn(suspect.fingerprint, len(returned) == 1, time.Now())
	}
	switch {
	case r.interceptor.isSinglePass(): // A trial would use deliveries, so the broker's count is the evidence, for the likeliest cause only.
		for index, suspect := range returned {
			if index == 0 && suspect.deliveryCount >= minSlowReturnCount {
				r.takeMessage(suspect)
			} else {
				r.holdDelivery(suspect.delivery)
			}
		}
	case len(returned) > 1:
		splitIndex := 1
		if r.schedule.splitsInHalves {
			splitIndex = len(returned) / 2
		}
		c.suspects = slices.Insert(c.suspects, 0, returned[:splitIndex], returned[splitIndex:])
	case !tracker.isConfirmed(returned[0].fingerprint):
		c.suspects = slices.Insert(c.suspects, 0, returned)
	case r.interceptor.StopsAtOutage && tracker.isOutageLikely():
		r.holdDelivery(returned[0].delivery)
		return move.NewPermanentError("the consumers of queue %q requeued %s and finished few others, which suggests an outage downstream; "+
			"check their dependencies and undo this action, or add --limit to take more", r.Name(), text.FormatPlural(tracker.takenCount+1, "message"))
	default:
		r.takeMessage(returned[0])
	}
	return nil
}

// startTrial releases the first group of suspects, while every other message stays held.
func (r *interceptingReader) startTrial(ctx context.Context) error {
	c := r.cycle
	group := c.suspects[0]
	c.suspects, c.isInTrial = c.suspects[1:], true
	r.schedule.trialCounts = map[string]int64{}
	messages := make([]heldMessage, len(group))
	for index, suspect := range group {
		r.schedule.trialCounts[suspect.fingerprint] = suspect.deliveryCount + 1
		if r.interceptor.UsesRepublish() {
			r.schedule.trialCounts[suspect.fingerprint] = 0
		}
		messages[index] = r.newHeldMessage(suspect.delivery)
	}
	unpublished, err := r.republishMessages(ctx, messages)
	if err != nil {
		return err
	}
	if err := r.requeueIndividually(unpublished); err != nil {
		return err
	}
	return wait.Sleep(ctx, trialDelay)
}

// isEligible reports whether received may be taken once it has returned often enough.
func (r *interceptingReader) isEligible(received candidate) bool {
	return r.interceptor.RequiresReturns && r.isMatching(received)
}

func (r *interceptingReader) isMatching(received candidate) bool {
	msg, err := received.Load()
	if err != nil {
		r.abortSession(err)
		return false
	}
	defer received.Unload()
	return !r.declined[received.fingerprint] && r.interceptor.Matches(msg)
}

// takeIfMatching takes a message that needs no trial, and reports whether it did.
func (r *interceptingReader) takeIfMatching(received candidate) bool {
	isTaken := !r.interceptor.RequiresReturns && r.isMatching(received)
	if isTaken {
		r.takeMessage(received)
	}
	return isTaken
}

func (r *interceptingReader) takeMessage(taken candidate) {
	r.cycle.hasFindings = true
	r.interceptor.tracker.takenCount++
	r.takenMessages = append(r.takenMessages, &offer{candidate: taken})
}
