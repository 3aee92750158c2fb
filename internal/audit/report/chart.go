package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

// The layout of a chart, in viewBox units.
const (
	plotLeft, plotRight     = 64.0, 940.0
	ratesTop, ratesBottom   = 36.0, 126.0
	depthTop, depthBottom   = 154.0, 244.0
	chartWidth, chartHeight = 960, 266
	timeLabelY              = 261
	maxTimeLabelX           = chartWidth - 30
	valueLabelMargin        = 6
	valueLabelBaseline      = 4
)

const (
	// maxSampleGapSeconds is the longest interval between two samples that a line connects. A longer one is missing data.
	maxSampleGapSeconds = 90.0
	// maxTimeSteps is the number of time labels that fit the width of a chart.
	maxTimeSteps   = 9
	secondsPerHour = 3600
	secondsPerDay  = 24 * secondsPerHour
)

// chartSeries is a column of a Curve and the CSS class of its line.
type chartSeries struct {
	column int
	class  string
}

// chartPanel is a vertical section of a chart whose series share one scale.
type chartPanel struct {
	top, bottom  float64
	roundMaximum func(float64) float64
	formatLabel  func(float64) string
	series       []chartSeries
}

var chartPanels = []chartPanel{
	{ratesTop, ratesBottom, text.RoundUp, text.FormatRate, []chartSeries{{inRateColumn, "in"}, {outRateColumn, "out"}}},
	{depthTop, depthBottom, text.RoundUpCount, text.FormatCount[float64], []chartSeries{{depthColumn, "depth"}}},
}

// timeAxis is the time range of a chart, in Unix seconds.
type timeAxis struct{ start, end float64 }

func (a timeAxis) computeX(seconds float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(seconds-a.start)/max(a.end-a.start, 1)
}

// writeCharts writes one chart for each queue. All charts share one time axis, so that they can be compared.
func (r *Report) writeCharts(page *htmlBuilder, actionNumbers map[*audit.Event]int) {
	axis := r.computeCurveRange()
	var actions []*audit.Event
	for _, event := range r.selectDetailedEvents() {
		if actionNumbers[event] > 0 {
			actions = append(actions, event)
			axis.end = max(axis.end, float64(resolveEndTime(event).Unix()+1))
		}
	}
	if r.Summary != nil && r.Summary.Recovered != nil {
		axis.end = max(axis.end, toSeconds(*r.Summary.Recovered))
	}
	for _, curve := range r.Curves {
		page.writeMarkup(`<figure><h3>%s <small>vhost %s · <span class="key-in">━ arrivals</span> <span class="key-out">━ completions</span> `+
			`<span class="key-depth">━ depth</span></small></h3><svg viewBox="0 0 %d %d" role="img" aria-label="Rates and depth of %s">`,
			curve.Queue, curve.Vhost, chartWidth, chartHeight, curve.Queue)
		axis.writeGrid(page)
		for _, panel := range chartPanels {
			panel.writePanel(page, axis, curve.Points)
		}
		r.writeMarkers(page, axis, curve, actions, actionNumbers)
		page.writeMarkup("</svg></figure>\n")
	}
}

func (a timeAxis) writeGrid(page *htmlBuilder) {
	step := chooseTimeStep(a.end - a.start)
	layout := time.TimeOnly
	if step >= secondsPerHour {
		layout = "Jan 2 15:04"
	}
	for seconds := math.Ceil(a.start/step) * step; seconds <= a.end; seconds += step {
		x := a.computeX(seconds)
		page.writeMarkup(`<line class="grid" x1="%.1f" x2="%.1f" y1="%.0f" y2="%.0f"/><text x="%.1f" y="%d" text-anchor="middle">%s</text>`,
			x, x, ratesTop, depthBottom, min(x, maxTimeLabelX), timeLabelY, time.Unix(int64(seconds), 0).UTC().Format(layout))
	}
}

// chooseTimeStep returns the number of seconds between grid lines.
func chooseTimeStep(spanSeconds float64) float64 {
	for _, step := range []float64{10, 30, 60, 120, 300, 600, 1800, secondsPerHour, 6 * secondsPerHour} {
		if spanSeconds/step <= maxTimeSteps {
			return step
		}
	}
	return secondsPerDay * math.Ceil(spanSeconds/secondsPerDay/(maxTimeSteps-1))
}

func (p chartPanel) writePanel(page *htmlBuilder, axis timeAxis, points [][4]float64) {
	maxValue, height := 0.0, p.bottom-p.top
	for _, point := range points {
		for _, series := range p.series {
			maxValue = max(maxValue, point[series.column])
		}
	}
	maxValue = p.roundMaximum(maxValue)
	for _, fraction := range []float64{0, 0.5, 1} {
		y := p.bottom - fraction*height
		page.writeMarkup(`<line class="grid" x1="%.0f" x2="%.0f" y1="%.1f" y2="%.1f"/><text x="%.0f" y="%.1f" text-anchor="end">%s</text>`,
			plotLeft, plotRight, y, y, plotLeft-valueLabelMargin, y+valueLabelBaseline, p.formatLabel(fraction*maxValue))
	}
	for _, series := range p.series {
		for _, segment := range splitAtGaps(points) {
			var coordinates strings.Builder
			for _, point := range segment {
				fmt.Fprintf(&coordinates, "%.1f,%.1f ", axis.computeX(point[timeColumn]), p.bottom-point[series.column]/maxValue*height)
			}
			if series.column == depthColumn {
				page.writeMarkup(`<polygon class="area" points="%.1f,%.0f %s%.1f,%.0f"/>`,
					axis.computeX(segment[0][timeColumn]), p.bottom, coordinates.String(), axis.computeX(segment[len(segment)-1][timeColumn]), p.bottom)
			}
			page.writeMarkup(`<polyline class="%s" points="%s"/>`, series.class, coordinates.String())
		}
	}
}

// splitAtGaps splits points wherever two consecutive ones are more than maxSampleGapSeconds apart.
func splitAtGaps(points [][4]float64) (segments [][][4]float64) {
	start := 0
	for i := range points {
		if i == len(points)-1 || points[i+1][timeColumn]-points[i][timeColumn] > maxSampleGapSeconds {
			segments = append(segments, points[start:i+1])
			start = i + 1
		}
	}
	return segments
}
