package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

// sparklineWidth is the largest number of characters in the Markdown depth curve.
const sparklineWidth = 40

var episodeTableHeader = []string{"Queue", "Cause", "Start (UTC)", "Time to detect", "Time to recover", "Peak depth", "Longest wait"}

// summaryField is one of the figures that a report opens with.
type summaryField struct{ label, value, note string }

func formatFigure(value *int64, prefix string, format func(float64) string) string {
	if value == nil {
		return "unknown"
	}
	return prefix + format(float64(*value))
}

// formatTimeNote omits the date of t if it is that of e.Start. It returns fallback if t is nil.
func (e *Episode) formatTimeNote(prefix string, t *time.Time, fallback string) string {
	if t == nil {
		return fallback
	}
	return prefix + strings.TrimPrefix(formatTimestamp(*t), e.Start.UTC().Format(time.DateOnly)+" ")
}

func (e *Episode) formatFields() []summaryField {
	lowerBoundPrefix, upperBoundPrefix := "", ""
	if !e.IsComplete {
		lowerBoundPrefix, upperBoundPrefix = "at least ", "at most "
	}
	causeNote := fmt.Sprintf("%s was %s", e.Queue, e.State)
	if len(e.OtherCauses) > 0 {
		causeNote += "; also " + strings.Join(e.OtherCauses, ", ")
	}
	startNote := "UTC"
	if e.IsStartEstimated {
		startNote = "UTC, estimated"
	}
	return []summaryField{
		{"Cause", cmp.Or(e.Cause, "unknown"), causeNote},
		{"Start", formatTimestamp(e.Start), startNote},
		{"Time to detect", formatFigure(e.DetectSeconds, "", text.FormatSeconds), e.formatTimeNote("first logged at ", e.Detected, "not logged while it lasted")},
		{"Time to recover", formatFigure(e.RecoverSeconds, upperBoundPrefix, text.FormatSeconds), e.formatTimeNote("healthy at ", e.Recovered, "no healthy verdict")},
		{"Peak depth", formatFigure(e.PeakDepth, lowerBoundPrefix, text.FormatCount), e.formatTimeNote("at ", e.PeakTime, "no curve")},
		{"Longest wait", formatFigure(e.MaxWaitSeconds, lowerBoundPrefix, text.FormatSeconds), "estimated age of the oldest message"},
	}
}

func (e *Episode) formatDescription() string {
	return fmt.Sprintf("Verdict on %s (vhost %s, cluster %s): %s", e.Queue, e.Vhost, e.Cluster, e.Description)
}

// listTimelineRows returns r.Events, the start of r.Summary, and its recovery if no event shows it.
func (r *Report) listTimelineRows() []*audit.Event {
	episode, rows := r.Summary, r.Events
	if episode == nil {
		return rows
	}
	rows = append([]*audit.Event{{Type: "start", Time: episode.Start, Summary: episode.Queue + ": The incident began."}}, rows...)
	if episode.Recovered != nil && !slices.ContainsFunc(r.Events, episode.isRecoveryVerdict) {
		rows = append(rows, &audit.Event{Type: string(diagnose.Healthy), Time: *episode.Recovered, Summary: episode.Queue + ": The queue was healthy again."})
	}
	slices.SortStableFunc(rows, func(a, b *audit.Event) int { return a.Time.Compare(b.Time) })
	return rows
}

// isRecoveryVerdict reports whether event is the logged verdict of e.Recovered, which must not be nil.
func (e *Episode) isRecoveryVerdict(event *audit.Event) bool {
	return event.Status == string(diagnose.Healthy) && event.Location(event.Queue) == e.Location() && event.Time.Unix() == e.Recovered.Unix()
}

// formatTableRow returns the cells under episodeTableHeader.
func (e *Episode) formatTableRow() []string {
	cells := []string{e.Queue}
	for _, field := range e.formatFields() {
		cells = append(cells, field.value)
	}
	return cells
}

// formatSparkline returns the depth of the episode's queue as a line of Markdown, or "" if it has no curve. A dot is missing data.
func (r *Report) formatSparkline(episode *Episode) string {
	endLimit := math.Inf(1)
	if episode.Recovered != nil {
		endLimit = toSeconds(*episode.Recovered) + minChartMarginSeconds
	}
	points := selectPoints(r.findPoints(episode.Location()), toSeconds(episode.Start)-minChartMarginSeconds, endLimit)
	if len(points) < 2 {
		return ""
	}
	start, end := points[0][timeColumn], points[len(points)-1][timeColumn]
	width, bars := min(sparklineWidth, len(points)), []rune("▁▂▃▄▅▆▇█")
	step, maxDepth := (end-start)/float64(width), float64(max(getValueOrZero(episode.PeakDepth), 1))
	line := []rune(strings.Repeat("·", width))
	for i := range line {
		cellEnd := start + float64(i+1)*step
		cellPoints := selectPoints(points, cellEnd-step, cellEnd)
		if len(cellPoints) == 0 { // the samples can be further apart than the cells
			cellPoints = selectPoints(points, cellEnd-maxSampleGapSeconds, cellEnd)
			cellPoints = cellPoints[max(0, len(cellPoints)-1):]
		}
		for _, point := range cellPoints {
			fraction := max(0, min(1, point[depthColumn]/maxDepth))
			line[i] = max(line[i], bars[int(math.Round(fraction*float64(len(bars)-1)))])
		}
	}
	return fmt.Sprintf("Depth: %s `%s` %s", episode.formatTimeNote("", new(toTime(start)), ""), string(line), episode.formatTimeNote("", new(toTime(end)), ""))
}
