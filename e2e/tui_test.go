package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func testTUIAppliesPrefetchAdvice(t *testing.T) {
	u := newTestClient(t)
	slow := newSteadyWorkload("orders", 60, scenario.Handling{Consumers: 2, Prefetch: 1, HandlerDuration: 15 * time.Millisecond, Delay: 25 * time.Millisecond})
	slow.Preload = 4000
	u.RunWorkloads(slow, newSteadyWorkload("fine", 5, keepingUp))
	term := u.openTerminal(80, 24, "watch", "--incident", "INC-1").waitForText("SLOW", "prefetch too low")
	term.pressKeys(enter).waitForText("arrivals", "depth", "spillway prefetch orders")
	term.pressKeys(tab, tab).waitForText("orders-worker-1", "PREFETCH").pressKeys(tab, tab)
	term.pressKeys(enter).waitForText("Plan: set the prefetch", "[y/N]").pressKeys(enter) // Enter selects the default answer, no.
	term.waitForText("[Advice]").pressKeys(enter).
		waitForText("[y/N]").pressKeys("y").waitForText("now have a prefetch of").pressKeys(esc).waitForText("orders  draining", "▲")
	term.resizeScreen(200, 60)
	term.waitForText("congestion", "Evidence", "Dead-letter target").pressKeys("L").waitForText("refused", "done").pressKeys("q").waitForExit(0)
	u.runCLI(0, "audit", "report", "--incident", "INC-1", "-o", "html").assertOutputContains("<svg", `tag slow`, `tag draining`, `class="pin"`)
}

func TestTUIReplaysDeadLetters(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 3000)
	term := u.openTerminal(80, 24).waitForText("dlq", "parked")
	term.pressKeys("/", "d", "l", enter, enter, "i").waitForText("3,000", "work, rejected")
	term.pressKeys(enter).waitForText("Message 1 of").pressKeys(enter).waitForText(`"n": 0`).pressKeys("l").waitForText(`"n": 1`).pressKeys(esc, esc)
	term.pressKeys("r").waitForText("rate").pressKeys("x", enter).waitForText(`--rate "x"`).pressKeys("\x7f", "50", tab, tab, tab, "fixed", enter)
	term.waitForText("REFUSED", "allowing no-consumers").pressKeys("A").waitForText("Allowed", "[y/N]").pressKeys("y").waitForText("moved")
	term.pressKeys("+").waitForText("rate limit 100/s").pressKeys("-", "-").waitForText("rate limit 25/s").pressKeys("p").waitForText("; paused").pressKeys("p")
	term.pressKeys(esc).waitForText("replay dlq").pressKeys("q").waitForText("still running").pressKeys("n", "L").waitForText("running")
	term.selectRowByText("fixed").pressKeys("q", "y").waitForExit(0)
	movedCount := u.FetchReadyCount("work")
	term.waitForText(fmt.Sprintf("Replayed %d messages to work", movedCount), "(stopped)")
	u.drainAndAssertIDs("work", brokertest.ListIDs(movedCount, nil))
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(3000, nil)[movedCount:])
	u.runCLI(0, "audit", "list").assertOutputContains("stopped", "fixed")
}

func TestTUIReplaysMarkedMessages(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 8)
	term := u.openTerminal(80, 24).waitForText("dlq", "parked")
	term.pressKeys("/", "d", "l", enter, enter, "i").waitForText("work, rejected").pressKeys(enter).waitForText("Message 1 of 8")
	term.pressKeys("j", " ", "j", "j", "j", " ", "R").waitForText("2 marked messages").pressKeys(enter).waitForText("allowing no-consumers")
	term.pressKeys("A").waitForText("[y/N]").pressKeys("e").waitForText("all options").pressKeys("50", enter).waitForText("[y/N]")
	term.pressKeys("C").waitForText("Copied").pressKeys("y").waitForText("Replayed 2 messages").pressKeys(esc).waitForText("of 6")
	term.pressKeys("q").waitForExit(0)
	u.drainAndAssertIDs("work", []int{1, 4})
	u.drainAndAssertIDs("dlq", []int{0, 2, 3, 5, 6, 7})

	// The copied command must be valid in a shell, and must have the edited flag.
	plan := decodeJSON[action.Outcome](u.runShell(0, term.readClipboard()+" --dry-run -o json")).Plan
	assertEqual(t, "--limit and --rate of the copied command", [][]string{plan.Request["limit"], plan.Request["rate"]}, [][]string{{"2"}, {"50"}})
}

func TestLongTUIKicksSelectedConsumer(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	working, hung := u.startNamedConsumer("replica", "orders", ackDelivery), u.startNamedConsumer("replica", "orders", ignoreDelivery)
	u.startSteadyPublisher("", "orders")
	term := u.openTerminal(80, 24).waitForText("some consumers hung").pressKeys("o").waitForText("worst first", "replica")
	term.pressKeys("K").waitForText("[y/N]").pressKeys("y").waitForText("Closed 1 of 1").pressKeys("q").waitForExit(0)
	assertEqual(t, "closed connections", []bool{working.connection.IsClosed(), hung.connection.IsClosed()}, []bool{false, true})
}

func TestTUIEnforcesProtectionsAndUndoesPark(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 5)
	term := u.withConfigContext("protected: true", "  safe: {url: '"+u.URL()+"', api: '"+u.API()+"', read_only: true}\n").openTerminal(100, 30, "watch")
	term.waitForText("protected", "STALLED").pressKeys("a", "j", enter).waitForText("park q").pressKeys(enter).waitForText("Type q").pressKeys("y",
		enter).waitForText("STALLED")
	assertEqual(t, "ready count after a mistyped queue name", u.FetchReadyCount("q"), 5)
	term.pressKeys("a", "j", enter, enter).waitForText("Type q").pressKeys("q",
		enter).waitForText("Parked 5 messages").pressKeys("L").waitForText("forward 5 messages")
	term.selectRowByText("u undo").pressKeys("u").waitForText("allowing no-consumers").pressKeys("A").waitForText("Type spillway.park.q.")
	screen := term.screenText()
	holdingQueue := strings.Fields(screen[strings.Index(screen, "Type spillway.park"):])[1]
	term.pressKeys(holdingQueue, enter).waitForText("Forwarded 5 messages to q")
	term.pressKeys(esc, esc, esc, "c").waitForText("safe").pressKeys("j", enter).waitForText("context safe", "read-only", "STALLED")
	help := term.pressKeys("a", "r", "?").waitForText("inspect").screenText()
	if strings.Contains(help, "replay") || strings.Contains(help, "actions:") {
		t.Errorf("the help view lists actions in a read-only context:\n%s", help)
	}
	term.pressKeys(esc, "v").waitForText("Switch vhost", "/").pressKeys("q").waitForExit(0)
}

func TestTUIRecoversFromAPIOutage(t *testing.T) {
	u := newTestClient(t)
	u.RunWorkloads(scenario.Workload{Queue: "订单\x1b]0;title\x07", Preload: 5})
	var isAPIDown atomic.Bool
	term := u.withEnv("SPILLWAY_API="+u.startProxy(&isAPIDown, func(*http.Request) {}), "NO_COLOR=1").openTerminal(80, 24, "watch")
	term.waitForText("STALLED", `订单\x1b]0;title\a`)
	isAPIDown.Store(true)
	term.waitForText("STALE", "504", "STALLED")
	isAPIDown.Store(false)
	term.waitForText("s old").pressKeys("q").waitForExit(0)
	output := term.rawOutput.String()
	if strings.Contains(output, "\x1b]") || strings.Contains(output, "38;5") {
		t.Error("the terminal output contains a color code or an OSC sequence")
	}
}

func TestConfirmationPromptDefaultsToNo(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 10)
	u.openTerminal(100, 30, "replay", "dlq", allowNoConsumers).waitForText("[y/N]").pressKeys(enter).waitForExit(4)
	// Messages that arrive while the prompt is open are not part of the confirmed plan.
	term := u.openTerminal(100, 30, "replay", "dlq", allowNoConsumers, "--rate", "5").waitForText("replay 10 messages", "[y/N]")
	u.PublishNumbered("work", 3)
	u.RejectN("work", 3)
	u.WaitForReadyCount("dlq", 13)
	term.pressKeys("y", enter).waitForText("█", "of 10 moved", "Replayed 10 messages").waitForExit(0)
	u.WaitForReadyCount("dlq", 3)
}

func TestDemoRunsAndRemovesLocalBroker(t *testing.T) {
	newTestClient(t) // Skips the test if no broker is available.
	cacheDirectory, err := os.UserCacheDir()
	brokertest.RequireNoError(t, err)
	tempDirectory := t.TempDir()
	live := newOfflineClient(t).withEnv("XDG_CACHE_HOME="+cacheDirectory, "HOME="+os.Getenv("HOME"), "TMPDIR="+tempDirectory,
		"SPILLWAY_LAB_VERSION="+os.Getenv("SPILLWAY_LAB_VERSION"))
	live.runCLI(0, "demo").assertOutputContains("stalled", "surge", "slow", "healthy", "parked", "Replayed", "the payment API is back", "ledger")
	interrupted := live.openTerminal(80, 24, "demo", "--drill", "hung").waitForText("Drill:").pressKeys("\x03")
	interrupted.waitForText("Answer: stalled hung-consumers").waitForExit(0)
	killed := live.startCLI("demo")
	brokertest.WaitUntil(t, "the workloads to start", func() bool { return strings.Contains(killed.stderr.String(), "Running the workloads") })
	brokertest.RequireNoError(t, killed.Process.Kill())
	killed.assertExitCode(-1)
	brokertest.WaitUntil(t, "the broker's directory to be removed", func() bool {
		entries, err := os.ReadDir(tempDirectory)
		return err == nil && len(entries) == 0
	})
	if _, err := os.Stat(live.resolvePath("state")); err == nil {
		t.Error("the demo wrote to the user's audit log")
	}
}

func TestDemoPlaysRecordingWithoutBroker(t *testing.T) {
	t.Parallel()
	u := newOfflineClient(t).withEnv("PATH=/nowhere")
	u.runCLI(0, "demo").assertOutputContains("This is a recording", "micromamba", "1 stalled, 1 surge, 1 slow, 1 parked, 1 healthy")
	term := u.openTerminal(80, 24, "demo").waitForText("RECORDING", "playing", "STALLED")
	term.pressKeys(" ").waitForText("paused").pressKeys("[", "[").waitForText("paused 0s/").pressKeys("]", "]").waitForText("SURGE")
	term.pressKeys("q").waitForExit(0)
	u.runCLI(0, "demo", "--list").assertOutputContains("hot-shard")
	u.runCLI(2, "demo", "--drill", "hunk").assertOutputContains(`did you mean "hung"`)
}
