package tui

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxTaskLogLines limits the memory and the rendering time of one task.
	maxTaskLogLines = 2000
	// unknownProgress is the progress ratio of a task whose total is unknown.
	unknownProgress = -1
)

// taskKind determines how the result of a task is displayed.
type taskKind int

const (
	// commandTask appends its printed result to its log.
	commandTask taskKind = iota
	// scanTask leaves its result to the view that started it.
	scanTask
)

// task is the state of an operation that was started from the TUI. It outlives the views that display it.
type task struct {
	kind         taskKind
	title, vhost string
	call         *operation.Call
	cancel       context.CancelCauseFunc
	// command is the shell command line of call. It is "" until the connection settings are resolved.
	command string

	logLines []string
	viewport viewport

	question    *action.Question // nil unless the operation is waiting for an answer
	answers     chan bool
	answerInput textinput.Model
	isApproved  bool

	job           *action.Job
	meter         *action.ProgressMeter
	progressRatio float64
	progressText  string

	isDone bool
	result operation.Result
	err    error
	// wasInterrupted is set if the user quit while the task was applying its plan.
	wasInterrupted bool

	// resultLines and exitOutput are written by the task's goroutine, because finishedEvent is lost if the event loop has ended.
	// Read them only after finishedEvent, or after the goroutine has returned.
	resultLines []string
	exitOutput  []string
}

// runOperation runs the task's call. It blocks, so it must not be called on the event loop.
func (t *task) runOperation(ctx context.Context, env *app.Env, send func(tea.Msg)) finishedEvent {
	result, err := t.runInVhost(ctx, env, send)
	t.storeOutput(result, err)
	return finishedEvent{result, err}
}

func (t *task) runInVhost(ctx context.Context, env *app.Env, send func(tea.Msg)) (operation.Result, error) {
	vhostEnv, err := env.WithVhost(ctx, t.vhost)
	if err != nil {
		return nil, err
	}
	environment, err := vhostEnv.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	send(taskMsg{t, commandEvent{t.call.FormatCommand(environment)}})
	return t.call.Run(ctx, vhostEnv)
}

// storeOutput prints result once, for both the task's log and the output after the TUI exits.
func (t *task) storeOutput(result operation.Result, err error) {
	if result != nil && t.kind == commandTask {
		var output strings.Builder
		result.Print(&output)
		// Print escapes its own values. Escaping again protects the terminal from an omission.
		t.resultLines = strings.Split(text.EscapeMultiline(strings.TrimRight(output.String(), "\n")), "\n")
	}
	if !t.call.IsAction {
		return
	}
	t.exitOutput = t.resultLines
	if result == nil && err != nil {
		t.exitOutput = []string{err.Error()}
	}
}

// newOperator returns callbacks that convert the operation's output and prompts to task messages.
func (t *task) newOperator(send func(tea.Msg)) action.Operator {
	sendEvent := func(event any) { send(taskMsg{t, event}) }
	return action.Operator{
		Notify: func(line string) { sendEvent(logLineEvent{line}) },
		// The plan is rendered before it is sent, because the operation may modify it afterwards.
		ShowPlan: func(plan *action.Plan) { sendEvent(planEvent{renderPlan(plan)}) },
		Confirm: func(ctx context.Context, question action.Question) bool {
			sendEvent(questionEvent{question})
			select {
			case isAccepted := <-t.answers:
				return isAccepted
			case <-ctx.Done():
				return false
			}
		},
		ShowProgress: func(job *action.Job) func() {
			sendEvent(progressStartedEvent{job, action.NewProgressMeter(job)})
			return func() { sendEvent(progressEndedEvent{}) }
		},
	}
}

// appendLog appends escaped lines to the log and scrolls to its end.
func (t *task) appendLog(lines ...string) {
	t.logLines = append(t.logLines, lines...)
	t.logLines = t.logLines[max(0, len(t.logLines)-maxTaskLogLines):]
	t.viewport.scrollToBottom()
}

// appendPlan appends a rendered plan. If it is the first output, its first line stays visible.
func (t *task) appendPlan(lines []string) {
	isFirstOutput := len(t.logLines) == 0
	t.appendLog(lines...)
	if isFirstOutput {
		t.viewport.scrollToTop()
	}
}

// appendResult appends the printed result and the error of a finished task.
func (t *task) appendResult() {
	if t.result != nil {
		t.appendLog("")
		t.appendLog(t.resultLines...)
	}
	if t.err != nil && t.err.Error() != "" {
		t.appendLog(errorStyle.Render(text.EscapeControlChars(strings.ReplaceAll(t.err.Error(), "\n", " "))))
	}
}

// isApplying reports whether the user has confirmed the plan and the task has not finished.
func (t *task) isApplying() bool { return t.isApproved && !t.isDone }

// hasApplyingJob reports whether the task has a job that is past its planning phase.
func (t *task) hasApplyingJob() bool { return t.job != nil && t.job.IsApplying() }

// requiresTypedAnswer reports whether the pending question must be answered with a name instead of "y".
func (t *task) requiresTypedAnswer() bool {
	return t.question != nil && t.question.RequiredAnswer != ""
}

func (t *task) requestStop() { t.cancel(errors.New("stopped from the TUI")) }

func (t *task) sendAnswer(isAccepted bool) {
	t.question = nil
	t.isApproved = t.isApproved || isAccepted
	t.answers <- isAccepted
}

func (t *task) updateProgress() {
	if t.meter != nil {
		t.progressRatio, t.progressText = t.meter.Read()
	}
}

func (t *task) formatStatus() string {
	outcome, hasOutcome := t.result.(*action.Outcome)
	switch {
	case t.question != nil:
		return "waiting for confirmation"
	case !t.isDone:
		return cmp.Or(t.progressText, "working…")
	case t.err != nil:
		return t.err.Error()
	case hasOutcome:
		return outcome.Summary
	}
	return "done"
}
