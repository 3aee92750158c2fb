// Package report renders an incident's timeline for a post-mortem.
package report

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// These limits keep a report on a whole log fast and small.
const (
	// maxDetailedEvents is the number of latest events whose time series and verdicts are loaded.
	maxDetailedEvents = 500
	maxCurves         = 12
)

// Column indexes of a point of a Curve.
const (
	timeColumn = iota
	inRateColumn
	outRateColumn
	depthColumn
)

// Report holds an incident's events and their totals.
type Report struct {
	Incident string `json:"incident"`
	// Summary is the episode with the highest peak depth, or nil if no queue is known to have had one.
	Summary       *Episode   `json:"summary"`
	OtherEpisodes []*Episode `json:"other_episodes"`
	// Missing lists what the report could not determine.
	Missing   []MissingData   `json:"missing"`
	Totals    Totals          `json:"totals"`
	Actors    []string        `json:"people"`
	Remaining []RemainingItem `json:"left"`
	Events    []*audit.Event  `json:"events"`
	Curves    []*Curve        `json:"curves"`
	// Warnings lists the verification failures of the source logs.
	Warnings []string `json:"warnings"`

	verdicts map[*audit.Event][]string // the queue states before and after each action
	// diagnoses holds the known verdicts of each queue, from the log and from history.
	diagnoses map[audit.Location][]Diagnosis
	// selectedQueues has the queues that may have a curve, in chart order.
	selectedQueues  []audit.Location
	historyFailures []MissingData
}

// Totals holds the action and message counts of a report.
type Totals struct {
	Actions     int   `json:"actions"`
	Unfinished  int   `json:"unfinished"`
	Interrupted int   `json:"interrupted"` // their duplicates are not included in Duplicates
	Refusals    int   `json:"refusals"`
	Moved       int64 `json:"moved"`
	Copied      int64 `json:"copied"`
	Duplicates  int64 `json:"possible_duplicates"`
}

// RemainingItem is a resource or a backlog that an action left on the broker, and that no logged action has removed.
type RemainingItem struct {
	ActionID    string `json:"id"`
	Description string `json:"what"`
}

// Curve is the time series of one queue, merged from all records.
type Curve struct {
	Cluster string       `json:"cluster"`
	Vhost   string       `json:"vhost"`
	Queue   string       `json:"queue"`
	Points  [][4]float64 `json:"points"` // Unix seconds, arrivals per second, completions per second, depth
}

// Location identifies the queue of c.
func (c *Curve) Location() audit.Location {
	return audit.Location{Cluster: c.Cluster, Vhost: c.Vhost, Queue: c.Queue}
}

// New builds the report of events, which are in chronological order.
func New(incident string, events []*audit.Event) (*Report, error) {
	r := &Report{Incident: incident, Events: events, Remaining: []RemainingItem{}, Curves: []*Curve{}, verdicts: map[*audit.Event][]string{}}
	r.diagnoses = map[audit.Location][]Diagnosis{}
	actors, lastReplays := map[string]bool{}, map[audit.Location]*audit.Event{}
	for _, event := range events {
		if event.Actor != "" {
			actors[event.Name()] = true
		}
		if event.Type != audit.ActionEvent {
			continue
		}
		if event.Status == audit.Refused {
			r.Totals.Refusals++
			continue
		}
		r.Totals.addAction(event)
		for _, description := range event.ListRemainingResources() {
			r.Remaining = append(r.Remaining, RemainingItem{event.ID, description})
		}
		if event.Action == "replay" {
			lastReplays[event.Location(event.Queue)] = event
		}
	}
	for _, event := range events {
		if lastReplays[event.Location(event.Queue)] == event && event.Remaining != nil && *event.Remaining > 0 {
			description := fmt.Sprintf("%s in %s, after its last replay", text.FormatPlural(*event.Remaining, "message"), event.Queue)
			r.Remaining = append(r.Remaining, RemainingItem{event.ID, description})
		}
	}
	r.Actors = append([]string{}, slices.Sorted(maps.Keys(actors))...)
	if err := r.loadDetails(); err != nil {
		return nil, err
	}
	r.summarizeEpisodes()
	return r, nil
}

func (t *Totals) addAction(event *audit.Event) {
	t.Actions++
	t.Moved += event.Moved
	t.Copied += event.Copied
	if event.Duplicates != nil {
		t.Duplicates += *event.Duplicates
	}
	if event.Status == audit.Interrupted {
		t.Interrupted++
	} else if event.Status != audit.Done {
		t.Unfinished++
	}
}

func (r *Report) selectDetailedEvents() []*audit.Event {
	return r.Events[max(0, len(r.Events)-maxDetailedEvents):]
}

// Print writes the report as Markdown.
func (r *Report) Print(w io.Writer) { debuglog.IgnoreError("write report", r.writeMarkdown(w)) }

// Render writes the report in format, which is md, html or csv.
func (r *Report) Render(w io.Writer, format string) error {
	switch format {
	case "html":
		return r.writeHTML(w)
	case "csv":
		return r.writeCSV(w)
	}
	return r.writeMarkdown(w)
}
