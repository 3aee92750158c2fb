package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const recordingPrefetchConfig = "queues:\n  - {match: q, prefetch_command: [sh, -c, 'echo $SPILLWAY_PREFETCH >> requested']}\n"

func TestChannelWidePrefetchIsVerifiedAndNeverRestoredAsUnlimited(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 100)
	channel, err := u.Conn().Channel()
	brokertest.RequireNoError(t, err)
	brokertest.RequireNoError(t, channel.Qos(8, 0, true))
	_, err = channel.Consume("q", "worker", false, false, false, false, nil)
	brokertest.RequireNoError(t, err)
	isReported := false // RabbitMQ 3 reports the limit on the channel
	brokertest.WaitUntil(t, "channel statistics", func() bool {
		q, err := u.Client().FetchQueue(t.Context(), "q")
		if err != nil || len(q.ConsumerDetails) != 1 || q.ConsumerDetails[0].Channel.Name == "" {
			return false
		}
		info, _ := u.Client().FetchChannel(t.Context(), q.ConsumerDetails[0].Channel.Name, management.HistoryRange{})
		isReported = info.SharedPrefetch == 8
		return info.Unacked == 8
	})
	u.writeFile("config.yaml", recordingPrefetchConfig)
	u.writeFile("requested", "")

	assertEqual(t, "consumers changed by an ignored request", u.runAction(5, "prefetch", "q", "12", "--timeout", "2s").Consumers.Changed, 0)
	process := u.startCLI("prefetch", "q", "16", "--observe", "0s", "--yes", "-o", "json")
	brokertest.WaitUntil(t, "the prefetch_command", func() bool { return strings.HasSuffix(u.readFile("requested"), "16\n") })
	brokertest.RequireNoError(t, channel.Qos(16, 0, true))
	outcome := decodeJSON[action.Outcome](process.assertExitCode(0))
	assertEqual(t, "consumers changed", outcome.Consumers.Changed, 1)

	if isReported {
		assertEqual(t, "prefetch of the undo", u.runAction(0, "undo", outcome.ID, "--dry-run").Plan.Request["n"], []string{"8"})
		return
	}
	u.runCLI(4, "undo", outcome.ID, "--yes").assertOutputContains("prefetch q ")
	assertEqual(t, "guard", *u.runAction(4, "prefetch", "q", "20", "--for", "1s").Guard, action.GuardDriver)
	assertEqual(t, "requested values", u.readFile("requested"), "12\n16\n")
}

func TestUndoRestoresUnlimitedPrefetchOnlyIfKnown(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "quorum")
	u.startConsumer("q", 0, ackDelivery)
	u.awaitPrefetch("q", 0)
	u.writeFile("config.yaml", recordingPrefetchConfig)
	plan := u.runAction(0, "prefetch", "q", "16", "--dry-run").Plan
	assertEqual(t, "inverse", plan.Undo, [][]string{{"prefetch", "q", "unlimited"}})

	log := audit.Log{Dir: u.resolvePath("state")}
	for id, previous := range map[string]string{"version1": "0", "known": "unlimited"} {
		plan.Undo[0][2] = previous
		encoded, err := json.Marshal(plan)
		brokertest.RequireNoError(t, err)
		brokertest.RequireNoError(t, log.Append(&audit.Record{Type: audit.Intent, ID: id, Action: "prefetch", Detail: &audit.Detail{Plan: encoded}},
			&audit.Record{Type: audit.Outcome, ID: id, Action: "prefetch", Status: audit.Done}))
	}
	u.runRefused("driver", "undo", "version1", "--yes").assertOutputContains("prefetch q ")
	if _, err := os.Stat(u.resolvePath("requested")); err == nil {
		t.Fatal("the refused undo ran the prefetch_command")
	}
	assertEqual(t, "prefetch of the undo", u.runAction(0, "undo", "known", "--dry-run").Plan.Request["n"], []string{"unlimited"})
}
