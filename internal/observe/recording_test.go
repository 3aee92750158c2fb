package observe

import (
	"bytes"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/spillway-mq/spillway/diagnose"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestRecordingRoundTripsEachSnapshot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var file bytes.Buffer
		recorder, _ := NewRecorder(&file)
		var snapshots []*diagnose.Snapshot
		history := map[string][]diagnose.Sample{}
		for i := range rapid.IntRange(1, 12).Draw(t, "frames") {
			snapshot := &diagnose.Snapshot{At: time.Unix(int64(i), 0).UTC()}
			for _, name := range []string{"a", "b", "c"} {
				// Each frame either appends a sample or revises the last one.
				at := int64(len(history[name])+rapid.IntRange(0, 1).Draw(t, "step")) * 5000
				history[name] = mergeSamples(history[name], []diagnose.Sample{{At: max(at, 5000), Ready: rapid.Int64Range(0, 2).Draw(t, "depth")}})
				if rapid.IntRange(0, 5).Draw(t, "isPresent") > 0 {
					ready := rapid.Ptr(rapid.Int64Range(0, 1), true).Draw(t, "ready")
					snapshot.Queues = append(snapshot.Queues, diagnose.Queue{Name: name, Ready: ready, Samples: history[name]})
				}
			}
			snapshots = append(snapshots, snapshot)
			if err := recorder.Add(snapshot); err != nil {
				t.Fatal(err)
			}
		}
		recording, err := ReadRecording(&file)
		if err != nil {
			t.Fatal(err)
		}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(snapshots)-1), 1, 8).Draw(t, "seeks") {
			if diff := cmp.Diff(snapshots[i], recording.SnapshotAt(i), cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("frame %d:\n%s", i, diff)
			}
		}
	})
}

func TestReadRecordingAcceptsVersion1(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	complete := string(data)
	for name, content := range map[string]string{
		"complete":     complete,
		"truncated":    complete[:len(complete)-20],
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(complete, "\n", "\r\n\r\n"),
	} {
		recording, err := ReadRecording(strings.NewReader(content))
		if err != nil {
			t.Fatal(name, err)
		}
		var causes []diagnose.Cause
		for _, v := range diagnose.Classify(recording.SnapshotAt(recording.Len()-1), diagnose.Options{}) {
			causes = append(causes, v.Cause)
		}
		expected := []diagnose.Cause{diagnose.HungConsumers, diagnose.Flood, diagnose.PrefetchTooLow, "", ""}
		if !slices.Equal(causes, expected) || recording.IsTruncated != (name == "truncated") {
			t.Error(name, causes, recording.IsTruncated)
		}
	}
	for name, content := range map[string]string{
		"no header":           "{}",
		"newer version":       strings.Replace(complete, `"version":1`, `"version":2`, 1),
		"invalid first frame": strings.Replace(complete, "\n{", "\n}", 1),
	} {
		if _, err := ReadRecording(strings.NewReader(content)); err == nil {
			t.Errorf("%s: expected an error", name)
		}
	}
}

func FuzzRecording(f *testing.F) {
	f.Add(`{"at":"1970-01-01T00:00:20Z","queues":[{"name":"q","ready":5,"consumers":1,"ttl_seconds":1,` +
		`"samples":[[5000,1,1,9,9,8,0,0,0],[10000,3,1,19,9,8,0,0,0],[20000,5,1,29,9,8,0,0,0]]}]}`)
	f.Fuzz(func(t *testing.T, frames string) {
		recording, err := ReadRecording(strings.NewReader(`{"format":"spillway-recording","version":1}` + "\n" + frames))
		if err != nil {
			return
		}
		for _, v := range diagnose.Classify(recording.SnapshotAt(recording.Len()-1), diagnose.Options{}) {
			if !slices.Contains(diagnose.States, v.State) {
				t.Fatalf("%+v", v)
			}
		}
	})
}
