package diagnose_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/runbooks"
)

// adviceCase is a queue and a site for which advice is built.
type adviceCase struct {
	queue        diagnose.Queue
	snapshot     diagnose.Snapshot
	restrictions diagnose.Restrictions
	// refusedCommands must not be advised.
	refusedCommands []string
}

func (c adviceCase) buildAdvice(cause diagnose.Cause) []diagnose.Advice {
	if c.queue.Name == "" {
		c.queue.Name = "orders"
	}
	c.queue.Consumers = new(int64(2))
	verdict := &diagnose.Verdict{State: diagnose.Stalled, Cause: cause, InRate: new(30.0), OutRate: new(10.0)}
	diagnose.AddAdvice(verdict, &c.queue, &c.snapshot, diagnose.Options{Restrictions: func(string) diagnose.Restrictions { return c.restrictions }})
	return verdict.Advice
}

func TestAdviceOfEveryCauseIsValidAndAvoidsRefusedCommands(t *testing.T) {
	for name, test := range map[string]adviceCase{
		"unrestricted":       {},
		"name like a flag":   {queue: diagnose.Queue{Name: "--a b'c", DeadLettersTo: []string{"-dlq"}}},
		"exclusive":          {queue: diagnose.Queue{Exclusive: true}, refusedCommands: []string{"kick", "scale", "forward", "replay", "peek", "inspect"}},
		"stream":             {queue: diagnose.Queue{Type: "stream"}, refusedCommands: []string{"forward", "replay", "peek", "inspect"}},
		"single active":      {queue: diagnose.Queue{Type: "quorum", SingleActive: true}, refusedCommands: []string{"scale", "forward", "peek"}},
		"collector disabled": {snapshot: diagnose.Snapshot{IsCollectorDisabled: true}, refusedCommands: []string{"kick", "scale", "prefetch"}},
		"alarm":              {snapshot: diagnose.Snapshot{Alarms: []string{"memory alarm"}}, refusedCommands: []string{"forward", "replay"}},
		"budget":             {restrictions: diagnose.Restrictions{Budget: 10}, refusedCommands: []string{"scale"}},
		"no drivers": {restrictions: diagnose.Restrictions{LacksScaleCommand: true, LacksPrefetchCommand: true},
			refusedCommands: []string{"scale", "prefetch"}},
		"read-only": {restrictions: diagnose.Restrictions{IsReadOnly: true},
			refusedCommands: []string{"kick", "scale", "prefetch", "forward", "replay", "runbook run"}},
	} {
		for _, cause := range diagnose.Causes {
			steps := test.buildAdvice(cause)
			if len(steps) == 0 {
				t.Errorf("%s, %s: no advice", name, cause)
			}
			for _, step := range steps {
				call, err := commands.ParseCall(step.Argv, runbooks.ListOperations()...)
				if err == nil {
					err = call.Validate()
				}
				if err == nil && call.Name() == "runbook run" {
					_, err = runbooks.Load(call.Values("runbook")[0])
				}
				if err != nil || step.Why == "" || slices.Contains(test.refusedCommands, call.Name()) {
					t.Errorf("%s, %s: advice %+v is invalid or would be refused (error: %v)", name, cause, step, err)
				}
			}
		}
	}
}

func TestAdviceNamesPrerequisite(t *testing.T) {
	noDrivers := diagnose.Restrictions{LacksScaleCommand: true, LacksPrefetchCommand: true}
	packageUser := diagnose.Queue{ConsumerDetails: []diagnose.Consumer{{Prefetch: 1, UsesPackage: true}}}
	for _, test := range []struct {
		adviceCase
		cause                          diagnose.Cause
		expectedCommand, expectedToken string
	}{
		{adviceCase{restrictions: noDrivers}, diagnose.TooFewConsumers, "wait", "scale_command"},
		{adviceCase{restrictions: noDrivers}, diagnose.PrefetchTooLow, "wait", "prefetch_command"},
		{adviceCase{restrictions: noDrivers, queue: packageUser}, diagnose.PrefetchTooLow, "prefetch", ""},
		{adviceCase{restrictions: diagnose.Restrictions{IsReadOnly: true}}, diagnose.HungConsumers, "wait", "--context"},
		{adviceCase{restrictions: diagnose.Restrictions{RequiresReason: true}}, diagnose.HungConsumers, "kick", "--reason"},
		{adviceCase{}, diagnose.HotShard, "wait", "orders.shard-3"},
		{adviceCase{}, diagnose.ConsumerTimeout, "wait", "consumer_timeout"},
		{adviceCase{queue: diagnose.Queue{Ready: new(int64(0))}}, diagnose.RetryInflation, "wait", "peek"},
		{adviceCase{queue: diagnose.Queue{Ready: new(int64(9))}}, diagnose.RetryInflation, "peek", ""},
	} {
		step := test.buildAdvice(test.cause)[0]
		if step.Argv[0] != test.expectedCommand || !strings.Contains(step.Why, test.expectedToken) {
			t.Errorf("%s: advice %+v, expected command %s and token %q", test.cause, step, test.expectedCommand, test.expectedToken)
		}
	}
}
