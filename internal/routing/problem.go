package routing

// The guards that apply to single messages.
const (
	GuardUserID     = "drop-user-id"
	GuardRoutingKey = "new-routing-key"
	GuardShortTTL   = "short-ttl"
	GuardAMQP10     = "convert-amqp10"
)

// ProblemCode identifies the cause of a Problem. Its values are not stored, and may change.
type ProblemCode int

// The causes of a Problem. The comment of a code names its Subject, if it has one.
const (
	ProblemDestinationNotFound  ProblemCode = iota + 1 // the destination queue
	ProblemDestinationRefused                          // the destination queue; Guard is the guard that refused it
	ProblemDestinationUnplanned                        // the destination queue
	ProblemNoPublishPermission                         // the destination queue
	ProblemRoutingKeyChange                            // the destination queue
	ProblemQueueTTL                                    // the destination queue
	ProblemMessageTTL                                  // the destination queue
	ProblemHeadersTooLarge
	ProblemMalformedXDeath
	ProblemAMQP10
	ProblemUserID     // the user_id property
	ProblemUnreadable // the position of the message in the source, if it is known
	ProblemOriginUnknown
	ProblemOriginMalformed
	ProblemOriginUnroutable // the original exchange
	ProblemOriginAmbiguous  // the original exchange and the queues that it may route to
	ProblemOriginIsSource
	ProblemReplayLimit
	ProblemFrameworkState // the text of the error
	ProblemNoShardKey
	ProblemDelayed // the holding queue
	ProblemChangedByRepublish
	ProblemEditFailed // the path and the kind of failure
	ProblemBodyCorrupt
	ProblemBodyTooLarge
	// ProblemOther counts the messages whose problems exceed the maximum length of a problem list.
	ProblemOther
)

// Problem is the reason why some messages cannot be moved.
type Problem struct {
	Code ProblemCode `json:"-"`
	// Subject is the object that Code applies to, or "".
	Subject string `json:"-"`
	// Guard is the guard to override in order to move them, if there is one.
	Guard string `json:"guard,omitempty"`
	// Text is for display only.
	Text    string `json:"problem"`
	Count   int64  `json:"count"`
	Example string `json:"example_message_id,omitempty"`
}

// HasSameCause reports whether the messages of p and of other are counted as one problem.
func (p *Problem) HasSameCause(other *Problem) bool {
	return p.Code == other.Code && p.Subject == other.Subject && p.Guard == other.Guard
}
