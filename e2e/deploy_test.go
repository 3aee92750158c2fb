package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var metricNamePattern = regexp.MustCompile(`\b(?:spillway|rabbitmq)_\w+`)

func TestDeployFilesUseOnlyExportedMetrics(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	server := u.startServe("--alertmanager", "http://127.0.0.1:1")
	server.waitForMetric("spillway_up", "", 1)
	_, exposition := server.fetchPath("/metrics")
	for _, path := range []string{"../deploy/grafana-dashboard.json", "../deploy/prometheus-rules.yml"} {
		content, err := os.ReadFile(path)
		brokertest.RequireNoError(t, err)
		names := metricNamePattern.FindAllString(string(content), -1)
		if len(names) == 0 {
			t.Errorf("%s uses no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(exposition, "# TYPE "+name+" ") {
				t.Errorf("%s uses %s, which serve does not export", path, name)
			}
		}
	}
	server.stopWithSignal()
}
