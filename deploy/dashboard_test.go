package deploy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var labelValuesPattern = regexp.MustCompile(`^label_values\((.+), \w+\)$`)

// listDashboardQueries returns the PromQL of every panel and variable, with the variables expanded.
func listDashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
	}
	brokertest.RequireNoError(t, json.Unmarshal([]byte(readFile(t, "grafana-dashboard.json")), &dashboard))
	replacements := []string{"$__rate_interval", "1m"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			replacements = append(replacements, "$"+variable.Name, variable.AllValue)
			queries = append(queries, labelValuesPattern.ReplaceAllString(variable.Query, "$1"))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for i, query := range queries {
		queries[i] = strings.NewReplacer(replacements...).Replace(query)
	}
	return queries
}

func TestDashboardQueriesParse(t *testing.T) {
	var rules []map[string]string
	for i, query := range listDashboardQueries(t) {
		if strings.Contains(query, "$") {
			t.Errorf("undefined variable in %s", query)
		}
		rules = append(rules, map[string]string{"record": fmt.Sprint("query_", i), "expr": query})
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	data, err := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	brokertest.RequireNoError(t, err)
	runTool(t, "promtool", "check", "rules", writeTemporaryFile(t, "rules.yml", data))
}
