package report

import (
	"fmt"

	"github.com/spillway-mq/spillway/internal/text"
)

// MissingCode identifies a kind of missing data.
type MissingCode string

// The kinds of missing data.
const (
	MissingIncident MissingCode = "incident"
	MissingRecovery MissingCode = "recovery"
	MissingCurve    MissingCode = "curve"
	MissingHistory  MissingCode = "history"
	MissingDetails  MissingCode = "details"
)

// MissingData is something that the report could not determine.
type MissingData struct {
	Code        MissingCode `json:"code"`
	Description string      `json:"description"`
}

// listMissingData returns what the summary lacks. episodeCount includes the episodes that the report omits.
func (r *Report) listMissingData(episodeCount int) []MissingData {
	missing := []MissingData{}
	addMissing := func(code MissingCode, format string, args ...any) {
		missing = append(missing, MissingData{code, fmt.Sprintf(format, args...)})
	}
	episode := r.Summary
	switch {
	case episode == nil:
		addMissing(MissingIncident, "No queue in these records is known to have been stalled, slow or in a surge, so the report has no cause, start or recovery.")
	case episode.Recovered == nil:
		last := episode.diagnoses[len(episode.diagnoses)-1]
		addMissing(MissingRecovery, "No recovery is known. The last verdict of %s is %s, at %s UTC. The peak depth and the longest wait are lower bounds.",
			episode.Queue, last.State, formatTimestamp(last.Time))
	case !episode.IsComplete:
		addMissing(MissingCurve, "The curve of %s does not cover the whole incident. The recovery may have been earlier, "+
			"and the peak depth and the longest wait are lower bounds.", episode.Queue)
	}
	// A history failure does not matter if the log has everything.
	if len(missing) > 0 || episode.IsStartEstimated {
		missing = append(missing, r.historyFailures...)
	}
	if len(r.Events) > maxDetailedEvents {
		addMissing(MissingDetails, "The summary and the charts use only the last %d events; select fewer with --incident, --queue or --since.", maxDetailedEvents)
	} else if episodeCount > 1+maxOtherEpisodes {
		addMissing(MissingDetails, "The report omits %s; select one with --queue.", text.FormatPlural(episodeCount-1-maxOtherEpisodes, "affected queue"))
	}
	return missing
}
