package tui

import (
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
)

func TestEditFlagsOpensFormWithFlagsOfPlan(t *testing.T) {
	argv := []string{"forward", "orders", "--to", "a, b", "--limit", "5", "--allow", "short-ttl"}
	for name, test := range map[string]struct {
		question *action.Question
		err      error
		key      string
	}{
		"pending plan": {question: &action.Question{}, key: "e"},
		"typed answer": {question: &action.Question{RequiredAnswer: "orders"}, key: "ctrl+o"},
		"refused plan": {err: &action.RefusalError{Guard: action.GuardFullDestination}, key: "e"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
			plan := &task{call: mustParseCall(t, argv...), question: test.question, err: test.err, isDone: test.err != nil, answers: make(chan bool, 1)}
			plan.answerInput = newTextInput("")
			m.openTask(plan)
			m.pressKeys(t, test.key+" tab tab 20")
			assertFormArgv(t, m, append(argv, "--rate", "20")...)
			if test.question != nil && (len(plan.answers) == 0 || <-plan.answers) {
				t.Error("the pending plan was not declined")
			}
		})
	}
}

func TestFormKeepsCommasInMultiFieldFlag(t *testing.T) {
	m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
	m.viewContext().openCallForm("/", mustParseCall(t, "kick", "orders", "--connection", "a,b", "--connection", "c"))
	m.pressKeys(t, ",x ctrl+n d,e")
	assertFormArgv(t, m, "kick", "orders", "--connection", "a,b,x", "--connection", "d,e", "--connection", "c")
}
