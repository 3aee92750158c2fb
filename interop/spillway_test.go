//go:build interop && unix

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// exitCodeIncident is the exit code of `diagnose` when it finds a problem.
const exitCodeIncident = 3

// diagnosis is the result of one `spillway diagnose`.
type diagnosis struct {
	Queues   []diagnose.Verdict
	Findings []struct{ Code, Summary string }
	exitCode int
}

// newSpillwayCommand returns a command that has the URLs of the deployment's vhost and no other configuration.
func (d *deployment) newSpillwayCommand(arguments ...string) *exec.Cmd {
	cmd := exec.Command(*binaryPath, arguments...)
	cmd.Dir = d.directory
	cmd.Env = []string{"HOME=" + d.directory, "SPILLWAY_URL=" + d.URL(), "SPILLWAY_API=" + d.API()}
	return cmd
}

// fetchDiagnosis runs `spillway diagnose` on the whole vhost.
func (d *deployment) fetchDiagnosis() diagnosis {
	d.T.Helper()
	var stderr bytes.Buffer
	cmd := d.newSpillwayCommand("diagnose", "--all", "--output", "json")
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	result := diagnosis{exitCode: cmd.ProcessState.ExitCode()}
	if err != nil && result.exitCode != exitCodeIncident {
		d.T.Fatalf("spillway diagnose: %v\n%s", err, &stderr)
	}
	brokertest.RequireNoError(d.T, json.Unmarshal(stdout, &result))
	return result
}

// startRecording runs `spillway record` until the test ends.
func (d *deployment) startRecording() {
	d.T.Helper()
	fileName := strings.ReplaceAll(d.T.Name(), "/", "-") + ".jsonl"
	cmd := d.newSpillwayCommand("record", "--for", "10m", "--file", filepath.Join(*recordingDirectory, fileName))
	cmd.Stderr = os.Stderr
	brokertest.RequireNoError(d.T, cmd.Start())
	d.T.Cleanup(func() {
		brokertest.RequireNoError(d.T, cmd.Process.Signal(os.Interrupt))
		brokertest.RequireNoError(d.T, cmd.Wait())
	})
}

// findVerdict returns the zero verdict if queue is not listed.
func (r diagnosis) findVerdict(queue string) diagnose.Verdict {
	for _, verdict := range r.Queues {
		if verdict.Name == queue {
			return verdict
		}
	}
	return diagnose.Verdict{}
}

func (r diagnosis) hasIncident() bool {
	for _, verdict := range r.Queues {
		if verdict.State.IsIncident() {
			return true
		}
	}
	return false
}

// String lists the exit code, the findings, the verdict of workQueue, and every verdict that is not healthy.
func (r diagnosis) String() string {
	lines := []string{fmt.Sprintf("exit code %d, findings %v", r.exitCode, r.Findings)}
	for _, verdict := range r.Queues {
		if verdict.State != diagnose.Healthy || verdict.Name == workQueue {
			lines = append(lines, fmt.Sprintf("%s: %s %s %q", verdict.Name, verdict.State, verdict.Cause, verdict.Evidence))
		}
	}
	return strings.Join(lines, "\n")
}
