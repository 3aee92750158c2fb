package e2e

import (
	"fmt"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// limitCommandConnections sets the vhost's max-connections so that count connections are left beside the test's own.
func (u *testClient) limitCommandConnections(count int) {
	u.PutResource("vhost-limits/"+u.Vhost.Vhost+"/max-connections", fmt.Sprintf(`{"value":%d}`, count+1))
}

func TestScansWithHighLatencyPreserveOrderOnTwoConnections(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 500)
	u.limitCommandConnections(2)
	proxied := u.connectWithLatency()
	proxied.runCLI(0, "peek", "dlq", "--limit", "1")
	proxied.runCLI(0, "inspect", "dlq")
	proxied.runCLI(0, "peek", "dlq", "--limit", "40")
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(500, nil))
}

func TestConsecutiveMovesWithHighLatencyNeedFourConnections(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("source", "quorum")
	u.DeclareQueue("target", "quorum")
	u.PublishNumbered("source", 10)
	u.limitCommandConnections(4)
	u.writeFile("book.yaml", "steps:\n  - forward: {queue: source, to: target, limit: 1}\n  - forward: {queue: source, to: target, limit: 2}\n")
	u.connectWithLatency().runCLI(0, "runbook", "run", "book.yaml", "--yes")
	ids := brokertest.ListIDs(10, nil)
	u.drainAndAssertIDs("target", ids[:3])
	u.drainAndAssertIDs("source", ids[3:])
}
