package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/spillway-mq/spillway/internal/testutil/scorecard"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
)

// simulationOptions holds the flags that apply to -simulate.
type simulationOptions struct {
	tracePaths, trafficNames                            []string
	workloadCount                                       int
	dayQueueCount                                       int
	shouldCompare, shouldScoreDay, shouldScoreStability bool
	isVerbose                                           bool
	caseID, recordingPath                               string
}

func (o *simulationOptions) registerFlags() {
	flag.Func("trace", "with -simulate, also score the trace in this CSV `file`, plain or gzipped (repeatable)", func(path string) error {
		o.tracePaths = append(o.tracePaths, path)
		return nil
	})
	flag.Func("traffic", "with -simulate, score only the traffic with this `name` (repeatable)", func(name string) error {
		o.trafficNames = append(o.trafficNames, name)
		return nil
	})
	flag.IntVar(&o.workloadCount, "workloads", 20, "with -simulate, the number of workloads of each kind of traffic")
	flag.BoolVar(&o.shouldCompare, "compare", false, "with -simulate, compare detection with the cluster operator's QueueIsGrowing alert")
	flag.BoolVar(&o.shouldScoreDay, "day", false, "with -simulate, count the false incidents in a day of fault-free queues")
	flag.IntVar(&o.dayQueueCount, "queues", 100, "the number of queues for -day")
	flag.BoolVar(&o.shouldScoreStability, "stability", false, "with -simulate, count the state changes during 45-minute incidents")
	flag.BoolVar(&o.isVerbose, "verbose", false, "with -simulate, print each incorrect case")
	flag.StringVar(&o.caseID, "dump", "", "with -simulate, write the case with this `ID` as a recording; -verbose prints the IDs")
	flag.StringVar(&o.recordingPath, "output", "case.jsonl", "the `file` that -dump writes")
}

func (o *simulationOptions) loadTraffic() ([]simulator.Traffic, error) {
	traffics := simulator.ListGeneratedTraffic()
	for _, path := range o.tracePaths {
		traffic, err := simulator.LoadTrace(path)
		if err != nil {
			return nil, err
		}
		traffics = append(traffics, traffic)
	}
	if len(o.trafficNames) == 0 {
		return traffics, nil
	}
	var selected []simulator.Traffic
	for _, name := range o.trafficNames {
		index := slices.IndexFunc(traffics, func(traffic simulator.Traffic) bool { return traffic.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("-traffic %s is unknown; run without -traffic to list the names", name)
		}
		selected = append(selected, traffics[index])
	}
	return selected, nil
}

func runSimulation(options *simulationOptions, seed uint64) error {
	if options.workloadCount < 1 || options.dayQueueCount < 1 {
		return errors.New("-workloads and -queues must be at least 1")
	}
	traffics, err := options.loadTraffic()
	if err != nil {
		return err
	}
	if options.caseID != "" {
		return dumpCase(options, traffics, seed)
	}
	if options.shouldCompare {
		scorecard.PrintComparisons(os.Stdout, scorecard.CompareAlerts(traffics, seed, options.workloadCount))
	}
	if options.shouldScoreStability {
		scores := scorecard.ScoreStability(traffics, seed, options.workloadCount)
		for _, score := range scores {
			options.printDetails(score.UnstableIncidents)
		}
		scorecard.PrintStabilityScores(os.Stdout, scores)
	}
	if options.shouldScoreDay {
		scores := scorecard.ScoreFaultFreeDay(traffics, seed, options.dayQueueCount)
		for _, score := range scores {
			options.printDetails(score.LongIncidents)
		}
		scorecard.PrintDayScores(os.Stdout, scores)
	}
	if !options.shouldCompare && !options.shouldScoreStability && !options.shouldScoreDay {
		score := scorecard.ScoreSimulation(traffics, seed, options.workloadCount)
		options.printDetails(score.Mismatches)
		score.Print(os.Stdout)
	}
	return nil
}

func (o *simulationOptions) printDetails(lines []string) {
	if !o.isVerbose {
		return
	}
	for _, line := range lines {
		fmt.Println(line)
	}
}

func dumpCase(options *simulationOptions, traffics []simulator.Traffic, seed uint64) error {
	snapshot, err := simulator.FindSnapshot(traffics, seed, options.caseID)
	if err != nil {
		return fmt.Errorf("-dump %s: %w; pass an ID that -verbose printed, with the same -seed and -trace", options.caseID, err)
	}
	if err := saveRecording(options.recordingPath, snapshot); err != nil {
		return err
	}
	fmt.Println("Read it with: spillway diagnose --from", options.recordingPath)
	return nil
}
