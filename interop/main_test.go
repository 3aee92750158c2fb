//go:build interop && unix

// Package interop runs the spillway binary against services that use real client libraries, on one real broker.
// `make interop` installs the libraries and runs these tests.
package interop

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// maxParallelTests exceeds the number of cases, so that all of them wait for the broker's statistics at the same time.
const maxParallelTests = "64"

var (
	binaryPath         = flag.String("binary", "", "absolute path of a spillway binary to test; by default ../cmd/spillway is built")
	recordingDirectory = flag.String("recordings", "", "absolute path of an existing directory that receives a recording of each case")
)

func TestMain(m *testing.M) {
	exitCode, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(exitCode)
}

func runTests(m *testing.M) (exitCode int, err error) {
	if err := flag.Set("test.parallel", maxParallelTests); err != nil {
		return 0, err
	}
	flag.Parse()
	if *binaryPath != "" {
		return brokertest.RunTests(m), nil
	}
	buildDirectory, err := os.MkdirTemp("", "spillway-interop-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(buildDirectory)
	*binaryPath = filepath.Join(buildDirectory, "spillway")
	output, err := exec.Command("go", "build", "-o", *binaryPath, "../cmd/spillway").CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("go build: %w\n%s", err, output)
	}
	return brokertest.RunTests(m), nil
}
