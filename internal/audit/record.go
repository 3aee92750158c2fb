// Package audit reads and writes the hash-chained log of actions and the ledgers of moved messages.
package audit

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Version is the format version of the records, the head file, the ledgers and the bundles that this release writes.
const Version = 1

// Type is the kind of a record.
type Type string

// The types of record.
const (
	Intent  Type = "intent"
	Outcome Type = "outcome"
	Refusal Type = "refusal"
	Note    Type = "note"
	Verdict Type = "verdict"
	Step    Type = "step" // of a runbook
	Seal    Type = "seal"
)

// The statuses of an action.
const (
	Done        = "done"
	Stopped     = "stopped" // started but not completed
	Refused     = "refused"
	DryRun      = "dry-run"
	Running     = "running"
	Interrupted = "interrupted" // its process exited without writing an outcome
)

// Record is one line of the log.
type Record struct {
	Version int       `json:"v"`
	Seq     int64     `json:"seq"`
	Prev    string    `json:"prev"`
	Time    time.Time `json:"time"`
	Type    Type      `json:"type"`

	ID       string `json:"id,omitempty"` // shared by an action's intent and outcome
	Incident string `json:"incident,omitempty"`
	Identity
	Scope
	Action  string `json:"action,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Summary string `json:"summary,omitempty"`
	Status  string `json:"status,omitempty"` // for a verdict, its state
	Guard   string `json:"guard,omitempty"`  // the guard that refused the action
	// RefusalMessage is the message of that guard, in a Refusal record.
	RefusalMessage string `json:"refusal,omitempty"`
	Undoes         string `json:"undoes,omitempty"`
	Run            string `json:"run,omitempty"`  // the runbook run that it belongs to
	Step           string `json:"step,omitempty"` // the step of that run
	Counts
	Leaves []Resource `json:"leaves,omitempty"` // resources that remain on the broker until the action is undone
	// Until is the time at which a temporary change is due to be reverted.
	Until *time.Time `json:"until,omitempty"`
	// Digest is the SHA-256 of an outcome's ledger, or of the torn bytes that a seal covers.
	Digest string `json:"digest,omitempty"`

	// Detail and Hash must be the last fields, so that decodeRecord can skip Detail without parsing it.
	Detail *Detail `json:"detail,omitempty"`
	Hash   string  `json:"hash,omitempty"`
}

// Identity identifies the author of a record. A claimed name is self-reported and not authenticated.
type Identity struct {
	Actor           string `json:"actor,omitempty"`
	ActorClaimed    bool   `json:"actor_claimed,omitempty"`
	OSUser          string `json:"os_user,omitempty"`
	BrokerUser      string `json:"broker_user,omitempty"`
	Machine         string `json:"machine,omitempty"`
	ApprovedBy      string `json:"approved_by,omitempty"`
	ApproverClaimed bool   `json:"approver_claimed,omitempty"`
}

// Name returns the actor, with a suffix if the name is claimed.
func (i Identity) Name() string {
	if i.ActorClaimed {
		return i.Actor + " (claimed)"
	}
	return i.Actor
}

// Scope identifies the queue that a record applies to.
type Scope struct {
	Context string `json:"context,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Vhost   string `json:"vhost,omitempty"`
	Queue   string `json:"queue,omitempty"`
	// Others lists the destination queues.
	Others []string `json:"others,omitempty"`
}

// Location identifies a queue across clusters and vhosts.
type Location struct{ Cluster, Vhost, Queue string }

// Location returns the location of queue in the cluster and vhost of s.
func (s Scope) Location(queue string) Location { return Location{s.Cluster, s.Vhost, queue} }

// Counts holds the message counts of a move.
type Counts struct {
	Moved      int64  `json:"moved,omitempty"`
	Skipped    int64  `json:"skipped,omitempty"`
	Duplicates int64  `json:"possible_duplicates,omitempty"`
	Remaining  *int64 `json:"remaining,omitempty"`
}

// Detail holds the large fields of a record. The log stores plans and results as plain JSON.
type Detail struct {
	Plan   json.RawMessage    `json:"plan,omitempty"`
	Result json.RawMessage    `json:"result,omitempty"`
	Queues []QueueObservation `json:"queues,omitempty"`
}

// QueueObservation is a queue's verdict and time series at the time of a record.
type QueueObservation struct {
	Queue   string `json:"queue"`
	State   string `json:"state"`
	Cause   string `json:"cause,omitempty"`
	Summary string `json:"summary"`
	// Since is when the state began, and OldestSeconds is the age of the oldest message. Depth is newer than Curve. Each is nil if unknown.
	Since         *time.Time `json:"since,omitempty"`
	OldestSeconds *float64   `json:"oldest_seconds,omitempty"`
	Depth         *int64     `json:"depth,omitempty"`
	// Curve holds Unix seconds, arrivals per second, completions per second, and depth.
	Curve [][4]float64 `json:"curve,omitempty"`
}

// idLength is the number of base32 characters in an ID.
const idLength = 10

// NewID returns a random ID of 50 bits: short enough to type, and unique across the machines of a team.
func NewID() string { return strings.ToLower(rand.Text()[:idLength]) }

const (
	hashKey          = `,"hash":"`
	detailKey        = `,"detail":`
	hashSuffixLength = len(hashKey) + 2*sha256.Size + len(`"}`)
)

func computeDigest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// encodeLine sets r.Hash and returns the record as a JSON line. The hash is the last field, and covers all bytes before it.
func (r *Record) encodeLine() ([]byte, error) {
	r.Hash = ""
	line, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	line = line[:len(line)-1]
	r.Hash = computeDigest(line)
	return append(line, hashKey+r.Hash+"\"}\n"...), nil
}

// findHashIndex returns the index of the hash field that ends line, or -1 if there is none.
func findHashIndex(line []byte) int {
	hashIndex := len(line) - hashSuffixLength
	if hashIndex < 0 || !bytes.HasPrefix(line[hashIndex:], []byte(hashKey)) || !bytes.HasSuffix(line, []byte(`"}`)) {
		return -1
	}
	return hashIndex
}

// verifyLineHash returns the hash field of line, or "" if it has none, and whether it matches the preceding bytes.
func verifyLineHash(line []byte) (hash string, isValid bool) {
	hashIndex := findHashIndex(line)
	if hashIndex < 0 {
		return "", false
	}
	hash = string(line[hashIndex+len(hashKey) : len(line)-2])
	return hash, hash == computeDigest(line[:hashIndex])
}

var errNewerVersion = errors.New("upgrade Spillway to read it")

// decodeRecord parses line, and skips the detail field unless withDetail is set.
// A quote inside a JSON string is escaped, so detailKey cannot occur in a string.
func decodeRecord(line []byte, withDetail bool) (Record, error) {
	var r Record
	detailIndex, hashIndex := bytes.Index(line, []byte(detailKey)), len(line)-hashSuffixLength
	if !withDetail && detailIndex >= 0 && detailIndex < hashIndex && bytes.HasPrefix(line[hashIndex:], []byte(hashKey)) {
		line = append(line[:detailIndex:detailIndex], line[hashIndex:]...)
	}
	if err := json.Unmarshal(line, &r); err != nil {
		return r, err
	}
	if r.Version > Version {
		return r, fmt.Errorf("record %d has format version %d; %w", r.Seq, r.Version, errNewerVersion)
	}
	return r, nil
}
