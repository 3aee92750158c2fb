package operation

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// maxClockSkew is how far in the future a time may be and still mean now.
const maxClockSkew = 5 * time.Second

// The reasons for which ParsePastTime rejects a time.
var (
	errInvalidTime   = errors.New("expected a duration before now, such as 3h; a local time, such as 03:10 or '2027-01-31 03:10'; or RFC 3339")
	errAmbiguousTime = errors.New("the time is ambiguous")
	errFutureTime    = errors.New("the time is in the future")
)

var (
	clockLayouts = []string{"15:04", "15:04:05", "3pm", "3:04pm", "3:04:05pm"}
	// localTimePattern captures an optional day and the time of day, in lower case.
	localTimePattern = regexp.MustCompile(`^(?:(today|yesterday|\d{4}-\d\d-\d\d)(?:t| at | ))?(\d[\d:.]* ?(?:am|pm)?)$`)
	// ambiguousTimePattern matches a bare number, a date whose day and month can be swapped, and a time zone abbreviation.
	ambiguousTimePattern = regexp.MustCompile(`^\d+$|^\d\d?[/.-]\d\d?([/.-]\d+)?( |$)|:\d\d ?[a-z]{3,4}$`)
	datePattern          = regexp.MustCompile(`^(today|yesterday|\d{4}-\d\d-\d\d)$`)
)

// PastTimeFlag defines a flag that takes what ParsePastTime accepts, in the local time zone.
func PastTimeFlag(f *pflag.FlagSet, target *time.Time, name, help string) {
	f.Var(&ScalarValue{TypeName: "WHEN", Parse: func(s string) (err error) {
		*target, err = ParsePastTime(s, time.Now())
		return err
	}}, name, help)
}

// ParsePastTime parses RFC 3339, a duration before now, or a time in the location of now. A time of day alone is its latest occurrence.
func ParsePastTime(s string, now time.Time) (time.Time, error) {
	parsed, err := parseTime(strings.ToLower(strings.Join(strings.Fields(s), " ")), now)
	switch {
	case err != nil:
		return time.Time{}, err
	case parsed.Sub(now) > maxClockSkew:
		return time.Time{}, fmt.Errorf("%w: it is now %s; check the date and the time zone", errFutureTime, now.Format(time.RFC3339))
	case parsed.Unix() <= 0:
		return time.Time{}, errInvalidTime
	}
	return parsed, nil
}

func parseTime(s string, now time.Time) (time.Time, error) {
	if s == "now" {
		return now, nil
	}
	age, err := parseDurationOrDays(strings.TrimSuffix(s, " ago"))
	if err == nil && strings.HasPrefix(s, "+") {
		return now.Add(age), nil
	}
	if err == nil {
		return now.Add(-age.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04Z07:00"} {
		parsed, err := time.Parse(layout, strings.ToUpper(s))
		if err == nil {
			return parsed, nil
		}
	}
	local, isUTC := strings.CutSuffix(s, " utc")
	if isUTC {
		now = now.UTC()
	}
	if ambiguousTimePattern.MatchString(local) {
		return time.Time{}, fmt.Errorf("%w; write a duration with its unit, such as 3h, or a time such as '2027-01-31 03:10' or 2027-01-31T03:10+01:00",
			errAmbiguousTime)
	}
	if datePattern.MatchString(local) {
		local += " 00:00"
	}
	match := localTimePattern.FindStringSubmatch(local)
	if match == nil {
		return time.Time{}, errInvalidTime
	}
	return parseLocalTime(match[1], strings.ReplaceAll(match[2], " ", ""), now)
}

func parseLocalTime(day, clock string, now time.Time) (time.Time, error) {
	// wallNow and wallTime hold local clock readings as UTC, so that their arithmetic is independent of daylight saving time.
	_, offset := now.Zone()
	wallNow := now.UTC().Add(time.Duration(offset) * time.Second)
	date := day
	switch day {
	case "", "today":
		date = wallNow.Format(time.DateOnly)
	case "yesterday":
		date = wallNow.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	for _, layout := range clockLayouts {
		wallTime, err := time.Parse(time.DateOnly+" "+layout, date+" "+clock)
		if err != nil {
			continue
		}
		if day == "" && wallTime.After(wallNow) {
			wallTime = wallTime.AddDate(0, 0, -1)
		}
		return resolveWallTime(wallTime, now.Location())
	}
	return time.Time{}, errInvalidTime
}

// resolveWallTime returns the instant at which the clocks of location showed wallTime. A change of offset can skip or repeat a reading.
func resolveWallTime(wallTime time.Time, location *time.Location) (time.Time, error) {
	var instants []time.Time
	for _, dayOffset := range []int{-1, 1} {
		_, offset := wallTime.AddDate(0, 0, dayOffset).In(location).Zone()
		instant := wallTime.Add(-time.Duration(offset) * time.Second).In(location)
		_, actualOffset := instant.Zone()
		if actualOffset == offset && !slices.ContainsFunc(instants, instant.Equal) {
			instants = append(instants, instant)
		}
	}
	switch len(instants) {
	case 0:
		return time.Time{}, fmt.Errorf("%w: the clocks skipped it for daylight saving time; add the offset, as in 2027-01-31T03:10+01:00", errAmbiguousTime)
	case 1:
		return instants[0], nil
	}
	return time.Time{}, fmt.Errorf("%w: daylight saving time ended, so it occurred twice; write %s or %s",
		errAmbiguousTime, instants[0].Format(time.RFC3339), instants[1].Format(time.RFC3339))
}
