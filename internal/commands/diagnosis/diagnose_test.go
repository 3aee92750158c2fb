package diagnosis

import (
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/operation"
)

func TestFailOnSelectsExitCode(t *testing.T) {
	poison := diagnose.Verdict{State: diagnose.Stalled, Cause: diagnose.Poison, OtherCauses: []diagnose.Cause{diagnose.DownstreamOutage}}
	ignored, tooNew := diagnose.Verdict{State: diagnose.Stalled, IsIgnored: true}, diagnose.Verdict{State: diagnose.Unknown, TooNew: true}
	for _, test := range []struct {
		failOn, patterns []string
		verdict          diagnose.Verdict
		expectedExitCode int
	}{
		{nil, nil, diagnose.Verdict{State: diagnose.Healthy}, 0},
		{nil, nil, poison, 3},
		{nil, nil, diagnose.Verdict{State: diagnose.Unknown}, 3},
		{[]string{"none"}, nil, poison, 0},
		{[]string{"parked"}, nil, diagnose.Verdict{State: diagnose.Parked}, 3},
		{[]string{""}, nil, diagnose.Verdict{State: diagnose.Parked}, 0},
		{[]string{"poison-message"}, nil, poison, 3},
		{[]string{"downstream-outage"}, nil, poison, 3},
		{[]string{"slow", "hung-consumers"}, nil, poison, 0},
		{nil, nil, ignored, 0},
		{[]string{"stalled"}, []string{"orders"}, ignored, 0},
		{nil, nil, tooNew, 0},
		{nil, []string{"ord*"}, tooNew, 0},
		{nil, []string{"orders"}, tooNew, 3},
	} {
		options := diagnoseOptions{MonitorFlags: MonitorFlags{Patterns: test.patterns}, failOn: test.failOn, showAll: true}
		test.verdict.Name = "orders"
		_, err := options.buildResult(&diagnose.Snapshot{}, []*diagnose.Verdict{&test.verdict}, nil)
		if operation.ExitCode(err) != test.expectedExitCode {
			t.Errorf("%+v: exit code %d", test, operation.ExitCode(err))
		}
	}
}

func TestFindingsSetExitCodeAndAppearInOutput(t *testing.T) {
	for _, test := range []struct {
		failOn           []string
		failsByDefault   bool
		expectedExitCode int
	}{
		{nil, true, 3}, {nil, false, 0}, {[]string{"stalled"}, true, 0}, {[]string{"unroutable"}, false, 3},
	} {
		options := diagnoseOptions{failOn: test.failOn}
		result, err := options.buildResult(&diagnose.Snapshot{}, nil, []diagnose.Finding{{Code: diagnose.Unroutable, FailsByDefault: test.failsByDefault}})
		if operation.ExitCode(err) != test.expectedExitCode {
			t.Errorf("%+v: exit code %d", test, operation.ExitCode(err))
		}
		var printed, metrics strings.Builder
		result.Print(&printed)
		err = result.(*Diagnosis).Render(&metrics, "prometheus")
		if err != nil || !strings.Contains(printed.String(), "unroutable") || !strings.Contains(metrics.String(), `spillway_finding{code="unroutable"} 1`) {
			t.Errorf("the finding is missing (error: %v):\n%s%s", err, &printed, &metrics)
		}
	}
}

func TestWaitConditionReadsFailureRatioAndDelayed(t *testing.T) {
	condition, err := expression.CompileCondition("failure_ratio < 0.5 && delayed == 3", buildVerdictFieldTypes())
	if err != nil {
		t.Fatal(err)
	}
	for verdict, expected := range map[*diagnose.Verdict]bool{{FailureRatio: new(0.1), Delayed: new(int64(3))}: true, {Delayed: new(int64(3))}: false} {
		actual, err := condition.Test(encodeVerdictFields(verdict))
		if err != nil || actual != expected {
			t.Errorf("condition is %t (error: %v), expected %t", actual, err, expected)
		}
	}
}

func TestChangesReportsEachTransitionOnce(t *testing.T) {
	changes, options := ChangeTracker{}, diagnoseOptions{}
	var actual []int
	for _, state := range []diagnose.State{diagnose.Healthy, diagnose.Stalled, diagnose.Stalled, diagnose.Healthy} {
		actual = append(actual, len(changes.Update([]*diagnose.Verdict{{Name: "orders", State: state}}, options.shouldShow)))
	}
	expected := []int{0, 1, 0, 1}
	if !slices.Equal(actual, expected) {
		t.Errorf("change counts %v, expected %v", actual, expected)
	}
}

func TestPrometheusOutputEscapesLabelsAndOmitsUnknownValues(t *testing.T) {
	verdict := &diagnose.Verdict{Vhost: "/", Name: `a"b`, State: diagnose.Healthy, Ready: new(int64(7))}
	var output strings.Builder
	if err := NewDiagnosis(&diagnose.Snapshot{}, []*diagnose.Verdict{verdict}, nil).Render(&output, "prometheus"); err != nil {
		t.Fatal(err)
	}
	actual := slices.DeleteFunc(slices.Collect(strings.Lines(output.String())), func(line string) bool { return line[0] == '#' })
	expected := []string{
		`spillway_queue_state{vhost="/",queue="a\"b",state="healthy",cause=""} 1` + "\n",
		`spillway_queue_ready{vhost="/",queue="a\"b"} 7` + "\n",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("samples %q, expected %q", actual, expected)
	}
}
