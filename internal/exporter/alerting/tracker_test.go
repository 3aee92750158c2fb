package alerting

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

var testStartTime = time.Date(2027, 1, 8, 3, 0, 0, 0, time.UTC)

const testPollInterval = 5 * time.Second

func formatTestCommand(argv []string, vhost string) string {
	return strings.Join(argv, " ") + " --vhost " + vhost
}

// testVerdicts has the verdict of the queue "orders" for each poll result in a test sequence.
var testVerdicts = map[string]diagnose.Verdict{
	"healthy":      {State: diagnose.Healthy, Congestion: diagnose.OK},
	"draining":     {State: diagnose.Draining, Congestion: diagnose.Warn},
	"parked":       {State: diagnose.Parked, Cause: diagnose.DeadLetters, HarmSeconds: new(1.0)},
	"unknown":      {State: diagnose.Unknown},
	"slow":         {State: diagnose.Slow, Cause: diagnose.TooFewConsumers, Congestion: diagnose.Warn},
	"harm-later":   {State: diagnose.Surge, Cause: diagnose.Flood, Congestion: diagnose.Warn, HarmSeconds: new(3600.0)},
	"harm-soon":    {State: diagnose.Surge, Cause: diagnose.Flood, Congestion: diagnose.Warn, HarmSeconds: new(300.0)},
	"hung":         {State: diagnose.Stalled, Cause: diagnose.HungConsumers, Congestion: diagnose.Reject},
	"no-consumers": {State: diagnose.Stalled, Cause: diagnose.NoConsumers, Congestion: diagnose.Reject},
	"ignored":      {State: diagnose.Stalled, Cause: diagnose.NoConsumers, Congestion: diagnose.Reject, IsIgnored: true},
}

// applyPolls applies a sequence such as "hung*3 down deleted", one poll every testPollInterval.
// It returns the changes that Alertmanager would see, as "SECONDS firing|resolved SEVERITY|broker".
func applyPolls(t *testing.T, tracker *Tracker, sequence string) (events []string) {
	isFiring := map[Labels]bool{}
	now := testStartTime
	for step := range strings.FieldsSeq(sequence) {
		name, countText, hasCount := strings.Cut(step, "*")
		count := 1
		if hasCount {
			if _, err := fmt.Sscan(countText, &count); err != nil {
				t.Fatal(err)
			}
		}
		for range count {
			applyPoll(tracker, now, name)
			for _, alert := range tracker.CollectAlerts() {
				if alert.IsResolved() || !isFiring[alert.Labels] {
					events = append(events, formatEvent(now, alert))
				}
				isFiring[alert.Labels] = !alert.IsResolved()
			}
			now = now.Add(testPollInterval)
		}
	}
	return events
}

func applyPoll(tracker *Tracker, now time.Time, name string) {
	switch name {
	case "down":
		tracker.RecordFailure(now, now, "prod", "connection refused")
	case "deleted":
		tracker.RecordVerdicts(now, "prod", nil)
	default:
		verdict := testVerdicts[name]
		verdict.Vhost, verdict.Name = "shop", "orders"
		tracker.RecordVerdicts(now, "prod", []*diagnose.Verdict{&verdict})
	}
}

func formatEvent(now time.Time, alert Alert) string {
	status, subject := "firing", string(alert.Labels.Severity)
	if alert.IsResolved() {
		status = "resolved"
	}
	if alert.Labels.AlertName == BrokerAlertName {
		subject = "broker"
	}
	return fmt.Sprint(now.Sub(testStartTime).Seconds(), " ", status, " ", subject)
}

func newBacklogAlert(severity Severity) Alert {
	return Alert{Labels: Labels{AlertName: BacklogAlertName, Cluster: "prod", Vhost: "shop", Queue: "orders", Severity: severity}, StartsAt: testStartTime}
}

func TestTrackerTransitions(t *testing.T) {
	for _, test := range []struct {
		name, sequence string
		adopted        []Severity
		expected       string
	}{
		{"no incident", "healthy*9 draining*9 parked*9 unknown*9", nil, ""},
		{"ignored queue", "ignored*20", nil, ""},
		{"hang and cure", "hung*3 draining*4", nil, "0 firing critical, 30 resolved critical"},
		{"hang that is slow first", "slow*3 hung*9", nil, "15 firing critical"},
		{"short warning", "slow*5 healthy slow*5 healthy*9", nil, ""},
		{"lasting warning", "slow*7 healthy*4", nil, "30 firing warning, 50 resolved warning"},
		{"cause changes", "hung*3 no-consumers*3 slow*20", nil, "0 firing critical"},
		{"one escalation", "slow*7 hung slow*9 hung", nil, "30 firing warning, 35 resolved warning, 35 firing critical"},
		{"time until harm", "harm-later*7 harm-soon", nil, "30 firing warning, 35 resolved warning, 35 firing critical"},
		{"short recovery", "hung healthy*3 hung healthy*3 hung", nil, "0 firing critical"},
		{"second incident", "hung healthy*4 slow*7", nil, "0 firing critical, 20 resolved critical, 55 firing warning"},
		{"unknown", "hung healthy*3 unknown*100 healthy*3", nil, "0 firing critical"},
		{"deleted queue", "hung deleted*4", nil, "0 firing critical, 20 resolved critical"},
		{"short outage", "healthy down*3 healthy down*3 healthy", nil, ""},
		{"outage", "hung down*100 hung", nil, "0 firing critical, 20 firing broker, 505 resolved broker"},
		{"queue listed late after outage", "hung down deleted*5 hung", nil, "0 firing critical"},
		{"cure during outage", "hung down healthy*6", nil, "0 firing critical, 35 resolved critical"},
		{"restart keeps severity", "slow*20", []Severity{Critical}, "0 firing critical"},
		{"restart skips warning delay", "slow", []Severity{Warning}, "0 firing warning"},
		{"restart during outage", "down*3 unknown*20", []Severity{Critical}, "0 firing critical"},
		{"restart after cure", "healthy*4", []Severity{Critical}, "0 firing critical, 15 resolved critical"},
		{"restart with ignored queue", "ignored*4", []Severity{Critical}, "0 firing critical, 15 resolved critical"},
		{"restart finds both severities", "slow", []Severity{Critical, Warning}, "0 resolved warning, 0 firing critical"},
	} {
		t.Run(test.name, func(t *testing.T) {
			tracker := NewTracker(formatTestCommand)
			for _, severity := range test.adopted {
				tracker.AdoptAlert(testStartTime, newBacklogAlert(severity))
			}
			actual := strings.Join(applyPolls(t, tracker, test.sequence), ", ")
			if actual != test.expected {
				t.Errorf("events are %q, expected %q", actual, test.expected)
			}
		})
	}
}

func TestAnnotationsFollowVerdictAndStartTimeIsKept(t *testing.T) {
	tracker := NewTracker(formatTestCommand)
	since := testStartTime.Add(-time.Minute)
	verdict := &diagnose.Verdict{Vhost: "shop", Name: "orders", State: diagnose.Stalled, Cause: diagnose.HungConsumers, Congestion: diagnose.Reject,
		Since: &since, Evidence: []string{"first", "second"}, Advice: []diagnose.Advice{{Argv: []string{"kick", "orders"}}}}
	tracker.RecordVerdicts(testStartTime, "prod", []*diagnose.Verdict{verdict})
	first := tracker.CollectAlerts()[0]
	if first.Annotations.Command != "kick orders --vhost shop" || !strings.HasPrefix(first.Annotations.Description, "first\nsecond") {
		t.Errorf("annotations are %+v", first.Annotations)
	}
	applyPoll(tracker, testStartTime.Add(time.Minute), "no-consumers")
	expected := newBacklogAlert(Critical)
	expected.StartsAt = since
	expected.Annotations = Annotations{State: diagnose.Stalled, Cause: "no-consumers", Command: "diagnose orders --vhost shop"}
	if actual := tracker.CollectAlerts(); !slices.Equal(actual, []Alert{expected}) {
		t.Errorf("alerts are %+v, expected %+v", actual, expected)
	}
}
