// Package alerting converts verdicts to alerts, and delivers them to Alertmanager.
package alerting

import (
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// The values of the alertname label.
const (
	BacklogAlertName = "SpillwayBacklog"
	BrokerAlertName  = "SpillwayBrokerUnreachable"
)

// Severity is the value of the severity label.
type Severity string

// The severities.
const (
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// criticalHarmSeconds is the time until a length limit, a TTL or an alarm at which an incident is critical.
// It allows an engineer who is paged to act first.
const criticalHarmSeconds = 15 * 60

// Labels identifies an alert in Alertmanager. No label depends on the process, so the alerts of replicas are merged.
type Labels struct {
	AlertName string   `json:"alertname"`
	Cluster   string   `json:"cluster"`
	Vhost     string   `json:"vhost,omitempty"`
	Queue     string   `json:"queue,omitempty"`
	Severity  Severity `json:"severity"`
}

// Annotations holds the fields of an alert that may change while it fires.
type Annotations struct {
	State       diagnose.State `json:"state"`
	Cause       string         `json:"cause"`
	Summary     string         `json:"summary"`
	Description string         `json:"description"`
	Command     string         `json:"command"`
}

// Alert is an alert in the format of Alertmanager's API v2.
type Alert struct {
	Labels      Labels      `json:"labels"`
	Annotations Annotations `json:"annotations"`
	StartsAt    time.Time   `json:"startsAt"`
	// EndsAt is zero while the alert fires. Sender replaces a zero value with the expiry time.
	EndsAt time.Time `json:"endsAt"`
}

// IsResolved reports whether the alert has ended.
func (a Alert) IsResolved() bool { return !a.EndsAt.IsZero() }

// CommandFormatter returns a shell command line that runs argv on vhost, or on the default vhost if vhost is "".
type CommandFormatter func(argv []string, vhost string) string

func computeSeverity(verdict *diagnose.Verdict) Severity {
	if verdict.Congestion == diagnose.Reject || verdict.HarmSeconds != nil && *verdict.HarmSeconds <= criticalHarmSeconds {
		return Critical
	}
	return Warning
}

func buildAnnotations(verdict *diagnose.Verdict, formatCommand CommandFormatter) Annotations {
	description := strings.Join(verdict.Evidence, "\n")
	argv := diagnose.BuildArgv("diagnose", []string{verdict.Name})
	if len(verdict.Advice) > 0 {
		description += "\nNext step: " + verdict.Advice[0].Why
		argv = verdict.Advice[0].Argv
	}
	return Annotations{
		State: verdict.State, Cause: string(verdict.Cause), Summary: verdict.Summary,
		Description: description, Command: formatCommand(argv, verdict.Vhost),
	}
}
