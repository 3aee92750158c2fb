package operation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/expression"
)

// fakeRequest has one flag of each common kind. Its Run calls runFunc, if that is set.
type fakeRequest struct {
	ActionFlags
	queue, url   string
	destinations []string
	limit        int64
	where        *expression.Program
	runFunc      func(context.Context) error
}

func (r *fakeRequest) Bind(f *pflag.FlagSet) {
	QueueFlag(f, &r.queue, "queue", "")
	ListFlag(f, &r.destinations, "to-queue", QueueKind, "")
	TextFlag(f, &r.url, "to-url", "URL", "")
	LimitFlag(f, &r.limit, "")
	ExpressionFlag(f, &r.where, "where", expression.CompileCondition, nil, "")
	r.ActionFlags.Bind(f)
}

func (r *fakeRequest) ValidateFlags() error {
	if slices.Contains(r.destinations, r.queue) {
		return errors.New("the destination is the source")
	}
	return nil
}

func (r *fakeRequest) Run(ctx context.Context, _ *Invocation) (Result, error) {
	if r.runFunc != nil {
		return nil, r.runFunc(ctx)
	}
	return NewMessageResult("%s", r.queue), nil
}

var fakeOperations = []*Operation{
	{Use: "queue QUEUE", New: func() Request { return &fakeRequest{} }},
	{Use: "queue move QUEUE [TO_QUEUE...]", New: func() Request { return &fakeRequest{} }},
}

func parseFakeCall(t *testing.T, line string) (*Call, *fakeRequest) {
	t.Helper()
	call, err := ParseCall(fakeOperations, strings.Fields(line))
	if err != nil {
		t.Fatal(err)
	}
	return call, call.request.(*fakeRequest)
}

func assertEqual[T any](t *testing.T, name string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

func newOfflineEnv() *app.Env { return app.NewEnv(app.ConnectionFlags{IgnoreUserConfig: true}) }

func TestParseCallSelectsLongestNameAndSetsArguments(t *testing.T) {
	call, request := parseFakeCall(t, "queue move orders a b --limit 5")
	assertEqual(t, "name", call.Name(), "queue move")
	assertEqual(t, "arguments", call.ListArguments(), []Argument{{"queue", false, false}, {"to-queue", true, true}})
	assertEqual(t, "queue", request.queue, "orders")
	assertEqual(t, "destinations", request.destinations, []string{"a", "b"})
	assertEqual(t, "limit", request.limit, 5)
}

func TestParseCallReturnsUsageErrors(t *testing.T) {
	for _, line := range []string{"", "exchange", "queue a b", "queue a --force", "queue a --limit 0", "queue a --allow locked"} {
		_, err := ParseCall(fakeOperations, strings.Fields(line))
		assertEqual(t, "exit code of "+line, ExitCode(err), ExitUsage)
	}
}

func TestSetRejectsUnknownKeyAndInvalidValue(t *testing.T) {
	call, _ := parseFakeCall(t, "queue orders")
	assertEqual(t, "exit code for an unknown key", ExitCode(call.Set("limt", "1")), ExitUsage)
	assertEqual(t, "exit code for an invalid value", ExitCode(call.Set("limit", "x")), ExitUsage)
	assertEqual(t, "values of limit", call.Values("limit"), nil)
}

func TestArgvRoundTripsQueueNameThatStartsWithDashes(t *testing.T) {
	call, _ := parseFakeCall(t, "queue move --limit 5 --yes -- --dry-run a")
	parsed, request := parseFakeCall(t, strings.Join(call.BuildArgv(), " "))
	assertEqual(t, "argv", parsed.BuildArgv(), call.BuildArgv())
	assertEqual(t, "queue", request.queue, "--dry-run")
	assertEqual(t, "dry-run and yes", []bool{request.DryRun, request.Yes}, []bool{false, true})
}

func TestFormatLineOmitsPasswordsAndExecutionFlags(t *testing.T) {
	call, _ := parseFakeCall(t, "queue orders --to-url amqp://user:hunter2@localhost --yes --reason test")
	assertEqual(t, "line", call.FormatLine(), "queue orders --to-url amqp://user@localhost")
}

func TestRunValidatesBeforeExecuting(t *testing.T) {
	for line, expected := range map[string]int{
		"queue move a b":                ExitOK,
		"queue move":                    ExitUsage,
		"queue move a a":                ExitUsage,
		"queue a --save-plan plan.json": ExitUsage,
		"queue a --where true":          ExitOK,
	} {
		call, _ := parseFakeCall(t, line)
		result, err := call.Run(t.Context(), newOfflineEnv())
		assertEqual(t, "exit code of "+line, ExitCode(err), expected)
		assertEqual(t, "has result of "+line, result != nil, expected == ExitOK)
	}
}

func TestRunAfterCancellationConvertsOnlyGenericErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for expected, runErr := range map[int]error{ExitOK: nil, ExitIncomplete: io.EOF, ExitRefused: &action.RefusalError{}} {
		call, request := parseFakeCall(t, "queue orders")
		request.runFunc = func(context.Context) error { return runErr }
		_, err := call.Run(ctx, newOfflineEnv())
		assertEqual(t, "exit code", ExitCode(err), expected)
	}
}

func TestExitCodeFollowsErrorType(t *testing.T) {
	for expected, err := range []error{
		0: nil,
		1: io.EOF,
		2: app.NewUsageError("invalid"),
		3: CheckFailedError(""),
		4: fmt.Errorf("step 1: %w", &action.RefusalError{}),
		5: &action.IncompleteError{Err: &action.RefusalError{}},
	} {
		assertEqual(t, "exit code", ExitCode(err), expected)
	}
}
