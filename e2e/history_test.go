package e2e

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/promtest"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
)

// historyServer is a Prometheus server with the series of buildHistorySeries.
type historyServer struct {
	url   string
	start time.Time
	runs  map[string]*simulator.Run
}

func (s historyServer) convertToTime(second int) time.Time {
	return s.start.Add(time.Duration(second) * time.Second)
}

func (s historyServer) formatTime(second int) string {
	return history.FormatTime(s.convertToTime(second))
}

func TestHeavyHistoryFromPrometheus(t *testing.T) {
	t.Parallel()
	server := historyServer{start: time.Now().Truncate(time.Second).Add(-historySeconds * time.Second), runs: simulateHistoryRuns()}
	server.url = promtest.StartServer(t, promtest.Backfill(t, buildHistorySeries(server.start, server.runs)))
	for _, dialect := range historyDialects {
		t.Run(dialect.job, func(t *testing.T) {
			server.testIncidents(t, dialect.job)
			server.testDiagnoseAt(t, dialect.job)
		})
	}
	t.Run("bad input", server.testBadInput)
	t.Run("credentials", server.testCredentials)
	t.Run("watch", func(t *testing.T) {
		term := newOfflineClient(t).openTerminal(120, 32, "watch", "--history", server.url, "--cluster", "serve", "--at", server.formatTime(historyFaultStart-30))
		term.waitForText("HISTORY", "playing").pressKeys(" ").waitForText("paused").pressKeys("]", "]", "]").waitForText("hung")
		term.pressKeys("q").waitForExit(0)
	})
}

func (s historyServer) testIncidents(t *testing.T, job string) {
	process := newOfflineClient(t).runCLI(0, "incidents", "--history", s.url, "--cluster", job, "--since", "3h30m", "--output", "json")
	list := decodeJSON[diagnosis.IncidentList](process)
	if len(list.Incidents) != len(historyFaults) || strings.Contains(fmt.Sprint(list.Warnings), "queue_delivery_metrics") != (job == depthOnlyJob) {
		t.Fatalf("expected %d incidents, and scrape advice only without counters:\n%s", len(historyFaults), process)
	}
	for _, incident := range list.Incidents {
		expected := historyFaults[incident.Queue].ExpectedVerdict()
		if job == depthOnlyJob {
			expected = simulator.Truth{State: diagnose.Unknown}
		}
		startError := incident.Start.Sub(s.convertToTime(historyFaultStart))
		depthRatio := float64(incident.PeakDepth) / float64(s.runs[incident.Queue].CountMessages(historyFaultEnd))
		if incident.State != expected.State || incident.Cause != expected.Cause || startError.Abs() > 2*time.Minute || math.Abs(depthRatio-1) > 0.1 ||
			incident.End == nil || incident.End.Before(s.convertToTime(historyFaultEnd)) {
			t.Errorf("incident %+v has a start error of %s and a depth ratio of %.2f; expected %+v", incident, startError, depthRatio, expected)
		}
	}
}

func (s historyServer) testDiagnoseAt(t *testing.T, job string) {
	client := newOfflineClient(t)
	args := []string{"diagnose", "--history", s.url, "--cluster", job, "--output", "json", "--at"}
	client.runCLI(0, append(args, s.formatTime(historyFaultStart-120))...)
	process := client.runCLI(3, append(args, s.formatTime(historyFaultStart+600), specialQueueName, "flood")...)
	verdicts := decodeJSON[diagnosis.Diagnosis](process).Queues
	if job == depthOnlyJob {
		process.assertOutputContains("queue_delivery_metrics")
		return
	}
	// A rate that is twice or half the simulated one shows replicas that were added, or nodes that were not.
	scrapes := s.runs["flood"].ListScrapes(300, historyFaultStart+600)
	expectedRate := float64(scrapes[len(scrapes)-1].Acked-scrapes[len(scrapes)-2].Acked) / 300
	if len(verdicts) != 2 || verdicts[0].Cause != diagnose.HungConsumers || math.Abs(*verdicts[1].OutRate/expectedRate-1) > 0.3 {
		t.Errorf("expected a hang, and a flood with %.1f acks a second:\n%s", expectedRate, process)
	}
}

func (s historyServer) testBadInput(t *testing.T) {
	client := newOfflineClient(t)
	for _, testCase := range []struct {
		exitCode           int
		args, expectedPart string
	}{
		{1, "incidents --since 4h", "--cluster"},
		{1, "diagnose --at 3h", "--cluster"},
		{1, "diagnose --at 3h --cluster missing", "kbudde"},
		{1, "diagnose --at 30d --cluster serve", "retention"},
		{1, "incidents --since 31d --until 30d --cluster serve", "retention"},
		{1, "diagnose --at 3h --cluster serve flod", "flood"},
		{1, "diagnose --at 3h --cluster serve --vhost other", "--all-vhosts"},
		{2, "diagnose --at 2999-01-01T00:00", "future"},
		{2, "diagnose --at 01/02/2027", "ambiguous"},
		{2, "diagnose", "--at"},
		{2, "incidents --since 1h --until 2h", "--until"},
	} {
		client.runCLI(testCase.exitCode, append(strings.Fields(testCase.args), "--history", s.url)...).assertOutputContains(testCase.expectedPart)
	}
	client.runCLI(3, "diagnose", "steady", "--history", s.url, "--cluster", "serve", "--at", s.formatTime(historyGapEnd-30)).assertOutputContains("unknown")
	client.runCLI(1, "diagnose", "--at", "3h").assertOutputContains("--history")
}

func (s historyServer) testCredentials(t *testing.T) {
	const secret = "correct-horse"
	target, err := url.Parse(s.url)
	brokertest.RequireNoError(t, err)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, password, _ := request.BasicAuth()
		if password != secret && request.Header.Get("Authorization") != "Bearer "+secret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, request)
	}))
	defer proxy.Close()
	client := newOfflineClient(t)
	client.writeFile("config.yaml",
		fmt.Sprintf("contexts:\n  past: {history: %q, history_cluster: serve, history_token_command: [echo, %s]}\n", proxy.URL, secret))
	withoutURL := client.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
	args := []string{"incidents", "--debug", "--cluster", "serve", "--history"}
	addUser := func(user string) string { return strings.Replace(proxy.URL, "//", "//"+user+"@", 1) }
	for _, process := range []*process{
		withoutURL.runCLI(0, "incidents", "--debug", "--context", "past"),
		withoutURL.runCLI(1, append(args, addUser("other"), "--context", "past")...),
		client.runCLI(0, append(args, addUser("reader:"+secret))...),
		client.runCLI(1, append(args, addUser("reader:wrong-"+secret))...),
		client.withEnv("SPILLWAY_HISTORY_PASSWORD="+secret).runCLI(0, append(args, addUser("reader"))...),
		client.withEnv("SPILLWAY_HISTORY_TOKEN="+secret).runCLI(0, append(args, proxy.URL)...),
	} {
		if strings.Contains(process.stdout.String()+process.stderr.String(), secret) {
			t.Errorf("the output contains the secret:\n%s", process)
		}
	}
}

func TestHistoryFromRecording(t *testing.T) {
	t.Parallel()
	client := newOfflineClient(t)
	path, err := filepath.Abs("../internal/demo/incident.jsonl")
	brokertest.RequireNoError(t, err)
	incidents := decodeJSON[diagnosis.IncidentList](client.runCLI(0, "incidents", "--from", path, "--output", "json")).Incidents
	if len(incidents) == 0 {
		t.Fatal("the demo recording has no incident")
	}
	at := history.FormatTime(incidents[0].Start.Add(time.Minute))
	client.runCLI(3, "diagnose", incidents[0].Queue, "--from", path, "--at", at)
	client.runCLI(1, "diagnose", "--from", path, "--at", "2001-01-01T00:00")
}

func TestLongHistoryFromBroker(t *testing.T) {
	client := newTestClient(t)
	client.DeclareQueue("orders", "classic")
	client.PublishNumbered("orders", 500)
	listIncidents := func() []history.Incident {
		time.Sleep(verdictPollInterval)
		return decodeJSON[diagnosis.IncidentList](client.runCLI(0, "incidents", "--output", "json")).Incidents
	}
	client.waitForVerdict("orders", diagnose.Stalled, diagnose.NoConsumers)
	time.Sleep(50 * time.Second) // History is classified every 30 s, so a stall of about that length can be missed.
	stalledAt := history.FormatTime(time.Now())
	incidents := listIncidents()
	if len(incidents) != 1 || incidents[0].End != nil {
		t.Fatalf("incidents = %+v, expected one without an end", incidents)
	}
	client.DrainQueue("orders")
	brokertest.WaitUntil(t, "the incident has ended", func() bool {
		incidents = listIncidents()
		return len(incidents) == 1 && incidents[0].End != nil
	})
	assertEqual(t, "cause and peak depth", []any{incidents[0].Cause, incidents[0].PeakDepth}, []any{diagnose.NoConsumers, int64(500)})
	verdicts := decodeJSON[diagnosis.Diagnosis](client.runCLI(3, "diagnose", "--at", stalledAt, "--output", "json")).Queues
	assertEqual(t, "past cause", verdicts[0].Cause, diagnose.NoConsumers)
}
