package messages

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/archive"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// RestoreOperation is the restore command.
var RestoreOperation = &operation.Operation{
	Use:     "restore FILE",
	Summary: "Publish an archive or a JSON export to a queue",
	Help: `Reads a file from archive, the management API's "Get messages" or rabtap. It reads the whole file
first, and reports an invalid message before anything is published. The file is not modified.
Messages keep their routing keys, properties and headers. A dead letter that is restored to the
queue in which it failed gets its original routing key.
A restore that was stopped or limited resumes when it is run again on the same machine.`,
	Example:  `spillway restore dlq.jsonl --to orders.dlq --allow no-consumers`,
	IsAction: true,
	New:      func() operation.Request { return &restoreOptions{} },
}

type restoreOptions struct {
	MoveAction
	file, to string
}

// restoreRun is the state of one restore command.
type restoreRun struct {
	*restoreOptions
	moveRun
	checkpoint *archive.Checkpoint
	// hasChangedRoutingKey is set once a dead letter has been given its original routing key.
	hasChangedRoutingKey bool
}

func (o *restoreOptions) Bind(f *pflag.FlagSet) {
	operation.TextFlag(f, &o.file, "file", "FILE", "archive file to read")
	operation.QueueFlag(f, &o.to, "to", "destination queue")
	o.bindEditFlag(f)
	o.BindMoveFlags(f, "unlimited")
}

func (o *restoreOptions) ValidateFlags() error {
	if o.to == "" {
		return errors.New("--to is required; add --to QUEUE to name the destination")
	}
	return nil
}

func (o *restoreOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run := &restoreRun{restoreOptions: o, moveRun: moveRun{flags: &o.MoveAction, env: env}}
	return o.ExecuteAction(ctx, env, o.to, action.MessagesLock, run)
}

func (r *restoreRun) selectMessage(ctx context.Context, m *message.Message) (move.Decision, error) {
	resolveFailure := newFailureResolver(ctx, r.router, m)
	if !r.matchesFilter(m, resolveFailure) {
		return move.Decision{}, nil
	}
	outgoing := r.copyWithActionID(m)
	outgoing.Unpark()
	if err := r.restoreOriginalRoute(ctx, outgoing, resolveFailure); err != nil {
		return move.Decision{}, err
	}
	return r.routeToQueue(ctx, m, outgoing, r.to, m.Queue)
}

// restoreOriginalRoute sets the exchange and routing key that outgoing had before it failed, if it failed in the destination queue.
// A message that returns to the queue from which it was archived is unchanged.
func (r *restoreRun) restoreOriginalRoute(ctx context.Context, outgoing *message.Message, resolveFailure func() message.Failure) error {
	if outgoing.Queue == r.to {
		return nil
	}
	failure := resolveFailure()
	isOrigin, err := r.router.MayBeOrigin(ctx, failure, r.to)
	if isOrigin {
		r.hasChangedRoutingKey = r.hasChangedRoutingKey || outgoing.RoutingKey != failure.Key
		outgoing.Exchange, outgoing.RoutingKey = failure.Exchange, failure.Key
	}
	return err
}

// LoadRestoreCheckpoint reads which messages of the archive at path earlier restores have published to queue.
func LoadRestoreCheckpoint(environment *action.Environment, cluster, path, queue string) (*archive.Checkpoint, error) {
	isUndoneByID := map[string]bool{}
	isUndone := func(actionID string) bool {
		if _, isCached := isUndoneByID[actionID]; !isCached {
			timeline, err := environment.Log.Store().ReadUndos(actionID)
			debuglog.IgnoreError("read the audit log", err)
			// After an error, publishing a message twice is safer than omitting it.
			isUndoneByID[actionID] = err != nil || slices.ContainsFunc(timeline.Events, func(e *audit.Event) bool { return e.Undoes == actionID && e.Moved > 0 })
		}
		return isUndoneByID[actionID]
	}
	return archive.LoadCheckpoint(environment.Log.Dir, path, fmt.Sprintf("%q", []string{cluster, environment.Client.Vhost, queue}), isUndone)
}

// prescanArchive reads to the end of the file whatever the limit, so that an invalid message is found before anything is published.
func (r *restoreRun) prescanArchive(ctx context.Context) (err error) {
	r.checkpoint, err = LoadRestoreCheckpoint(r.job.Environment, r.job.Plan.Cluster, r.file, r.to)
	if err != nil {
		return err
	}
	r.checkpoint.ActionID = r.job.ID
	r.prescan = &prescan{countByDestination: map[string]int64{}, coversMove: true}
	source := &archive.Source{Path: r.file, UnackedCount: math.MaxInt64, Checkpoint: r.checkpoint}
	scan := move.Scan{Source: source, Select: r.prescan.wrapSelector(r.reportUnreadableBodies(r.selectMessage)), Control: &move.Control{}}
	r.prescan.ScanResult, err = scan.Run(ctx)
	return err
}

func (r *restoreRun) Plan(ctx context.Context, job *action.Job) error {
	r.job, r.router, r.needsConsumers = job, job.Router(), true
	r.router.IgnoresExpiration = job.Undoes != ""
	if err := r.planAlarm(ctx); err != nil {
		return err
	}
	if r.prescan == nil {
		if err := r.prescanArchive(ctx); err != nil {
			return err
		}
	}
	p := job.Plan
	p.Summary = fmt.Sprintf("publish %s from %s to %s", r.planCount(r.prescan.ScannedCount), r.file, r.to)
	if publishedCount := r.checkpoint.Count(); publishedCount > 0 {
		p.AddNote("This resumes an earlier restore, which published %s. To publish those again, delete %s.", text.FormatPlural(publishedCount, "message"),
			r.checkpoint.Path())
	}
	if r.hasChangedRoutingKey {
		p.AddNote("Messages that failed in %s get their original routing keys in place of those in the file.", r.to)
	}
	r.planRate(r.buildRateLimit(false))
	undoPath := filepath.Join(job.Log.Dir, "undone-"+job.ID+".jsonl")
	p.Undo = [][]string{diagnose.BuildArgv("archive", []string{r.to}, "--remove", "--file", undoPath, "--where", r.buildMovedMessagesFilter())}
	err := r.planDestinations(ctx, map[string]int64{r.to: *p.Messages})
	r.planEdits()
	r.planProblems()
	return err
}

func (r *restoreRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) error {
	source := &archive.Source{Path: r.file, UnackedCount: r.prescan.ScannedCount, Checkpoint: r.checkpoint}
	controller := ratecontrol.NewController(r.buildRateLimit(false), job.Control, r.router, nil)
	err := r.runMove(ctx, move.Move{Source: source, Select: r.selectMessage}, controller, o, "Restored")
	// After a shortfall the checkpoint would omit the missing messages from the next restore.
	if source.UnackedCount == 0 || errors.Is(err, move.ErrMessagesMissing) {
		return errors.Join(err, r.checkpoint.Remove())
	}
	return err
}
