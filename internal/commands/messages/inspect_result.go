package messages

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxPrintedGroupCount keeps the text output short. The JSON output has every group.
const maxPrintedGroupCount = 20

// Inspection is the result of inspect.
type Inspection struct {
	Queue   string `json:"queue"`
	Ready   int64  `json:"ready"`
	Scanned int64  `json:"scanned"`
	// Complete is set if the scan read the whole queue.
	Complete bool     `json:"complete"`
	Matched  int64    `json:"matched"`
	Groups   []*Group `json:"groups"`
	// Ungrouped counts the messages that exceed maxGroupCount or maxGroupKeyBytes.
	Ungrouped int64 `json:"ungrouped"`
}

// Group is a set of messages with the same task, origin, reason and normalized error, or with the same value of --by.
type Group struct {
	Count   int64      `json:"count"`
	Task    *string    `json:"task"`
	Origin  *string    `json:"origin"`
	Reason  *string    `json:"reason"`
	Error   *string    `json:"error"`
	Example *string    `json:"example"` // one error text before normalization
	Key     *string    `json:"key"`     // the value of --by
	Bytes   int64      `json:"bytes"`
	Oldest  *time.Time `json:"oldest"`
	Newest  *time.Time `json:"newest"`
	Where   string     `json:"where"`
}

// FormatLabel returns the values that the group's messages share, for display.
func (g *Group) FormatLabel() string {
	switch {
	case g.Key != nil:
		return *g.Key
	case g.Origin == nil && g.Reason == nil && g.Error == nil:
		return *cmp.Or(g.Task, new("(none)"))
	}
	label := fmt.Sprintf("%s, %s", *cmp.Or(g.Origin, new("no origin")), *cmp.Or(g.Reason, new("no reason")))
	if g.Task != nil {
		label = *g.Task + ", " + label
	}
	if g.Error != nil {
		label += ": " + *g.Error
	}
	return label
}

// FormatAge returns the time since t, or a dash if t is nil.
func FormatAge(t *time.Time) string {
	if t == nil {
		return "-"
	}
	return text.FormatDuration(time.Since(*t).Round(time.Second)) + " ago"
}

func describeCoverage(scannedCount int64, isComplete bool) string {
	if isComplete {
		return fmt.Sprintf("The scan is complete: it read all %s.", text.FormatCount(scannedCount))
	}
	return fmt.Sprintf("The scan is partial: it read only the first %s.", text.FormatCount(scannedCount))
}

// Print writes the largest groups.
func (in *Inspection) Print(w io.Writer) {
	text.Printf(w, "%s has %s", in.Queue, text.FormatPlural(in.Ready, "message"))
	if in.Matched != in.Ready {
		text.Printf(w, "; %s matched", text.FormatCount(in.Matched))
	}
	text.Printf(w, ", in %s. %s\n", text.FormatPlural(len(in.Groups), "group"), describeCoverage(in.Scanned, in.Complete))
	for _, g := range in.Groups[:min(maxPrintedGroupCount, len(in.Groups))] {
		text.Printf(w, "\n%9s  %s\n", text.FormatCount(g.Count), g.FormatLabel())
		if g.Oldest != nil {
			text.Printf(w, "%9s  oldest %s, newest %s\n", text.FormatBytes(g.Bytes), FormatAge(g.Oldest), FormatAge(g.Newest))
		}
		text.Printf(w, "%9s  %s\n", "", text.ShellJoin("--where", g.Where))
	}
	if omittedCount := len(in.Groups) - maxPrintedGroupCount; omittedCount > 0 {
		text.Printf(w, "\n--output json lists the other %s.\n", text.FormatPlural(omittedCount, "group"))
	}
	if in.Ungrouped > 0 {
		text.Printf(w, "%s are in none of the first %s groups; use a --by expression with fewer distinct values.\n", text.FormatPlural(in.Ungrouped, "message"),
			text.FormatCount(maxGroupCount))
	}
}
