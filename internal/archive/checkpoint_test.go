package archive

import (
	"os"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/move"
)

// The fixture's archive has messages 1 to 6. Its checkpoint has two batches, and a line that a crash truncated.
const (
	fixtureDirectory = "testdata/v1"
	fixtureArchive   = "testdata/v1/archive.jsonl"
)

func loadTestCheckpoint(t *testing.T, stateDirectory, destination, undoneActionID string) *Checkpoint {
	t.Helper()
	checkpoint, err := LoadCheckpoint(stateDirectory, fixtureArchive, destination, func(id string) bool { return id == undoneActionID })
	if err != nil {
		t.Fatal(err)
	}
	return checkpoint
}

// fetchUnpublished returns an open reader, and the deliveries and IDs of the messages that checkpoint lacks.
func fetchUnpublished(t *testing.T, checkpoint *Checkpoint) (opened move.Reader, deliveries []move.Delivery, ids []string) {
	t.Helper()
	opened, err := (&Source{Path: fixtureArchive, Checkpoint: checkpoint}).Open(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(opened.(*reader).stop)
	deliveries, err = opened.Fetch(t.Context(), move.Demand{MaxCount: maxBatchSize})
	if err != nil {
		t.Fatal(err)
	}
	for _, fetched := range deliveries {
		ids = append(ids, fetched.(*delivery).message.MessageId)
	}
	return opened, deliveries, ids
}

func TestVersion1CheckpointOmitsPublishedMessages(t *testing.T) {
	for name, test := range map[string]struct{ destination, undoneActionID, expectedIDs string }{
		"same destination":  {"orders", "", "346"},
		"undone action":     {"orders", "first", "1346"},
		"other destination": {"billing", "", "123456"},
	} {
		checkpoint := loadTestCheckpoint(t, fixtureDirectory, test.destination, test.undoneActionID)
		_, _, ids := fetchUnpublished(t, checkpoint)
		if strings.Join(ids, "") != test.expectedIDs || checkpoint.Count() != int64(6-len(ids)) {
			t.Errorf("%s: fetched %v, with %d published", name, ids, checkpoint.Count())
		}
	}
}

func TestAckWritesVersion1Checkpoint(t *testing.T) {
	stateDirectory := t.TempDir()
	checkpoint := loadTestCheckpoint(t, stateDirectory, "orders", "")
	checkpoint.ActionID = "first"
	opened, deliveries, _ := fetchUnpublished(t, checkpoint)
	if err := opened.Ack([]move.Delivery{deliveries[0], deliveries[1], deliveries[3]}); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(checkpoint.Path())
	if expected := "\n" + `{"v":1,"action":"first","ranges":[[1,2],[4,4]]}` + "\n"; err != nil || string(content) != expected {
		t.Errorf("wrote %q, expected %q; error %v", content, expected, err)
	}
	if err := checkpoint.Remove(); err != nil {
		t.Fatal(err)
	}
	if count := loadTestCheckpoint(t, stateDirectory, "orders", "").Count(); count != 0 {
		t.Errorf("%d messages are published after Remove", count)
	}
}

func TestLoadCheckpointRejectsNewerVersion(t *testing.T) {
	stateDirectory := t.TempDir()
	if err := loadTestCheckpoint(t, stateDirectory, "orders", "").appendLine([]byte(`{"v":2}`)); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadCheckpoint(stateDirectory, fixtureArchive, "orders", func(string) bool { return false }); err == nil {
		t.Error("a checkpoint of version 2 was loaded")
	}
}
