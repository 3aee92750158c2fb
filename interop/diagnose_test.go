//go:build interop && unix

package interop

import (
	"slices"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	pollInterval = 4 * time.Second
	// healthyDuration covers several periods of the 20 s countdown, the retry loops and the 60 s AMQP heartbeat timeout.
	healthyDuration = 150 * time.Second
	// baselineDuration is the normal traffic before a fault.
	baselineDuration = 50 * time.Second
	// detectionTimeout allows for two missed heartbeats, which are the only sign of a suspended worker that acks nothing.
	detectionTimeout = 100 * time.Second
	// stablePollCount is the number of consecutive polls that must give the expected verdict.
	stablePollCount = 4
)

func TestHealthyService(t *testing.T) {
	runForEachService(t, allServices, func(t *testing.T, d *deployment) {
		var result diagnosis
		for startTime := time.Now(); time.Since(startTime) < healthyDuration; d.sleep(pollInterval) {
			result = d.fetchDiagnosis()
			if result.exitCode != 0 || result.hasIncident() {
				t.Errorf("false alarm after %v: %s", time.Since(startTime).Round(time.Second), result)
			}
		}
		// An idle vhost has no incident either, so check that the traffic ran until the end.
		verdict := result.findVerdict(workQueue)
		if verdict.State != diagnose.Healthy || verdict.OutRate == nil || *verdict.OutRate == 0 {
			t.Errorf("expected %s to be healthy with a positive out_rate: %s", workQueue, result)
		}
		for _, queue := range d.service.scheduledQueues {
			unacked := result.findVerdict(queue).Unacked
			if unacked == nil || *unacked == 0 {
				t.Errorf("expected unacked scheduled messages in %s: %s", queue, result)
			}
		}
	})
}

func TestFailingDeploy(t *testing.T) {
	runForEachService(t, allServices, func(_ *testing.T, d *deployment) {
		d.sleep(baselineDuration)
		d.killWorkers()
		d.setHandlerMode(modeFailing)
		d.startWorkers()
		d.waitForIncident([]string{workQueue}, diagnose.Stalled, diagnose.Failing, diagnose.Rejecting)
	})
}

func TestSuspendedWorkers(t *testing.T) {
	runForEachService(t, []service{celeryService, dramatiqLayoutService}, func(_ *testing.T, d *deployment) {
		d.sleep(baselineDuration)
		for _, worker := range d.workers {
			worker.suspend()
		}
		d.waitForIncident(append([]string{workQueue}, d.service.scheduledQueues...), diagnose.Stalled, diagnose.HungConsumers)
	})
}

func TestKilledWorkers(t *testing.T) {
	runForEachService(t, []service{celeryService, dramatiqLayoutService, amqplibRejectService}, func(_ *testing.T, d *deployment) {
		d.sleep(baselineDuration)
		d.killWorkers()
		d.waitForIncident(append([]string{workQueue}, d.service.scheduledQueues...), diagnose.Stalled, diagnose.NoConsumers)
	})
}

func TestSlowHandlers(t *testing.T) {
	runForEachService(t, []service{celeryService, dramatiqLayoutService, amqplibRejectService}, func(_ *testing.T, d *deployment) {
		d.sleep(baselineDuration)
		d.setHandlerMode(modeSlow)
		d.waitForIncident([]string{workQueue}, diagnose.Slow, diagnose.ConsumersSlowed)
	})
}

// runForEachService runs test in parallel on a new deployment of each of services.
func runForEachService(t *testing.T, services []service, test func(t *testing.T, d *deployment)) {
	t.Parallel()
	for _, s := range services {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(t, startDeployment(t, s))
		})
	}
}

func (d *deployment) sleep(duration time.Duration) {
	d.T.Helper()
	brokertest.RequireNoError(d.T, wait.Sleep(d.T.Context(), duration))
}

// waitForIncident fails the test unless, for stablePollCount consecutive polls that start within detectionTimeout,
// the exit code is 3 and each of queues has state and one of causes.
func (d *deployment) waitForIncident(queues []string, state diagnose.State, causes ...diagnose.Cause) {
	d.T.Helper()
	startTime := time.Now()
	for matchCount := 0; matchCount < stablePollCount; {
		d.sleep(pollInterval)
		result := d.fetchDiagnosis()
		hasMismatch := slices.ContainsFunc(queues, func(queue string) bool {
			verdict := result.findVerdict(queue)
			return verdict.State != state || !slices.Contains(causes, verdict.Cause)
		})
		switch {
		case !hasMismatch && result.exitCode == exitCodeIncident:
			matchCount++
		case time.Since(startTime) > detectionTimeout:
			d.T.Fatalf("after %v, expected %q to be %s with a cause in %q: %s", detectionTimeout, queues, state, causes, result)
		default:
			matchCount = 0
		}
	}
	d.T.Logf("%q: %s, confirmed %v after the fault", queues, state, time.Since(startTime).Round(time.Second))
}
