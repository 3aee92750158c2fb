package action

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
)

const (
	usageVersion = 1
	// The binding arguments that hold an application's counts.
	reservedArgument = "x-spillway-reserved"
	spentArgument    = "x-spillway-spent"
	// usageWriteTimeout bounds a write to the broker, so that a stopped job still exits within seconds.
	usageWriteTimeout = 3 * time.Second
)

// planUsage is one application of a saved plan. Its unit is messages, or 1 for a plan that applies once.
type planUsage struct {
	Version int `json:"v"`
	// Reserved is written before the change is applied, and Spent after. Spent is nil while it runs, and after a kill.
	Reserved int64  `json:"reserved"`
	Spent    *int64 `json:"spent"`
	// HasLedger is true if the application's ledger lists every message that it removed from the source.
	HasLedger bool `json:"has_ledger"`
}

// usageStore records the applications of one saved plan by job ID, in two stores.
//
// The state directory has a file for each application. The broker has an internal exchange with a
// binding to itself for each count, so that a copy of the plan on another machine is limited too.
type usageStore struct {
	job    *Job
	planID string
}

func (s usageStore) directoryPath() string {
	return filepath.Join(s.job.Log.Dir, "plans", filepath.Base(s.planID))
}

func (s usageStore) exchangeName() string { return endpoint.ResourceName("plan", s.planID) }

// readLocalUsage returns the count that each application on this machine has spent, by job ID.
func (s usageStore) readLocalUsage() (map[string]int64, error) {
	spent := map[string]int64{}
	entries, err := os.ReadDir(s.directoryPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the saved plan's usage: %w; check SPILLWAY_STATE_DIR", err)
	}
	for _, entry := range entries {
		id, isUsage := strings.CutSuffix(entry.Name(), ".json")
		if !isUsage {
			continue
		}
		spent[id], err = s.readSpentCount(id)
		if err != nil {
			return nil, fmt.Errorf("cannot read the saved plan's usage from %s: %w; save a new plan", filepath.Join(s.directoryPath(), entry.Name()), err)
		}
	}
	return spent, nil
}

func (s usageStore) readSpentCount(id string) (int64, error) {
	data, err := os.ReadFile(filepath.Join(s.directoryPath(), id+".json"))
	if err != nil {
		return 0, err
	}
	var usage planUsage
	err = json.Unmarshal(data, &usage)
	switch {
	case err != nil:
		return 0, err
	case usage.Version != usageVersion:
		return 0, fmt.Errorf("it has version %d, and this release reads version %d", usage.Version, usageVersion)
	case usage.Spent != nil:
		return *usage.Spent, nil
	case usage.HasLedger:
		return countLedgerEntries(s.job.Log, id)
	}
	return usage.Reserved, nil
}

func countLedgerEntries(log *audit.Log, id string) (int64, error) {
	var count int64
	for _, err := range log.Store().ReadLedger(id, "") {
		if err != nil {
			return 0, err
		}
		count++
	}
	return count, nil
}

// fetchBrokerUsage returns the count that each application has spent, by job ID. One that has not finished counts as its reservation.
func (s usageStore) fetchBrokerUsage(ctx context.Context) (map[string]int64, error) {
	spent := map[string]int64{}
	exchange, err := s.job.Client.FetchExchange(ctx, s.exchangeName())
	if err != nil && !errors.Is(err, brokererr.ErrNotFound) {
		return spent, fmt.Errorf("cannot read the saved plan's usage from exchange %s: %w", s.exchangeName(), err)
	}
	for _, argument := range []string{reservedArgument, spentArgument} { // the second overrides the first
		for _, binding := range exchange.Bindings {
			value, isSet := binding.Arguments.LookupString(argument)
			if !isSet {
				continue
			}
			count, err := strconv.ParseInt(value, 10, 64)
			debuglog.IgnoreError("parse "+argument, err)
			if err == nil {
				spent[binding.Key] = count
			}
		}
	}
	return spent, nil
}

func (s usageStore) writeLocalUsage(id string, usage planUsage) error {
	data, err := json.Marshal(usage)
	if err != nil {
		return err
	}
	err = os.MkdirAll(s.directoryPath(), 0o700)
	if err == nil {
		err = disk.Replace(filepath.Join(s.directoryPath(), id+".json"), data)
	}
	if err != nil {
		return fmt.Errorf("cannot record the saved plan's usage: %w; free disk space, or set SPILLWAY_STATE_DIR to a writable directory", err)
	}
	return nil
}

// writeBrokerCount adds a binding whose routing key is id and whose only argument holds count.
func (s usageStore) writeBrokerCount(ctx context.Context, id, argument string, count int64) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), usageWriteTimeout)
	defer cancel()
	name, arguments := s.exchangeName(), amqp.Table{argument: strconv.FormatInt(count, 10)}
	if s.job.Router().IsAPIOnly {
		return s.job.Client.DeclareBoundExchange(ctx, management.Exchange{Name: name, Type: amqp.ExchangeDirect, Internal: true},
			management.Binding{Kind: "exchange", Destination: name, Key: id, Arguments: management.Definition(arguments)})
	}
	conn, err := s.job.locks.source.Connect(ctx)
	if err != nil {
		return err
	}
	defer time.AfterFunc(usageWriteTimeout, conn.Abort).Stop()
	return conn.WithUtilityChannel(func(ch *amqp.Channel) error {
		err := ch.ExchangeDeclare(name, amqp.ExchangeDirect, true, false, true, false, nil)
		if err != nil {
			return err
		}
		return ch.ExchangeBind(name, id, name, false, arguments)
	})
}
