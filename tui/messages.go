package tui

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
)

// Requests that views pass to navigator.dispatchMessage.
type (
	// focusQueueMsg requests an immediate poll of one queue's history and consumers.
	focusQueueMsg struct{ key diagnose.Key }
	// reloadEventsMsg requests a read of the audit log.
	reloadEventsMsg      struct{}
	openVhostPickerMsg   struct{}
	openContextPickerMsg struct{}
)

// Messages from timers and background goroutines.
type (
	tickMsg         struct{}
	noticeMsg       struct{ line string }
	eventsLoadedMsg struct{ events []*audit.Event }
	vhostsLoadedMsg struct {
		picker *pickerView
		vhosts []vhostOption
		err    error
	}
)

// vhostOption is a vhost and the environment that connects to it.
type vhostOption struct {
	name string
	env  *app.Env
}

// pollerMsg wraps an event of a poller, so that the events of a replaced poller can be discarded.
type pollerMsg struct {
	poller *poller
	event  any
}

// Values of pollerMsg.event. A noticeMsg is also valid.
type (
	connectedEvent struct{ connection connectionInfo }
	// frameEvent has a non-nil err if the poll returned both a snapshot and an error.
	frameEvent struct {
		frame frame
		err   error
	}
	pollFailedEvent struct {
		err     error
		isFatal bool
	}
)

// taskMsg wraps an event of a running task.
type taskMsg struct {
	task  *task
	event any
}

// Values of taskMsg.event.
type (
	commandEvent         struct{ command string }
	logLineEvent         struct{ line string }
	planEvent            struct{ lines []string }
	questionEvent        struct{ question action.Question }
	progressStartedEvent struct {
		job   *action.Job
		meter *action.ProgressMeter
	}
	progressEndedEvent struct{}
	finishedEvent      struct {
		result operation.Result
		err    error
	}
)
