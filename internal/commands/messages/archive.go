package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/archive"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// ArchiveOperation is the archive command.
var ArchiveOperation = &operation.Operation{
	Use:     "archive QUEUE",
	Summary: "Save messages to a file, and optionally remove them from the queue",
	Help: `Writes JSON Lines that preserve every AMQP type. The file has mode 0600, and must not exist.
With --remove, a message is acked only after the file is synced. No other command removes
messages without publishing them to another queue.`,
	Example: `spillway archive orders.dlq --file dlq.jsonl --yes
spillway archive orders.dlq --file old.jsonl --where 'died_at < "2027-01-01"' --remove`,
	IsAction: true,
	New:      func() operation.Request { return &archiveOptions{} },
}

type archiveOptions struct {
	MoveAction
	queue, file string
	remove      bool
}

// archiveRun is the state of one archive command.
type archiveRun struct {
	*archiveOptions
	moveRun
	source *queuesource.Queue
}

func (o *archiveOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "queue to read")
	operation.TextFlag(f, &o.file, "file", "FILE", "archive file to create; it must not exist")
	f.BoolVar(&o.remove, "remove", false, "remove the saved messages from the queue")
	o.BindMoveFlags(f, "unlimited")
}

func (o *archiveOptions) ValidateFlags() error {
	if o.file == "" {
		return errors.New("--file is required; add --file FILE to name the archive")
	}
	return nil
}

func (o *archiveOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	if err := disk.CheckCreatable(o.file); err != nil {
		return nil, err
	}
	run := &archiveRun{archiveOptions: o, moveRun: moveRun{flags: &o.MoveAction, env: env}}
	return o.ExecuteAction(ctx, env, o.queue, action.MessagesLock, run)
}

func (r *archiveRun) selectMessage(ctx context.Context, m *message.Message) (move.Decision, error) {
	return move.Decision{IsSelected: r.matchesFilter(m, newFailureResolver(ctx, r.job.Router(), m))}, nil
}

func (r *archiveRun) Plan(ctx context.Context, job *action.Job) error {
	r.job = job
	source, err := r.prepareSource(ctx)
	if err != nil {
		return err
	}
	r.source = source
	if r.Where != nil && (r.DryRun || !r.Yes && r.remove) {
		if err := r.prescanSource(ctx, r.source, r.selectMessage); err != nil {
			return err
		}
	}
	p := job.Plan
	countPhrase := r.planCount(int64(r.source.Count.Ready))
	if !r.remove {
		p.Summary = fmt.Sprintf("copy %s from %s to %s", countPhrase, r.queue, r.file)
		p.NoUndo = "A copy does not change the queue, so there is nothing to undo."
		return r.planCopy(ctx)
	}
	if err := r.planAMQP10(ctx, r.source); err != nil {
		return err
	}
	path, err := filepath.Abs(r.file)
	p.Summary = fmt.Sprintf("remove %s from %s, and save them to %s", countPhrase, r.queue, r.file)
	p.Undo = [][]string{diagnose.BuildArgv("restore", []string{path}, "--to", r.queue)}
	r.planRate(r.buildRateLimit(false))
	r.planUnselected(ctx, r.source)
	return err
}

// planCopy refuses a copy that could not be complete. A copy is a scan, so it holds every message unacked.
func (r *archiveRun) planCopy(ctx context.Context) error {
	readCount := int64(r.source.Count.Ready)
	if r.Where == nil {
		readCount = *r.job.Plan.Messages
	}
	maxCount := r.source.EstimateMaxHeldCount(ctx)
	r.job.Plan.CheckGuard(action.GuardSource, readCount > maxCount && (r.Where == nil || r.limit == 0),
		"a copy holds every message unacked, and the broker has memory for about %s; %s", text.FormatCount(maxCount), incompleteCopyAdvice)
	return r.job.CheckScan(r.source, action.ScanForCopy)
}

const incompleteCopyAdvice = "add --limit, or add --remove and then run `spillway undo` to publish the messages back"

func (r *archiveRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) error {
	writer, err := archive.Create(r.file)
	if err != nil {
		o.Summary = "No messages were saved."
		return err
	}
	verb := "Moved"
	if r.remove {
		mv := move.Move{Source: &queuesource.Source{Queue: r.source}, Select: r.selectMessage, Sink: archive.Sink{Writer: writer}}
		err = r.runMove(ctx, mv, ratecontrol.NewController(r.buildRateLimit(false), job.Control, nil, nil), o, verb)
		closeErr := writer.Close()
		err = cmp.Or(err, closeErr)
	} else {
		verb = "Copied"
		err = r.copyMessages(ctx, writer, o)
	}
	remaining := text.FormatOptional(o.Remaining, text.FormatCount)
	o.Summary = fmt.Sprintf("%s %s to %s; %s in %s now.", verb, text.FormatPlural(o.Moved, "message"), r.file, remaining, r.queue)
	if IsHoldingQueue(r.queue) && r.remove && deleteHoldingIfEmpty(ctx, job, r.queue, o) {
		o.Notes = append(o.Notes, "The empty holding queue was deleted, so restore the file to a queue of your choice.")
	}
	return cmp.Or(err, summarizeProblems(o.Problems))
}

// copyMessages scans the queue into writer, and closes writer.
func (r *archiveRun) copyMessages(ctx context.Context, writer *archive.Writer, o *action.Outcome) error {
	if r.isApprovedEmpty() {
		return writer.Close()
	}
	scan := move.Scan{Limit: r.effectiveLimit(), Select: func(ctx context.Context, msg *message.Message) (move.Decision, error) {
		decision, err := r.selectMessage(ctx, msg)
		if decision.IsSelected {
			_, err = writer.Append(msg)
		}
		return decision, err
	}}
	r.env.ResetExpressionFailures()
	result, err := r.job.Scan(ctx, r.source, scan, action.ScanForCopy)
	o.Skipped, o.Remaining, o.Duplicates, o.Problems = result.ScannedCount-result.SelectedCount, result.RemainingCount, result.DuplicateCount, result.Problems
	if closeErr := writer.Close(); closeErr != nil {
		return cmp.Or(err, closeErr)
	}
	o.Moved = result.SelectedCount
	if result.IsVerified {
		o.Reconciled = new(true)
	}
	if err == nil && result.HoldLimit != "" && !result.IsComplete && (scan.Limit == 0 || o.Moved < scan.Limit) {
		return fmt.Errorf("the copy is incomplete, because %s; %s", result.HoldLimit, incompleteCopyAdvice)
	}
	return r.env.Call.TakeExpressionFailures(cmp.Or(err, summarizeProblems(o.Problems)))
}
