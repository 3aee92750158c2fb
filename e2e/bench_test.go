package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// Each benchmark has its own iteration loop, so run them with -benchtime 1x. Times include process startup.

func computeMedian(xs []float64) float64 { return slices.Sorted(slices.Values(xs))[len(xs)/2] }

// measureRun runs the binary, and returns its duration in seconds and its peak memory in MiB.
func (u *testClient) measureRun(args ...string) (seconds, mib float64) {
	startTime := time.Now()
	p := u.startCLI(args...)
	peak := p.watchMemory()
	p.assertExitCode(0)
	return time.Since(startTime).Seconds(), peak()
}

// newDeadLetterBuilder returns a builder of persistent messages with a body of size bytes and the origin "work".
func newDeadLetterBuilder(size int) func(int) amqp.Publishing {
	body := bytes.Repeat([]byte("0123456789abcdef"), size/16+1)[:size]
	return func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		m.Body, m.Headers["rbs2-source-queue"], m.Headers["rbs2-error-details"] = body, "work", fmt.Sprint("order ", i, " not found")
		return m
	}
}

func (u *testClient) deleteQueues(queues ...string) {
	for _, q := range queues {
		_, err := u.Channel().QueueDelete(q, false, false, false)
		brokertest.RequireNoError(u.T, err)
	}
}

// benchmarkMessageCount is the size of each move of a comparison.
var benchmarkMessageCount = flag.Int("bench.messages", 100_000, "number of messages that each mover of a comparison moves")

// runManagementShovel moves the messages of "from" with the shovel that the management UI creates, and returns the seconds that it took.
func runManagementShovel(u *testClient) float64 {
	uri, startTime := "amqp:///"+u.Vhost.Vhost, time.Now()
	brokertest.RequireNoError(u.T, u.Client().PutShovel(u.T.Context(),
		management.Shovel{Name: "s", Value: management.Definition{"src-protocol": "amqp091", "dest-protocol": "amqp091",
			"src-uri": uri, "src-queue": "from", "dest-uri": uri, "dest-queue": "to", "ack-mode": "on-confirm"}}))
	u.WaitForReadyCount("to", *benchmarkMessageCount)
	defer func() { brokertest.RequireNoError(u.T, u.Client().DeleteShovel(u.T.Context(), "s")) }()
	return time.Since(startTime).Seconds()
}

func BenchmarkForwardVersusShovel(b *testing.B) {
	compareForwardWith(b, "shovel", *benchmarkMessageCount, 5, runManagementShovel)
}

func BenchmarkShovelEngineVersusShovel(b *testing.B) {
	compareForwardWith(b, "shovel", *benchmarkMessageCount, 5, runManagementShovel, "--engine", "shovel")
}

// BenchmarkFilteredVersusPlainForward selects a third of the messages. Its rate counts every message that was read.
func BenchmarkFilteredVersusPlainForward(b *testing.B) {
	for _, queueType := range brokertest.QueueTypes {
		b.Run(queueType, func(b *testing.B) {
			u := newTestClientFor(brokertest.NewVhost(b))
			measureForward := func(flags ...string) float64 {
				u.DeclareQueue("from", queueType)
				u.DeclareQueue("to", queueType)
				defer u.deleteQueues("from", "to")
				u.Publish("", "from", 60_000, newDeadLetterBuilder(1024))
				seconds, _ := u.measureRun(append([]string{"forward", "from", "--to", "to", "--yes"}, flags...)...)
				return seconds
			}
			var ratios []float64
			for range 5 {
				plainSeconds := measureForward()
				ratios = append(ratios, plainSeconds/measureForward("--where", `headers.tenant == "t1"`))
			}
			b.ReportMetric(computeMedian(ratios), "ratio")
		})
	}
}

func BenchmarkForwardVersusRabtap(b *testing.B) {
	if _, err := exec.LookPath("rabtap"); err != nil {
		b.Skip("rabtap is not on the PATH")
	}
	const n = 50_000
	compareForwardWith(b, "rabtap", n, 3, func(u *testClient) float64 {
		startTime := time.Now()
		u.withEnv("RABTAP_AMQPURI="+u.URL()).runShell(0,
			fmt.Sprintf("rabtap sub from --format json --limit %d | rabtap pub --routingkey to --format json --confirms --delay 0s", n))
		return time.Since(startTime).Seconds()
	})
}

// compareForwardWith moves n messages alternately with forward and with baseline, which returns its duration in seconds.
func compareForwardWith(b *testing.B, name string, n, pairs int, baseline func(*testClient) float64, flags ...string) {
	for _, queueType := range brokertest.QueueTypes {
		b.Run(queueType, func(b *testing.B) {
			u := newTestClientFor(brokertest.NewVhost(b))
			var memory float64
			movers := []func(*testClient) float64{func(u *testClient) float64 {
				seconds, mib := u.measureRun(append([]string{"forward", "from", "--to", "to", "--yes"}, flags...)...)
				memory = max(memory, mib)
				return seconds
			}, baseline}
			var rates [2][]float64
			var ratios []float64
			for pair := range pairs {
				for turn := range 2 {
					moverIndex := (pair + turn) % 2 // The order alternates between pairs.
					u.DeclareQueue("from", queueType)
					u.DeclareQueue("to", queueType)
					u.Publish("", "from", n, func(int) amqp.Publishing {
						return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, 1024)}
					})
					rates[moverIndex] = append(rates[moverIndex], float64(n)/movers[moverIndex](u))
					u.WaitForReadyCount("to", n)
					u.WaitForReadyCount("from", 0)
					u.deleteQueues("from", "to")
				}
				ratios = append(ratios, rates[0][pair]/rates[1][pair])
			}
			b.ReportMetric(computeMedian(rates[0]), "forward/s")
			b.ReportMetric(computeMedian(rates[1]), name+"/s")
			b.ReportMetric(computeMedian(ratios), "ratio")
			b.ReportMetric(memory, "MiB")
		})
	}
}

// BenchmarkMoves times each command on the same messages, for comparison with forward.
func BenchmarkMoves(b *testing.B) {
	for _, c := range []struct {
		name    string
		size, n int
		delay   time.Duration
	}{{"100B", 100, 60_000, 0}, {"1KiB", 1024, 60_000, 0}, {"1MiB", 1 << 20, 300, 0}, {"1KiB,50ms", 1024, 60_000, 25 * time.Millisecond}} {
		b.Run(c.name, func(b *testing.B) {
			u := newTestClientFor(brokertest.NewVhost(b))
			if c.delay > 0 {
				u, _ = u.connectThroughProxy(u.AMQPPort, "SPILLWAY_URL="+u.URL(), c.delay)
				u, _ = u.connectThroughProxy(u.APIPort, "SPILLWAY_API="+u.API(), c.delay)
			}
			u.DeclareQueue("dlq", "classic")
			u.DeclareQueue("work", "classic")
			u.Publish("", "dlq", c.n, newDeadLetterBuilder(c.size))
			u.writeFile("book.yaml", "steps:\n  - forward: {queue: dlq, to: work}\n")
			for _, step := range [][2]string{
				{"inspect", "inspect dlq"},
				{"replay", "replay dlq --rate unlimited --yes " + allowNoConsumers},
				{"forward", "forward work --to dlq --yes"},
				{"archive", "archive dlq --file a.jsonl --remove --yes"},
				{"restore", "restore a.jsonl --to dlq --yes " + allowNoConsumers},
				{"runbook", "runbook run book.yaml --yes"},
				{"where", `forward work --to dlq --where headers.tenant=="t1" --yes`},
			} {
				seconds, mib := u.measureRun(strings.Fields(step[1])...)
				b.ReportMetric(float64(c.n)/seconds, step[0]+"/s")
				b.ReportMetric(mib, step[0]+"-MiB")
			}
		})
	}
}

func BenchmarkRate(b *testing.B) {
	u := newTestClientFor(brokertest.NewVhost(b))
	u.DeclareQueue("dlq", "quorum")
	u.DeclareQueue("work", "quorum")
	for _, rate := range []int{200, 5000} {
		u.Publish("", "dlq", 5*rate, newDeadLetterBuilder(1024))
		p := u.startCLI("replay", "dlq", "--rate", fmt.Sprint(rate), "--yes", allowNoConsumers)
		var first time.Time
		u.ConsumeN("work", 5*rate, func(d amqp.Delivery) error {
			if first.IsZero() {
				first = time.Now()
			} else if d.MessageId == fmt.Sprint(5*rate-1) {
				b.ReportMetric(float64(5*rate-1)/time.Since(first).Seconds(), fmt.Sprint("of-", rate, "/s"))
			}
			return d.Ack(false)
		})
		p.assertExitCode(0)
	}
}

// BenchmarkFilteredReplayOfMillionMessages also checks that the unselected messages remain, in order.
func BenchmarkFilteredReplayOfMillionMessages(b *testing.B) {
	const n = 1_000_000
	u := newTestClientFor(brokertest.NewVhost(b))
	u.DeclareQueue("dlq", "quorum")
	u.DeclareQueue("work", "quorum")
	isSelected, message := func(i int) bool { return i%25 < 2 }, newDeadLetterBuilder(100)
	u.Publish("", "dlq", n, func(i int) amqp.Publishing {
		m := message(i)
		if isSelected(i) {
			m.Headers["tenant"] = "acme"
		}
		return m
	})
	seconds, mib := u.measureRun("replay", "dlq", "--where", `headers.tenant == "acme"`, "--rate", "unlimited", "--yes", allowNoConsumers)
	b.ReportMetric(seconds, "seconds")
	b.ReportMetric(mib, "MiB")
	for queue, expected := range map[string][]int{"work": brokertest.ListIDs(n, isSelected),
		"dlq": brokertest.ListIDs(n, func(i int) bool { return !isSelected(i) })} {
		assertEqual(b, "the length of "+queue, u.FetchReadyCount(queue), len(expected))
		next := 0
		u.ConsumeN(queue, len(expected), func(d amqp.Delivery) error {
			if d.MessageId != fmt.Sprint(expected[next]) {
				b.Fatalf("%s has message %s where %d was expected", queue, d.MessageId, expected[next])
			}
			next++
			if next%500 != 0 {
				return nil
			}
			return d.Ack(true)
		})
	}
}

// declareBacklogs starts a broker with queueCount queues, of which backlogCount have messages. It returns the names of those.
func declareBacklogs(b *testing.B, queueCount, backlogCount int) (u *testClient, backlogged []string) {
	u = newTestClientFor(brokertest.NewVhostOn(b, brokertest.StartIsolatedBroker(b, localbroker.Options{})))
	u.declareMany(queueCount)
	for i := range backlogCount {
		backlogged = append(backlogged, fmt.Sprint("q", i*queueCount/backlogCount))
		u.PublishNumbered(backlogged[i], 200)
	}
	return u, backlogged
}

// compareDiagnoseWithList reports the medians of pairCount alternating runs of diagnose and of the plain list of queues.
func (u *testClient) compareDiagnoseWithList(b *testing.B, pairCount, stalledCount int) {
	time.Sleep(40 * time.Second) // The broker needs this long to emit statistics for every queue.
	var lists, diagnoses, ratios, memory []float64
	for range pairCount {
		time.Sleep(time.Second)
		req, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, u.API()+"/api/queues", nil)
		req.SetBasicAuth(localbroker.User, u.Password)
		req.Header.Set("Accept-Encoding", "identity")
		startTime := time.Now()
		resp, err := http.DefaultClient.Do(req)
		brokertest.RequireNoError(b, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		list := time.Since(startTime).Seconds()
		time.Sleep(time.Second)
		seconds, mib := u.measureRun("diagnose", "--fail-on", "none")
		lists, diagnoses, ratios, memory = append(lists, list), append(diagnoses, seconds), append(ratios, list/seconds), append(memory, mib)
	}
	assertEqual(b, "stalled", decodeJSON[diagnosis.Diagnosis](u.runCLI(3, "diagnose", "-o", "json")).Counts[diagnose.Stalled], stalledCount)
	b.ReportMetric(computeMedian(lists), "list-s")
	b.ReportMetric(computeMedian(diagnoses), "diagnose-s")
	b.ReportMetric(computeMedian(ratios), "ratio")
	b.ReportMetric(slices.Max(memory), "MiB")
}

func BenchmarkFiftyThousandQueues(b *testing.B) {
	u, backlogged := declareBacklogs(b, 50_000, 2000)
	b.Run("no consumers", func(b *testing.B) { u.compareDiagnoseWithList(b, 3, len(backlogged)) })
	channel := u.Channel()
	brokertest.RequireNoError(b, channel.Qos(1, 0, false))
	for _, queue := range backlogged {
		_, err := channel.Consume(queue, "", false, false, false, false, nil)
		brokertest.RequireNoError(b, err)
	}
	b.Run("hung consumers", func(b *testing.B) { u.compareDiagnoseWithList(b, 3, len(backlogged)) })
}

func BenchmarkTenThousandQueues(b *testing.B) {
	u, backlogged := declareBacklogs(b, 10_000, 100)
	u.compareDiagnoseWithList(b, 9, len(backlogged))

	startTime := time.Now()
	term := u.openTerminal(200, 60, "watch").waitForText("STALLED")
	b.ReportMetric(time.Since(startTime).Seconds(), "watch-s")
	time.Sleep(30 * time.Second)
	term.pressKeys("q").waitForExit(0)
	b.ReportMetric(100*(term.cmd.ProcessState.UserTime()+term.cmd.ProcessState.SystemTime()).Seconds()/time.Since(startTime).Seconds(), "watch-%cpu")
}

func BenchmarkSmallInputs(b *testing.B) {
	u := newTestClientFor(brokertest.NewVhost(b))
	u.CreateDeadLetters("classic", 300)
	time.Sleep(12 * time.Second)
	for _, args := range []string{"--version", "diagnose --fail-on none", "inspect dlq", "peek dlq", "replay dlq --dry-run " + allowNoConsumers,
		"forward dlq --to work --limit 1 --yes", "jobs", "doctor", "audit list", "runbook check triage"} {
		var times []float64
		for range 9 {
			seconds, _ := u.measureRun(strings.Fields(args)...)
			times = append(times, 1000*seconds)
		}
		b.ReportMetric(computeMedian(times), strings.Fields(args)[0]+"-ms")
	}
	startTime := time.Now()
	term := u.openTerminal(80, 24, "watch").waitForText("parked")
	b.ReportMetric(1000*time.Since(startTime).Seconds(), "watch-ms")
	term.pressKeys("q").waitForExit(0)
}
