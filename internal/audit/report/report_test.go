package report

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
)

const reasonWithMarkup = "=<script>|*"

func newTestReport(t *testing.T) *Report {
	t.Helper()
	scope := audit.Scope{Cluster: "main", Vhost: "/", Queue: "orders"}
	newDetail := func(points ...[4]float64) *audit.Detail {
		return &audit.Detail{Queues: []audit.QueueObservation{{Queue: "orders", State: "slow", Curve: points}}}
	}
	records := []*audit.Record{
		{Type: audit.Intent, ID: "a", Action: "replay", Reason: reasonWithMarkup, Detail: newDetail([4]float64{990, 1, 1, 9}, [4]float64{995, 1, 1, 8})},
		{
			Type: audit.Outcome, ID: "a", Status: audit.Done, Counts: audit.Counts{Moved: 5, Duplicates: 1, Remaining: new(int64(3))},
			Detail: newDetail([4]float64{995, 1, 1, 7}, [4]float64{1200, 1, 1, 3}),
		},
		{Type: audit.Refusal, ID: "b", Action: "kick", Status: audit.Refused},
		{Type: audit.Intent, ID: "c", Action: "park", Leaves: []audit.Resource{{Kind: audit.ResourceHoldingQueue, Name: "holding"}}},
	}
	for i, record := range records {
		record.Time, record.Scope, record.Actor = time.Unix(int64(1000+i), 0), scope, "ana"
	}
	return buildReport(t, records...)
}

func TestReportAggregatesEvents(t *testing.T) {
	result := newTestReport(t)
	expectedTotals := Totals{Actions: 2, Interrupted: 1, Refusals: 1, Moved: 5, Duplicates: 1}
	if result.Totals != expectedTotals || !slices.Equal(result.Actors, []string{"ana"}) {
		t.Errorf("totals %+v and actors %v, expected %+v and ana", result.Totals, result.Actors, expectedTotals)
	}
	if len(result.Remaining) != 2 || result.Remaining[0].ActionID != "c" || result.Remaining[1].ActionID != "a" {
		t.Errorf("remaining items %v, expected those of actions c and a", result.Remaining)
	}
	expectedPoints := [][4]float64{{990, 1, 1, 9}, {995, 1, 1, 7}, {1200, 1, 1, 3}}
	if len(result.Curves) != 1 || !slices.Equal(result.Curves[0].Points, expectedPoints) {
		t.Errorf("curves %v, expected one with points %v", result.Curves, expectedPoints)
	}
}

func TestHTMLEscapesTextAndDrawsChart(t *testing.T) {
	output := renderReport(t, newTestReport(t), "html")
	for markup, expectedCount := range map[string]int{"<script": 0, "&lt;script&gt;": 1, "<svg": 1, `<polyline class="depth"`: 2, `class="pin"`: 2, "NaN": 0} {
		if strings.Count(output, markup) != expectedCount {
			t.Errorf("%q occurs %d times, expected %d", markup, strings.Count(output, markup), expectedCount)
		}
	}
}

func TestMarkdownEscapesTableCells(t *testing.T) {
	output := renderReport(t, newTestReport(t), "md")
	if !strings.Contains(output, `| =&lt;script&gt;\|\* |`) {
		t.Errorf("no escaped reason in:\n%s", output)
	}
}

func TestCSVEscapesFormulasAndOmitsUnknownCounts(t *testing.T) {
	rows, err := csv.NewReader(strings.NewReader(renderReport(t, newTestReport(t), "csv"))).ReadAll()
	if err != nil || len(rows) != 4 {
		t.Fatalf("%d rows and error %v, expected 4 rows", len(rows), err)
	}
	reasonIndex, duplicatesIndex := slices.Index(rows[0], "reason"), slices.Index(rows[0], "possible_duplicates")
	actual := []string{rows[1][reasonIndex], rows[1][duplicatesIndex], rows[3][duplicatesIndex]}
	expected := []string{"'" + reasonWithMarkup, "1", ""}
	if !slices.Equal(actual, expected) {
		t.Errorf("cells %q, expected %q", actual, expected)
	}
}
