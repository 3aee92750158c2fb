// Package jobcontrol pauses, resumes, stops and queries a running job from any machine.
// Each job has a fanout exchange that is bound to its lock queue.
package jobcontrol

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// Command is a request to a running job. It is sent as the type property of a message.
type Command string

// The commands. A job replies to each with its move.Progress.
const (
	Pause  Command = "pause"
	Resume Command = "resume"
	Stop   Command = "stop"
	Status Command = "status"
)

func buildExchangeName(jobID string) string { return endpoint.ResourceName("job", jobID) }

func checkExchangeExists(channel *amqp.Channel, jobID string) error {
	return channel.ExchangeDeclarePassive(buildExchangeName(jobID), amqp.ExchangeFanout, false, true, false, false, nil)
}
