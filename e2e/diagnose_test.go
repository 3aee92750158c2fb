package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func newSteadyWorkload(queue string, rate float64, h scenario.Handling) scenario.Workload {
	return scenario.Workload{Queue: queue, Phases: []scenario.Phase{{Arrivals: scenario.Arrivals{Rate: rate}, Handling: h}}}
}

var (
	keepingUp = scenario.Handling{Consumers: 1, Prefetch: 10, HandlerDuration: time.Millisecond}
	hanging   = scenario.Handling{Consumers: 2, Prefetch: 10, HandlerDuration: 5 * time.Millisecond, Fault: scenario.Hang}
	tooFew    = scenario.Handling{Consumers: 1, Prefetch: 10, HandlerDuration: 70 * time.Millisecond}
)

func TestBacklogWithoutConsumersIsStalled(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	u.DeclareQueue("fresh", "quorum")
	u.PublishNumbered("orders", 5000)
	u.runCLI(3, "diagnose").assertOutputContains("orders", "stalled", "5,000", "spillway wait orders")
	v := u.waitForVerdict("orders", diagnose.Stalled, diagnose.NoConsumers)
	assertEqual(t, "ready, drain and congestion", []any{*v.Ready, v.DrainSeconds == nil, v.Congestion}, []any{int64(5000), true, diagnose.Reject})
	assertEqual(t, "queues shown", len(decodeJSON[diagnosis.Diagnosis](u.runCLI(0, "diagnose", "--fail-on", "slow,surge", "-o", "json")).Queues), 1)
	u.runCLI(0, "diagnose", "fre*")
	u.withEnv("SPILLWAY_URL=", "SPILLWAY_API="+strings.Replace(u.API(), "//", "//lab:"+u.Password+"@", 1)).runCLI(3, "diagnose", "orders",
		"-V", u.Vhost.Vhost).assertOutputContains("--vhost " + u.Vhost.Vhost)
	u.runCLI(3, "diagnose", "orders", "--all-vhosts").assertOutputContains("orders", u.Vhost.Vhost)

	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(u.runCLI(3, "diagnose", "orders", "-o", "prometheus").stdout.String()))
	brokertest.RequireNoError(t, err)
	assertEqual(t, "the ready gauge", families["spillway_queue_ready"].GetMetric()[0].GetGauge().GetValue(), 5000)

	u.runCLI(0, "record", "--file", "r.jsonl")
	newOfflineClient(t).runCLI(3, "diagnose", "--from", u.resolvePath("r.jsonl")).assertOutputContains("orders", "stalled")
	u.runCLI(3, "wait", "orders", "--until", "ready < 10", "--timeout", "1s").assertOutputContains("orders", "1s")
	u.runCLI(2, "wait", "orders", "--until", "redy < 10").assertOutputContains("redy", "ready")
	follow, wait := u.startCLI("diagnose", "--follow", "-o", "json"), u.startCLI("wait", "orders", "--until", `state == "healthy"`, "--stable-for", "2s")
	brokertest.WaitUntil(t, "the first verdict", func() bool { return strings.Contains(follow.stdout.String(), `"stalled"`) })
	u.startConsumer("orders", 100, ackDelivery)
	wait.assertExitCode(0)
	brokertest.WaitUntil(t, "the change", func() bool { return strings.Contains(follow.stdout.String(), `"state":"healthy"`) })
	brokertest.RequireNoError(t, follow.Process.Signal(syscall.SIGINT))
	follow.assertExitCode(0)
}

func TestConnectionAndNameErrorsPrintOneLine(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	otherServer := httptest.NewServer(http.NotFoundHandler())
	defer otherServer.Close()
	withURL := func(url string) *testClient { return u.withEnv("SPILLWAY_URL=" + url) }
	denied := withURL(strings.Replace(u.AddUser("management", "", "", ""), u.Vhost.Vhost, brokertest.NewVhostOn(t, u.Broker).Vhost, 1))
	for _, c := range []struct {
		user  *testClient
		args  string
		token string
	}{
		{u.withEnv("SPILLWAY_API=http://127.0.0.1:1"), "diagnose", "rabbitmq-plugins enable rabbitmq_management"},
		{withURL("amqp://lab:" + u.Password + "@127.0.0.1:1/" + u.Vhost.Vhost), "inspect orders", "connection refused"},
		{withURL(strings.Replace(u.URL(), fmt.Sprint(u.AMQPPort), fmt.Sprint(u.APIPort), 1)), "inspect orders", fmt.Sprint(u.APIPort)},
		{u.withEnv("SPILLWAY_API=" + otherServer.URL), "diagnose", "--api"},
		{withURL(strings.Replace(u.URL(), u.Password, "wrong", 1)), "diagnose", "password"},
		{withURL(strings.Replace(u.URL(), u.Password, u.Password+"/#?", 1)), "diagnose", "percent"},
		{withURL(strings.Replace(u.URL(), ":"+u.Password, "", 1)), "diagnose", "SPILLWAY_PASSWORD"},
		{withURL(u.AddUser("", ".*", ".*", ".*")), "diagnose", "set_user_tags"},
		{denied, "diagnose", "permission"},
		{u, "diagnose -V " + u.Vhost.Vhost + "x", u.Vhost.Vhost + "x"},
		{u, "replay orders -V " + u.Vhost.Vhost + "x", u.Vhost.Vhost + "x"},
		{u, "diagnose odrers", "orders"},
		{u, "replay odrers", "orders"},
		{u, "diagnose --from missing.jsonl", "missing.jsonl"},
	} {
		if p := c.user.runCLI(1, strings.Fields(c.args)...).assertOutputContains(c.token); strings.Count(p.stderr.String(), "\n") != 1 {
			t.Errorf("more than one line: %s", p)
		}
	}
	u.runCLI(2, "diagnose", "--context", "prod").assertOutputContains("prod", "URL")
	u.runCLI(2, "diagnos").assertOutputContains("diagnose")
	u.runCLI(2, "diagnose", "--folow").assertOutputContains("--follow")
}

// declareMany declares n empty classic queues.
func (u *testClient) declareMany(n int) {
	var g errgroup.Group
	const channelCount = 8
	conn := u.Conn()
	for channelIndex := range channelCount {
		g.Go(func() error {
			ch, err := conn.Channel()
			for i := channelIndex; i < n && err == nil; i += channelCount {
				_, err = ch.QueueDeclare(fmt.Sprint("q", i), true, false, false, false, nil)
			}
			return err
		})
	}
	brokertest.RequireNoError(u.T, g.Wait())
}

func TestHeavyDiagnoseCoversAllQueuesOfLargeVhost(t *testing.T) {
	t.Parallel()
	u := newTestClientFor(brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{})))
	u.declareMany(1100)
	u.PublishNumbered("q1099", 10)
	rejecting := keepingUp
	rejecting.Fault = scenario.Reject
	u.RunWorkloads(newSteadyWorkload("empty-but-losing", 5, rejecting), newSteadyWorkload("fine", 50, keepingUp))
	var d diagnosis.Diagnosis
	brokertest.WaitUntil(t, "2 stalled and 1,100 healthy queues", func() bool {
		time.Sleep(2 * time.Second)
		d = decodeJSON[diagnosis.Diagnosis](u.runCLI(3, "diagnose", "-o", "json"))
		return d.Counts[diagnose.Stalled] == 2 && d.Counts[diagnose.Healthy] == 1100
	})
	assertEqual(t, "causes", []diagnose.Cause{d.Queues[0].Cause, d.Queues[1].Cause}, []diagnose.Cause{diagnose.Rejecting, diagnose.NoConsumers})
}

// Between two crashes, the current rates of a crash loop equal those of a healthy queue.
func TestDiagnoseFetchesHistoryOfQueueWithRedeliveries(t *testing.T) {
	u := newTestClient(t)
	u.declareMany(70)
	u.RunWorkloads(newSteadyWorkload("retrying", 10, scenario.Handling{Consumers: 1, Prefetch: 50, Fault: scenario.Requeue, FaultRatio: 0.33}))
	var hasFetchedHistory atomic.Bool
	proxied := u.startAPIProxy(func(request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "/retrying") && request.URL.Query().Has("lengths_age") {
			hasFetchedHistory.Store(true)
		}
	}, nil)
	consecutiveCount := 0
	brokertest.WaitUntil(t, "4 consecutive verdicts with history and evidence", func() bool {
		time.Sleep(2 * time.Second)
		hasFetchedHistory.Store(false)
		verdicts := decodeJSON[diagnosis.Diagnosis](proxied.runCLI(0, "diagnose", "--all", "--fail-on", "none", "-o", "json")).Queues
		hasEvidence := slices.ContainsFunc(verdicts, func(v *diagnose.Verdict) bool { return v.Name == "retrying" && len(v.Evidence) > 0 })
		consecutiveCount++
		if !hasFetchedHistory.Load() || !hasEvidence {
			consecutiveCount = 0
		}
		return consecutiveCount == 4
	})
}

// The broker lists a consumer up to 5 s after it subscribes, but shows the depth at once.
func TestNewQueueWithConsumerIsNotStalled(t *testing.T) {
	t.Parallel()
	u := newTestClientFor(brokertest.NewVhost(t))
	for i := range 6 {
		queue := fmt.Sprint("q", i)
		u.DeclareQueue(queue, brokertest.QueueTypes[i%2])
		ch, err := u.Conn().Channel()
		brokertest.RequireNoError(t, err)
		held, err := ch.Consume(queue, "", false, false, false, false, nil)
		brokertest.RequireNoError(t, err)
		u.Publish("", queue, 1, brokertest.NewNumberedMessage)
		<-held
		for range 3 {
			for _, v := range decodeJSON[diagnosis.Diagnosis](u.runCLI(0, "diagnose", "--fail-on", "none", "-o", "json")).Queues {
				if v.Cause == diagnose.NoConsumers {
					t.Errorf("%s: %s", v.Name, v.Summary)
				}
			}
			time.Sleep(400 * time.Millisecond)
		}
	}
}

func TestLongDiagnoseSamplesBrokerWithoutHistory(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"rates_mode": "management.rates_mode = none\ncollect_statistics = fine",
		"collector": "management_agent.disable_metrics_collector = true"} {
		for _, plugins := range [][]string{nil, {"rabbitmq_prometheus"}} {
			t.Run(fmt.Sprint(name, plugins), func(t *testing.T) {
				t.Parallel()
				u := newTestClientFor(brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{Config: config, Plugins: plugins})))
				u.RunWorkloads(newSteadyWorkload("hung", 20, hanging), newSteadyWorkload("slow", 40, tooFew),
					newSteadyWorkload("fine", 20, keepingUp), scenario.Workload{Queue: "left", Preload: 50},
					scenario.Workload{Queue: "draining", Preload: 2000, Phases: []scenario.Phase{{Handling: tooFew}}})
				time.Sleep(10 * time.Second)
				expected := map[string]diagnose.State{"hung": diagnose.Stalled, "slow": diagnose.Slow, "fine": diagnose.Healthy, "left": diagnose.Stalled,
					"draining": diagnose.Draining}
				if plugins == nil {
					expected["hung"], expected["slow"] = diagnose.Unknown, diagnose.Unknown
				}
				actual, args := map[string]diagnose.State{}, []string{"diagnose", "--all", "-o", "json"}
				if plugins != nil && name == "collector" { // With the collector enabled, the broker reports the Prometheus port.
					args = append(args, "--prometheus", fmt.Sprint("http://127.0.0.1:", u.PrometheusPort))
				}
				for _, v := range decodeJSON[diagnosis.Diagnosis](u.runCLI(3, args...).assertOutputMatches("sampl")).Queues {
					actual[v.Name] = v.State
				}
				assertEqual(t, "the verdicts", actual, expected)
			})
		}
	}
}

// startProxy serves the management API under a path prefix, and returns its URL. It calls check for each request, and responds 504 while down is set.
func (u *testClient) startProxy(down *atomic.Bool, check func(*http.Request)) string {
	target, _ := url.Parse(u.API())
	pass := http.StripPrefix("/rabbit", httputil.NewSingleHostReverseProxy(target))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		check(r)
		if down.Load() {
			w.WriteHeader(http.StatusGatewayTimeout)
		} else {
			pass.ServeHTTP(w, r)
		}
	}))
	u.T.Cleanup(server.Close)
	return server.URL + "/rabbit"
}

func TestLongFollowFetchesIncrementallyAndBacksOff(t *testing.T) {
	u := newTestClient(t)
	u.RunWorkloads(scenario.Workload{Queue: "q", Preload: 10})
	var down atomic.Bool
	var pollCount, fullHistories atomic.Int64
	api := u.startProxy(&down, func(r *http.Request) {
		if r.URL.Query().Has("enable_queue_totals") {
			pollCount.Add(1)
		} else if r.URL.Query().Get("lengths_age") == "600" {
			fullHistories.Add(1)
		}
	})
	p := u.withEnv("SPILLWAY_API="+api).startCLI("diagnose", "--follow", "--interval", "1s", "-o", "json")
	brokertest.WaitUntil(t, "7 polls", func() bool { return pollCount.Load() > 6 })
	assertEqual(t, "full histories fetched", fullHistories.Load(), 1)
	down.Store(true)
	pollCount.Store(0)
	brokertest.WaitUntil(t, "state unknown", func() bool { return strings.Contains(p.stdout.String(), `"state":"unknown"`) })
	if pollCount.Load() > 12 {
		t.Errorf("%d requests to a failing API, expected at most 12", pollCount.Load())
	}
	down.Store(false)
	brokertest.WaitUntil(t, "state stalled after recovery", func() bool { return strings.Count(p.stdout.String(), `"state":"stalled"`) == 2 })
	brokertest.RequireNoError(t, p.Process.Signal(syscall.SIGTERM))
	p.assertExitCode(0).assertOutputContains("504")
}

func TestCapacityCalculations(t *testing.T) {
	t.Parallel()
	u := newOfflineClient(t)
	for args, tokens := range map[string][]string{
		"burst --peak 40000 --lasts 10s --normal 2000 --consume 8000 --message-size 2KiB":     {"320,000", "53.3 s", "625 MiB"},
		"burst --peak 40000 --lasts 10s --normal 2000 --consume 10000 -o json":                {`"peak_backlog":300000`, `"drain_seconds":37.5`},
		"drain --backlog 8000000 --publish 3000 --consume 4000 -o json":                       {`"drain_seconds":8000`},
		"drain --backlog 10 --publish 3000 --consume 3000 -o json":                            {`"drain_seconds":null`, `"never":"`},
		"consumers --peak 5000 --handler-time 20ms --utilization 0.7 --concurrency 8 -o json": {`"workers":143`, `"instances":18`},
		"shards --peak 5000 --shard-rate 250 --consumer-rate 100 --headroom 0.2 -o json":      {`"shards":60`},
	} {
		u.runCLI(0, strings.Fields("capacity "+args)...).assertOutputContains(tokens...)
	}
	u.runCLI(2, "capacity", "drain", "--backlog", "5").assertOutputContains("--publish")
	u.runCLI(2, "capacity", "shards", "--peak", "5", "--shard-rate", "0", "--consumer-rate", "1").assertOutputContains("--shard-rate")
}
