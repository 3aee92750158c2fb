package operation

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

// ExpressionKind is the Type of a flag that holds an expression.
const ExpressionKind = "EXPR"

// EditKind is the Type of a repeatable flag that holds a path and an expression. A value may contain commas.
const EditKind = "PATH=EXPR"

// QueueKind is the Type of a flag or an argument that names a queue.
const QueueKind = "QUEUE"

const (
	// maxQueueNameBytes is the limit of an AMQP short string.
	maxQueueNameBytes = 255
	// maxTextBytes bounds the text that a flag adds to plans and audit records.
	maxTextBytes = 64 << 10
	// maxAmount rejects infinity, and numbers near the limit of exact integers in a float64.
	maxAmount = 1e15
	// minRate is the lowest rate, in messages per second. It excludes 0, which stands for unlimited.
	minRate = 0.001
)

// ValidateQueueName returns an error if name is empty or too long for AMQP.
func ValidateQueueName(name string) error {
	if name == "" || len(name) > maxQueueNameBytes {
		return fmt.Errorf("a queue name must have 1 to %d bytes", maxQueueNameBytes)
	}
	return nil
}

// QueueFlag defines a flag that takes a queue name.
func QueueFlag(f *pflag.FlagSet, target *string, name, help string) {
	f.Var(&ScalarValue{TypeName: QueueKind, Parse: func(s string) error {
		*target = s
		return ValidateQueueName(s)
	}}, name, help)
}

// TextFlag defines a flag that takes text of up to maxTextBytes. The help shows placeholder as its value.
func TextFlag(f *pflag.FlagSet, target *string, name, placeholder, help string) {
	f.Var(&ScalarValue{TypeName: placeholder, text: *target, Parse: func(s string) error {
		*target = s
		if len(s) > maxTextBytes {
			return fmt.Errorf("the value is longer than the limit of %s; shorten it", text.FormatBytes(maxTextBytes))
		}
		return nil
	}}, name, help)
}

// ListFlag defines a repeatable flag that takes any text.
func ListFlag(f *pflag.FlagSet, target *[]string, name, placeholder, help string) {
	f.Var(&ListValue{TypeName: placeholder, Target: target, ValidateItem: func(string) error { return nil }}, name, help)
}

// ChoiceFlag defines a flag that takes one of choices, in any letter case. The first choice is the default.
func ChoiceFlag(f *pflag.FlagSet, target *string, name, help string, choices ...string) {
	*target = choices[0]
	f.Var(&ScalarValue{TypeName: strings.Join(choices, "|"), text: *target, Parse: func(s string) error {
		*target = strings.ToLower(s)
		if !slices.Contains(choices, *target) {
			return fmt.Errorf("choose one of %s", strings.Join(choices, ", "))
		}
		return nil
	}}, name, help)
}

// CountFlag defines a flag that takes an integer from minimum to maximum, inclusive.
func CountFlag(f *pflag.FlagSet, target *int64, name string, minimum, maximum int64, help string) {
	value := &ScalarValue{TypeName: "N", Parse: func(s string) error {
		count, err := strconv.ParseInt(s, 10, 64)
		*target = count
		switch {
		case err == nil && count >= minimum && count <= maximum:
			return nil
		case maximum == math.MaxInt64:
			return fmt.Errorf("expected an integer, %d or more", minimum)
		}
		return fmt.Errorf("expected an integer from %d to %d", minimum, maximum)
	}}
	if *target != 0 {
		value.text = strconv.FormatInt(*target, 10)
	}
	f.Var(value, name, help)
}

// LimitFlag defines --limit, which takes a positive integer.
func LimitFlag(f *pflag.FlagSet, target *int64, help string) {
	CountFlag(f, target, "limit", 1, math.MaxInt64, help)
}

func parseAmount(s string) (amount float64, isValid bool) {
	amount, err := strconv.ParseFloat(strings.TrimSuffix(s, "/s"), 64)
	return amount, err == nil && amount >= 0 && amount < maxAmount
}

// AmountFlag defines a flag that takes a non-negative number. *target stays nil if the flag is not set.
func AmountFlag(f *pflag.FlagSet, target **float64, name, help string) {
	f.Var(&ScalarValue{TypeName: "N", Parse: func(s string) error {
		amount, isValid := parseAmount(s)
		*target = &amount
		if !isValid {
			return errors.New("expected a number, 0 or more, with no separators")
		}
		return nil
	}}, name, help)
}

// RateFlag defines a flag that takes messages per second. *target stays nil if the flag is not set, and points to 0 for "unlimited".
func RateFlag(f *pflag.FlagSet, target **float64, name, help string) {
	f.Var(&ScalarValue{TypeName: "N", Parse: func(s string) error {
		rate, isValid := parseAmount(s)
		*target = &rate
		if !strings.EqualFold(s, "unlimited") && (!isValid || rate < minRate) {
			return fmt.Errorf(`expected messages per second, %v or more, or "unlimited"`, minRate)
		}
		return nil
	}}, name, help)
}

// SizeFlag defines a flag that takes a size with an optional unit, and stores it in bytes. *target stays nil if the flag is not set.
func SizeFlag(f *pflag.FlagSet, target **float64, name, help string) {
	f.Var(&ScalarValue{TypeName: "SIZE", Parse: func(s string) error {
		size, err := humanize.ParseBytes(s)
		*target = new(float64(size))
		if err != nil {
			return errors.New("expected a size, such as 2KiB")
		}
		return nil
	}}, name, help)
}

// DurationFlag defines a flag that takes a non-negative duration.
func DurationFlag(f *pflag.FlagSet, target *time.Duration, name, help string) {
	value := &ScalarValue{TypeName: "TIME", Parse: func(s string) error {
		duration, err := time.ParseDuration(s)
		*target = duration
		if err != nil || duration < 0 {
			return errors.New("expected a duration with a unit, such as 30s, 10m or 1h")
		}
		return nil
	}}
	if *target != 0 {
		value.text = text.FormatDuration(*target)
	}
	f.Var(value, name, help)
}

// TimeFlag defines a flag that takes a timestamp, by default in UTC, or a duration before the current time.
func TimeFlag(f *pflag.FlagSet, target *time.Time, name, help string) {
	f.Var(&ScalarValue{TypeName: "WHEN", Parse: func(s string) error {
		age, err := parseDurationOrDays(s)
		if err == nil {
			*target = time.Now().Add(-age.Abs())
			return nil
		}
		timestamp, isValid := expression.ParseTime(s, time.UTC)
		*target = timestamp
		if !isValid {
			return errors.New("expected a duration before now, such as 2h or 7d, or a time in UTC, such as 2027-01-31T03:00")
		}
		return nil
	}}, name, help)
}

// parseDurationOrDays is time.ParseDuration that also accepts an integer number of days, such as 7d.
func parseDurationOrDays(s string) (time.Duration, error) {
	number, hasDaySuffix := strings.CutSuffix(s, "d")
	days, err := strconv.Atoi(number)
	if hasDaySuffix && err == nil {
		s = fmt.Sprint(24*days, "h")
	}
	return time.ParseDuration(s)
}

// ExpressionFlag defines a flag that takes an expression over the variables in names, and stores the compiled program.
func ExpressionFlag(f *pflag.FlagSet, target **expression.Program, name string,
	compile func(string, expression.VariableTypes) (*expression.Program, error), names expression.VariableTypes, help string,
) {
	parse := func(s string) (err error) {
		*target, err = compile(s, names)
		return err
	}
	f.Var(&expressionValue{ScalarValue{TypeName: ExpressionKind, Parse: parse}, target}, name, help)
}
