package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/exporter/alerting"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// Two replicas send the alert, and one of them restarts during the incident.
func TestLongHangNotifiesOnceAndResolves(t *testing.T) {
	skipUnlessInstalled(t, "prometheus", "prometheus-alertmanager")
	u := newTestClient(t).withConfigContext("", "queues:\n  - {match: muted, role: ignore}\n")
	const queue = `orders "eu" $HOME {{.}}`
	u.DeclareQueue(queue, "classic")
	u.DeclareQueue("muted", "classic")
	u.PublishNumbered("muted", 100)
	var isHung atomic.Bool
	u.startConsumer(queue, 10, func(delivery amqp.Delivery) error {
		if isHung.Load() {
			return nil
		}
		return delivery.Ack(false)
	})
	consumerConnection := u.Conn()
	u.startSteadyPublisher("", queue)

	alertmanagerAddress := allocateLoopbackAddress(t)
	receiver := u.startAlertmanager(alertmanagerAddress)
	flags := []string{"--alertmanager", "http://127.0.0.1:1", "--alertmanager", "http://" + alertmanagerAddress}
	first, second := u.startServe(flags...), u.startServe(flags...)
	countResults := u.startScrapingPrometheus(first.address)
	brokertest.WaitUntil(t, "a history of acks", func() bool { return countResults(`spillway_queue_acked_total{cluster!=""} > 300`) == 1 })

	isHung.Store(true)
	hungAt := time.Now()
	receiver.waitForStatus(t, alerting.BacklogAlertName, "firing")
	t.Logf("notified %v after the hang", time.Since(hungAt))
	if elapsed := time.Since(hungAt); elapsed > time.Minute {
		t.Errorf("notified after %v, expected at most 1m", elapsed)
	}
	alert := receiver.listAlerts(alerting.BacklogAlertName)[0]
	assertEqual(t, "vhost, queue, severity and cause",
		[]string{alert.Labels.Vhost, alert.Labels.Queue, string(alert.Labels.Severity), alert.Annotations.Cause},
		[]string{u.Vhost.Vhost, queue, "critical", string(diagnose.HungConsumers)})
	if strings.Contains(alert.Annotations.Command+alert.Annotations.Description, u.Password) {
		t.Fatal("the annotations contain the password")
	}
	brokertest.WaitUntil(t, "the verdict in Prometheus", func() bool { return countResults(`spillway_queue_state{cause="hung-consumers"}`) == 1 })
	second.stopWithSignal()
	second = u.startServe(flags...)

	kick := u.startProgram("bash", "-c", alert.Annotations.Command+" --yes")
	brokertest.WaitUntil(t, "the command to close the connection of the consumer", consumerConnection.IsClosed)
	u.startConsumer(queue, 100, ackDelivery)
	curedAt := time.Now()
	kick.assertExitCode(0)
	receiver.waitForStatus(t, alerting.BacklogAlertName, "resolved")
	t.Logf("resolved %v after the cure", time.Since(curedAt))
	time.Sleep(10 * time.Second) // two group intervals, in which a replica could fire the alert again
	assertEqual(t, "notifications", receiver.listStatuses(alerting.BacklogAlertName), []string{"firing", "resolved"})
	first.stopWithSignal()
	second.stopWithSignal()
}

// Alertmanager starts after the incident, and serve restarts while the broker is down.
func TestHeavyServeKeepsIncidentOpenThroughBrokerRestart(t *testing.T) {
	skipUnlessInstalled(t, "prometheus-alertmanager")
	t.Parallel()
	broker := brokertest.StartIsolatedBroker(t, localbroker.Options{})
	u := newTestClientFor(brokertest.NewVhostOn(t, broker))
	u.DeclareQueue("orders", "quorum")
	u.PublishNumbered("orders", 100)
	alertmanagerAddress := allocateLoopbackAddress(t)
	flags := []string{"--alertmanager", "http://" + alertmanagerAddress}
	server := u.startServe(flags...)
	observer := u.startServe()
	server.waitForMetric("spillway_queue_state", `cause="no-consumers"`, 1)
	assertEqual(t, "spillway_alertmanager_up", server.fetchMetric("spillway_alertmanager_up", ""), 0)
	receiver := u.startAlertmanager(alertmanagerAddress)
	receiver.waitForStatus(t, alerting.BacklogAlertName, "firing")

	broker.Kill()
	observer.waitForMetric("spillway_up", "", 0)
	assertEqual(t, "spillway_queue_ready while the broker is down", observer.fetchMetric("spillway_queue_ready", ""), -1)
	status, _ := observer.fetchPath("/healthz")
	assertEqual(t, "status of /healthz", status, http.StatusOK)
	server.stopWithSignal()
	server = u.startServe(flags...)
	receiver.waitForStatus(t, alerting.BrokerAlertName, "firing")
	assertEqual(t, "cluster label of the broker alert",
		receiver.listAlerts(alerting.BrokerAlertName)[0].Labels.Cluster, receiver.listAlerts(alerting.BacklogAlertName)[0].Labels.Cluster)

	brokertest.RequireNoError(t, broker.Restart(t.Context()))
	observer.waitForMetric("spillway_up", "", 1)
	observer.waitForMetric("spillway_queue_ready", `queue="orders"`, 100)
	receiver.waitForStatus(t, alerting.BrokerAlertName, "resolved")
	assertEqual(t, "notifications of the incident before the cure", receiver.listStatuses(alerting.BacklogAlertName), []string{"firing"})

	newTestClientFor(u.Reconnect()).startConsumer("orders", 100, ackDelivery)
	receiver.waitForStatus(t, alerting.BacklogAlertName, "resolved")
	assertEqual(t, "notifications of the incident", receiver.listStatuses(alerting.BacklogAlertName), []string{"firing", "resolved"})
	assertEqual(t, "notifications of the outage", receiver.listStatuses(alerting.BrokerAlertName), []string{"firing", "resolved"})
	server.stopWithSignal()
	observer.stopWithSignal()
}
