package messages

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/operation"
)

func TestCheckValidatesFlagCombinations(t *testing.T) {
	for _, test := range []struct {
		command *operation.Operation
		flags   string
		isValid bool
	}{
		{ForwardOperation, "--to a", true},
		{ForwardOperation, "--park --follow --for 1m", true},
		{ForwardOperation, "--to a --to b --key message_id", true},
		{ForwardOperation, "--to a --to-url amqp://127.0.0.1 --to-api http://127.0.0.1", true},
		{ForwardOperation, "", false},
		{ForwardOperation, "--to a --park", false},
		{ForwardOperation, "--to a --to b", false},
		{ForwardOperation, "--to a --to b --to a --key message_id", false},
		{ForwardOperation, "--park --key message_id", false},
		{ForwardOperation, "--to a --follow", false},
		{ForwardOperation, "--to a --for 1m", false},
		{ForwardOperation, "--to a --to-url amqp://127.0.0.1 --to-context standby", false},
		{ForwardOperation, "--to a --to-api http://127.0.0.1", false},
		{ForwardOperation, "--park --to-context standby", false},
		{ArchiveOperation, "--file out.jsonl", true},
		{ArchiveOperation, "--remove", false},
		{RestoreOperation, "--to a", true},
		{RestoreOperation, "", false},
	} {
		options, flags := test.command.New(), pflag.NewFlagSet("", pflag.ContinueOnError)
		options.Bind(flags)
		if err := flags.Parse(strings.Fields(test.flags)); err != nil {
			t.Fatal(err)
		}
		if err := options.(interface{ ValidateFlags() error }).ValidateFlags(); (err == nil) != test.isValid {
			t.Errorf("%s %s: Check returned %v", test.command.Name(), test.flags, err)
		}
	}
}

func TestEffectiveLimitIsLowerOfFlagAndSavedPlan(t *testing.T) {
	for _, test := range []struct {
		limit      int64
		savedCount *int64
		expected   int64
	}{{0, nil, 0}, {5, nil, 5}, {0, new(int64(7)), 7}, {5, new(int64(7)), 5}, {9, new(int64(7)), 7}} {
		var options MoveAction
		options.limit, options.SavedPlan = test.limit, &action.Plan{Messages: test.savedCount}
		if actual := options.effectiveLimit(); actual != test.expected {
			t.Errorf("--limit %d: %d, expected %d", test.limit, actual, test.expected)
		}
	}
}
