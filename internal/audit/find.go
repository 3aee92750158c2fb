package audit

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// directoryBatchSize is the number of ledger names that a worker reads at a time, so that the list is never in memory.
const directoryBatchSize = 64

// LedgerMatch is a ledger entry and the action that wrote it.
type LedgerMatch struct {
	Entry  LedgerEntry `json:"message"`
	Action *Event      `json:"action"`
}

func (e *LedgerEntry) matchesID(id string) bool {
	return e.MessageID == id || e.CorrelationID == id || e.SHA256 == id || e.SHA256After != "" && e.SHA256After == id
}

// FindMessage returns the ledger entries of events whose message ID, correlation ID or either body hash equals id.
func FindMessage(events []*Event, id string) ([]LedgerMatch, error) {
	matches := []LedgerMatch{}
	for _, event := range events {
		if event.Type != ActionEvent {
			continue
		}
		for entry, err := range event.store.ReadLedger(event.ID, id) {
			if err != nil {
				return nil, err
			}
			if entry.matchesID(id) {
				matches = append(matches, LedgerMatch{entry, event})
			}
		}
	}
	return matches, nil
}

// ReadMessageActions returns the events that match filter and whose ledger may list messageID, for FindMessage.
func ReadMessageActions(stores []*Store, filter Filter, messageID string) (*Timeline, error) {
	actionIDs := map[string]bool{}
	for _, store := range stores {
		ids, err := store.searchLedgers(messageID)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			actionIDs[id] = true
		}
	}
	timeline, err := selection{matchesFirst: func(h *recordHeader) bool { return actionIDs[string(h.id)] }}.readTimeline(stores...)
	if err != nil {
		return nil, err
	}
	timeline.Events = timeline.selectEvents(filter)
	return timeline, nil
}

// searchLedgers returns the IDs of the actions whose ledger lists messageID or cannot be read.
// For a bundle it returns those of all ledgers, so that ReadLedger counts each match against the bundle's limit once.
func (s *Store) searchLedgers(messageID string) ([]string, error) {
	if s.isBundle() {
		return s.listLedgerIDs(), nil
	}
	directory, err := os.Open(filepath.Join(s.dir, ledgerDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer directory.Close()
	searches := make([]ledgerSearch, countWorkers())
	var workers sync.WaitGroup
	for i := range searches {
		searches[i] = newLedgerSearch(s, messageID)
		workers.Go(func() { searches[i].searchDirectory(directory) })
	}
	workers.Wait()
	var actionIDs []string
	for _, search := range searches {
		if search.err != nil {
			return nil, search.err
		}
		actionIDs = append(actionIDs, search.actionIDs...)
	}
	return actionIDs, nil
}

// ledgerSearch is the state of one worker of searchLedgers.
type ledgerSearch struct {
	store     *Store
	messageID string
	// pattern is messageID as a ledger encodes it, with the closing quote.
	pattern   []byte
	buffer    []byte
	actionIDs []string
	err       error
}

func newLedgerSearch(store *Store, messageID string) ledgerSearch {
	pattern := appendStringField(nil, "", messageID)[1:]
	return ledgerSearch{store: store, messageID: messageID, pattern: pattern, buffer: make([]byte, len(pattern)+int(store.chunkBytes()))}
}

// searchDirectory searches the ledgers whose names it reads from directory, which the workers share.
func (s *ledgerSearch) searchDirectory(directory *os.File) {
	for {
		names, err := directory.Readdirnames(directoryBatchSize)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				s.err = err
			}
			return
		}
		for _, name := range names {
			actionID, isLedger := strings.CutSuffix(name, ".jsonl")
			if isLedger && s.mayContainPattern(filepath.Join(directory.Name(), name)) && s.mayListMessage(actionID) {
				s.actionIDs = append(s.actionIDs, actionID)
			}
		}
	}
}

// mayContainPattern returns false only if it has read the whole file without finding the pattern.
func (s *ledgerSearch) mayContainPattern(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		debuglog.IgnoreError("open ledger", err)
		return true
	}
	defer file.Close()
	// Consecutive reads overlap by the length of the pattern.
	for offset := int64(0); ; offset += int64(len(s.buffer) - len(s.pattern)) {
		size, err := file.ReadAt(s.buffer, offset)
		data := s.buffer[:size]
		switch {
		case bytes.Contains(data, s.pattern), offset == 0 && hasUTF16BOM(data):
			return true
		case errors.Is(err, io.EOF):
			return false
		case err != nil:
			debuglog.IgnoreError("read ledger", err)
			return true
		}
	}
}

// mayListMessage returns true for a read error too, which FindMessage reports if the action is selected.
func (s *ledgerSearch) mayListMessage(actionID string) bool {
	for entry, err := range s.store.ReadLedger(actionID, s.messageID) {
		debuglog.IgnoreError("read ledger", err)
		if err != nil || entry.matchesID(s.messageID) {
			return true
		}
	}
	return false
}
