package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

// IDs in the audit log of testdata/v1.
const (
	v1ParkID         = "nhvwejqbkt"
	v1ForwardID      = "ksnnehn7e2"
	v1ArchiveID      = "l5ry4uvpbk"
	v1RestoreID      = "2zjs64kejw"
	v1PrefetchID     = "67db5d2ucz"
	v1KilledShovelID = "hwabaflfzn"
	v1RunID          = "7jzca6jfec"
	v1HoldingQueue   = "spillway.park.orders." + v1ParkID
)

// v1BrokerObjects is the content of testdata/v1/broker.json.
type v1BrokerObjects struct {
	Queues []struct {
		Name               string
		Durable, Exclusive bool
		Arguments          amqp.Table
	}
	Exchanges []struct {
		Name, Type string
		Durable    bool
		AutoDelete bool `json:"auto_delete"`
	}
	Bindings       []management.Binding
	Shovels        []management.Shovel
	ParkedMessages []struct {
		Exchange, Body string
		RoutingKey     string `json:"routing_key"`
		MessageID      string `json:"message_id"`
		ContentType    string `json:"content_type"`
		DeliveryMode   uint8  `json:"delivery_mode"`
		Headers        amqp.Table
	} `json:"parked_messages"`
}

// copyV1Fixtures copies testdata/v1 to the user's working directory, which includes the state directory.
func copyV1Fixtures(u *testClient) *testClient {
	brokertest.RequireNoError(u.T, os.CopyFS(u.dir, os.DirFS("testdata/v1")))
	return u
}

func loadV1BrokerObjects(u *testClient) v1BrokerObjects {
	var objects v1BrokerObjects
	brokertest.RequireNoError(u.T, json.Unmarshal([]byte(u.readFile("broker.json")), &objects))
	return objects
}

// declareV1Queue declares the named fixture queue, if it is one, and the fixture exchanges that are bound to it.
func declareV1Queue(u *testClient, name string) {
	objects, channel := loadV1BrokerObjects(u), u.Channel()
	for _, queue := range objects.Queues {
		if queue.Name != name {
			continue
		}
		for key, value := range queue.Arguments {
			if number, isNumber := value.(float64); isNumber {
				queue.Arguments[key] = int32(number)
			}
		}
		overview, err := u.Client().FetchOverview(u.T.Context())
		brokertest.RequireNoError(u.T, err)
		if overview.MajorVersion() < 4 {
			delete(queue.Arguments, "x-delivery-limit") // version 1 sets it from RabbitMQ 4 only
		}
		_, err = channel.QueueDeclare(name, queue.Durable, false, queue.Exclusive, false, queue.Arguments)
		brokertest.RequireNoError(u.T, err)
	}
	for _, exchange := range objects.Exchanges {
		if slices.ContainsFunc(objects.Bindings, func(b management.Binding) bool { return b.Source == exchange.Name && b.Destination == name }) {
			brokertest.RequireNoError(u.T, channel.ExchangeDeclare(exchange.Name, exchange.Type, exchange.Durable, exchange.AutoDelete, false, false, nil))
			brokertest.RequireNoError(u.T, channel.QueueBind(name, "", exchange.Name, false, nil))
		}
	}
}

func TestVersion1FilesOpen(t *testing.T) {
	t.Parallel()
	u := copyV1Fixtures(newOfflineClient(t))
	expected := []string{"forward done", "forward done", "archive done", "restore done", "forward refused destination", "", "prefetch done", "forward done",
		"rewrite done", "rewrite done", "staged started", "replay done", "staged started", "staged failed", "forward interrupted"}
	for _, store := range []string{"state", "bundle.zip"} {
		u.runCLI(0, "audit", "verify", "--from", store)
		var events []string
		for _, event := range decodeJSON[auditlog.AuditList](u.runCLI(0, "audit", "list", "--all", "--from", store, "-o", "json")).Actions {
			events = append(events, strings.TrimSpace(event.Action+" "+event.Status+" "+event.Guard))
		}
		assertEqual(t, "events in "+store, events, expected)
		u.runCLI(0, "audit", "show", v1ParkID, "--from", store).assertOutputContains("drain the backlog", v1HoldingQueue)
		u.runCLI(0, "audit", "find", "3", "--from", store).assertOutputContains(v1ParkID)
		for _, format := range []string{"md", "html", "csv"} {
			u.runCLI(0, "audit", "report", "--incident", "INC-1", "--from", store, "-o", format).assertOutputContains("rolled back to v41", "nowhere",
				"divert the flow")
		}
	}
	u.runCLI(0, "audit", "note", "appended to a version 1 chain")
	u.runCLI(0, "audit", "verify")

	u.runCLI(0, "runbook", "check", "runbook.yaml")
	contexts := decodeJSON[setup.ContextList](u.runCLI(0, "context", "list", "-o", "json")).Contexts
	assertEqual(t, "protections", []any{contexts[0].Protected, contexts[0].RequireReason, *contexts[0].MaxRate, contexts[1].ReadOnly},
		[]any{true, true, 2000.0, true})
	verdicts := decodeJSON[struct{ Queues []diagnose.Verdict }](u.startCLI("diagnose", "dlq", "--from", "recording.jsonl", "-o", "json").assertExitCode(0,
		3)).Queues
	assertEqual(t, "recorded verdict", []any{verdicts[0].Name, verdicts[0].State}, []any{"dlq", diagnose.Parked})
}

func TestVersion1StateWorksOnABroker(t *testing.T) {
	t.Parallel()
	// The log and the plans name their cluster and vhost, so the subtests share one vhost and run in sequence.
	cluster := brokertest.StartIsolatedBroker(t,
		localbroker.Options{Config: "cluster_name = fixture", Plugins: []string{"rabbitmq_shovel", "rabbitmq_shovel_management"}})
	brokertest.RequireNoError(t, cluster.AddVhost(t.Context(), "shop"))
	runSubtest := func(name string, test func(u *testClient)) {
		t.Run(name, func(t *testing.T) {
			u := copyV1Fixtures(newTestClientFor(&brokertest.Vhost{Broker: cluster, T: t, Vhost: "shop"}))
			brokertest.RequireNoError(t, os.Remove(u.resolvePath("config.yaml")))
			defer u.Conn().Close()
			test(u)
		})
	}
	runSubtest("undo a park from the log", func(u *testClient) { checkV1ParkUndo(u) })
	runSubtest("undo a park from the holding queue", func(u *testClient) { checkV1ParkUndo(u.newClientOnOtherHost("ben")) })

	runSubtest("undo a forward and a restore", func(u *testClient) {
		for queue, id := range map[string]string{"outbox": v1ForwardID, "restored": v1RestoreID} {
			u.DeclareQueue(queue, "classic")
			declareV1Queue(u, queue)
			u.Publish("spillway.to."+queue, "key", 3, func(i int) amqp.Publishing {
				message := brokertest.NewNumberedMessage(i)
				message.Headers["x-spillway-action"] = id
				return message
			})
		}
		u.DeclareQueue("inbox", "classic")
		u.runAction(0, "undo", v1ForwardID, allowNoConsumers)
		u.drainAndAssertIDs("inbox", brokertest.ListIDs(3, nil))
		assertEqual(u.T, "moved by the undo of the restore", u.runAction(0, "undo", v1RestoreID).Moved, 3)
	})

	runSubtest("undo an archive", func(u *testClient) {
		if runtime.GOOS != "linux" {
			u.T.Skip("the logged archive path is under /proc")
		}
		u.DeclareQueue("stale", "classic")
		u.runAction(0, "undo", v1ArchiveID, allowNoConsumers)
		u.drainAndAssertIDs("stale", brokertest.ListIDs(3, nil))
	})

	runSubtest("restore archives", func(u *testClient) {
		u.DeclareQueue("copies", "classic")
		rescued, err := filepath.Glob(u.resolvePath("state/rescued/*.jsonl"))
		brokertest.RequireNoError(u.T, err)
		u.runAction(0, "restore", "archive.jsonl", "--to", "copies", allowNoConsumers)
		u.runAction(0, "restore", rescued[0], "--to", "copies", allowNoConsumers)
		u.drainAndAssertIDs("copies", []int{0, 1, 2, 0})
	})

	runSubtest("plan the undo of a prefetch", func(u *testClient) {
		u.RunWorkloads(newSteadyWorkload("live", 20, keepingUp))
		u.awaitPrefetch("live", 10)
		plan := u.runAction(0, "undo", v1PrefetchID, "--dry-run").Plan
		assertEqual(u.T, "inverse", []any{plan.Action, plan.Queue, plan.Request["n"]}, []any{"prefetch", "live", []string{"10"}})
	})

	runSubtest("respect a lock and remove a shovel", func(u *testClient) {
		u.DeclareQueue("flow", "classic")
		u.DeclareQueue("sink", "classic")
		declareV1Queue(u, "sink")
		declareV1Queue(u, "spillway.lock.flow")
		refused := u.runAction(4, "forward", "flow", "--to", "sink")
		assertEqual(u.T, "guard, and the holder's ID in the error", []any{*refused.Guard, strings.Contains(*refused.Error, v1KilledShovelID)}, []any{"locked", true})
		_, err := u.Channel().QueueDelete("spillway.lock.flow", false, false, false)
		brokertest.RequireNoError(u.T, err)
		brokertest.RequireNoError(u.T, u.Client().PutShovel(u.T.Context(), loadV1BrokerObjects(u).Shovels[0]))
		u.runCLI(0, "jobs").assertOutputContains("spillway undo " + v1KilledShovelID)
		u.runAction(0, "undo", v1KilledShovelID)
		shovels, err := u.Client().ListShovels(u.T.Context())
		brokertest.RequireNoError(u.T, err)
		assertEqual(u.T, "shovel count", len(shovels), 0)
	})

	runSubtest("scan beside a scan marker", func(u *testClient) {
		u.DeclareQueue("deep.dlq", "quorum")
		u.PublishNumbered("deep.dlq", 3)
		declareV1Queue(u, "spillway.looked.deep.dlq")
		u.runCLI(0, "peek", "deep.dlq", "--limit", "1")
		u.drainAndAssertIDs("deep.dlq", brokertest.ListIDs(3, nil))
	})

	runSubtest("resume a run and apply plans", func(u *testClient) {
		u.PutResource("global-parameters/internal_cluster_id", `{"value":"rabbitmq-cluster-id-fixture"}`)
		u.CreateDeadLetters("quorum", 30)
		u.writeFile("proceed", "")
		resumed := decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "--resume", v1RunID, "--yes", "-o", "json"))
		assertEqual(u.T, "status, moved, and moved by the resume", []any{resumed.Status, resumed.Moved, u.FetchReadyCount("work")}, []any{audit.Done, int64(5), 2})
		assertEqual(u.T, "moved by the plan", u.runAction(0, "replay", "--plan", "plan.json").Moved, 5)
		assertEqual(u.T, "moved by the runbook plan",
			decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "--plan", "runbook-plan.json", "--yes", "-o", "json")).Moved, 5)
		expectRefusal(u, "saved-plan", "replay", "--plan", "plan.json")
		u.runCLI(4, "runbook", "run", "--plan", "runbook-plan.json", "--yes").assertOutputContains("saved-plan")
		u.drainAndAssertIDs("work", brokertest.ListIDs(12, nil))
	})
}

// checkV1ParkUndo recreates the version 1 holding queue, undoes its park, and checks the messages that return.
func checkV1ParkUndo(u *testClient) {
	u.DeclareQueue("orders", "quorum")
	u.BindQueue("orders", "events", "topic", "order.#")
	declareV1Queue(u, v1HoldingQueue)
	parked := loadV1BrokerObjects(u).ParkedMessages
	u.Publish(parked[0].Exchange, parked[0].RoutingKey, len(parked), func(i int) amqp.Publishing {
		m := parked[i]
		return amqp.Publishing{MessageId: m.MessageID, ContentType: m.ContentType, DeliveryMode: m.DeliveryMode, Headers: m.Headers, Body: []byte(m.Body)}
	})
	outcome := u.runAction(0, "undo", v1ParkID, allowNoConsumers, "--allow=short-ttl")
	assertEqual(u.T, "moved, and objects left", []any{outcome.Moved, len(outcome.CreatedResources)}, []any{int64(4), 0})
	returned := u.DrainQueue("orders")
	assertEqual(u.T, "message IDs", brokertest.ParseIDs(returned), brokertest.ListIDs(4, nil))
	assertEqual(u.T, "exchange, routing key and expiration", []string{returned[0].Exchange, returned[0].RoutingKey, returned[0].Expiration},
		[]string{"events", "order.paid", "86400000"})
}
