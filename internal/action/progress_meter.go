package action

import (
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// rateWindow is the period over which the rate is averaged. It smooths batches and still follows a change of --rate.
	rateWindow = 3 * time.Second
	// minRateSeconds prevents a division by zero on the first sample.
	minRateSeconds = 0.001
	// unknownFraction is the completed fraction of a job whose total is not known.
	unknownFraction = -1
)

// ProgressMeter formats a job's progress, with its rate and remaining time.
type ProgressMeter struct {
	control    *move.Control
	isApplying bool
	samples    []progressSample
	// Rate is the number of messages moved per second over the last rateWindow.
	Rate float64
}

type progressSample struct {
	at                       time.Time
	movedCount, scannedCount int64
}

// NewProgressMeter returns a meter for the job's current phase: scan or apply.
func NewProgressMeter(job *Job) *ProgressMeter {
	return &ProgressMeter{control: job.Control, isApplying: job.IsApplying(), samples: []progressSample{{at: time.Now()}}}
}

// Read takes a sample. It returns the completed fraction, or -1 if that is unknown, and a status line.
func (m *ProgressMeter) Read() (fraction float64, line string) {
	progress := m.control.Progress()
	scanRate := m.updateRates(progress)
	if m.isApplying && progress.Total == 0 && progress.Moved == 0 && progress.Waiting != "" {
		return unknownFraction, progress.Waiting
	}
	// With a filter, Total is the number of messages to scan, not the number to move.
	doneCount, rate := progress.Moved, m.Rate
	if !m.isApplying || progress.Skipped > 0 && !progress.Limited {
		doneCount, rate = progress.Moved+progress.Skipped, max(m.Rate, scanRate)
	}
	line = m.formatCounts(progress, doneCount)
	fraction = unknownFraction
	if progress.Total > 0 && (m.isApplying || !progress.Limited) {
		fraction = min(1, float64(doneCount)/float64(progress.Total))
		if rate > 0 && progress.Waiting == "" && doneCount < progress.Total {
			remainingSeconds := int64(float64(progress.Total-doneCount) / rate)
			line += ", " + text.FormatSeconds(max(1, float64(remainingSeconds))) + " left"
		}
	}
	if progress.Bounced > 0 {
		line += fmt.Sprintf(", %s failed again", text.FormatCount(progress.Bounced))
	}
	if progress.Waiting != "" {
		line += "; " + progress.Waiting
	}
	return fraction, line
}

// updateRates adds a sample, sets Rate, and returns the number of messages scanned per second.
func (m *ProgressMeter) updateRates(progress move.Progress) (scanRate float64) {
	m.samples = append(m.samples, progressSample{time.Now(), progress.Moved, progress.Scanned})
	for len(m.samples) > 2 && time.Since(m.samples[0].at) > rateWindow {
		m.samples = m.samples[1:]
	}
	oldest := m.samples[0]
	seconds := max(time.Since(oldest.at).Seconds(), minRateSeconds)
	m.Rate = max(0, float64(progress.Moved-oldest.movedCount)/seconds)
	return float64(progress.Scanned-oldest.scannedCount) / seconds
}

func (m *ProgressMeter) formatCounts(progress move.Progress, doneCount int64) string {
	switch {
	case !m.isApplying:
		return "read " + text.FormatPlural(progress.Scanned, "message")
	case progress.Total > 0 && doneCount == progress.Moved:
		return fmt.Sprintf("%s of %s moved, %s", text.FormatCount(progress.Moved), text.FormatCount(progress.Total), text.FormatRate(m.Rate))
	}
	return fmt.Sprintf("%s moved, %s", text.FormatCount(progress.Moved), text.FormatRate(m.Rate))
}
