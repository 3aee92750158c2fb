package action

import (
	"context"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/text"
)

// Environment is the cluster, configuration and user with which actions run.
type Environment struct {
	Client            *broker.Client
	Context           config.Context
	Config            *config.Config
	Log               *audit.Log
	Identity          audit.Identity
	Operator          Operator
	ClassifierOptions diagnose.Options
}

// Notify sends line to the operator, if there is one.
func (e *Environment) Notify(line string) {
	if e.Operator.Notify != nil {
		e.Operator.Notify(line)
	}
}

// Operator is the callbacks of a front end. Any field may be nil.
type Operator struct {
	Notify   func(line string)
	ShowPlan func(*Plan)
	// Confirm prompts the user; the default answer is no. It is nil if the session is not interactive.
	Confirm func(context.Context, Question) bool
	// ShowProgress displays a job's progress until stop is called.
	ShowProgress func(*Job) (stop func())
}

// Question is a confirmation prompt.
type Question struct {
	Text string
	// Word, if set, is the input that confirms, in place of "yes".
	RequiredAnswer string
}

// IsAffirmative reports whether answer confirms the question.
func (q Question) IsAffirmative(answer string) bool {
	if q.RequiredAnswer != "" {
		return answer == q.RequiredAnswer || strings.TrimSpace(answer) == text.EscapeControlChars(q.RequiredAnswer)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
