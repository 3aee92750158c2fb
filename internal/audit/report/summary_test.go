package report

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
)

var ordersScope = audit.Scope{Cluster: "main", Vhost: "/", Queue: "orders"}

// buildHangPoints returns a part of a curve with 10 arrivals per second, no completions from 1000 s to 1200 s, and an empty queue at 1300 s.
func buildHangPoints(start, end float64) (points [][4]float64) {
	for seconds := start; seconds <= end; seconds += 5 {
		point := [4]float64{seconds, 10, 10, 0}
		switch {
		case seconds > 1000 && seconds <= 1200:
			point[outRateColumn], point[depthColumn] = 0, 10*(seconds-1000)
		case seconds > 1200 && seconds <= 1300:
			point[outRateColumn], point[depthColumn] = 30, 20*(1300-seconds)
		}
		points = append(points, point)
	}
	return points
}

// newVerdict returns a record without a start time, as in a version 1 log.
func newVerdict(seconds float64, state, cause string) *audit.Record {
	return &audit.Record{Type: audit.Verdict, Time: toTime(seconds), Status: state, Scope: ordersScope,
		Detail: &audit.Detail{Queues: []audit.QueueObservation{{Queue: "orders", State: state, Cause: cause, Curve: buildHangPoints(seconds-300, seconds)}}}}
}

func buildReport(t *testing.T, records ...*audit.Record) *Report {
	t.Helper()
	log := &audit.Log{Dir: t.TempDir()}
	if err := log.Append(records...); err != nil {
		t.Fatal(err)
	}
	timeline, err := audit.ReadTimeline(log.Store())
	if err != nil {
		t.Fatal(err)
	}
	result, err := New("INC-1", timeline.Events)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func renderReport(t *testing.T, result *Report, format string) string {
	t.Helper()
	var output strings.Builder
	if err := result.Render(&output, format); err != nil {
		t.Fatal(err)
	}
	return output.String()
}

func assertEqual[T any](t *testing.T, name string, actual, expected T) {
	t.Helper()
	if !cmp.Equal(actual, expected) {
		t.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

func TestSummaryFromLog(t *testing.T) {
	result := buildReport(t, newVerdict(1020, "slow", "consumers-slowed"), newVerdict(1030, "stalled", "hung-consumers"),
		newVerdict(1032, "stalled", "hung-consumers"), newVerdict(1220, "draining", ""), newVerdict(1310, "healthy", ""))
	assertEqual(t, "summary", result.formatCSVSummary(), []string{"orders", "hung-consumers", "1970-01-01T00:16:40Z", "20", "310", "2000", "200", ""})
	assertEqual(t, "other causes without the transient one", result.Summary.OtherCauses, []string{})
	assertEqual(t, "event count without the repeated verdict", len(result.Events), 4)
	for _, format := range []string{"md", "html"} {
		opening, _, _ := strings.Cut(renderReport(t, result, format), "Response")
		for _, value := range []string{"hung-consumers", "00:16:40", "20s", "5m10s", "2,000", "3m20s"} {
			if !strings.Contains(opening, value) {
				t.Errorf("the opening of the %s report lacks %q", format, value)
			}
		}
	}
}

func TestHistoryCompletesReport(t *testing.T) {
	buildHistory := func(start float64, diagnoses ...Diagnosis) map[audit.Location]QueueHistory {
		return map[audit.Location]QueueHistory{ordersScope.Location("orders"): {Points: buildHangPoints(start, 9000), Diagnoses: diagnoses}}
	}
	result := buildReport(t, newVerdict(1100, "stalled", "hung-consumers"))
	result.AddHistory(buildHistory(5000, Diagnosis{Time: toTime(5000), State: diagnose.Healthy}))
	assertEqual(t, "summary with late history", result.formatCSVSummary()[3:], []string{"100", "", "1000", "100", "recovery history"})

	result = buildReport(t, newVerdict(1100, "stalled", "hung-consumers"))
	result.AddHistory(buildHistory(0, Diagnosis{Time: toTime(1305), State: diagnose.Healthy},
		Diagnosis{Time: toTime(8000), State: diagnose.Surge}))
	assertEqual(t, "summary with history", result.formatCSVSummary()[3:], []string{"100", "305", "2000", "200", ""})
	assertEqual(t, "episodes that the log did not see", len(result.OtherEpisodes), 0)
	assertEqual(t, "curve", result.Curves[0].Points, buildHangPoints(800, 1365))
}

func TestHistorySuppliesCurveThatLogLacks(t *testing.T) {
	verdict := newVerdict(1100, "stalled", "hung-consumers")
	verdict.Detail.Queues[0].Curve = nil
	result := buildReport(t, verdict)
	assertEqual(t, "NeedsHistory", result.NeedsHistory(), true)
	result.AddHistory(map[audit.Location]QueueHistory{
		ordersScope.Location("orders"): {Points: buildHangPoints(0, 2000), Diagnoses: []Diagnosis{{Time: toTime(1305), State: diagnose.Healthy}}},
	})
	assertEqual(t, "summary", result.formatCSVSummary()[3:], []string{"100", "305", "2000", "200", ""})
}

func TestEpisodeBoundaries(t *testing.T) {
	result := buildReport(t, newVerdict(1030, "stalled", "flapping"), newVerdict(1060, "healthy", ""), newVerdict(1100, "stalled", "flapping"),
		newVerdict(1310, "healthy", ""), newVerdict(5000, "surge", "flood"))
	assertEqual(t, "time to recover after a relapse", *result.Summary.RecoverSeconds, 310)
	assertEqual(t, "cause of the later episode", result.OtherEpisodes[0].Cause, "flood")

	result = buildReport(t, newVerdict(1030, "stalled", "flapping"), newVerdict(3000, "healthy", ""))
	assertEqual(t, "code for a gap", result.Missing[0].Code, MissingCurve)
	assertEqual(t, "code for no incident", buildReport(t, newVerdict(500, "parked", "")).Missing[0].Code, MissingIncident)
}

func TestCopiesAreNotMoves(t *testing.T) {
	var records []*audit.Record
	for id, request := range []string{`{}`, `{"remove":["true"]}`} {
		plan := json.RawMessage(`{"request":` + request + `}`)
		records = append(records, &audit.Record{Type: audit.Intent, ID: fmt.Sprint(id), Action: "archive", Detail: &audit.Detail{Plan: plan}},
			&audit.Record{Type: audit.Outcome, ID: fmt.Sprint(id), Status: audit.Done, Counts: audit.Counts{Moved: int64(10 + id)}})
	}
	assertEqual(t, "totals", buildReport(t, records...).Totals, Totals{Actions: 2, Copied: 10, Moved: 11})
}

var markerPattern = regexp.MustCompile(`<rect class="(?:pin|milestone)" x="([-\d.]+)" y="1" width="(\d+)"`)

func TestMarkersDoNotOverlap(t *testing.T) {
	for _, actionCount := range []int{3, 40, 400} {
		records := []*audit.Record{newVerdict(1100, "stalled", "hung-consumers")}
		for id := range actionCount {
			records = append(records, &audit.Record{Type: audit.Intent, ID: fmt.Sprint(id), Time: time.Unix(1100, 0), Scope: ordersScope})
		}
		matches := markerPattern.FindAllStringSubmatch(renderReport(t, buildReport(t, records...), "html"), -1)
		previousRight := 0.0
		for _, match := range matches {
			left, leftErr := strconv.ParseFloat(match[1], 64)
			width, widthErr := strconv.ParseFloat(match[2], 64)
			if leftErr != nil || widthErr != nil || left < previousRight || left+width > chartWidth {
				t.Errorf("%d actions: %s overlaps a marker that ends at %g, or leaves the chart", actionCount, match[0], previousRight)
			}
			previousRight = left + width
		}
		if len(matches) < 5 {
			t.Errorf("%d actions have %d markers, expected at least 5", actionCount, len(matches))
		}
	}
}

var axisLabelPattern = regexp.MustCompile(`text-anchor="end">([^<]+)<`)

func TestDepthAxisLabelsAreExact(t *testing.T) {
	for depth, expected := range map[float64][]string{0: {"0", "1", "2"}, 1: {"0", "1", "2"}, 3: {"0", "2", "4"}, 25: {"0", "15", "30"}} {
		page := &htmlBuilder{}
		chartPanels[1].writePanel(page, timeAxis{0, 5}, [][4]float64{{0, 0, 0, depth}, {5, 0, 0, 0}})
		var labels []string
		for _, match := range axisLabelPattern.FindAllStringSubmatch(page.String(), -1) {
			labels = append(labels, match[1])
		}
		assertEqual(t, fmt.Sprint("axis for depth ", depth), labels, expected)
	}
}
