package report

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

// The layout of the marker labels, in viewBox units.
const (
	markerHeight         = 18.0
	markerCharacterWidth = 7.0
	markerPadding        = 11.0
	markerGap            = 3.0
)

// maxTooltipActions limits the tooltip of a marker for several actions.
const maxTooltipActions = 5

// marker is a label above a chart, with a line to its time.
type marker struct {
	label, tooltip string
	isMilestone    bool
	timeX          float64
	labelLeft      float64 // set by layOutMarkers
}

func (m marker) computeWidth() float64 {
	return markerPadding + markerCharacterWidth*float64(utf8.RuneCountInString(m.label))
}

// writeMarkers marks the episodes of the curve's queue, and the actions that have it as their source or destination.
func (r *Report) writeMarkers(page *htmlBuilder, axis timeAxis, curve *Curve, actions []*audit.Event, actionNumbers map[*audit.Event]int) {
	milestones := r.listMilestones(axis, curve.Location())
	var queueActions []*audit.Event
	for _, event := range actions {
		if toSeconds(event.Time) >= axis.start && involvesQueue(event, curve.Location()) {
			queueActions = append(queueActions, event)
			axis.writeBand(page, "span", toSeconds(event.Time), toSeconds(resolveEndTime(event)))
		}
	}
	for _, episode := range r.listEpisodes() {
		if episode.Location() == curve.Location() {
			end := cmp.Or(episode.Recovered, new(toTime(axis.end)))
			axis.writeBand(page, "episode", toSeconds(episode.Start), toSeconds(*end))
		}
	}
	// Consecutive actions share a marker if the labels would not fit otherwise.
	markers := milestones
	for groupSize := 1; groupSize <= len(queueActions); groupSize++ {
		markers = append(groupActions(axis, queueActions, actionNumbers, groupSize), milestones...)
		if computeTotalWidth(markers) <= chartWidth {
			break
		}
	}
	layOutMarkers(markers)
	for _, m := range markers {
		boxClass, textClass, centerX := "pin", "pinned", m.labelLeft+m.computeWidth()/2
		if m.isMilestone {
			boxClass, textClass = "milestone", "milestone-label"
		}
		page.writeMarkup(`<path class="mark" fill="none" d="M%.1f %.0fL%.1f %.0fV%.0f"/>`, centerX, markerHeight+1, m.timeX, ratesTop, depthBottom)
		page.writeMarkup(`<g><title>%s</title><rect class="%s" x="%.1f" y="1" width="%.0f" height="%.0f" rx="9"/>`,
			m.tooltip, boxClass, m.labelLeft, m.computeWidth(), markerHeight)
		page.writeMarkup(`<text class="%s" x="%.1f" y="14" text-anchor="middle">%s</text></g>`, textClass, centerX, m.label)
	}
}

// writeBand shades the part of the range from start to end, in Unix seconds, that is on the axis.
func (a timeAxis) writeBand(page *htmlBuilder, class string, start, end float64) {
	left, right := a.computeX(max(start, a.start)), a.computeX(min(end, a.end))
	if right > left {
		page.writeMarkup(`<rect class="%s" x="%.1f" y="%.0f" width="%.1f" height="%.0f"/>`, class, left, ratesTop, right-left, depthBottom-ratesTop)
	}
}

// listMilestones returns the start, the detection and the recovery of the queue's episode with the highest peak depth.
func (r *Report) listMilestones(axis timeAxis, location audit.Location) (markers []marker) {
	episodes := r.listEpisodes()
	index := slices.IndexFunc(episodes, func(episode *Episode) bool { return episode.Location() == location })
	if index < 0 {
		return nil
	}
	addMilestone := func(label string, t *time.Time) {
		if t != nil && toSeconds(*t) >= axis.start && toSeconds(*t) <= axis.end {
			markers = append(markers, marker{label: label, tooltip: formatTimestamp(*t), isMilestone: true, timeX: axis.computeX(toSeconds(*t))})
		}
	}
	addMilestone("start", &episodes[index].Start)
	addMilestone("detected", episodes[index].Detected)
	addMilestone("healthy", episodes[index].Recovered)
	return markers
}

// groupActions returns one marker for every groupSize actions, at the time of the first.
func groupActions(axis timeAxis, actions []*audit.Event, actionNumbers map[*audit.Event]int, groupSize int) (markers []marker) {
	for group := range slices.Chunk(actions, groupSize) {
		labels := []string{strconv.Itoa(actionNumbers[group[0]])}
		if len(group) > 1 {
			labels = append(labels, strconv.Itoa(actionNumbers[group[len(group)-1]]))
		}
		summaries := make([]string, len(group))
		for i, event := range group {
			summaries[i] = event.Summary
		}
		markers = append(markers, marker{
			label: strings.Join(labels, "–"), tooltip: text.FormatList(summaries, maxTooltipActions), timeX: axis.computeX(toSeconds(group[0].Time)),
		})
	}
	return markers
}

func computeTotalWidth(markers []marker) (width float64) {
	for _, m := range markers {
		width += m.computeWidth() + markerGap
	}
	return width
}

// layOutMarkers sorts markers by time, and sets labelLeft so that no labels overlap. Their total width must not exceed chartWidth.
func layOutMarkers(markers []marker) {
	slices.SortStableFunc(markers, func(a, b marker) int { return cmp.Compare(a.timeX, b.timeX) })
	minLeft := 0.0
	for i := range markers {
		m := &markers[i]
		m.labelLeft = max(m.timeX-m.computeWidth()/2, minLeft)
		minLeft = m.labelLeft + m.computeWidth() + markerGap
	}
	maxRight := chartWidth - 1.0
	for i := range slices.Backward(markers) {
		m := &markers[i]
		m.labelLeft = min(m.labelLeft, maxRight-m.computeWidth())
		maxRight = m.labelLeft - markerGap
	}
}
