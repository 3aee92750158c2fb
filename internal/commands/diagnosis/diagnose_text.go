package diagnosis

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxDetailedVerdicts limits the verdicts printed with evidence, so that the most severe ones stay on the screen.
const maxDetailedVerdicts = 8

func (d *Diagnosis) formatQueueName(v *diagnose.Verdict) string {
	return FormatQueueName(v, d.showVhosts)
}

// FormatQueueName returns the name of v, with its vhost if showVhost is set, and a suffix if its role is ignore.
func FormatQueueName(v *diagnose.Verdict, showVhost bool) string {
	name := v.Name
	if showVhost {
		name += " (" + v.Vhost + ")"
	}
	if v.IsIgnored {
		name += " (ignored)"
	}
	return name
}

// FormatHeadline returns the state and cause of v.
func FormatHeadline(v *diagnose.Verdict) string {
	if v.Cause == "" {
		return string(v.State)
	}
	return fmt.Sprintf("%s, %s", v.State, strings.ReplaceAll(string(v.Cause), "-", " "))
}

// FormatDrainTime returns the drain time of v, "never" if its backlog does not shrink, or "-" if none applies.
func FormatDrainTime(v *diagnose.Verdict) string {
	switch {
	case v.State == diagnose.Healthy || v.State == diagnose.Parked || v.State == diagnose.Unknown:
		return "-"
	case v.DrainSeconds == nil:
		return "never"
	}
	return text.FormatSeconds(*v.DrainSeconds)
}

// Print writes a table, then the evidence and advice for the findings and for the most urgent verdicts.
func (d *Diagnosis) Print(w io.Writer) {
	if d.isChangeEvent {
		d.printChangeEvent(w)
		return
	}
	for _, alarm := range d.Alarms {
		text.Printf(w, "ALARM: %s. Publishers are blocked.\n\n", alarm)
	}
	groups := GroupVerdicts(d.Queues, d.scope.Patterns)
	d.printTable(w, groups)
	for _, finding := range d.Findings {
		printFinding(w, finding)
	}
	detailedCount := 0
	for _, group := range groups {
		if !d.needsEvidence(group.Members[0], len(groups)) {
			continue
		}
		if detailedCount == maxDetailedVerdicts {
			text.Printf(w, "To see the evidence for another queue, run `spillway diagnose QUEUE`.\n")
			break
		}
		detailedCount++
		d.printGroup(w, group)
	}
	d.printStateCounts(w)
}

// needsEvidence reports whether v is printed in full after a table of rowCount rows.
func (d *Diagnosis) needsEvidence(v *diagnose.Verdict, rowCount int) bool {
	if v.IsIgnored {
		return d.scope.HasExactName(v.Name)
	}
	return v.State != diagnose.Healthy || len(d.scope.Patterns) > 0 && rowCount <= maxDetailedVerdicts
}

func (d *Diagnosis) printChangeEvent(w io.Writer) {
	timestamp := d.At.UTC().Format(time.RFC3339)
	for _, v := range d.Queues {
		text.Printf(w, "%s  %s  %s: %s\n", timestamp, d.formatQueueName(v), FormatHeadline(v), v.Summary)
	}
	for _, finding := range d.Findings {
		text.Printf(w, "%s  FINDING  %s: %s\n", timestamp, string(finding.Code), finding.Summary)
	}
}

func (d *Diagnosis) printTable(w io.Writer, groups []VerdictGroup) {
	if len(groups) == 0 {
		return
	}
	var rows [][]string
	for _, group := range groups {
		v := group.BuildRow()
		rows = append(rows, []string{
			d.formatQueueName(v), string(v.State), string(v.Cause),
			text.FormatOptional(v.Ready, text.FormatCount), text.FormatOptional(v.Unacked, text.FormatCount), text.FormatOptional(v.Consumers, text.FormatCount),
			text.FormatOptional(v.InRate, text.FormatRate), text.FormatOptional(v.OutRate, text.FormatRate), FormatDrainTime(v),
		})
	}
	text.WriteTable(w, []string{"QUEUE", "STATE", "CAUSE", ">READY", ">UNACKED", ">CONSUMERS", ">IN", ">OUT", ">DRAIN"}, rows)
	text.Printf(w, "\n")
}

func printFinding(w io.Writer, finding diagnose.Finding) {
	text.Printf(w, "FINDING %s: %s\n", string(finding.Code), finding.Summary)
	for _, line := range finding.Evidence {
		if line != finding.Summary {
			text.Printf(w, "  %s\n", line)
		}
	}
	printAdvice(w, finding.Advice)
}

// printGroup prints the evidence of the first member, which is the most urgent one.
func (d *Diagnosis) printGroup(w io.Writer, group VerdictGroup) {
	if group.IsFolded() {
		text.Printf(w, "One of %s; to list them, run diagnose with %s.\n", text.FormatPlural(len(group.Members), "similar queue"), text.ShellJoin(group.Pattern))
	}
	d.printEvidence(w, group.Members[0])
}

func (d *Diagnosis) printStateCounts(w io.Writer) {
	var counts []string
	for _, state := range diagnose.States {
		if d.Counts[state] > 0 {
			counts = append(counts, fmt.Sprintf("%s %s", text.FormatCount(d.Counts[state]), state))
		}
	}
	switch {
	case len(counts) > 0:
		text.Printf(w, "%s on %s: %s.\n", text.FormatPlural(len(d.allVerdicts), "queue"), d.Cluster, strings.Join(counts, ", "))
	case len(d.scope.Excludes) > 0:
		text.Printf(w, "No queue on %s matches; check the pattern, --exclude and --vhost.\n", d.Cluster)
	case len(d.scope.Patterns) > 0:
		text.Printf(w, "No queue on %s matches; check the pattern and --vhost.\n", d.Cluster)
	default:
		text.Printf(w, "No queues found on %s; check --vhost, or add --all-vhosts.\n", d.Cluster)
	}
}

func (d *Diagnosis) printEvidence(w io.Writer, v *diagnose.Verdict) {
	text.Printf(w, "%s: %s", d.formatQueueName(v), FormatHeadline(v))
	if v.Since != nil {
		text.Printf(w, ", since %s UTC (%s ago)", v.Since.Format(time.TimeOnly), text.FormatDuration(d.At.Sub(*v.Since)))
	}
	text.Printf(w, "\n")
	for _, line := range v.Evidence {
		text.Printf(w, "  %s\n", line)
	}
	if v.OldestSeconds != nil && v.State != diagnose.Healthy {
		age := text.FormatSeconds(*v.OldestSeconds)
		if v.OldestEstimated {
			age = "an estimated " + age
		}
		text.Printf(w, "  The oldest message is %s old.\n", age)
	}
	printAdvice(w, v.Advice)
}

func printAdvice(w io.Writer, steps []diagnose.Advice) {
	for _, advice := range steps {
		text.Printf(w, "  > %s\n      %s\n", advice.Why, advice.Command)
	}
	text.Printf(w, "\n")
}
