package operation

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestFlagsParseValidValuesAndRejectInvalidValues(t *testing.T) {
	var (
		queue, note, engine string
		count               int64
		amount, rate, size  *float64
		duration            time.Duration
		timestamp           time.Time
	)
	f := pflag.NewFlagSet("test", pflag.ContinueOnError)
	QueueFlag(f, &queue, "queue", "")
	TextFlag(f, &note, "note", "TEXT", "")
	ChoiceFlag(f, &engine, "engine", "", "client", "shovel")
	CountFlag(f, &count, "count", 1, 10, "")
	AmountFlag(f, &amount, "amount", "")
	RateFlag(f, &rate, "rate", "")
	SizeFlag(f, &size, "size", "")
	DurationFlag(f, &duration, "duration", "")
	TimeFlag(f, &timestamp, "time", "")
	assertEqual(t, "default engine", engine, "client")

	for _, c := range []struct {
		name, valid string
		invalid     []string
	}{
		{"queue", "orders", []string{"", strings.Repeat("q", maxQueueNameBytes+1)}},
		{"note", "", []string{strings.Repeat("x", maxTextBytes+1)}},
		{"engine", "SHOVEL", []string{"other"}},
		{"count", "10", []string{"0", "11", "1.5"}},
		{"amount", "2.5/s", []string{"-1", "1,000", "NaN", "Inf"}},
		{"rate", "Unlimited", []string{"0", "fast"}},
		{"size", "2KiB", []string{"large"}},
		{"duration", "90s", []string{"90", "-1s"}},
		{"time", "2027-01-31T03:00", []string{"soon", "d"}},
	} {
		for _, value := range c.invalid {
			if f.Set(c.name, value) == nil {
				t.Errorf("--%s accepted %.20q", c.name, value)
			}
		}
		assertEqual(t, "error of --"+c.name, f.Set(c.name, c.valid), nil)
	}
	assertEqual(t, "values", []any{queue, engine, count, *amount, *rate, *size, duration, timestamp.Format(time.RFC3339)},
		[]any{"orders", "shovel", int64(10), 2.5, 0.0, 2048.0, 90 * time.Second, "2027-01-31T03:00:00Z"})
}

func TestTimeFlagSubtractsDurationFromCurrentTime(t *testing.T) {
	var timestamp time.Time
	f := pflag.NewFlagSet("test", pflag.ContinueOnError)
	TimeFlag(f, &timestamp, "since", "")
	for value, expected := range map[string]time.Duration{"2h": 2 * time.Hour, "-2h": 2 * time.Hour, "7d": 168 * time.Hour} {
		assertEqual(t, "error", f.Set("since", value), nil)
		assertEqual(t, "age of "+value, time.Since(timestamp).Round(time.Hour), expected)
	}
}

func TestListValueSplitsAndAppendsNothingOnError(t *testing.T) {
	var items []string
	list := &ListValue{Target: &items, SplitsOnComma: true, ValidateItem: ValidateQueueName}
	assertEqual(t, "error", list.Set("A, b"), nil)
	assertEqual(t, "has error for an empty item", list.Append("c,") != nil, true)
	assertEqual(t, "items", items, []string{"a", "b"})
	assertEqual(t, "is repeatable", IsRepeatable(&pflag.Flag{Value: list}), true)
}
