package alerting

import (
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

const (
	// warningDelay is how long an incident must last before it fires as a warning. A hang can be classified as slow
	// before it is stalled, and the delay gives it one critical alert. A critical alert has no delay.
	warningDelay = 30 * time.Second
	// resolveDelay is how long a queue must be free of incidents before its alert is resolved.
	resolveDelay = 15 * time.Second
	// brokerAlertDelay is how long polls must fail before the broker alert fires. It exceeds one failover or retry.
	brokerAlertDelay = 15 * time.Second
	// recoveryGracePeriod follows a failed poll, and no alert of a queue is resolved in it.
	// A restarted broker has no statistics, and may not yet list every queue.
	recoveryGracePeriod = 30 * time.Second
)

// Tracker is the state machine of the alerts of one cluster. It does no I/O, reads no clock and is not safe for concurrent use.
//
// Severity is a label, so a change of it is a new alert in Alertmanager. An incident therefore escalates at most once,
// from warning to critical, and never de-escalates.
type Tracker struct {
	formatCommand CommandFormatter
	incidents     map[diagnose.Key]*incident
	// brokerAlert is nil unless it fires.
	brokerAlert *Alert
	// failingSince is the start of the first of the consecutive failed polls, or zero after a successful poll.
	failingSince  time.Time
	lastFailureAt time.Time
	// resolved has the alerts that ended since the last call of CollectAlerts.
	resolved []Alert
}

type incident struct {
	alert    Alert
	isFiring bool
	// detectedAt is the time of the first verdict that was an incident.
	detectedAt time.Time
	// recoveredAt is the time of the first of the consecutive verdicts that show a recovery, or zero.
	recoveredAt time.Time
}

// NewTracker returns a Tracker without alerts.
func NewTracker(formatCommand CommandFormatter) *Tracker {
	return &Tracker{formatCommand: formatCommand, incidents: map[diagnose.Key]*incident{}}
}

// RecordVerdicts applies a successful poll. verdicts must include every queue in scope: an absent queue counts as deleted.
func (t *Tracker) RecordVerdicts(now time.Time, cluster string, verdicts []*diagnose.Verdict) {
	t.failingSince = time.Time{}
	if t.brokerAlert != nil {
		t.resolveAlert(*t.brokerAlert, now)
		t.brokerAlert = nil
	}
	unrecovered := map[diagnose.Key]bool{}
	for _, verdict := range verdicts {
		switch {
		case verdict.IsIgnored:
		case verdict.State.IsIncident():
			unrecovered[verdict.Key()] = true
			t.updateIncident(now, cluster, verdict)
		case verdict.State == diagnose.Unknown:
			unrecovered[verdict.Key()] = true
		}
	}
	for key, current := range t.incidents {
		if unrecovered[key] {
			current.recoveredAt = time.Time{}
		} else {
			t.recordRecovery(now, key, current)
		}
	}
}

func (t *Tracker) updateIncident(now time.Time, cluster string, verdict *diagnose.Verdict) {
	current := t.incidents[verdict.Key()]
	if current == nil {
		labels := Labels{AlertName: BacklogAlertName, Cluster: cluster, Vhost: verdict.Vhost, Queue: verdict.Name, Severity: Warning}
		current = &incident{alert: Alert{Labels: labels, StartsAt: now}, detectedAt: now}
		if verdict.Since != nil && verdict.Since.Before(now) {
			current.alert.StartsAt = *verdict.Since
		}
		t.incidents[verdict.Key()] = current
	}
	current.alert.Annotations = buildAnnotations(verdict, t.formatCommand)
	if computeSeverity(verdict) == Critical {
		t.escalateIncident(now, current)
	}
	if now.Sub(current.detectedAt) >= warningDelay {
		current.isFiring = true
	}
}

// escalateIncident makes current fire as critical, and resolves its warning alert if that fires.
func (t *Tracker) escalateIncident(now time.Time, current *incident) {
	if current.isFiring && current.alert.Labels.Severity == Warning {
		replaced := current.alert
		replaced.Annotations.Summary = "Escalated to critical; the incident continues. " + replaced.Annotations.Summary
		t.resolveAlert(replaced, now)
	}
	current.alert.Labels.Severity = Critical
	current.isFiring = true
}

func (t *Tracker) recordRecovery(now time.Time, key diagnose.Key, current *incident) {
	if !current.isFiring {
		delete(t.incidents, key)
		return
	}
	if current.recoveredAt.IsZero() {
		current.recoveredAt = now
	}
	if now.Sub(current.recoveredAt) >= resolveDelay && now.Sub(t.lastFailureAt) >= recoveryGracePeriod {
		t.resolveAlert(current.alert, now)
		delete(t.incidents, key)
	}
}

// RecordFailure applies a poll that ran from startedAt to now and failed. reason must contain no secret. The alerts of queues keep firing.
func (t *Tracker) RecordFailure(startedAt, now time.Time, cluster, reason string) {
	t.lastFailureAt = now
	if t.failingSince.IsZero() {
		t.failingSince = startedAt
	}
	for _, current := range t.incidents {
		current.recoveredAt = time.Time{}
	}
	if t.brokerAlert == nil && now.Sub(t.failingSince) < brokerAlertDelay {
		return
	}
	if t.brokerAlert == nil {
		t.brokerAlert = &Alert{Labels: Labels{AlertName: BrokerAlertName, Cluster: cluster, Severity: Critical}, StartsAt: t.failingSince}
	}
	t.brokerAlert.Annotations = Annotations{
		State: diagnose.Unknown, Cause: string(diagnose.Broker), Summary: "Spillway cannot read the broker, so it cannot detect or resolve incidents.",
		Description: reason, Command: t.formatCommand([]string{"doctor"}, ""),
	}
}

// AdoptAlert continues an alert that fires in Alertmanager, such as one sent before a restart. Later polls update or resolve it.
// The caller must check that it belongs to the cluster and the scope of this Tracker.
func (t *Tracker) AdoptAlert(now time.Time, alert Alert) {
	alert.EndsAt = time.Time{}
	if alert.Labels.AlertName == BrokerAlertName {
		if t.brokerAlert == nil {
			t.brokerAlert = &alert
		}
		return
	}
	key := diagnose.Key{Vhost: alert.Labels.Vhost, Name: alert.Labels.Queue}
	current := t.incidents[key]
	switch {
	case current == nil:
		t.incidents[key] = &incident{alert: alert, isFiring: true, detectedAt: now}
	case alert.Labels.Severity == Critical:
		t.escalateIncident(now, current)
	case current.alert.Labels.Severity == Critical:
		t.resolveAlert(alert, now)
	default:
		current.isFiring = true
	}
}

func (t *Tracker) resolveAlert(alert Alert, now time.Time) {
	alert.EndsAt = now
	if alert.StartsAt.After(now) { // Alertmanager rejects such an alert, which a clock step or another replica's clock can cause
		alert.StartsAt = now
	}
	t.resolved = append(t.resolved, alert)
}

// CollectAlerts returns the alerts that were resolved since the previous call, followed by every firing alert.
func (t *Tracker) CollectAlerts() []Alert {
	alerts := t.resolved
	t.resolved = nil
	if t.brokerAlert != nil {
		alerts = append(alerts, *t.brokerAlert)
	}
	for _, current := range t.incidents {
		if current.isFiring {
			alerts = append(alerts, current.alert)
		}
	}
	return alerts
}
