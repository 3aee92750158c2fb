package tui

import (
	"cmp"
	"errors"
	"slices"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// minMoveRate, in messages per second, is the lowest rate that the "-" key sets.
	minMoveRate = 0.5
	// taskChartRange is short, so that the effect of a running action is visible.
	taskChartRange = 2 * time.Minute

	// Sizes in terminal cells.
	maxTaskChartHeight  = 30
	maxTaskLogWidth     = 140
	maxProgressBarWidth = 40
)

// taskView displays a task: its plan, confirmation prompt, progress and result.
type taskView struct {
	viewContext
	task *task
}

func (v *taskView) isModal() bool { return v.task.question != nil }

func (v *taskView) handleTextInput(msg tea.KeyMsg) bool {
	if !v.task.requiresTypedAnswer() || isNavigationKey(msg) || matchesAnyBinding(v.commandBindings(), msg) {
		return false
	}
	v.task.answerInput, _ = v.task.answerInput.Update(msg)
	return true
}

func (v *taskView) keyBindings() []binding {
	return append(v.controlBindings(), v.commandBindings()...)
}

// commandBindings returns the bindings that edit and copy the task's command.
func (v *taskView) commandBindings() []binding {
	t := v.task
	editKeys, copyKeys := "e ctrl+o", "C ctrl+y"
	if t.requiresTypedAnswer() {
		editKeys, copyKeys = "ctrl+o", "ctrl+y"
	}
	var bindings []binding
	isAwaitingApproval := t.question != nil && !t.isApproved
	if t.call.IsAction && (isAwaitingApproval || t.err != nil) {
		bindings = append(bindings, binding{keys: editKeys, help: "edit flags: change the flags and plan again", isAction: true, handler: v.editFlags})
	}
	if t.command != "" {
		bindings = append(bindings, binding{keys: copyKeys, help: "copy: copy the command to the clipboard", handler: func() { v.copyCommand(t.command) }})
	}
	return bindings
}

// editFlags declines a pending plan, which releases its lock, and replaces the view with a form that has the call's flags.
func (v *taskView) editFlags() {
	if v.task.question != nil {
		v.task.sendAnswer(false)
	}
	v.popView()
	v.openCallForm(v.task.vhost, v.task.call)
}

// controlBindings returns the bindings that scroll, answer, pace and stop the task.
func (v *taskView) controlBindings() []binding {
	t := v.task
	bindings := t.viewport.scrollBindings()
	refusal, isRefused := errors.AsType[*action.RefusalError](t.err)
	switch {
	case t.question != nil:
		return append(bindings, v.answerBindings()...)
	case isRefused && action.ValidateOverridableGuard(refusal.Guard) == nil:
		return append(bindings, binding{keys: "A", help: "plan again, allowing " + refusal.Guard, isAction: true,
			handler: func() { v.retryWithOverride(refusal.Guard) }})
	case t.isDone:
		return bindings
	case t.hasApplyingJob() && t.job.Plan.Pace != "":
		bindings = append(bindings, v.rateBindings()...)
	}
	if t.isApproved {
		return append(bindings, binding{keys: "s", help: "stop: stop the job gracefully", handler: t.requestStop})
	}
	return append(bindings, binding{keys: "esc", help: "cancel", handler: func() {
		t.requestStop()
		v.popView()
	}})
}

func (v *taskView) answerBindings() []binding {
	t := v.task
	decline := func() { v.answerQuestion(false) }
	if t.requiresTypedAnswer() {
		return []binding{
			{keys: "enter", help: "continue if the name matches", handler: func() { v.answerQuestion(t.question.IsAffirmative(t.answerInput.Value())) }},
			{keys: "esc", help: "no", handler: decline},
		}
	}
	return []binding{
		{keys: "y", help: "yes, continue", handler: func() { v.answerQuestion(true) }},
		{keys: "n enter esc q", help: "no", handler: decline},
	}
}

// answerQuestion answers the pending question. It closes the view if the user has not accepted any question of this task.
func (v *taskView) answerQuestion(isAccepted bool) {
	v.task.sendAnswer(isAccepted)
	if !v.task.isApproved {
		v.popView()
	}
}

func (v *taskView) rateBindings() []binding {
	control, meter := v.task.job.Control, v.task.meter
	progress := control.Progress()
	scaleRate := func(factor float64) {
		// A move with no rate limit can only be slowed down, relative to its measured rate.
		if progress.Pace > 0 || factor < 1 && meter.Rate > 0 {
			control.SetRate(max(factor*cmp.Or(progress.Pace, meter.Rate), minMoveRate))
		}
	}
	pauseHelp := "pause"
	if progress.Paused {
		pauseHelp = "resume"
	}
	return []binding{
		{keys: "p space", help: pauseHelp, handler: func() { control.Pause(!progress.Paused) }},
		{keys: "-", help: "slower: halve the rate", handler: func() { scaleRate(0.5) }},
		{keys: "+ =", help: "faster: double the rate", handler: func() { scaleRate(2) }},
	}
}

// retryWithOverride replaces the view with a new run of the same call that has --allow guard.
func (v *taskView) retryWithOverride(guard string) {
	call, err := copyCall(v.task.call, v.task.call.Values)
	if err == nil {
		err = call.Set("allow", guard)
	}
	if err != nil {
		v.showNotice(err.Error())
		return
	}
	v.popView()
	v.runCall(v.task.vhost, call)
}

func (v *taskView) render(width, height int) []string {
	t := v.task
	title, status := []string{renderTitle(t.title, width)}, v.renderStatus(width)
	logLines := indentLines(wrapStyledLines(t.logLines, min(width, maxTaskLogWidth)-1))
	availableHeight := height - len(title) - len(status)
	key := buildQueueKey(t.vhost, t.call)
	chartHeight := availableHeight - len(logLines) - 2
	if t.isApplying() && t.question == nil {
		// After confirmation, the chart has priority over the plan.
		chartHeight = max(chartHeight, availableHeight*3/5)
	}
	chartHeight = min(chartHeight, maxTaskChartHeight)
	if v.state.queues[key].Queue == nil || chartHeight < minChartHeight {
		return slices.Concat(title, t.viewport.renderLines(logLines, min(availableHeight, len(logLines)+1)), status)
	}
	visibleLog := t.viewport.renderLines(logLines, min(availableHeight-chartHeight-1, len(logLines)+1))
	return slices.Concat(title, visibleLog, status, []string{""}, v.state.buildChart(key, taskChartRange).render(width, chartHeight))
}

// renderStatus returns the prompt or the progress lines that follow the log.
func (v *taskView) renderStatus(width int) []string {
	t := v.task
	status := " " + text.EscapeControlChars(t.formatStatus())
	switch {
	case t.requiresTypedAnswer():
		return append(wrapText(" ", t.question.Text, width, boldStyle), " "+keyStyle.Render("> ")+t.answerInput.View())
	case t.question != nil:
		return wrapText(" ", t.question.Text+" [y/N]", width, boldStyle)
	case t.hasApplyingJob():
		if t.progressRatio >= 0 {
			status = " " + renderBar(t.progressRatio, min(maxProgressBarWidth, width/4)) + status
		}
		if rateLimit := t.job.Control.Progress().Pace; rateLimit > 0 {
			return []string{status, faintStyle.Render(" rate limit " + text.FormatRate(rateLimit))}
		}
		return []string{status}
	case !t.isDone:
		return []string{faintStyle.Render(status)}
	}
	return nil
}
