package setup

import (
	"io"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/text"
)

// DoctorReport is the result of doctor.
type DoctorReport struct {
	Checks   []Check                  `json:"checks"`
	Commands []CommandAvailability    `json:"commands"`
	Left     []jobs.RemainingResource `json:"left"`
}

// Check is the result of testing one requirement.
type Check struct {
	Name   string  `json:"name"`
	OK     bool    `json:"ok"`
	Detail string  `json:"detail"`
	Fix    *string `json:"fix"`
}

// CommandAvailability reports whether a group of commands is available, and which of its checks failed.
type CommandAvailability struct {
	Commands string   `json:"commands"`
	Works    bool     `json:"works"`
	Lacks    []string `json:"lacks"`
}

// The space-separated names of the checks that every action and every move requires.
const (
	actionChecks = "api amqp same-cluster context audit-log configure "
	moveChecks   = actionChecks + "alarms read write"
)

// amqpCheckNames are the checks that need an AMQP connection.
var amqpCheckNames = []string{"amqp", "same-cluster", "configure", "read", "write"}

// commandRequirements lists the checks that each group of commands requires.
var commandRequirements = []struct {
	commands, checkNames string
	needsAMQP            bool
}{
	{"diagnose, watch, wait, record, jobs", "api", false},
	{"inspect, peek", "api amqp read", true},
	{"inspect, peek (quorum queues with a delivery limit)", moveChecks, true},
	{"archive", actionChecks + "read", true},
	{"replay, forward, restore, undo", moveChecks, true},
	{"forward --engine shovel", moveChecks + " monitoring shovel", false},
	{"prefetch, scale (each also needs its driver)", actionChecks + "history", false},
	{"kick", actionChecks + "history administrator", false},
}

// evaluateRequirements returns the availability of each group of commands.
// A required check that did not run makes the group unavailable, but is not listed as failed.
func evaluateRequirements(checks []Check, isAMQPUnavailable bool) []CommandAvailability {
	var groups []CommandAvailability
	for _, requirement := range commandRequirements {
		group := CommandAvailability{Commands: requirement.commands, Works: true, Lacks: []string{}}
		for name := range strings.FieldsSeq(requirement.checkNames) {
			if isAMQPUnavailable && !requirement.needsAMQP && slices.Contains(amqpCheckNames, name) {
				continue
			}
			index := slices.IndexFunc(checks, func(c Check) bool { return c.Name == name })
			if index < 0 {
				group.Works = false
			} else if !checks[index].OK {
				group.Works = false
				group.Lacks = append(group.Lacks, name)
			}
		}
		groups = append(groups, group)
	}
	return groups
}

// Print writes the checks, the availability of the commands, and the resources that earlier actions left on the broker.
func (r *DoctorReport) Print(w io.Writer) {
	var printedFixes []string
	for _, check := range r.Checks {
		status := "FAIL"
		if check.OK {
			status = "ok"
		}
		text.Printf(w, "%-4s %-14s %s\n", status, check.Name, check.Detail)
		if check.Fix != nil && !slices.Contains(printedFixes, *check.Fix) {
			printedFixes = append(printedFixes, *check.Fix)
			text.Printf(w, "%19s fix: %s\n", "", *check.Fix)
		} else if check.Fix != nil {
			text.Printf(w, "%19s fix: as above\n", "")
		}
	}
	text.Printf(w, "\n")
	for _, group := range r.Commands {
		if group.Works {
			text.Printf(w, "available    %s\n", group.Commands)
		} else {
			text.Printf(w, "unavailable  %s (failed checks: %s)\n", group.Commands, strings.Join(group.Lacks, ", "))
		}
	}
	jobs.PrintRemainingResources(w, r.Left)
}
