// Package deploy has only the tests of the deployment files.
package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// runTool returns the output of a program, and fails the test unless it exits 0. Outside CI, a missing program skips the test.
func runTool(t *testing.T, name string, args ...string) string {
	t.Helper()
	_, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is not installed: %v", name, err)
	}
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	brokertest.RequireNoError(t, err)
	return string(data)
}

func writeTemporaryFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	brokertest.RequireNoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAlertRules(t *testing.T) {
	// go test tracks only the files that the test process reads, so reading them invalidates a cached result.
	readFile(t, "prometheus-rules.yml")
	readFile(t, "testdata/rules_test.yml")
	runTool(t, "promtool", "check", "rules", "--lint-fatal", "prometheus-rules.yml")
	runTool(t, "promtool", "test", "rules", "testdata/rules_test.yml")
}
