package deploy

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

type templateAlert struct {
	Status      string            `json:"status"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func newBacklogAlert(status, severity, queue string) templateAlert {
	return templateAlert{
		Status: status,
		Labels: map[string]string{"alertname": "SpillwayBacklog", "cluster": "main", "vhost": "/", "queue": queue, "severity": severity},
		Annotations: map[string]string{
			"state": "stalled", "cause": "hung-consumers", "summary": "summary of " + queue, "description": "evidence of " + queue, "command": "spillway kick " + queue,
		},
	}
}

func renderSlackTemplate(t *testing.T, name string, alerts ...templateAlert) string {
	t.Helper()
	data, err := json.Marshal(map[string]any{"status": alerts[0].Status, "alerts": alerts})
	brokertest.RequireNoError(t, err)
	return runTool(t, "amtool", "template", "render", "--template.glob", writeTemporaryFile(t, "slack.tmpl", []byte(readFile(t, "slack.tmpl"))),
		"--template.data", writeTemporaryFile(t, "data.json", data), "--template.text", `{{ template "spillway.slack.`+name+`" . }}`)
}

func TestSlackTemplateRendersAlerts(t *testing.T) {
	critical, warning := newBacklogAlert("firing", "critical", "orders"), newBacklogAlert("firing", "warning", "mail")
	resolved := newBacklogAlert("resolved", "critical", "orders")
	processAlert := templateAlert{Status: "firing", Labels: map[string]string{"alertname": "SpillwayDown", "severity": "critical"}}
	for _, test := range []struct {
		template       string
		alerts         []templateAlert
		expectedCounts map[string]int
	}{
		{"title", []templateAlert{critical}, map[string]int{"orders": 1, "stalled": 1, "hung-consumers": 1, "\n": 0}},
		{"title", []templateAlert{processAlert}, map[string]int{"SpillwayDown": 1, "no value": 0}},
		{"text", []templateAlert{critical}, map[string]int{"summary of orders": 1, "evidence of orders": 1, "spillway kick orders": 1}},
		{"text", []templateAlert{resolved}, map[string]int{"orders": 1, "spillway kick": 0}},
		{"text", []templateAlert{processAlert}, map[string]int{"SpillwayDown": 1, "no value": 0}},
		{"text", slices.Repeat([]templateAlert{critical}, 77), map[string]int{"spillway kick": 5, "77": 1}},
		{"color", []templateAlert{critical, warning}, map[string]int{"danger": 1}},
		{"color", []templateAlert{warning, resolved}, map[string]int{"warning": 1}},
		{"color", []templateAlert{resolved}, map[string]int{"good": 1}},
	} {
		output := renderSlackTemplate(t, test.template, test.alerts...)
		for substring, expectedCount := range test.expectedCounts {
			if strings.Count(output, substring) != expectedCount {
				t.Errorf("%s: expected %q %d times in:\n%s", test.template, substring, expectedCount, output)
			}
		}
	}
}

func TestSlackTemplateEscapesQueueName(t *testing.T) {
	alert := newBacklogAlert("firing", "critical", "<!channel> & ````` *bold* {{ . }}")
	for _, name := range []string{"title", "text"} {
		output := renderSlackTemplate(t, name, alert)
		if strings.ContainsAny(output, "<>") || !strings.Contains(output, "&lt;!channel&gt; &amp; ") {
			t.Errorf("%s does not escape the queue name:\n%s", name, output)
		}
	}
	for index, part := range strings.Split(renderSlackTemplate(t, "text", alert), "```") {
		isCodeBlock := index%2 == 1
		if strings.Contains(part, "*bold*") != isCodeBlock {
			t.Errorf("part %d is %q, expected the queue name in every code block and nowhere else", index, part)
		}
	}
}

func TestReadmeAlertmanagerConfigIsValid(t *testing.T) {
	_, config, _ := strings.Cut(readFile(t, "README.md"), "```yaml\n")
	config, _, _ = strings.Cut(config, "```")
	templatePath := writeTemporaryFile(t, "slack.tmpl", []byte(readFile(t, "slack.tmpl")))
	config = strings.Replace(config, "/usr/share/spillway/slack.tmpl", templatePath, 1)
	runTool(t, "amtool", "check-config", writeTemporaryFile(t, "alertmanager.yml", []byte(config)))
}
