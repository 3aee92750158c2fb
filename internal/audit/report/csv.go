package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/text"
)

var csvHeader = []string{
	"time", "id", "type", "action", "status", "incident", "actor", "approved_by", "cluster", "vhost", "queue", "what", "reason", "effect",
	"moved", "skipped", "possible_duplicates", "remaining", "left", "copied",
	"incident_queue", "incident_cause", "incident_start", "time_to_detect_seconds", "time_to_recover_seconds", "peak_depth", "max_wait_seconds", "missing",
}

// escapeCSVCell prefixes an apostrophe to a value that a spreadsheet would evaluate as a formula.
func escapeCSVCell(value string) string {
	value = text.EscapeControlChars(value)
	if strings.IndexAny(strings.TrimLeft(value, " "), "=+-@") == 0 {
		return "'" + value
	}
	return value
}

func formatOptionalCount(count *int64) string {
	if count == nil {
		return ""
	}
	return strconv.FormatInt(*count, 10)
}

// formatCSVSummary returns the last columns, which are the same in every row. An unknown value is empty.
func (r *Report) formatCSVSummary() []string {
	episode, start := &Episode{}, ""
	if r.Summary != nil {
		episode, start = r.Summary, r.Summary.Start.UTC().Format(time.RFC3339)
	}
	var codes []string
	for _, missing := range r.Missing {
		codes = append(codes, string(missing.Code))
	}
	return []string{
		episode.Queue, episode.Cause, start, formatOptionalCount(episode.DetectSeconds), formatOptionalCount(episode.RecoverSeconds),
		formatOptionalCount(episode.PeakDepth), formatOptionalCount(episode.MaxWaitSeconds), strings.Join(codes, " "),
	}
}

func (r *Report) writeCSV(w io.Writer) error {
	writer := csv.NewWriter(w)
	if err := writer.Write(csvHeader); err != nil {
		return err
	}
	summaryCells := r.formatCSVSummary()
	for _, event := range r.Events {
		row := []string{
			event.Time.UTC().Format(time.RFC3339), event.ID, event.Type, event.Action, event.Status, event.Incident, event.Name(), event.ApprovedBy,
			event.Cluster, event.Vhost, event.Queue, formatSummary(event), event.Reason, formatResult(event),
			formatOptionalCount(&event.Moved), formatOptionalCount(&event.Skipped), formatOptionalCount(event.Duplicates), formatOptionalCount(event.Remaining),
			strings.Join(event.ListRemainingResources(), "; "), formatOptionalCount(&event.Copied),
		}
		row = append(row, summaryCells...)
		for i := range row {
			row[i] = escapeCSVCell(row[i])
		}
		if err := writer.Write(row); err != nil {
			return err
		}
	}
	writer.Flush()
	return writer.Error()
}
