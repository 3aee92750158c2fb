package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// The golden tests compare exit codes and masked JSON with the files in testdata/golden.
// After an intended change, run: go test ./e2e -run TestGolden -golden.update

func TestGoldenVerdicts(t *testing.T) {
	t.Parallel()
	golden := newGoldenFile(copyV1Fixtures(newOfflineClient(t)), "verdicts")
	paths, err := filepath.Glob("../internal/testutil/scorecard/testdata/*.jsonl.gz")
	brokertest.RequireNoError(t, err)
	paths = append(paths, "../internal/demo/incident.jsonl", "../internal/observe/testdata/v1.jsonl", "testdata/v1/recording.jsonl")
	for _, path := range paths {
		golden.recordCommands("diagnose --all --from " + golden.copyRecording(path))
	}
	golden.assertUnchanged()
}

func TestGoldenCapacity(t *testing.T) {
	t.Parallel()
	golden := newGoldenFile(newOfflineClient(t), "capacity")
	golden.recordCommands(
		"capacity burst --peak 40000 --lasts 10s --normal 2000 --consume 8000 --message-size 2KiB",
		"capacity drain --backlog 8000000 --publish 3000 --consume 4000",
		"capacity drain --backlog 10 --publish 3000 --consume 3000",
		"capacity consumers --peak 5000 --handler-time 20ms --utilization 0.7 --concurrency 8",
		"capacity shards --peak 5000 --shard-rate 250 --consumer-rate 100 --headroom 0.2")
	golden.assertUnchanged()
}

func TestGoldenUsageErrors(t *testing.T) {
	t.Parallel()
	golden := newGoldenFile(newOfflineClient(t), "usage")
	golden.recordCommands("diagnos", "purge q", "diagnose --folow", "diagnose --context prod", "diagnose --fail-on sick", "diagnose --from missing.jsonl",
		"replay", "replay q --force", "replay q --rate fast", "replay q --allow everything", "replay q --where headers.a==", "forward q",
		"forward q --to a --park", "archive q", "restore", "prefetch q many", "scale q", "wait q --until redy<10", "undo", "capacity drain --backlog 5",
		"capacity shards --peak 5 --shard-rate 0 --consumer-rate 1", "context use missing", "audit show missing", "runbook check missing")
	golden.assertUnchanged()
}

func TestGoldenAudit(t *testing.T) {
	t.Parallel()
	golden := newGoldenFile(copyV1Fixtures(newOfflineClient(t)), "audit")
	golden.recordCommands("audit verify", "audit verify --from bundle.zip", "audit list --all", "audit list --incident INC-1", "audit show "+v1ParkID,
		"audit show "+v1PrefetchID, "audit show "+v1KilledShovelID, "audit find 3", "audit find missing", "audit export --incident INC-1 --file export.zip",
		"audit verify --from export.zip", "context list", "runbook check runbook.yaml", "runbook check triage")
	golden.writeFile("state/audit.jsonl", strings.Replace(golden.readFile("state/audit.jsonl"), "INC-1", "INC-2", 1))
	golden.recordCommands("audit verify")
	golden.assertUnchanged()
}

// The cases use classic queues, whose output is the same on every supported RabbitMQ version.
func TestGoldenOnBroker(t *testing.T) {
	t.Parallel()
	for name, recordCase := range map[string]func(*goldenFile){
		"scans": recordScans, "plans": recordPlans, "refusals": recordRefusals, "actions": recordActions, "runbooks": recordRunbooks,
	} {
		t.Run(name, func(t *testing.T) {
			golden := newGoldenFile(newTestClient(t), name)
			golden.CreateDeadLetters("classic", 12)
			golden.DeclareQueue("other", "classic")
			recordCase(golden)
			golden.assertUnchanged()
		})
	}
}

func recordScans(golden *goldenFile) {
	golden.recordCommands("inspect dlq", "inspect dlq --by headers.tenant", "inspect dlq --limit 5", "inspect dlq --where body.n>8", "inspect other",
		"peek dlq --limit 2", "peek dlq --where body.n==7", "inspect missing", "jobs")
}

func recordPlans(golden *goldenFile) {
	golden.recordCommands("replay dlq --dry-run", "replay dlq --dry-run --rate 10 --limit 5 --allow no-consumers", "forward dlq --to other --dry-run",
		"forward dlq --park --where body.n>8 --dry-run", "forward dlq --to other --to work --key body.n --dry-run",
		"forward dlq --to other --engine shovel --dry-run", "archive dlq --file a.jsonl --remove --dry-run", "republish dlq --dry-run")
}

func recordRefusals(golden *goldenFile) {
	golden.DeclareQueue("ttl", "classic", amqp.Table{"x-message-ttl": int32(1000)})
	golden.DeclareQueue("expiring", "classic", amqp.Table{"x-expires": int32(600000)})
	golden.recordCommands("replay dlq --yes", "replay dlq --allow no-consumers", "forward dlq --to missing --yes", "forward dlq --to dlq --yes",
		"forward dlq --to ttl --yes", "forward dlq --to expiring --yes", "forward dlq --to other --engine shovel --rate 10 --yes")
	for _, setting := range []string{"read_only: true", "protected: true", "require_reason: true"} {
		golden.testClient = golden.withConfigContext(setting, "")
		golden.recordCommands("forward dlq --to other --yes")
	}
}

func recordActions(golden *goldenFile) {
	golden.recordCommands("replay dlq --limit 2 --rate unlimited --allow no-consumers --reason fixed --incident INC-1 --yes",
		"forward dlq --to other --where body.n>9 --yes", "archive dlq --file a.jsonl --remove --limit 3 --yes",
		"restore a.jsonl --to other --allow no-consumers --yes", "republish other --yes")
	parkID := decodeJSON[actionResult](golden.recordCommand("forward dlq --park --yes")).ID
	golden.recordCommands("undo "+parkID+" --allow no-consumers --yes", "undo "+parkID+" --yes", "audit list", "audit verify")
}

func recordRunbooks(golden *goldenFile) {
	const firstStep = "params: {count: {default: 2}}\nsteps:\n  - {id: first, forward: {queue: dlq, to: other, limit: '{{ count }}'}}\n"
	golden.writeFile("valid.yaml", firstStep+"  - {if: 'steps.first.moved == 0', run: ['false']}\n  - run: ['true']\n")
	golden.writeFile("failing.yaml", firstStep+"  - run: ['false']\n")
	golden.writeFile("invalid.yaml", "steps:\n  - forwrd: {queue: dlq}\n")
	golden.recordCommands("runbook check valid.yaml", "runbook check invalid.yaml", "runbook run valid.yaml --dry-run", "runbook run valid.yaml",
		"runbook run valid.yaml --set count=3 --yes", "runbook run failing.yaml --yes")
}
