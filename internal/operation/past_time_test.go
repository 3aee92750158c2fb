package operation

import (
	"errors"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestParsePastTime(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, time.November, 3, 9, 30, 0, 0, berlin)
	for input, expected := range map[string]string{
		"3h": "2026-11-03T05:30:00Z", "2d ago": "2026-11-01T08:30:00Z", "03:10": "2026-11-03T02:10:00Z", "23:50": "2026-11-02T22:50:00Z",
		"3:10 AM": "2026-11-03T02:10:00Z", "3:10pm": "2026-11-02T14:10:00Z", "yesterday 9pm": "2026-11-02T20:00:00Z", "03:10 UTC": "2026-11-03T03:10:00Z",
		"2026-07-01 12:00:05": "2026-07-01T10:00:05Z", "2026-07-01T12:00": "2026-07-01T10:00:00Z", "2026-07-01": "2026-06-30T22:00:00Z",
		"2026-10-25T02:30+01:00": "2026-10-25T01:30:00Z", "2026-10-25T02:30:00Z": "2026-10-25T02:30:00Z",
	} {
		parsed, err := ParsePastTime(input, now)
		if err != nil || parsed.UTC().Format(time.RFC3339) != expected {
			t.Errorf("ParsePastTime(%q) = %v, %v; expected %s", input, parsed.UTC(), err, expected)
		}
	}
	for input, expected := range map[string]error{
		"2026-10-25 02:30": errAmbiguousTime, "2026-03-29 02:30": errAmbiguousTime, "3": errAmbiguousTime, "01/02/2026 03:00": errAmbiguousTime,
		"03:10 CST": errAmbiguousTime, "today 10:00": errFutureTime, "+1h": errFutureTime, "2027-01-01T00:00:00Z": errFutureTime,
		"": errInvalidTime, "25:00": errInvalidTime, "2026-02-30 01:00": errInvalidTime, "0001-01-01T00:00:00Z": errInvalidTime,
	} {
		_, err := ParsePastTime(input, now)
		if !errors.Is(err, expected) {
			t.Errorf("ParsePastTime(%q) returned %v, expected %v", input, err, expected)
		}
	}
}
