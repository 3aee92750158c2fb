package scenario

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/wait"
)

// Workload is one queue with its publisher and consumer behaviour over time.
type Workload struct {
	Queue   string
	Args    amqp.Table
	Preload int // messages published before the consumers start
	// DeadLetters is the name of a dead-letter queue to declare and bind to DeadLetterExchange.
	DeadLetters string
	// RetryAfter, if set, is the TTL of a delay queue that returns rejected messages to Queue.
	RetryAfter time.Duration
	Phases     []Phase
}

// DeadLetterExchange is the direct exchange through which workloads dead-letter.
const DeadLetterExchange = "dlx"

// Phase is the behaviour of the publisher and consumers from At until the next phase.
type Phase struct {
	At time.Duration
	Arrivals
	Handling
	Alarm bool // raises a broker-wide memory alarm, which is never cleared
}

// Arrivals configures the publisher.
type Arrivals struct {
	Rate          float64       // messages per second
	Ramp          time.Duration // duration of the linear change from the previous phase's rate
	Poisson       bool          // exponentially distributed intervals instead of constant ones
	Burst         int           // messages in the batch that is published at the phase start and at each interval of Every
	BurstInterval time.Duration
	Size          int // bytes in a body
	Poison        int // messages that every consumer requeues, published when the phase begins
}

// Handling configures the consumers. Each has its own connection.
type Handling struct {
	Consumers       int
	Prefetch        int           // 0 is unlimited
	HandlerDuration time.Duration // processing time per message
	Concurrency     int           // handlers in one consumer; at least 1
	Delay           time.Duration // one-way network delay between consumer and broker
	AutoAck         bool
	Poll            bool          // use basic.get instead of basic.consume
	AckInterval     time.Duration // interval between acks with multiple=true
	Generation      int           // a new value restarts the consumers, as a deployment does

	Fault         Fault
	FaultRatio    float64       // fraction of messages that Reject or Requeue affects; 0 means all
	CrashInterval time.Duration // a Crash consumer works for this time, hangs for the same time, then disconnects
}

// Fault is a consumer failure mode.
type Fault string

// Consumer failure modes.
const (
	Hang    Fault = "hang"    // holds deliveries and acks none, until its connection is closed
	Requeue Fault = "requeue" // nacks with requeue
	Reject  Fault = "reject"  // nacks without requeue
	Crash   Fault = "crash"   // works, hangs, closes its connection, and reconnects
)

// Run is a set of workloads that are running.
type Run struct {
	Started time.Time

	cancel context.CancelFunc
	wg     sync.WaitGroup
	dir    string
}

// workloadRunner runs one workload.
type workloadRunner struct {
	Workload
	url               string
	seed              uint64
	startTime         time.Time
	consumerCountPath string // if this file exists, its content overrides Phase.Consumers
}

func (p *workloadRunner) findPhase(now time.Time) (Phase, int) {
	i := 0
	for i+1 < len(p.Phases) && now.Sub(p.startTime) >= p.Phases[i+1].At {
		i++
	}
	return p.Phases[i], i
}

// RunWorkloads declares the workloads' queues in a vhost, and runs them until Stop.
func RunWorkloads(ctx context.Context, n *localbroker.Node, vhost string, seed uint64, workloads ...Workload) (*Run, error) {
	url := n.URL(vhost)
	dir, err := os.MkdirTemp(n.Dir, "run-")
	if err != nil {
		return nil, err
	}
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	for _, w := range workloads {
		if err := w.declareTopology(ch); err != nil {
			return nil, fmt.Errorf("cannot declare the workload of queue %s: %w", w.Queue, err)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	run := &Run{Started: time.Now(), cancel: cancel, dir: dir}
	for i, w := range workloads {
		if len(w.Phases) == 0 {
			continue
		}
		p := &workloadRunner{Workload: w, url: url, seed: seed + uint64(i), startTime: run.Started, consumerCountPath: filepath.Join(dir, w.Queue)}
		run.wg.Go(func() { p.runPublisher(ctx) })
		run.wg.Go(func() { p.reconcileConsumers(ctx) })
		if at, hasAlarm := w.findAlarmTime(); hasAlarm {
			run.wg.Go(func() { debuglog.IgnoreError("raise memory alarm", raiseMemoryAlarm(ctx, n, at)) })
		}
	}
	return run, nil
}

// ScaleCommand returns a scale_command that sets the consumer count of a workload, as an orchestrator would.
func (r *Run) ScaleCommand() []string {
	return []string{"/bin/sh", "-c", `echo "$SPILLWAY_REPLICAS" > "$0/$SPILLWAY_QUEUE"`, r.dir}
}

// Stop stops every publisher and consumer. It does not delete the queues.
func (r *Run) Stop() {
	r.cancel()
	r.wg.Wait()
}

func (w Workload) findAlarmTime() (time.Duration, bool) {
	for _, p := range w.Phases {
		if p.Alarm {
			return p.At, true
		}
	}
	return 0, false
}

func (w Workload) declareTopology(ch *amqp.Channel) error {
	args := amqp.Table{}
	for k, v := range w.Args {
		args[k] = v
	}
	target, targetArgs := w.DeadLetters, amqp.Table{}
	if w.RetryAfter > 0 {
		target = w.Queue + ".retry"
		targetArgs = amqp.Table{"x-message-ttl": w.RetryAfter.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": w.Queue}
	}
	if target != "" {
		args["x-dead-letter-exchange"] = DeadLetterExchange
		if err := ch.ExchangeDeclare(DeadLetterExchange, "direct", true, false, false, false, nil); err != nil {
			return err
		}
		if _, err := ch.QueueDeclare(target, true, false, false, false, targetArgs); err != nil {
			return err
		}
		if err := ch.QueueBind(target, w.Queue, DeadLetterExchange, false, nil); err != nil {
			return err
		}
	}
	if _, err := ch.QueueDeclare(w.Queue, true, false, false, false, args); err != nil {
		return err
	}
	for i := range w.Preload {
		if err := ch.Publish("", w.Queue, false, false, newOrderMessage(w.Queue, i+1, 0)); err != nil {
			return err
		}
	}
	return nil
}

// alarmRetryDelays spaces the attempts of rabbitmqctl, which can fail on a busy machine.
var alarmRetryDelays = wait.Backoff{Initial: time.Second, Max: time.Second}

// raiseMemoryAlarm waits for delay, then sets the node's memory watermark below its usage.
func raiseMemoryAlarm(ctx context.Context, node *localbroker.Node, delay time.Duration) error {
	if err := wait.Sleep(ctx, delay); err != nil {
		return err
	}
	return wait.Retry(ctx, "set memory watermark", alarmRetryDelays, func(error) bool { return true }, func() error {
		return node.RunCtl(ctx, "set_vm_memory_high_watermark", "0.0001")
	})
}
