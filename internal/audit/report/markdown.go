package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxMarkdownActors keeps the list of actors to a few lines.
const maxMarkdownActors = 20

var markdownEscaper = strings.NewReplacer(
	`\`, `\\`, "|", `\|`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`,
	"<", "&lt;", ">", "&gt;", "&", "&amp;", "~", `\~`, "$", `\$`,
)

func escapeMarkdown(value string) string {
	return markdownEscaper.Replace(text.EscapeControlChars(value))
}

func writeMarkdownRow(output *strings.Builder, cells ...string) {
	for _, cell := range cells {
		output.WriteString("| " + escapeMarkdown(cell) + " ")
	}
	output.WriteString("|\n")
}

func (r *Report) writeMarkdownSummary(output *strings.Builder) {
	if r.Summary != nil {
		for _, field := range r.Summary.formatFields() {
			fmt.Fprintf(output, "- **%s:** %s (%s)\n", field.label, escapeMarkdown(field.value), escapeMarkdown(field.note))
		}
		output.WriteString("\n" + escapeMarkdown(r.Summary.formatDescription()) + "\n\n")
		sparkline := r.formatSparkline(r.Summary)
		if sparkline != "" {
			output.WriteString(sparkline + "\n\n")
		}
	}
	for _, missing := range r.Missing {
		fmt.Fprintf(output, "> **Missing:** %s\n\n", escapeMarkdown(missing.Description))
	}
	if len(r.OtherEpisodes) == 0 {
		return
	}
	output.WriteString("## Also affected\n\n")
	writeMarkdownRow(output, episodeTableHeader...)
	output.WriteString(strings.Repeat("| --- ", len(episodeTableHeader)) + "|\n")
	for _, episode := range r.OtherEpisodes {
		writeMarkdownRow(output, episode.formatTableRow()...)
	}
	output.WriteString("\n")
}

func (r *Report) writeMarkdown(w io.Writer) error {
	var output strings.Builder
	fmt.Fprintf(&output, "# %s\n\n%s\n\n", escapeMarkdown(r.formatTitle()), r.formatPeriod())
	for _, warning := range r.Warnings {
		fmt.Fprintf(&output, "> **Audit log verification failed:** %s\n\n", escapeMarkdown(warning))
	}
	r.writeMarkdownSummary(&output)
	totals := r.Totals
	duplicates := text.FormatCount(totals.Duplicates)
	if totals.Interrupted > 0 {
		duplicates += ", and those in flight in " + text.FormatPlural(totals.Interrupted, "interrupted action")
	}
	fmt.Fprintf(&output, "## Response\n\n- People: %s\n", escapeMarkdown(text.FormatList(r.Actors, maxMarkdownActors)))
	fmt.Fprintf(&output, "- Actions: %d, of which %d did not finish; %d more were refused\n",
		totals.Actions, totals.Unfinished+totals.Interrupted, totals.Refusals)
	fmt.Fprintf(&output, "- Messages moved: %s\n", text.FormatCount(totals.Moved))
	if totals.Copied > 0 {
		fmt.Fprintf(&output, "- Messages copied: %s\n", text.FormatCount(totals.Copied))
	}
	fmt.Fprintf(&output, "- Possible duplicates: %s\n\n## Still on the broker\n\n", duplicates)
	for _, item := range r.Remaining {
		fmt.Fprintf(&output, "- %s (%s)\n", escapeMarkdown(item.Description), escapeMarkdown(item.ActionID))
	}
	if len(r.Remaining) == 0 {
		output.WriteString("Nothing.\n")
	}
	output.WriteString("\n## Timeline\n\n| Time (UTC) | ID | Status | Event | Actor | Reason | Result |\n| --- | --- | --- | --- | --- | --- | --- |\n")
	for _, event := range r.listTimelineRows() {
		result := strings.Join(append([]string{formatResult(event)}, r.verdicts[event]...), " ")
		cells := []string{
			formatTimestamp(event.Time), event.ID, cmp.Or(event.Status, event.Type), formatSummary(event), formatActorAndApprover(event), event.Reason, result,
		}
		writeMarkdownRow(&output, cells...)
	}
	_, err := io.WriteString(w, output.String())
	return err
}
