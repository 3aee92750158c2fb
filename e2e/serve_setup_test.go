package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/spillway-mq/spillway/internal/exporter/alerting"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var loopbackAddressPattern = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// serveProcess is a running serve command.
type serveProcess struct {
	*process
	address string
}

// startServe starts serve on a free port, and returns when it listens.
func (u *testClient) startServe(args ...string) *serveProcess {
	u.T.Helper()
	p := u.startCLI(append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	server := &serveProcess{process: p}
	brokertest.WaitUntil(u.T, "the listen address of serve", func() bool {
		server.address = loopbackAddressPattern.FindString(p.stderr.String())
		return server.address != ""
	})
	return server
}

// stopWithSignal fails the test unless SIGTERM ends the process with exit code 0.
func (s *serveProcess) stopWithSignal() {
	s.user.T.Helper()
	brokertest.RequireNoError(s.user.T, s.Process.Signal(syscall.SIGTERM))
	s.assertExitCode(0)
}

func (s *serveProcess) fetchPath(path string) (status int, body string) {
	return fetchHTTP(s.user.T, "http://"+s.address+path)
}

// fetchMetric returns the value of the first sample of the metric name whose labels contain labelText, or -1 if there is none.
func (s *serveProcess) fetchMetric(name, labelText string) float64 {
	_, body := s.fetchPath("/metrics")
	for line := range strings.Lines(body) {
		if (strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")) && strings.Contains(line, labelText) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			brokertest.RequireNoError(s.user.T, err)
			return value
		}
	}
	return -1
}

func (s *serveProcess) waitForMetric(name, labelText string, expected float64) {
	s.user.T.Helper()
	brokertest.WaitUntil(s.user.T, fmt.Sprintf("%s{%s} == %v", name, labelText, expected), func() bool { return s.fetchMetric(name, labelText) == expected })
}

// fetchHTTP returns status 0 if the server does not respond.
func fetchHTTP(t testing.TB, rawURL string) (status int, body string) {
	t.Helper()
	response, err := http.Get(rawURL)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	brokertest.RequireNoError(t, err)
	return response.StatusCode, string(data)
}

func allocateLoopbackAddress(t testing.TB) string {
	ports, err := localbroker.FindFreePorts(1)
	brokertest.RequireNoError(t, err)
	return fmt.Sprint("127.0.0.1:", ports[0])
}

// skipUnlessInstalled skips the test if one of programs is not on the PATH. In CI it fails the test.
func skipUnlessInstalled(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		_, err := exec.LookPath(program)
		if err != nil && os.Getenv("CI") == "" {
			t.Skipf("%v; install the Debian packages prometheus and prometheus-alertmanager", err)
		}
		brokertest.RequireNoError(t, err)
	}
}

// startMonitoringServer runs Prometheus or Alertmanager on address until the test ends, and returns when it is ready.
func (u *testClient) startMonitoringServer(program, address string, args ...string) {
	u.T.Helper()
	p := u.startProgram(program, append(args, "--web.listen-address="+address)...)
	u.T.Cleanup(func() { _ = p.Wait() }) // the end of the test's context kills the process
	brokertest.WaitUntil(u.T, program, func() bool {
		status, _ := fetchHTTP(u.T, "http://"+address+"/-/ready")
		return status == http.StatusOK
	})
}

// startScrapingPrometheus starts a Prometheus that scrapes target, and returns a function that counts the results of a query.
func (u *testClient) startScrapingPrometheus(target string) (countResults func(query string) int) {
	address := allocateLoopbackAddress(u.T)
	config := fmt.Sprintf("scrape_configs: [{job_name: spillway, scrape_interval: 2s, static_configs: [{targets: [%q]}]}]", target)
	u.startMonitoringServer("prometheus", address, "--config.file="+u.writeFile("prometheus.yml", config), "--storage.tsdb.path="+u.resolvePath("tsdb"))
	return func(query string) int {
		_, body := fetchHTTP(u.T, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))
		var response struct{ Data struct{ Result []any } }
		brokertest.RequireNoError(u.T, json.Unmarshal([]byte(body), &response))
		return len(response.Data.Result)
	}
}

// webhookReceiver records the notifications of an Alertmanager.
type webhookReceiver struct {
	mu     sync.Mutex
	alerts []notifiedAlert
}

type notifiedAlert struct {
	alerting.Alert
	Status string
}

// startAlertmanager starts an Alertmanager on address that sends every alert to the returned receiver.
func (u *testClient) startAlertmanager(address string) *webhookReceiver {
	receiver := &webhookReceiver{}
	server := httptest.NewServer(receiver)
	u.T.Cleanup(server.Close)
	config := fmt.Sprintf(`
route: {receiver: webhook, group_by: [alertname, cluster, vhost, queue], group_wait: 1s, group_interval: 5s}
receivers: [{name: webhook, webhook_configs: [{url: %q, send_resolved: true}]}]`, server.URL)
	u.startMonitoringServer("prometheus-alertmanager", address, "--config.file="+u.writeFile("alertmanager.yml", config),
		"--storage.path="+u.resolvePath("alertmanager"), "--cluster.listen-address=")
	return receiver
}

func (r *webhookReceiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var notification struct{ Alerts []notifiedAlert }
	if err := json.NewDecoder(request.Body).Decode(&notification); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.alerts = append(r.alerts, notification.Alerts...)
}

func (r *webhookReceiver) listAlerts(alertName string) []notifiedAlert {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.alerts), func(alert notifiedAlert) bool { return alert.Labels.AlertName != alertName })
}

// listStatuses returns "firing" or "resolved" for each notified alert called alertName, oldest first.
func (r *webhookReceiver) listStatuses(alertName string) []string {
	var statuses []string
	for _, alert := range r.listAlerts(alertName) {
		statuses = append(statuses, alert.Status)
	}
	return statuses
}

func (r *webhookReceiver) waitForStatus(t testing.TB, alertName, status string) {
	t.Helper()
	brokertest.WaitUntil(t, alertName+" "+status, func() bool { return slices.Contains(r.listStatuses(alertName), status) })
}
