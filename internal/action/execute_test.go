package action

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/jobcontrol"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/move"
)

func TestExecuteLogsFinalStatus(t *testing.T) {
	refusal := &RefusalError{GuardShortTTL, "violation"}
	for name, test := range map[string]struct {
		change         fakeChange
		expectedStatus string
		expectsUndo    bool
	}{
		"success":                 {fakeChange{movedCount: 10}, audit.Done, true},
		"nothing to move":         {fakeChange{}, audit.Done, false},
		"failure":                 {fakeChange{movedCount: 3, applyErr: errors.New("connection lost")}, audit.Stopped, true},
		"refusal before any move": {fakeChange{applyErr: refusal}, audit.Refused, false},
		"refusal after a move":    {fakeChange{movedCount: 1, applyErr: refusal}, audit.Stopped, true},
	} {
		t.Run(name, func(t *testing.T) {
			environment := newTestEnvironment(t)
			outcome, err := executeChange(t, environment, Options{Yes: true}, &test.change)
			_, isIncomplete := errors.AsType[*IncompleteError](err)
			if outcome == nil || outcome.Status != test.expectedStatus || (outcome.Undo != nil) != test.expectsUndo {
				t.Fatalf("outcome = %+v, error = %v", outcome, err)
			}
			if isIncomplete != (test.expectedStatus == audit.Stopped) {
				t.Errorf("error = %#v for status %s", err, outcome.Status)
			}
			events := readEvents(t, environment)
			if len(events) != 1 || events[0].Status != test.expectedStatus || events[0].Moved != test.change.movedCount {
				t.Errorf("events = %+v", events)
			}
		})
	}
}

func TestDryRunAppliesAndLogsNothing(t *testing.T) {
	environment, change := newTestEnvironment(t), &fakeChange{}
	outcome, err := executeChange(t, environment, Options{DryRun: true}, change)
	requireNoError(t, err)
	if outcome.Status != audit.DryRun || change.applyCount != 0 || len(readEvents(t, environment)) != 0 {
		t.Errorf("status = %s, applyCount = %d", outcome.Status, change.applyCount)
	}
}

func TestProtectionsRefuseAndLog(t *testing.T) {
	for name, test := range map[string]struct {
		context       config.Context
		options       Options
		expectedGuard string
	}{
		"read-only":           {config.Context{ReadOnly: true}, Options{Yes: true}, GuardReadOnly},
		"blank reason":        {config.Context{RequireReason: true}, Options{Yes: true, Reason: " "}, GuardReason},
		"reason":              {config.Context{RequireReason: true}, Options{Yes: true, Reason: "incident"}, ""},
		"no approver":         {config.Context{Protected: true}, Options{Yes: true}, GuardApproval},
		"approver":            {config.Context{Protected: true}, Options{Yes: true, ApprovedBy: "ben"}, ""},
		"actor as approver":   {config.Context{}, Options{Yes: true, ApprovedBy: " ANA "}, GuardApproval},
		"OS user as approver": {config.Context{}, Options{Yes: true, ApprovedBy: "ana-os"}, GuardApproval},
		"no terminal":         {config.Context{}, Options{}, GuardUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			environment, change := newTestEnvironment(t), &fakeChange{}
			environment.Context = test.context
			environment.Context.Name = "production"
			_, err := executeChange(t, environment, test.options, change)
			assertRefusedBy(t, err, test.expectedGuard)
			events := readEvents(t, environment)
			if len(events) != 1 || events[0].Guard != test.expectedGuard || (change.applyCount == 1) != (test.expectedGuard == "") {
				t.Errorf("events = %+v, applyCount = %d", events, change.applyCount)
			}
			job, ctx, _ := newTestJob(t, environment, test.options)
			assertRefusedBy(t, job.Authorize(ctx), test.expectedGuard)
		})
	}
}

func TestLockErrorsMapToGuards(t *testing.T) {
	for name, test := range map[string]struct {
		lock          fakeLock
		allow         []string
		expectedGuard string
	}{
		"held":                     {fakeLock{acquireErr: &lock.HeldError{Queue: testQueue}}, nil, GuardLocked},
		"no permission":            {fakeLock{acquireErr: lock.ErrNoPermission}, nil, GuardNoLock},
		"no permission overridden": {fakeLock{acquireErr: lock.ErrNoPermission}, []string{GuardNoLock}, ""},
		"queue not visible":        {fakeLock{acquireErr: lock.ErrDifferentCluster}, nil, GuardSameCluster},
	} {
		t.Run(name, func(t *testing.T) {
			job, ctx, sourceLock := newTestJob(t, newTestEnvironment(t), Options{Yes: true, Allow: test.allow})
			*sourceLock = test.lock
			_, err := job.Execute(ctx, &fakeChange{})
			assertRefusedBy(t, err, test.expectedGuard)

			job.locks.destinations["retry"] = &test.lock
			err = job.LockDestination(ctx, job.Client, "retry")
			assertRefusedBy(t, err, test.expectedGuard)
			if err != nil && !errors.As(err, &move.PermanentError{}) {
				t.Errorf("LockDestination error = %#v, expected a PermanentError", err)
			}
		})
	}
}

func TestDifferentClusterNameIsRefused(t *testing.T) {
	job, ctx, sourceLock := newTestJob(t, newTestEnvironment(t), Options{Yes: true})
	sourceLock.clusterName = "other"
	_, err := job.Execute(ctx, &fakeChange{})
	assertRefusedBy(t, err, GuardSameCluster)
}

func TestConfirmationReleasesLockAndReplans(t *testing.T) {
	environment, change := newTestEnvironment(t), &fakeChange{}
	environment.Context = config.Context{Name: "production", Protected: true}
	job, ctx, sourceLock := newTestJob(t, environment, Options{})
	environment.Operator.Confirm = func(_ context.Context, question Question) bool {
		if sourceLock.isHeld || question.IsAffirmative("yes") {
			t.Errorf("isHeld = %t, question = %+v", sourceLock.isHeld, question)
		}
		return question.IsAffirmative(testQueue)
	}
	_, err := job.Execute(ctx, change)
	requireNoError(t, err)
	if change.planCount != 2 || job.ConfirmedPlan == nil || len(job.Plan.To) != 1 || !sourceLock.isHeld {
		t.Errorf("planCount = %d, plan = %+v, isHeld = %t", change.planCount, job.Plan, sourceLock.isHeld)
	}
}

func TestDeclinedConfirmationAppliesNothing(t *testing.T) {
	environment, change := newTestEnvironment(t), &fakeChange{}
	environment.Operator.Confirm = func(_ context.Context, question Question) bool { return question.IsAffirmative("") }
	_, err := executeChange(t, environment, Options{}, change)
	assertRefusedBy(t, err, GuardUnconfirmed)
	if change.applyCount != 0 {
		t.Errorf("applyCount = %d, expected 0", change.applyCount)
	}
}

func TestTimeoutCancelsApply(t *testing.T) {
	change := &fakeChange{onApply: func(ctx context.Context) error {
		<-ctx.Done()
		return context.Cause(ctx)
	}}
	outcome, err := executeChange(t, newTestEnvironment(t), Options{Yes: true, Timeout: time.Millisecond}, change)
	if err == nil || outcome.Status != audit.Stopped {
		t.Errorf("outcome = %+v, error = %v", outcome, err)
	}
}

func TestPauseIsLoggedAsSeparateNote(t *testing.T) {
	environment := newTestEnvironment(t)
	job, _, _ := newTestJob(t, environment, Options{})
	job.logPauseChange(jobcontrol.Pause, "ben")
	events := readEvents(t, environment)
	if len(events) != 1 || events[0].Type != string(audit.Note) || events[0].ID == job.ID {
		t.Errorf("events = %+v", events)
	}
}

func TestSelectLowerRateTreatsZeroAsUnlimited(t *testing.T) {
	for _, test := range [][3]config.Rate{{0, 0, 0}, {0, 5, 5}, {5, 0, 5}, {9, 5, 5}} {
		if actual := selectLowerRate(test[0], test[1]); actual != test[2] {
			t.Errorf("selectLowerRate(%v, %v) = %v, expected %v", test[0], test[1], actual, test[2])
		}
	}
}
