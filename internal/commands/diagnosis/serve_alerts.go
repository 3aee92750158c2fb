package diagnosis

import (
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/exporter/alerting"
	"github.com/spillway-mq/spillway/internal/observe"
)

// alertDispatcher applies each poll to an alerting.Tracker, and submits its alerts to every Alertmanager.
type alertDispatcher struct {
	tracker *alerting.Tracker
	senders []*alerting.Sender
	scope   observe.Scope
	vhost   string
	// activeAlerts has the alerts that the Alertmanagers held at startup, and that are not adopted yet.
	activeAlerts []alerting.Alert
}

func newAlertDispatcher(env *app.Env, clients []*alerting.Client, monitor *Monitor, vhost, contextName string) *alertDispatcher {
	formatCommand := newCommandFormatter(monitor.Options.Flags, vhost, contextName)
	dispatcher := &alertDispatcher{tracker: alerting.NewTracker(formatCommand), scope: monitor.Scope, vhost: vhost}
	for _, client := range clients {
		dispatcher.senders = append(dispatcher.senders, alerting.NewSender(client, func(line string) { env.Notifyf("%s", line) }))
	}
	return dispatcher
}

// newCommandFormatter returns a formatter that always names the vhost, and the context unless contextName is "".
// The reader of an alert may have other defaults than serve.
func newCommandFormatter(listFlags func(vhost string) []string, defaultVhost, contextName string) alerting.CommandFormatter {
	return func(argv []string, vhost string) string {
		if vhost == "" {
			vhost = defaultVhost
		}
		flags := slices.Clone(listFlags(vhost))
		if contextName != "" && !slices.Contains(flags, "--context") {
			flags = append(flags, "--context", contextName)
		}
		if !slices.Contains(flags, "--vhost") {
			flags = append(flags, "--vhost", vhost)
		}
		return diagnose.FormatCommandLine(argv, flags)
	}
}

// dispatchAlerts does not wait for any Alertmanager.
func (d *alertDispatcher) dispatchAlerts(result pollResult, cluster string) {
	if len(d.senders) == 0 {
		return
	}
	d.adoptActiveAlerts(result, cluster)
	if result.err == nil {
		d.tracker.RecordVerdicts(result.finishedAt, cluster, result.diagnosis.allVerdicts)
	} else {
		d.tracker.RecordFailure(result.startedAt, result.finishedAt, cluster, result.err.Error())
	}
	alerts := d.tracker.CollectAlerts()
	for _, sender := range d.senders {
		sender.Submit(alerts)
	}
}

// adoptActiveAlerts adopts the alerts of an earlier run. It keeps the other alerts until a poll has confirmed the cluster label.
func (d *alertDispatcher) adoptActiveAlerts(result pollResult, cluster string) {
	for _, sender := range d.senders {
		d.activeAlerts = append(d.activeAlerts, sender.TakeActiveAlerts()...)
	}
	var remaining []alerting.Alert
	for _, alert := range d.activeAlerts {
		if alert.Labels.Cluster == cluster && d.isInScope(alert.Labels) {
			d.tracker.AdoptAlert(result.finishedAt, alert)
		} else if result.diagnosis == nil {
			remaining = append(remaining, alert)
		}
	}
	d.activeAlerts = remaining
}

func (d *alertDispatcher) isInScope(labels alerting.Labels) bool {
	if labels.AlertName == alerting.BrokerAlertName {
		return true
	}
	return labels.AlertName == alerting.BacklogAlertName && (d.scope.AllVhosts || labels.Vhost == d.vhost) && d.scope.Match(labels.Queue)
}
