package action

import (
	"fmt"
	"io"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxDestinationRows is the number of destinations that a plan lists by name, so that it fits on one screen.
const maxDestinationRows = 10

// RowKind is the type of a Row. A front end selects a style by it.
type RowKind int

// The kinds of Row.
const (
	RowSummary RowKind = iota
	RowLocation
	RowDestination
	RowRate
	RowSample
	RowNote
	RowOverridden
	RowRefused
	RowPassed
	RowUndo
	RowCommand
	RowDiffTitle
	RowDiffBefore
	RowDiffAfter
)

// Row is one line of a displayed plan. Control characters in Text are escaped.
type Row struct {
	Kind  RowKind
	Label string
	Text  string
}

// BuildRows returns the plan in display order. The first row is the RowSummary.
func (p *Plan) BuildRows() []Row {
	rows := []Row{{RowSummary, "Plan", p.Summary}, {RowLocation, "Where", p.formatLocation()}}
	rows = append(rows, p.buildSampleRows()...)
	rows = append(rows, p.buildDestinationRows()...)
	if p.Seconds != nil && p.Pace == "" {
		rows = append(rows, Row{RowRate, "Lasts", text.FormatSeconds(*p.Seconds)})
	} else if p.Seconds != nil {
		rows = append(rows, Row{RowRate, "Rate", p.Pace + "; about " + text.FormatSeconds(*p.Seconds)})
	} else if p.Pace != "" {
		rows = append(rows, Row{RowRate, "Rate", p.Pace})
	}
	rows = append(rows, p.buildDiffRows()...)
	for _, note := range p.Notes {
		rows = append(rows, Row{RowNote, "Note", note})
	}
	rows = append(rows, p.buildGuardRows()...)
	if p.NoUndo != "" {
		rows = append(rows, Row{RowUndo, "Undo", p.NoUndo})
	} else if len(p.Undo) > 0 {
		rows = append(rows, Row{RowUndo, "Undo", "`spillway undo` with this action's ID"})
	}
	rows = append(rows, Row{RowCommand, "Command", p.Command})
	for i := range rows {
		rows[i].Text = text.EscapeControlChars(rows[i].Text)
	}
	return rows
}

// Print writes the plan's rows as text.
func (p *Plan) Print(w io.Writer) {
	for _, row := range p.BuildRows() {
		if row.Kind == RowSummary {
			fmt.Fprintf(w, "%s: %s\n", row.Label, row.Text)
		} else {
			fmt.Fprintf(w, "  %-8s %s\n", row.Label, row.Text)
		}
	}
}

func (p *Plan) formatLocation() string {
	location := fmt.Sprintf("cluster %s (%s), vhost %s", p.Cluster, p.Host, p.Vhost)
	if p.Context == "" {
		return location
	}
	return "context " + p.Context + ", " + location
}

func (p *Plan) buildDestinationRows() []Row {
	var rows []Row
	for i, target := range p.To {
		if i == maxDestinationRows {
			return append(rows, Row{RowDestination, "To", fmt.Sprintf("and %d more queues", len(p.To)-i)})
		}
		line := target.Queue
		if target.Cluster != "" {
			line += fmt.Sprintf(" on %s, vhost %s", target.Cluster, target.Vhost)
		}
		if target.Messages != nil {
			line += ": " + text.FormatPlural(*target.Messages, "message")
		}
		if target.State != "" {
			line += fmt.Sprintf(" (%s now, %s ready, %s)", target.State, text.FormatCount(target.Ready), text.FormatPlural(target.Consumers, "consumer"))
		}
		rows = append(rows, Row{RowDestination, "To", line})
	}
	return rows
}

// buildGuardRows lists each violation, and only counts the guards that passed: their names would read as a list of problems.
func (p *Plan) buildGuardRows() []Row {
	var rows []Row
	passedCount := 0
	for _, result := range p.Guards {
		switch result.Status {
		case statusPassed:
			passedCount++
		case statusOverridden:
			rows = append(rows, Row{RowOverridden, "Allowed", result.Guard + ": " + result.Text})
		default:
			rows = append(rows, Row{RowRefused, "REFUSED", result.Guard + ": " + result.Text})
		}
	}
	switch {
	case passedCount == 0:
		return rows
	case len(rows) == 0:
		return []Row{{RowPassed, "Guards", "all passed"}}
	}
	return append(rows, Row{RowPassed, "Guards", "all others passed"})
}
