package e2e

import (
	"math/rand/v2"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	// soakTTL is short enough for a case to wait until it has elapsed.
	soakTTL = 1500 * time.Millisecond
	// A policy fault limits "work" to its depth plus policyHeadroom, which a move at policyRate reaches after 2.5 s.
	// A lower limit would drop messages before any client could read the policy.
	policyHeadroom = 100
	policyRate     = 40
)

type soakFault string

const (
	faultNone       soakFault = "none"
	faultInterrupt  soakFault = "SIGINT"
	faultKill       soakFault = "SIGKILL"
	faultDisconnect soakFault = "disconnect"
	faultPolicy     soakFault = "policy"
	faultUnbind     soakFault = "unbind"
)

// soakQueue is the drawn configuration of one queue. A zero value leaves a setting out.
type soakQueue struct {
	Type            string
	MaxLength       int
	MaxLengthBytes  int
	Overflow        string
	DeliveryLimit   int
	HasTTL          bool
	DeadLetterRoute string // "bound", "unbound" or "".
	// ConfiguredBy is "arguments", "policy", or "competing policies", which adds a policy of higher priority that the broker skips.
	ConfiguredBy string
	HasConsumer  bool
	MessageCount int
}

// soakCase is everything that is drawn for one case.
type soakCase struct {
	Source, Work  soakQueue
	HasPriorities bool
	HasExpiration bool
	// RequeueCount is how many deliveries of each source message are made before the command runs.
	RequeueCount  int
	Command       string
	Rate          int // Messages a second; 0 is unlimited.
	SecondCommand string
	Fault         soakFault
	// FaultStep selects the step of a two-step command, and FaultBodyNumber the message within it.
	FaultStep, FaultBodyNumber int
}

// pickOne returns a uniformly drawn element of choices. Repeating an element increases its weight.
func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawSoakCase(seed uint64, index int) soakCase {
	random := rand.New(rand.NewPCG(seed, uint64(index)))
	drawn := soakCase{
		Source:          drawSourceQueue(random),
		Work:            drawWorkQueue(random),
		HasPriorities:   random.IntN(4) == 0,
		HasExpiration:   random.IntN(8) == 0,
		Command:         pickOne(random, "forward", "forward", "park+undo", "where", "replay", "archive+restore", "inspect", "peek", "dry run", "republish"),
		Rate:            pickOne(random, 0, 0, 200),
		SecondCommand:   pickOne(random, "", "", "", "", "forward to work", "forward from source", "inspect work", "inspect source"),
		Fault:           pickOne(random, faultNone, faultNone, faultInterrupt, faultKill, faultDisconnect, faultPolicy, faultUnbind),
		FaultStep:       random.IntN(2),
		FaultBodyNumber: 1 + random.IntN(60),
	}
	drawn.RequeueCount = pickOne(random, 0, 0, drawn.Source.DeliveryLimit/2, drawn.Source.DeliveryLimit)
	drawn.excludeUnavoidableLoss()
	return drawn
}

func drawQueue(random *rand.Rand) soakQueue {
	queue := soakQueue{
		Type:            pickOne(random, brokertest.QueueTypes...),
		Overflow:        pickOne(random, "", "", "reject-publish", "reject-publish-dlx"),
		DeliveryLimit:   pickOne(random, 0, 4, 6),
		HasTTL:          random.IntN(6) == 0,
		DeadLetterRoute: pickOne(random, "", "", "bound", "unbound"),
		ConfiguredBy:    pickOne(random, "arguments", "policy", "competing policies"),
		HasConsumer:     random.IntN(3) == 0,
	}
	if queue.Type == "classic" {
		queue.DeliveryLimit = 0
	}
	if queue.Type == "quorum" && queue.Overflow == "reject-publish-dlx" {
		queue.Overflow = "reject-publish"
	}
	return queue
}

func drawSourceQueue(random *rand.Rand) soakQueue {
	queue := drawQueue(random)
	queue.MessageCount = pickOne(random, 60, 150)
	// A limit below MessageCount drops messages in the control run too.
	queue.MaxLength = pickOne(random, 0, 0, 0, queue.MessageCount, queue.MessageCount-10)
	if queue.Overflow != "" && queue.MaxLength > 0 {
		// How many publishes a full queue rejects depends on timing.
		queue.MaxLength = queue.MessageCount
	}
	return queue
}

func drawWorkQueue(random *rand.Rand) soakQueue {
	queue := drawQueue(random)
	queue.MessageCount = pickOne(random, 0, 20)
	switch random.IntN(6) {
	case 0, 1:
		queue.MaxLength = pickOne(random, 50, 100, 200)
	case 2:
		queue.MaxLengthBytes = pickOne(random, 600, 4000)
	}
	return queue
}

// excludeUnavoidableLoss changes the combinations in which a correct command can lose a message that the control run keeps.
func (c *soakCase) excludeUnavoidableLoss() {
	// Without a dead-letter route, whether a message is consumed or moved before it expires depends on timing.
	if c.Source.HasTTL || c.HasExpiration {
		c.Source.DeadLetterRoute = "bound"
		c.RequeueCount = 0
	}
	if c.Work.HasConsumer && (c.Work.HasTTL || c.HasExpiration) {
		c.Work.DeadLetterRoute = "bound"
	}
	// The broker deletes a message at its delivery limit if the connection ends while it is in flight.
	if c.Fault == faultKill || c.Fault == faultDisconnect {
		c.RequeueCount = min(c.RequeueCount, 1)
	}
	if c.Fault == faultPolicy {
		c.Rate = policyRate
		c.FaultBodyNumber = min(c.FaultBodyNumber, 10)
		if c.SecondCommand == "forward to work" {
			c.SecondCommand = ""
		}
	}
}

func (c soakCase) hasExpiry() bool { return c.Source.HasTTL || c.Work.HasTTL || c.HasExpiration }
