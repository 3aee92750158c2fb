package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// waitForFinding polls diagnose until it reports a finding with code, and returns that finding and the exit code.
func (u *testClient) waitForFinding(code diagnose.FindingCode) (finding diagnose.Finding, exitCode int) {
	u.T.Helper()
	brokertest.WaitUntil(u.T, "the finding "+string(code), func() bool {
		time.Sleep(verdictPollInterval)
		command := u.startCLI("diagnose", "-o", "json").assertExitCode(0, 3)
		findings := decodeJSON[struct{ Findings []diagnose.Finding }](command).Findings
		index := slices.IndexFunc(findings, func(f diagnose.Finding) bool { return f.Code == code })
		if index >= 0 {
			finding, exitCode = findings[index], command.ProcessState.ExitCode()
		}
		return index >= 0
	})
	return finding, exitCode
}

func testUnroutablePublishes(u *testClient) {
	u.DeclareQueue("orders", "classic")
	u.BindQueue("orders", "shop", "topic", "order.craeted")
	u.BindQueue("orders", "billing", "topic", "invoice.*")
	u.startConsumer("orders", 10, ackDelivery)
	u.startSteadyPublisher("billing", "invoice.paid")
	u.startSteadyPublisher("shop", "order.created")
	// The monitoring tag is sufficient.
	finding, exitCode := u.withEnv("SPILLWAY_URL=" + u.AddUser("monitoring", "", "", ".*")).waitForFinding(diagnose.Unroutable)
	evidence := strings.Join(finding.Evidence, " ")
	assertEqual(u.T, "exit code, and whether shop and billing are named",
		[]any{exitCode, strings.Contains(evidence, "shop"), strings.Contains(evidence, "billing")}, []any{3, true, false})
}

func TestHeavyConnectionChurnIsBrokerOverload(t *testing.T) {
	u := newTestClientFor(brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{})))
	u.DeclareQueue("orders", "classic")
	// Ten clients open 200 connections per second in total.
	for range 10 {
		u.runPeriodically(publishInterval, func() error {
			connection, err := amqp.Dial(u.URL())
			if err != nil {
				return err
			}
			return connection.Close()
		})
	}
	_, exitCode := u.waitForFinding(diagnose.BrokerOverloaded)
	assertEqual(t, "exit code", exitCode, 0)
}
