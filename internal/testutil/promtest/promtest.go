// Package promtest starts a real Prometheus server on loopback, with samples that promtool has backfilled.
package promtest

import (
	"bufio"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// blockDuration is the range of one TSDB block. promtool parses its input once for each block, so each block gets its own file.
const blockDuration = 2 * time.Hour

// Series is one time series to backfill.
type Series struct {
	// Selector is the metric name with its labels, as in the text format.
	Selector string
	Start    time.Time
	Interval time.Duration
	Count    int
	// GetValue returns the value of the scrape with that index, or a negative number if it has none.
	GetValue func(index int) int64
}

// Backfill writes series to a new data directory, and returns its path. If Prometheus is not installed, it skips the test, or fails it in CI.
func Backfill(t testing.TB, series []Series) string {
	t.Helper()
	for _, program := range []string{"prometheus", "promtool"} {
		_, err := exec.LookPath(program)
		if err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
		brokertest.RequireNoError(t, err)
	}
	dataDirectory, inputPath := t.TempDir(), filepath.Join(t.TempDir(), "samples.txt")
	oldest := time.Now()
	for _, s := range series {
		if s.Start.Before(oldest) {
			oldest = s.Start
		}
	}
	for start := oldest.Truncate(blockDuration); start.Before(time.Now()); start = start.Add(blockDuration) {
		brokertest.RequireNoError(t, writeBlockInput(inputPath, series, start))
		output, err := exec.Command("promtool", "tsdb", "create-blocks-from", "openmetrics", "--quiet", inputPath, dataDirectory).CombinedOutput()
		if err != nil {
			t.Fatalf("promtool: %v\n%s", err, output)
		}
	}
	return dataDirectory
}

func writeBlockInput(path string, series []Series, start time.Time) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// A bufio.Writer keeps its first error, and Flush returns it.
	writer := bufio.NewWriter(file)
	var line []byte
	for _, s := range series {
		for index := max(0, int(start.Sub(s.Start)/s.Interval)); index < s.Count; index++ {
			at := s.Start.Add(time.Duration(index) * s.Interval)
			if at.Sub(start) >= blockDuration {
				break
			}
			value := s.GetValue(index)
			if value < 0 || at.Before(start) {
				continue
			}
			line = append(append(line[:0], s.Selector...), ' ')
			line = append(strconv.AppendInt(line, value, 10), ' ')
			line = append(strconv.AppendInt(line, at.Unix(), 10), '\n')
			_, _ = writer.Write(line)
		}
	}
	_, _ = writer.WriteString("# EOF\n")
	return writer.Flush()
}

// StartServer serves dataDirectory until the test ends, and returns the server's URL. flags are added to its command line.
func StartServer(t testing.TB, dataDirectory string, flags ...string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.RequireNoError(t, err)
	address := listener.Addr().String()
	brokertest.RequireNoError(t, listener.Close())
	server := exec.Command("prometheus", append(flags, "--config.file="+os.DevNull, "--storage.tsdb.path="+dataDirectory, "--web.listen-address="+address)...)
	brokertest.RequireNoError(t, server.Start())
	t.Cleanup(func() {
		brokertest.RequireNoError(t, server.Process.Kill())
		t.Log("prometheus:", server.Wait())
	})
	brokertest.WaitUntil(t, "Prometheus is ready", func() bool {
		response, err := http.Get("http://" + address + "/-/ready")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
	return "http://" + address
}
