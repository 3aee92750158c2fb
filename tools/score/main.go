// Command score runs every scenario on local brokers, classifies a new snapshot 30 s and 60 s after the fault, and prints the
// accuracy. With -simulate it scores hours of simulated traffic instead.
package main

import (
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/scorecard"
	"github.com/spillway-mq/spillway/internal/wait"
)

func main() {
	seed := flag.Uint64("seed", 1, "random seed for the rates and timings of the scenarios")
	outputDirectory := flag.String("save", "", "directory in which to save the snapshots as recordings")
	isSimulated := flag.Bool("simulate", false, "score simulated traffic, with no broker")
	var options simulationOptions
	options.registerFlags()
	flag.Parse()
	var err error
	if *isSimulated {
		err = runSimulation(&options, *seed)
	} else {
		err = scoreScenarios(*seed, *outputDirectory, flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "score:", err)
		os.Exit(1)
	}
}

// scoreScenarios scores the recordings at recordingPaths or, if there are none, the scenarios on local brokers.
func scoreScenarios(seed uint64, outputDirectory string, recordingPaths []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var card scorecard.Scorecard
	var err error
	if len(recordingPaths) == 0 {
		err = scoreLiveScenarios(ctx, &card, seed, outputDirectory)
	}
	for _, path := range recordingPaths {
		err = errors.Join(err, card.AddRecording(path))
	}
	if err != nil {
		return err
	}
	card.Print(os.Stdout)
	return nil
}

func scoreLiveScenarios(ctx context.Context, card *scorecard.Scorecard, seed uint64, outputDirectory string) error {
	if outputDirectory != "" {
		if err := os.MkdirAll(outputDirectory, 0o750); err != nil {
			return err
		}
	}
	groups := scenario.GroupScenariosByBroker()
	groupSnapshots := make([][]*diagnose.Snapshot, len(groups))
	var largeGroupLock sync.Mutex
	g, ctx := errgroup.WithContext(ctx)
	for i, scenarios := range groups {
		g.Go(func() (err error) {
			// Two large groups in parallel compete for CPU, which slows their consumers and invalidates the expected verdicts.
			if len(scenarios) > 1 {
				largeGroupLock.Lock()
				defer largeGroupLock.Unlock()
			}
			groupSnapshots[i], err = runScenarioGroup(ctx, scenarios, seed)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	for i, snapshots := range groupSnapshots {
		for j, snap := range snapshots {
			label := fmt.Sprintf("%s-seed%d-%.0fs", snap.Version, seed, snapshotDelays[j].Seconds())
			if i > 0 {
				label += fmt.Sprint("-broker", i+1)
			}
			card.AddSnapshot(label, snap)
			if outputDirectory != "" {
				if err := saveRecording(filepath.Join(outputDirectory, label+".jsonl.gz"), snap); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// snapshotDelays are the times after the fault at which the expected verdicts are checked.
var snapshotDelays = []time.Duration{30 * time.Second, 60 * time.Second}

// runScenarioGroup runs scenarios on a new broker. For each of snapshotDelays it returns a snapshot from a new observer, which has
// no earlier samples.
func runScenarioGroup(ctx context.Context, scenarios []scenario.Scenario, seed uint64) (snapshots []*diagnose.Snapshot, _ error) {
	b, err := localbroker.Start(ctx, localbroker.Options{Notify: func(line string) { fmt.Fprintln(os.Stderr, line) }})
	if err != nil {
		return nil, err
	}
	defer b.Stop()
	var workloads []scenario.Workload
	for _, d := range scenarios {
		workloads = append(workloads, d.BuildWorkloads(seed, scenario.FaultAt)...)
	}
	run, err := scenario.RunWorkloads(ctx, b.Node, "/", seed, workloads...)
	if err != nil {
		return nil, err
	}
	defer run.Stop()
	address, err := endpoint.ParseAddress([]string{b.URL("/")}, []string{b.API()})
	if err != nil {
		return nil, err
	}
	for _, after := range snapshotDelays {
		if err := wait.Sleep(ctx, time.Until(run.Started.Add(scenario.FaultAt+after))); err != nil {
			return nil, err
		}
		snap, err := observe.New(broker.NewClient(address), observe.Scope{}).FetchSnapshot(ctx)
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, snap)
	}
	return snapshots, nil
}

// saveRecording writes a recording of one snapshot. It is gzipped if path ends in .gz.
func saveRecording(path string, snapshot *diagnose.Snapshot) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if filepath.Ext(path) != ".gz" {
		return errors.Join(writeRecording(f, snapshot), f.Close())
	}
	compressor := gzip.NewWriter(f)
	return errors.Join(writeRecording(compressor, snapshot), compressor.Close(), f.Close())
}

func writeRecording(w io.Writer, snapshot *diagnose.Snapshot) error {
	recorder, err := observe.NewRecorder(w)
	if err != nil {
		return err
	}
	return recorder.Add(snapshot)
}
