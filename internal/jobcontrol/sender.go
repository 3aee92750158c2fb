package jobcontrol

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
)

const (
	// sendTimeout bounds the lifetime of the sender's connection, which a new resource alarm would block.
	sendTimeout = 5 * time.Second
	// replyTimeout bounds the wait for replies, because a job that has just ended sends none.
	replyTimeout = 2 * time.Second
)

// Sender sends commands to the jobs of one vhost.
type Sender struct {
	Client *broker.Client
	// Name identifies the user and the machine in the audit log of the job.
	Name string
}

// SendCommand sends command to each of jobIDs, and returns the progress of those that reply, by job ID.
// During a resource alarm only Stop works, and only for the first job.
func (s Sender) SendCommand(ctx context.Context, command Command, jobIDs ...string) (map[string]move.Progress, error) {
	conn, err := s.Client.Dial(ctx, "jobs")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer time.AfterFunc(sendTimeout, conn.Abort).Stop()
	alarms, err := s.Client.ListAlarms(ctx)
	debuglog.IgnoreError("list alarms", err)
	if len(alarms) > 0 && command != Stop {
		return nil, fmt.Errorf("the broker has a %s, which blocks running jobs and every job command except stop; clear the alarm first", alarms[0])
	}
	if len(alarms) > 0 {
		return map[string]move.Progress{jobIDs[0]: {}}, conn.WithUtilityChannel(func(channel *amqp.Channel) error {
			return channel.ExchangeDelete(buildExchangeName(jobIDs[0]), false, false)
		})
	}
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	replyName := endpoint.ResourceName("reply", rand.Text())
	replies, err := amqpconn.ConsumeReplyQueue(channel, replyName)
	if err == nil {
		err = publishToJobs(conn, jobIDs, amqp.Publishing{Type: string(command), ReplyTo: replyName, Body: []byte(s.Name)})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot send %s to running jobs: %s; run `spillway doctor` to see the missing permission", command, brokererr.ReplyText(err))
	}
	return collectReplies(replies, len(jobIDs)), nil
}

func publishToJobs(conn *amqpconn.Conn, jobIDs []string, publishing amqp.Publishing) error {
	for _, jobID := range jobIDs {
		err := conn.WithUtilityChannel(func(channel *amqp.Channel) error {
			if err := checkExchangeExists(channel, jobID); err != nil {
				debuglog.IgnoreError("check the job control exchange", err) // The job has just ended.
				return nil
			}
			return channel.Publish(buildExchangeName(jobID), "", false, false, publishing)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// collectReplies returns after expectedCount jobs have replied, replies is closed, or replyTimeout expires.
func collectReplies(replies <-chan amqp.Delivery, expectedCount int) map[string]move.Progress {
	progressByJob := map[string]move.Progress{}
	timeout := time.After(replyTimeout)
	for len(progressByJob) < expectedCount {
		select {
		case reply, isOpen := <-replies:
			if !isOpen {
				return progressByJob
			}
			var progress move.Progress
			if err := json.Unmarshal(reply.Body, &progress); err != nil {
				debuglog.IgnoreError("decode a job's reply", err)
				continue
			}
			progressByJob[reply.CorrelationId] = progress
		case <-timeout:
			return progressByJob
		}
	}
	return progressByJob
}
