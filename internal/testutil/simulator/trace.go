package simulator

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

var traceColumns = []string{"TIMESTAMP", "ContextTokens", "GeneratedTokens"}

// contextTokenWeight is the processing time of a context token, relative to that of a generated token.
const contextTokenWeight = 0.01

// LoadTrace reads a CSV file, plain or gzipped, with the columns of the Azure LLM inference trace. Its traffic loops from a random offset.
func LoadTrace(path string) (Traffic, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Traffic{}, err
	}
	jobs, err := parseTrace(content)
	if err != nil {
		return Traffic{}, fmt.Errorf("trace %s: %w", path, err)
	}
	return Traffic{
		Name:         strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".csv"),
		GenerateJobs: func(random *rand.Rand, duration float64) []Job { return loopTrace(jobs, random, duration) },
	}, nil
}

// parseTrace returns sorted jobs with a mean size of 1. The first arrives at second 0.
func parseTrace(content []byte) ([]Job, error) {
	var reader io.Reader = bytes.NewReader(content)
	if bytes.HasPrefix(content, []byte{0x1f, 0x8b}) {
		decompressor, err := gzip.NewReader(reader)
		if err != nil {
			return nil, err
		}
		reader = decompressor
	}
	rows, err := csv.NewReader(reader).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(rows) < 3 || !slices.Equal(rows[0], traceColumns) {
		return nil, fmt.Errorf("expected the header %s and at least 2 rows", strings.Join(traceColumns, ","))
	}
	jobs := make([]Job, len(rows)-1)
	var totalSize float64
	for i, row := range rows[1:] {
		jobs[i], err = parseTraceRow(row)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+2, err)
		}
		totalSize += jobs[i].Size
	}
	sortJobs(jobs)
	firstArrival := jobs[0].ArrivalTime
	if totalSize == 0 || jobs[len(jobs)-1].ArrivalTime-firstArrival < 1 {
		return nil, errors.New("expected timestamps that span at least 1 s, and a token count above 0")
	}
	for i, job := range jobs {
		jobs[i] = Job{job.ArrivalTime - firstArrival, job.Size * float64(len(jobs)) / totalSize}
	}
	return jobs, nil
}

func parseTraceRow(row []string) (Job, error) {
	timestamp, timestampErr := time.Parse(time.DateTime, row[0])
	contextTokens, contextErr := strconv.ParseUint(row[1], 10, 32)
	generatedTokens, generatedErr := strconv.ParseUint(row[2], 10, 32)
	job := Job{timestamp.Sub(Epoch).Seconds(), float64(generatedTokens) + contextTokenWeight*float64(contextTokens)}
	return job, errors.Join(timestampErr, contextErr, generatedErr)
}

// loopTrace repeats trace for duration seconds from a random offset. One mean interarrival time separates the repetitions.
func loopTrace(trace []Job, random *rand.Rand, duration float64) []Job {
	period := trace[len(trace)-1].ArrivalTime * float64(len(trace)) / float64(len(trace)-1)
	jobs := make([]Job, 0, len(trace)*int(math.Ceil(duration/period)))
	for offset := -drawUniform(random, 0, period); offset < duration; offset += period {
		for _, job := range trace {
			job.ArrivalTime += offset
			if job.ArrivalTime >= 0 && job.ArrivalTime < duration {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}
