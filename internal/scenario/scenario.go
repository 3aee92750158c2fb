// Package scenario defines seeded workloads with a known diagnosis, and runs them on a local broker.
package scenario

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
)

// FaultAt is the time from the start of a scenario to its fault. The expected verdict applies from 30 s to 60 s after the fault.
const FaultAt = 90 * time.Second

// Scenario is an incident, or a harmless workload that resembles one, with its expected state and cause.
type Scenario struct {
	Name  string         `json:"name"`
	About string         `json:"about"`
	State diagnose.State `json:"state"`
	Cause diagnose.Cause `json:"cause"`

	build func(*script)
}

// ListScenarios returns every scenario.
func ListScenarios() []Scenario { return slices.Concat(incidents, nonIncidents, compoundScenarios) }

// GroupScenariosByBroker returns groups of scenarios that can share a broker. An alarm blocks every
// publisher, so a scenario that raises one has its own group. Recording names include the group's index.
func GroupScenariosByBroker() [][]Scenario {
	return isolateAlarmScenarios(slices.Concat(incidents, nonIncidents), compoundScenarios)
}

// isolateAlarmScenarios returns groups without the scenarios that raise an alarm, followed by one group for each of those.
func isolateAlarmScenarios(groups ...[]Scenario) [][]Scenario {
	result := make([][]Scenario, len(groups))
	for index, group := range groups {
		for _, scenario := range group {
			if scenario.raisesAlarm() {
				result = append(result, []Scenario{scenario})
			} else {
				result[index] = append(result[index], scenario)
			}
		}
	}
	return result
}

func (d Scenario) raisesAlarm() bool {
	return slices.ContainsFunc(d.BuildWorkloads(0, FaultAt), func(workload Workload) bool {
		_, hasAlarm := workload.findAlarmTime()
		return hasAlarm
	})
}

// BuildWorkloads generates the scenario's workloads from seed. The expected verdict is for the queue of the first one. The fault starts
// at faultAt; a value below FaultAt can leave too little history for a correct diagnosis.
func (d Scenario) BuildWorkloads(seed uint64, faultAt time.Duration) []Workload {
	name := fnv.New64()
	name.Write([]byte(d.Name))
	s := &script{Rand: rand.New(rand.NewPCG(seed, name.Sum64())), faultAt: faultAt}
	s.Workload = Workload{Queue: d.Name, Args: amqp.Table{}}
	if s.IntN(2) == 0 {
		s.Args["x-queue-type"] = "quorum"
	}
	s.rate, s.consumerCount, s.isPoisson = s.drawLogUniform(5, 120), 1+s.IntN(4), s.IntN(2) == 0
	d.build(s)
	return append([]Workload{s.Workload}, s.otherWorkloads...)
}

const (
	// shortLeadTime is enough history for a workload with steady traffic.
	shortLeadTime = 20 * time.Second
	// longLeadTime is for a workload with early phases, batches or long handlers.
	longLeadTime = FaultAt - 10*time.Second
	// longHandlerThreshold is the handler time above which shortLeadTime contains too few acks.
	longHandlerThreshold = 10 * time.Second
	// delayQueueTTLMillis is short, so that delayed messages reach the main queue long before the fault.
	delayQueueTTLMillis int32 = 3000
)

// MinLeadTime returns the minimum time before the fault that gives the diagnosis enough history.
func (d Scenario) MinLeadTime() time.Duration {
	for _, p := range d.BuildWorkloads(0, FaultAt)[0].Phases {
		if p.At > 0 && p.At < FaultAt || p.BurstInterval > 0 || p.AckInterval > 0 || p.HandlerDuration > longHandlerThreshold {
			return longLeadTime
		}
	}
	return shortLeadTime
}
