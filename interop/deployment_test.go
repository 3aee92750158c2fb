//go:build interop && unix

package interop

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	startupPollInterval = time.Second
	startupTimeout      = 90 * time.Second
)

// handlerMode selects the behavior of the handler of workQueue.
type handlerMode string

const (
	// modeNormal fails one task in 50 on every attempt.
	modeNormal  handlerMode = "normal"
	modeFailing handlerMode = "failing"
	// modeSlow lowers the capacity to a third of the arrival rate or less.
	modeSlow handlerMode = "slow"
)

// deployment is one service that runs in its own vhost until the test ends.
type deployment struct {
	*brokertest.Vhost
	service service
	// directory contains the handler's mode file, and is spillway's home directory.
	directory string
	workers   []*processGroup
}

// newDeployment creates the vhost of s, and starts no process.
func newDeployment(t *testing.T, s service) *deployment {
	t.Helper()
	if _, err := os.Stat(s.interpreter); err != nil {
		t.Fatalf("%v; run `make interop` to install the client libraries", err)
	}
	return &deployment{Vhost: brokertest.NewVhost(t), service: s, directory: t.TempDir()}
}

// startDeployment starts the workers of s, then its producer, and returns when workQueue has its first ack.
func startDeployment(t *testing.T, s service) *deployment {
	t.Helper()
	d := newDeployment(t, s)
	d.setHandlerMode(modeNormal)
	d.startWorkers()
	for _, queue := range append([]string{workQueue}, s.scheduledQueues...) {
		d.waitForStartup("a consumer of "+queue, func() bool { return d.hasConsumer(queue) })
	}
	d.startScript("producer")
	d.waitForStartup("an ack in "+workQueue, d.hasAcks)
	if *recordingDirectory != "" {
		d.startRecording()
	}
	return d
}

// waitForStartup polls less often than brokertest.WaitUntil, because all cases start at once and compete for the CPU.
func (d *deployment) waitForStartup(description string, condition func() bool) {
	d.T.Helper()
	isMet, err := wait.Until(d.T.Context(), startupPollInterval, startupTimeout, func() (bool, error) { return condition(), nil })
	brokertest.RequireNoError(d.T, err)
	if !isMet {
		d.T.Fatalf("timed out after %v waiting for %s", startupTimeout, description)
	}
}

// hasConsumer uses a passive declare, which does not lag as the statistics do. It fails while queue does not exist.
func (d *deployment) hasConsumer(queue string) bool {
	state, err := d.Channel().QueueDeclarePassive(queue, true, false, false, false, nil)
	return err == nil && state.Consumers > 0
}

func (d *deployment) hasAcks() bool {
	queue, err := d.Client().FetchQueue(d.T.Context(), workQueue)
	return err == nil && queue.Stats.Ack > 0
}

func (d *deployment) modeFilePath() string { return filepath.Join(d.directory, "handler-mode") }

// setHandlerMode takes effect at the next task. The file is replaced atomically, because the workers read it concurrently.
func (d *deployment) setHandlerMode(mode handlerMode) {
	d.T.Helper()
	temporaryPath := d.modeFilePath() + ".new"
	brokertest.RequireNoError(d.T, os.WriteFile(temporaryPath, []byte(mode), 0o600))
	brokertest.RequireNoError(d.T, os.Rename(temporaryPath, d.modeFilePath()))
}

func (d *deployment) startScript(arguments ...string) *processGroup {
	d.T.Helper()
	environment := append(os.Environ(), "AMQP_URL="+d.URL(), "HANDLER_MODE_FILE="+d.modeFilePath())
	return startProcessGroup(d.T, environment, slices.Concat([]string{d.service.interpreter, d.service.script}, arguments))
}

func (d *deployment) startWorkers() {
	d.T.Helper()
	for _, arguments := range d.service.workerArguments {
		d.workers = append(d.workers, d.startScript(append([]string{"worker"}, arguments...)...))
	}
}

func (d *deployment) killWorkers() {
	d.T.Helper()
	for _, worker := range d.workers {
		worker.kill()
	}
	d.workers = nil
}
