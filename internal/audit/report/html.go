package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"html"
	"io"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

//go:embed style.css
var style string

// page is HTML in the making. A template would take seconds over a log of 100,000 records.
type page struct{ strings.Builder }

// add writes markup. Every string among the arguments is escaped, so only the format can hold tags.
func (p *page) add(format string, args ...any) {
	for i, arg := range args {
		if s, ok := arg.(string); ok {
			args[i] = html.EscapeString(text.EscapeControlChars(s))
		}
	}
	fmt.Fprintf(p, format, args...)
}

func (r *Report) html(w io.Writer) error {
	var p page
	p.add(`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>%s</title><style>`, r.title())
	p.WriteString(style)
	p.add("</style></head><body>\n<h1>%s</h1>\n<p class=\"soft\">%s · %s</p>\n", r.title(), r.period(), text.FormatList(r.People, 8))
	for _, warning := range r.Warnings {
		p.add("<p class=\"warning\"><b>This log does not verify:</b> %s</p>\n", warning)
	}
	t := r.Totals
	duplicates, unknown := text.FormatCount(t.Duplicates), ""
	if t.Interrupted > 0 {
		duplicates, unknown = duplicates+"+", "; a crash hid the rest"
	}
	p.add(`<div class="totals"><div><b>%d</b>actions</div><div><b>%s</b>messages moved</div><div><b>%s</b>possible duplicates%s</div>`+
		"<div><b>%d</b>did not finish</div><div><b>%d</b>refused</div></div>\n<h2>Still on the broker</h2>\n",
		t.Actions, text.FormatCount(t.Moved), duplicates, unknown, t.Unfinished+t.Interrupted, t.Refusals)
	for _, l := range r.Left {
		p.add("<p>%s <small>(%s)</small></p>\n", l.What, l.ID)
	}
	if len(r.Left) == 0 {
		p.add("<p>Nothing.</p>\n")
	}

	numbers := map[*audit.Event]int{}
	for _, e := range r.Events {
		if e.Type == audit.ActionEvent && e.Status != audit.Refused {
			numbers[e] = len(numbers) + 1
		}
	}
	if len(r.Curves) > 0 {
		p.add("<h2>Curves</h2>\n")
		r.charts(&p, numbers)
	}
	p.add("<h2>Timeline</h2>\n<table><tr><th>UTC</th><th></th><th>What happened</th><th>Who</th></tr>\n")
	day := ""
	for _, e := range r.Events {
		date, clock, _ := strings.Cut(e.Time.UTC().Format(time.DateTime), " ")
		if p.add("<tr><td>%s", clock); date != day {
			day = date
			p.add("<br><small>%s</small>", date)
		}
		status := cmp.Or(e.Status, e.Type)
		if p.add(`</td><td><span class="tag %s">%s</span></td><td>`, status, status); numbers[e] > 0 {
			p.add(`<span class="number">%d</span><b>%s</b> <small>%s</small>`, numbers[e], what(e), e.ID)
		} else {
			p.add("%s", what(e))
		}
		if e.Reason != "" {
			p.add("<p>Why: <i>%s</i></p>", e.Reason)
		}
		if result := effect(e); result != "" {
			p.add("<p>%s</p>", result)
		}
		if verdicts := r.verdicts[e]; len(verdicts) > 0 {
			p.add("<p><small>%s</small></p>", strings.Join(verdicts, " "))
		}
		p.add("</td><td>%s</td></tr>\n", who(e))
	}
	p.add("</table>\n<p><small>Made by Spillway from its audit log. A verdict follows a change by up to 30 s. A name marked as claimed was given by the person or script, and nothing vouches for it.</small></p>\n</body></html>\n")
	_, err := io.WriteString(w, p.String())
	return err
}
