package observe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	recordingFormat  = "spillway-recording"
	recordingVersion = 1
	// maxFrameSize, in bytes, bounds the memory for one line of a recording.
	maxFrameSize = 256 << 20
	// MaxRecordingBytes limits the size of a recording, which is read into memory.
	MaxRecordingBytes = 1 << 30
)

type recordingHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// frame is the difference between a snapshot and the previous one: the queues that changed, each with only its changed samples.
type frame struct {
	diagnose.Snapshot
	Removed [][2]string `json:"gone,omitempty"` // vhost and name
}

// Recorder writes snapshots as JSON Lines.
type Recorder struct {
	w       io.Writer
	written map[diagnose.Key]recordedQueue
}

type recordedQueue struct {
	metadataJSON []byte
	samples      []diagnose.Sample
}

// NewRecorder starts a recording.
func NewRecorder(w io.Writer) (*Recorder, error) {
	return &Recorder{w: w}, json.NewEncoder(w).Encode(recordingHeader{recordingFormat, recordingVersion})
}

// Add appends a snapshot, in one write.
func (r *Recorder) Add(snapshot *diagnose.Snapshot) error {
	f := frame{Snapshot: *snapshot}
	f.Queues = []diagnose.Queue{}
	written := make(map[diagnose.Key]recordedQueue, len(snapshot.Queues))
	for _, q := range snapshot.Queues {
		samples, previous := q.Samples, r.written[q.Key()]
		q.Samples = nil
		metadataJSON, err := json.Marshal(q)
		if err != nil {
			return err
		}
		written[q.Key()] = recordedQueue{metadataJSON, samples}
		q.Samples = selectChangedSamples(previous.samples, samples)
		if len(q.Samples) > 0 || !bytes.Equal(metadataJSON, previous.metadataJSON) {
			f.Queues = append(f.Queues, q)
		}
	}
	for key := range r.written {
		if _, exists := written[key]; !exists {
			f.Removed = append(f.Removed, [2]string{key.Vhost, key.Name})
		}
	}
	r.written = written
	return json.NewEncoder(r.w).Encode(f)
}

// selectChangedSamples returns the suffix of current that starts at the first sample that is missing or different in previous.
func selectChangedSamples(previous, current []diagnose.Sample) []diagnose.Sample {
	for i, s := range current {
		j, found := slices.BinarySearchFunc(previous, s.At, func(b diagnose.Sample, at int64) int { return cmp.Compare(b.At, at) })
		if !found || previous[j] != s {
			return current[i:]
		}
	}
	return nil
}

// Recording is a recording in memory. It caches the state at the last index that was read.
type Recording struct {
	// IsTruncated is set when the last line was incomplete and was skipped.
	IsTruncated bool

	frames         []frame
	nextFrameIndex int
	queues         map[diagnose.Key]diagnose.Queue
}

// ReadRecording reads a whole recording.
func ReadRecording(r io.Reader) (*Recording, error) {
	recording := &Recording{}
	var parseErr error // tolerated only on the last line
	hasHeader, size := false, 0
	for line, err := range text.ReadLines(r, maxFrameSize) {
		if parseErr != nil {
			return nil, parseErr
		}
		size += len(line.Bytes)
		if size > MaxRecordingBytes {
			return nil, fmt.Errorf("the recording exceeds the limit of %s; record fewer queues or a shorter period", text.FormatBytes(MaxRecordingBytes))
		}
		if err != nil {
			return nil, err
		}
		if !hasHeader {
			if err := validateRecordingHeader(line.Bytes); err != nil {
				return nil, err
			}
			hasHeader = true
			continue
		}
		var f frame
		if err := json.Unmarshal(line.Bytes, &f); err != nil {
			parseErr = fmt.Errorf("line %d is invalid (%w); delete that line to read the other snapshots", line.Number, err)
			continue
		}
		recording.frames = append(recording.frames, f)
	}
	if len(recording.frames) == 0 {
		return nil, errors.New("the recording has no snapshots; create a new one with `spillway record --file FILE`")
	}
	debuglog.IgnoreError("parse the last line of the recording", parseErr)
	recording.IsTruncated = parseErr != nil
	return recording, nil
}

func validateRecordingHeader(line []byte) error {
	var header recordingHeader
	if json.Unmarshal(line, &header) != nil || header.Format != recordingFormat {
		return errors.New("the file is not a Spillway recording; create one with `spillway record --file FILE`")
	}
	if header.Version != recordingVersion {
		return fmt.Errorf("the recording has format version %d, but this release reads version %d; upgrade Spillway", header.Version, recordingVersion)
	}
	return nil
}

// Len is the number of snapshots.
func (r *Recording) Len() int { return len(r.frames) }

// FrameTime returns the time of the snapshot at index i.
func (r *Recording) FrameTime(i int) time.Time { return r.frames[i].At }

// SnapshotAt reconstructs the snapshot at index i. For an increasing index, it applies only the frames since the previous call.
func (r *Recording) SnapshotAt(i int) *diagnose.Snapshot {
	if r.queues == nil || i+1 < r.nextFrameIndex {
		r.queues, r.nextFrameIndex = map[diagnose.Key]diagnose.Queue{}, 0
	}
	for ; r.nextFrameIndex <= i; r.nextFrameIndex++ {
		f := r.frames[r.nextFrameIndex]
		for _, q := range f.Queues {
			if q.CurrentRates == nil {
				q.Samples = mergeSamples(r.queues[q.Key()].Samples, q.Samples)
			}
			r.queues[q.Key()] = q
		}
		for _, removed := range f.Removed {
			delete(r.queues, diagnose.Key{Vhost: removed[0], Name: removed[1]})
		}
	}
	snapshot := r.frames[i].Snapshot
	snapshot.Queues = slices.SortedFunc(maps.Values(r.queues), func(a, b diagnose.Queue) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
	})
	return &snapshot
}

// ListQueueNames returns the sorted names of the queues in any snapshot.
func (r *Recording) ListQueueNames() []string {
	names := map[string]bool{}
	for i := range r.frames {
		for j := range r.frames[i].Queues {
			names[r.frames[i].Queues[j].Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}
