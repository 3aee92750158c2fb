package tui

import (
	"fmt"
	"sort"
	"time"

	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

// The distances that the arrow keys and the bracket keys seek.
const (
	shortSeekStep = 10 * time.Second
	longSeekStep  = time.Minute
)

// player plays a recording in real time.
type player struct {
	recording diagnosis.SnapshotSequence
	monitor   *diagnosis.Monitor
	// output receives the frame at position.
	output *frame
	// position is a timestamp within the recording.
	position   time.Time
	frameIndex int
	lastTickAt time.Time
	isPaused   bool
	showsClock bool
}

func newPlayer(recording diagnosis.SnapshotSequence, monitor *diagnosis.Monitor, startIndex int, output *frame) *player {
	p := &player{recording: recording, monitor: monitor, output: output, frameIndex: -1, lastTickAt: time.Now()}
	p.seekTo(recording.FrameTime(startIndex))
	return p
}

func (p *player) timeRange() (start, end time.Time) {
	return p.recording.FrameTime(0), p.recording.FrameTime(p.recording.Len() - 1)
}

func (p *player) advanceClock() {
	elapsed := time.Since(p.lastTickAt)
	p.lastTickAt = time.Now()
	if !p.isPaused {
		p.seekTo(p.position.Add(elapsed))
	}
}

// seekTo moves to position, clamped to the recording.
func (p *player) seekTo(position time.Time) {
	start, end := p.timeRange()
	if position.Before(start) {
		position = start
	} else if position.After(end) {
		position = end
	}
	p.position = position
	index := max(0, sort.Search(p.recording.Len(), func(i int) bool { return p.recording.FrameTime(i).After(position) })-1)
	if index == p.frameIndex {
		return
	}
	// The monitor's state is valid only for consecutive snapshots.
	if index != p.frameIndex+1 {
		p.monitor.Reset()
	}
	p.frameIndex = index
	*p.output = classifySnapshot(p.monitor, p.recording.SnapshotAt(index))
}

func (p *player) keyBindings() []binding {
	seekBy := func(offset time.Duration) func() { return func() { p.seekTo(p.position.Add(offset)) } }
	pauseHelp := "pause"
	if p.isPaused {
		pauseHelp = "play"
	}
	return []binding{
		{keys: "space", help: pauseHelp, handler: func() { p.isPaused = !p.isPaused }},
		{keys: "left h", help: "-10s: seek backward", handler: seekBy(-shortSeekStep)},
		{keys: "right l", help: "+10s: seek forward", handler: seekBy(shortSeekStep)},
		{keys: "[", help: "-1m: seek backward", isHidden: true, handler: seekBy(-longSeekStep)},
		{keys: "]", help: "+1m: seek forward", isHidden: true, handler: seekBy(longSeekStep)},
	}
}

func (p *player) renderStatus() string {
	start, end := p.timeRange()
	status := "playing"
	if p.isPaused {
		status = "paused"
	} else if !p.position.Before(end) {
		status = "ended"
	}
	if p.showsClock {
		return newBadgeStyle(teal).Render(" HISTORY ") + fmt.Sprintf(" %s %s UTC", status, p.position.UTC().Format("Jan 2 15:04:05"))
	}
	return newBadgeStyle(teal).Render(" RECORDING ") + fmt.Sprintf(" %s %s/%s", status,
		text.FormatDuration(p.position.Sub(start).Truncate(time.Second)), text.FormatDuration(end.Sub(start).Truncate(time.Second)))
}
