package tui

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/NimbleMarkets/ntcharts/canvas"
	"github.com/NimbleMarkets/ntcharts/canvas/graph"
	"github.com/charmbracelet/lipgloss"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxConnectedGap is the longest interval between two points that a line connects. A longer one is missing data.
	maxConnectedGap = 90 * time.Second
	// The scale of a sparkline is at least this many messages, and this many seconds of completions, so that only a backlog is visible.
	minSparklineMessages, minSparklineSeconds = 10.0, 10.0

	// Sizes in terminal cells.
	minChartHeight = 8
	// minCompactChartHeight has one line for each plot, in addition to the legends and the time axis.
	minCompactChartHeight = 5
	minPlotWidth          = 4
	yAxisWidth            = 9
	// timeLabelSpacing is the approximate minimum distance between two labels of the time axis.
	timeLabelSpacing = 13
	// minMidpointLabelHeight is the smallest even plot height at which a label is close enough to the true midpoint.
	minMidpointLabelHeight = 6

	blankBraille = '\u2800'
	// noSeries is the series index of an empty cell.
	noSeries = -1
)

// timeAxisSteps are the intervals between time labels, longest first.
var timeAxisSteps = []time.Duration{
	30 * time.Minute, 15 * time.Minute, 10 * time.Minute, 5 * time.Minute, 2 * time.Minute, time.Minute, 30 * time.Second, 15 * time.Second,
}

// chart is a queue's rates and depth in a time range, with a marker at the start of each action.
type chart struct {
	points   []diagnose.Point
	from, to time.Time
	markers  []chartMarker
}

type chartMarker struct {
	at    time.Time
	label string
}

type chartSeries struct {
	value    func(diagnose.Point) float64
	style    lipgloss.Style
	isDashed bool
}

// render returns a plot of arrivals and completions, a plot of the depth, and the time axis.
func (c chart) render(width, height int) []string {
	c.points = slices.DeleteFunc(slices.Clone(c.points), func(p diagnose.Point) bool { return p.At.Before(c.from) || p.At.After(c.to) })
	// Without color, only the dashes distinguish the two rates.
	arrivals := chartSeries{func(p diagnose.Point) float64 { return p.In }, arrivalsStyle, !isColorEnabled()}
	completions := chartSeries{func(p diagnose.Point) float64 { return p.Out }, completionsStyle, false}
	depth := chartSeries{func(p diagnose.Point) float64 { return p.Depth }, depthStyle, false}

	// The two legends and the time axis use three lines. The rates get three fifths of the rest.
	plotWidth, totalPlotHeight := max(width-yAxisWidth-1, minPlotWidth), max(height-3, 2)
	rateHeight := (totalPlotHeight*3 + 2) / 5
	return slices.Concat(
		[]string{renderDivider(arrivals.renderLegend("arrivals")+"  "+completions.renderLegend("completions"), width)},
		c.renderPlot(plotWidth, rateHeight, text.RoundUp, formatCompactRate, arrivals, completions),
		[]string{renderDivider(depth.renderLegend("depth"), width)},
		c.renderPlot(plotWidth, totalPlotHeight-rateHeight, text.RoundUpCount, formatCompactNumber, depth),
		[]string{c.renderTimeAxis(plotWidth)})
}

func (s chartSeries) renderLegend(name string) string {
	if s.isDashed {
		return s.style.Render("╌╌ " + name)
	}
	return s.style.Render("━━ " + name)
}

// timeToColumn returns the cell column of t in a plot of width cells. A Braille cell is two dots wide.
func (c chart) timeToColumn(t time.Time, width int) int {
	return int(math.Round(float64(t.Sub(c.from))/float64(c.to.Sub(c.from))*float64(2*width-1))) / 2
}

func (c chart) renderPlot(width, height int, roundMaximum func(float64) float64, formatValue func(float64) string, allSeries ...chartSeries) []string {
	maxValue := 0.0
	for _, series := range allSeries {
		for _, point := range c.points {
			maxValue = max(maxValue, series.value(point))
		}
	}
	maxValue = roundMaximum(maxValue)
	layers := make([][][]rune, len(allSeries))
	for i, series := range allSeries {
		layers[i] = c.rasterizeSeries(series, width, height, maxValue)
	}
	hasMarker := make([]bool, width)
	for _, marker := range c.markers {
		x := c.timeToColumn(marker.at, width)
		if !marker.at.Before(c.from) && x < width {
			hasMarker[x] = true
		}
	}
	lines := make([]string, height)
	for y := range lines {
		axisLabel := "│"
		switch {
		case y == 0:
			axisLabel = formatValue(maxValue) + " ┤"
		case y == height-1:
			axisLabel = "0 ┤"
		case y == (height-1)/2 && (height%2 == 1 || height >= minMidpointLabelHeight):
			axisLabel = formatValue(maxValue/2) + " ┤"
		}
		lines[y] = faintStyle.Render(alignRight(axisLabel, yAxisWidth)) + renderPlotRow(layers, allSeries, y, hasMarker)
	}
	return lines
}

// rasterizeSeries returns the line of series as Braille characters, indexed by row and column.
func (c chart) rasterizeSeries(series chartSeries, width, height int, maxValue float64) [][]rune {
	grid := graph.NewBrailleGrid(width, height, 0, c.to.Sub(c.from).Seconds(), 0, maxValue)
	var previous canvas.Point
	for i, point := range c.points {
		current := grid.GridPoint(canvas.Float64Point{X: point.At.Sub(c.from).Seconds(), Y: series.value(point)})
		if i == 0 || point.At.Sub(c.points[i-1].At) > maxConnectedGap {
			previous = current
		}
		for _, dot := range graph.GetLinePoints(previous, current) {
			if !series.isDashed || (dot.X+dot.Y)%4 < 2 {
				grid.Set(dot)
			}
		}
		previous = current
	}
	return grid.BraillePatterns()
}

// mergeLayers returns the union of the dots at (x, y), and the index of the series that colors the cell.
// Where series overlap, the color alternates every two columns.
func mergeLayers(layers [][][]rune, x, y int) (cell rune, seriesIndex int) {
	cell, seriesIndex = blankBraille, noSeries
	for i, layer := range layers {
		if layer[y][x] <= blankBraille {
			continue
		}
		cell |= layer[y][x]
		if seriesIndex == noSeries || x/2%2 == 0 {
			seriesIndex = i
		}
	}
	return cell, seriesIndex
}

// renderPlotRow returns row y of the merged layers. Adjacent cells of one series share one escape sequence.
func renderPlotRow(layers [][][]rune, allSeries []chartSeries, y int, hasMarker []bool) string {
	var line strings.Builder
	var segment []rune
	segmentSeries := noSeries
	flushSegment := func() {
		style := faintStyle
		if segmentSeries != noSeries {
			style = allSeries[segmentSeries].style
		}
		line.WriteString(style.Render(string(segment)))
		segment = segment[:0]
	}
	for x := range hasMarker {
		cell, seriesIndex := mergeLayers(layers, x, y)
		if seriesIndex == noSeries {
			cell = ' '
			if hasMarker[x] {
				cell = '┊'
			}
		}
		if seriesIndex != segmentSeries {
			flushSegment()
			segmentSeries = seriesIndex
		}
		segment = append(segment, cell)
	}
	flushSegment()
	return line.String()
}

// renderTimeAxis returns the marker labels and the time labels. Where labels overlap, the newest marker has priority.
func (c chart) renderTimeAxis(width int) string {
	cells, isOccupied := []rune(strings.Repeat(" ", width)), make([]bool, width)
	addLabel := func(x int, label string) {
		runes := []rune(label)
		x = max(0, min(x, width-len(runes)))
		if len(runes) > width || slices.Contains(isOccupied[max(0, x-1):min(width, x+len(runes)+1)], true) {
			return
		}
		for i, r := range runes {
			cells[x+i], isOccupied[x+i] = r, true
		}
	}
	for _, marker := range slices.Backward(c.markers) {
		if !marker.at.After(c.from) {
			continue
		}
		x := c.timeToColumn(marker.at, width)
		if x+len(marker.label) < width {
			addLabel(x, "▲"+marker.label)
		} else {
			addLabel(x-len(marker.label), marker.label+"▲")
		}
	}
	step, layout := selectTimeStep(c.to.Sub(c.from), width), "15:04"
	if step < time.Minute {
		layout = time.TimeOnly
	}
	for t := c.from.Truncate(step).Add(step); !t.After(c.to); t = t.Add(step) {
		x := c.timeToColumn(t, width) - len(layout)/2
		if x >= 0 && x+len(layout) <= width {
			addLabel(x, t.UTC().Format(layout))
		}
	}
	return faintStyle.Render(alignRight("UTC ", yAxisWidth) + string(cells))
}

// selectTimeStep returns the shortest of timeAxisSteps whose labels for timeRange fit in width, or else the longest.
func selectTimeStep(timeRange time.Duration, width int) time.Duration {
	selected := timeAxisSteps[0]
	for _, step := range timeAxisSteps {
		if int(timeRange/step) <= width/timeLabelSpacing {
			selected = step
		}
	}
	return selected
}

// renderSparkline returns the depths of the last width points.
func renderSparkline(points []diagnose.Point, width int) string {
	points = points[max(0, len(points)-width):]
	maxDepth := minSparklineMessages
	for _, point := range points {
		maxDepth = max(maxDepth, point.Depth, minSparklineSeconds*point.Out)
	}
	bars := []rune("▁▂▃▄▅▆▇") // The full block is omitted because it would touch the row above.
	line := []rune(strings.Repeat(" ", width-len(points)))
	for _, point := range points {
		line = append(line, bars[int(math.Round(point.Depth/maxDepth*float64(len(bars)-1)))])
	}
	return string(line)
}
