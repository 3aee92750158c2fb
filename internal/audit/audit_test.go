package audit

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type fatalReporter interface{ Fatal(...any) }

func requireValue[T any](v T, err error) func(fatalReporter) T {
	return func(t fatalReporter) T {
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func requireNoError(t fatalReporter, err error) { requireValue(0, err)(t) }

// createNoteLog returns a log with noteCount notes, and its lines.
func createNoteLog(t fatalReporter, dir string, noteCount int) (*Log, []string) {
	log := &Log{Dir: requireValue(os.MkdirTemp(dir, ""))(t)}
	var records []*Record
	for i := range noteCount {
		records = append(records, &Record{Type: Note, ID: NewID(), Summary: fmt.Sprint(`a "note",,"detail": `, i), Detail: &Detail{}})
	}
	requireNoError(t, log.Append(records...))
	return log, slices.Collect(strings.Lines(string(requireValue(os.ReadFile(filepath.Join(log.Dir, logFile)))(t))))
}

func (l *Log) overwriteAndVerify(t fatalReporter, content string) Verification {
	requireNoError(t, os.WriteFile(filepath.Join(l.Dir, logFile), []byte(content), 0o600))
	return requireValue(l.Store().Verify())(t)
}

func TestVerifyReportsFirstInvalidRecord(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		log, lines := createNoteLog(t, dir, 6)
		i := rapid.IntRange(0, 5).Draw(t, "record")
		modification := rapid.SampledFrom([]string{"edited", "removed", "reordered", "truncated"}).Draw(t, "modification")
		switch {
		case modification == "edited":
			line := []byte(lines[i])
			line[rapid.IntRange(0, len(line)-2).Draw(t, "byte")] ^= 1
			lines[i] = string(line)
		case modification == "reordered" && i < 5:
			lines[i], lines[5] = lines[5], lines[i]
		case modification == "truncated":
			lines = lines[:i]
		default:
			lines = slices.Delete(lines, i, i+1)
		}
		result := log.overwriteAndVerify(t, strings.Join(lines, ""))
		if result.OK || result.Record == nil || *result.Record != int64(i+1) {
			t.Fatalf("record %d was %s: %+v", i+1, modification, result)
		}
		// A later append must not hide the modification.
		requireNoError(t, log.Append(&Record{Type: Note}))
		if requireValue(log.Store().Verify())(t).OK {
			t.Fatalf("record %d was %s, and the next write hid it", i+1, modification)
		}
	})
}

func TestLogIsValidAfterCrashAtAnyByte(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		log, _ := createNoteLog(t, dir, 2)
		path := filepath.Join(log.Dir, logFile)
		for range 2 { // the second crash can truncate the seal record of the first
			before, size := requireValue(readHead(os.DirFS(log.Dir)))(t), len(requireValue(os.ReadFile(path))(t))
			requireNoError(t, log.Append(&Record{Type: Note, Summary: "torn"}))
			content := requireValue(os.ReadFile(path))(t)
			requireNoError(t, log.writeHead(before))
			result := log.overwriteAndVerify(t, string(content[:rapid.IntRange(size, len(content)).Draw(t, "size")]))
			if !result.OK {
				t.Fatal(*result.Problem)
			}
		}
		requireNoError(t, log.Append(&Record{Type: Note, Summary: "after"}))
		timeline := requireValue(ReadTimeline(log.Store()))(t)
		result := requireValue(log.Store().Verify())(t)
		if !result.OK || timeline.Unreadable > 0 || timeline.Events[len(timeline.Events)-1].Summary != "after" {
			t.Fatalf("%+v", result)
		}
	})
}

func TestVerifyAcceptsByteOrderMarkAndCRLF(t *testing.T) {
	log, lines := createNoteLog(t, t.TempDir(), 3)
	result := log.overwriteAndVerify(t, "\ufeff"+strings.ReplaceAll(strings.Join(lines, ""), "\n", "\r\n\r\n"))
	requireNoError(t, log.Append(&Record{Type: Note}))
	if !result.OK || requireValue(log.Store().Verify())(t).Records != 4 {
		t.Fatalf("%+v", result)
	}
}

func TestActionStatusAndLedgerDigest(t *testing.T) {
	log := &Log{Dir: t.TempDir()}
	release, ledger := requireValue(log.AcquireRunLock("a"))(t), requireValue(log.CreateLedger("a"))(t)
	requireNoError(t, log.Append(&Record{Type: Intent, ID: "a"}))
	ledger.Add("4711", "", []byte("body"), nil, "dlq", "work")
	sum := requireValue(ledger.Close())(t)
	readStatus := func() string { return requireValue(ReadTimeline(log.Store()))(t).Events[0].Status }
	running := readStatus()
	release()
	interrupted := readStatus()
	requireNoError(t, log.Append(&Record{Type: Outcome, ID: "a", Status: Done, Digest: sum}))
	actual := []string{running, interrupted, readStatus()}
	if !slices.Equal(actual, []string{Running, Interrupted, Done}) {
		t.Error(actual)
	}
	requireNoError(t, os.WriteFile(filepath.Join(log.Dir, buildLedgerPath("a")), nil, 0o600))
	result := requireValue(log.Store().Verify())(t)
	if result.OK || result.Record == nil || *result.Record != 2 {
		t.Errorf("%+v", result)
	}
}

func TestOpenVersion1Fixtures(t *testing.T) {
	for _, path := range []string{"testdata/v1", "testdata/v1.zip"} {
		store := requireValue(OpenStore(path))(t)
		defer store.Close()
		events := requireValue(ReadTimeline(store))(t).Events
		event, found := events[0], requireValue(FindMessage(events, "q-3001"))(t)
		result := requireValue(store.Verify())(t)
		if !result.OK || result.Ledgers != 1 || len(events) != 2 || len(found) != 1 || found[0].Entry.To != "q" {
			t.Errorf("%s: %+v, %d events, %v", path, result, len(events), found)
		}
		if event.Action != "replay" || event.Status != Done || event.Moved != 2 || event.Reason != "the fix is out" || event.Incident != "INC-7" ||
			len(requireValue(LoadRecords(event))(t)[event][0].Detail.Plan) == 0 {
			t.Errorf("%s: %+v", path, event)
		}
	}
}

func FuzzLog(f *testing.F) {
	seed := requireValue(os.ReadFile("testdata/v1/audit.jsonl"))(f)
	f.Add(seed)
	log := &Log{Dir: f.TempDir()}
	requireNoError(f, os.CopyFS(log.Dir, os.DirFS("testdata/v1")))
	f.Fuzz(func(t *testing.T, content []byte) {
		requireNoError(t, os.WriteFile(filepath.Join(log.Dir, logFile), content, 0o600))
		timeline, err := ReadTimeline(log.Store())
		if err == nil {
			_, err = LoadRecords(timeline.Events...) // may fail, but must not panic
			debuglog.IgnoreError("load records", err)
		}
		result, err := log.Store().Verify()
		if err == nil && result.OK {
			for line := range bytes.Lines(seed) {
				if !bytes.Contains(content, bytes.TrimSpace(line)) {
					t.Fatal("Verify accepted a log with a missing record")
				}
			}
		}
	})
}

func TestVersion1RecordsEncodeToSameBytes(t *testing.T) {
	for line := range bytes.Lines(requireValue(os.ReadFile("testdata/v1/audit.jsonl"))(t)) {
		record := requireValue(decodeRecord(line, true))(t)
		actual := requireValue(record.encodeLine())(t)
		if !bytes.Equal(actual, line) {
			t.Errorf("record %d encodes to %s, expected %s", record.Seq, actual, line)
		}
	}
}

func TestAppendSealsTornWriteThenMissingHead(t *testing.T) {
	log, lines := createNoteLog(t, t.TempDir(), 1)
	requireNoError(t, os.Remove(filepath.Join(log.Dir, headFile)))
	log.overwriteAndVerify(t, lines[0]+`{"v":1,`)
	requireNoError(t, log.Append(&Record{Type: Note}))
	var actual []string
	for _, event := range requireValue(ReadTimeline(log.Store()))(t).Events {
		actual = append(actual, event.Type+"/"+event.Status)
	}
	expected := []string{"note/", "seal/", "seal/head-lost", "note/"}
	if !slices.Equal(actual, expected) || !requireValue(log.Store().Verify())(t).OK {
		t.Errorf("events %v, expected a valid log with %v", actual, expected)
	}
}
