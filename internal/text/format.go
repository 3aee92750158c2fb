// Package text formats numbers and tables, and escapes untrusted strings for terminals and shells.
package text

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Truncate shortens s to at most n characters.
func Truncate(s string, n int) string {
	for i := range s {
		n--
		if n == 0 && utf8.RuneCountInString(s[i:min(len(s), i+8)]) > 1 {
			return s[:i] + "…"
		}
	}
	return s
}

// Number is the constraint for the values that the Format functions accept.
type Number interface{ ~int | ~int64 | ~float64 }

// FormatCount rounds n to an integer and adds thousands separators: 812,000.
func FormatCount[N Number](n N) string { return humanize.Comma(int64(math.Round(float64(n)))) }

// FormatPlural formats n with a regular noun: "1 message", "2,000 messages".
func FormatPlural[N Number](n N, noun string) string {
	count := FormatCount(n)
	if count != "1" {
		return count + " " + noun + "s"
	}
	return "1 " + noun
}

// FormatBytes formats a size in binary units: 2.0 KiB.
func FormatBytes[N Number](n N) string { return humanize.IBytes(uint64(max(n, 0))) }

// FormatRate formats messages per second, with 2 decimals below 1 and 1 decimal below 10.
func FormatRate(r float64) string {
	switch {
	case r >= 10:
		return FormatCount(r) + "/s"
	case r >= 1:
		return humanize.FtoaWithDigits(math.Round(r*10)/10, 1) + "/s"
	}
	return humanize.FtoaWithDigits(math.Round(r*100)/100, 2) + "/s"
}

// FormatSeconds formats a duration in at most two units: 45s, 4m30s, 2h13m, 3d4h.
func FormatSeconds(s float64) string {
	formatUnits := func(n, ratio int64, majorUnit, minorUnit string) string {
		if n%ratio == 0 {
			return fmt.Sprintf("%d%s", n/ratio, majorUnit)
		}
		return fmt.Sprintf("%d%s%d%s", n/ratio, majorUnit, n%ratio, minorUnit)
	}
	switch n := int64(math.Round(min(s, 1e12))); {
	case s < 10:
		return humanize.FtoaWithDigits(math.Round(max(s, 0)*10)/10, 1) + "s"
	case n < 60:
		return fmt.Sprintf("%ds", n)
	case n < 3600:
		return formatUnits(n, 60, "m", "s")
	case n < 48*3600:
		return formatUnits(n/60, 60, "h", "m")
	default:
		return formatUnits(n/3600, 24, "d", "h")
	}
}

// FormatDuration is FormatSeconds for a time.Duration.
func FormatDuration(d time.Duration) string { return FormatSeconds(d.Seconds()) }

// FormatOptional returns format(*v), or "-" if v is nil.
func FormatOptional[T Number](v *T, format func(T) string) string {
	if v == nil {
		return "-"
	}
	return format(*v)
}

// FormatList joins the first maxCount names with commas, and appends the number of omitted names.
func FormatList(names []string, maxCount int) string {
	if len(names) <= maxCount {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxCount], ", "), len(names)-maxCount)
}

// RoundUpCount is RoundUp for an axis of integers: half of the maximum is an integer too.
func RoundUpCount(x float64) float64 { return 2 * math.Ceil(RoundUp(x)/2) }

// RoundUp returns the maximum of a chart axis that includes x. The maximum and its half are both round numbers.
func RoundUp(x float64) float64 {
	magnitude := math.Pow(10, math.Floor(math.Log10(max(x, 1))))
	for _, m := range []float64{1, 2, 3, 4, 6, 8} {
		if x <= m*magnitude {
			return m * magnitude
		}
	}
	return 10 * magnitude
}
