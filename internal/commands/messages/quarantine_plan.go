package messages

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/text"
)

// These bound what a plan shows of the messages to take.
const (
	maxSampleCount      = 5
	maxSampleBodyLength = 120
)

// messageSamples is a count of messages, with the first of them.
type messageSamples struct {
	count   int64
	samples []action.MessageSample
}

func (s *messageSamples) addMessage(m *message.Message) {
	s.count++
	if len(s.samples) == maxSampleCount {
		return
	}
	body, err := m.DecodeBody()
	debuglog.IgnoreError("decode the body of a sample", err)
	excerpt := strings.ToValidUTF8(string(body[:min(len(body), 4*maxSampleBodyLength)]), "?")
	s.samples = append(s.samples, action.MessageSample{Fingerprint: m.ComputeFingerprint(), MessageID: m.MessageId,
		Body: text.Truncate(strings.Join(strings.Fields(excerpt), " "), maxSampleBodyLength)})
}

func (r *quarantineRun) Plan(ctx context.Context, job *action.Job) (err error) {
	r.job, r.router = job, job.Router()
	p := job.Plan
	r.source, err = r.prepareSource(ctx)
	if err != nil {
		return err
	}
	target, err := r.resolveTarget(ctx)
	if err != nil {
		return err
	}
	r.planInterception(ctx)
	refusal := p.FirstRefusal()
	alarmErr := r.planAlarm(ctx)
	if err := cmp.Or(refusal, alarmErr); err != nil {
		return err
	}
	if err := r.planAMQP10(ctx, r.source); err != nil {
		return err
	}
	p.Ready = new(int64(r.source.Count.Ready))
	p.Summary = fmt.Sprintf("quarantine %s from %s to %s", r.describeSelection(), r.queue, target)
	r.planFollow()
	// With --yes nobody reads the preview in time, and it would delay the action.
	if r.DryRun || !r.Yes {
		if err := r.planPreview(ctx); err != nil {
			return err
		}
	}
	r.planUndo(ctx)
	return r.planDestinations(ctx, map[string]int64{r.destinations[0]: unknownCount})
}

// planInterception refuses a queue on which a consumer of higher priority cannot work, and says what happens to the other messages.
func (r *quarantineRun) planInterception(ctx context.Context) {
	p, queue := r.job.Plan, r.source
	hasConsumers := queue.Count.Consumers > 0
	p.CheckGuard(action.GuardSource, queue.Settings.SingleActive && hasConsumers,
		"%s delivers only to its single active consumer; stop its consumers first, then use `forward --park --limit 1`", r.queue)
	p.CheckGuard(action.GuardSource, queue.Info.AutoDelete && !hasConsumers,
		"%s is auto-delete and has no consumer, so consuming would delete it; use `forward --park --where`", r.queue)
	// The broker requeues a delivery that is on its way when a consumer is cancelled.
	if limit := queue.Settings.DeliveryLimit; limit != nil {
		p.CheckGuard(action.GuardRewrite, *limit <= 1, "%s has a delivery limit of %d, so passing a message on could leave it no retry; "+
			"use `forward --park --where`", r.queue, *limit)
	}
	interceptor := r.newInterceptor(ctx)
	if err := interceptor.CheckBacklog(ctx, int64(queue.Count.Ready)); err != nil {
		p.RecordGuard(action.GuardSource, err.Error())
	}
	release := "requeued, and are marked as redelivered"
	if interceptor.UsesRepublish() {
		release = "republished, so that none uses a delivery; that restarts their TTL"
	}
	p.AddNote("The other messages are held for about %s, then %s.", text.FormatDuration(queuesource.LiveHoldTimeout), release)
	if !hasConsumers && r.Where == nil {
		p.AddNote("%s has no consumer now, and only a consumer can requeue a message. --where takes ready messages too.", r.queue)
	}
}

// planPreview lists the messages that would be taken now. It watches the queue once for the job.
func (r *quarantineRun) planPreview(ctx context.Context) error {
	p := r.job.Plan
	if refusal := r.job.CheckScan(r.source, action.ScanBeforeMove); refusal != nil {
		debuglog.IgnoreError("preview the quarantine", refusal)
		p.AddNote("The queue was not watched, because that would delay its messages or use their last deliveries.")
		return nil
	}
	if r.preview == nil {
		r.preview = &messageSamples{}
		interceptor := r.newInterceptor(ctx)
		interceptor.StopsAtOutage = false
		if err := interceptor.PreviewMessages(ctx, r.preview.addMessage); err != nil {
			return err
		}
	}
	p.Samples = r.preview.samples
	if r.preview.count == 0 {
		p.AddNote("No such message was seen in a short watch. One that is retried slowly needs longer.")
	} else if omittedCount := r.preview.count - int64(len(p.Samples)); omittedCount > 0 {
		p.AddNote("%s more would be taken now.", text.FormatCount(omittedCount))
	}
	return nil
}
