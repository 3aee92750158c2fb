package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxProbedQueues bounds the permission probes if no queue is named.
	maxProbedQueues = 20
	// maxListedAlarms and maxListedQueues keep the detail of a check on one line.
	maxListedAlarms = 3
	maxListedQueues = 5
)

// DoctorOperation checks the connections, permissions and broker features that each command requires.
var DoctorOperation = &operation.Operation{
	Use:     "doctor [QUEUE...]",
	Summary: "Check which commands work with these credentials, and show how to fix the others",
	Help: `Checks each connection, permission and broker feature that Spillway needs, and changes nothing.
If you name queues, the checks and the suggested permissions cover only those queues.
Exits 1 only if diagnose cannot work.`,
	Example: "spillway doctor\nspillway doctor orders orders.dlq",
	New:     func() operation.Request { return &doctorRequest{} },
}

type doctorRequest struct {
	queueNames []string
	DoctorReport
	environment *action.Environment
}

func (r *doctorRequest) Bind(f *pflag.FlagSet) {
	f.Var(&operation.ListValue{TypeName: operation.QueueKind, Target: &r.queueNames, ValidateItem: operation.ValidateQueueName}, "queue", "the queues to check")
}

// recordCheck appends a check to the report, and returns passed. fix may be "".
func (r *doctorRequest) recordCheck(name string, passed bool, passDetail, failDetail, fix string) bool {
	check := Check{Name: name, OK: passed, Detail: passDetail}
	if !passed {
		check.Detail = failDetail
	}
	if !passed && fix != "" {
		check.Fix = &fix
	}
	r.Checks = append(r.Checks, check)
	return passed
}

// recordErrorCheck appends a check that passes if err is nil. It sets no fix, because err already names the next step.
func (r *doctorRequest) recordErrorCheck(name string, err error, passDetail string) bool {
	return r.recordCheck(name, err == nil, passDetail, fmt.Sprint(err), "")
}

func (r *doctorRequest) Run(ctx context.Context, env *operation.Invocation) (_ operation.Result, err error) {
	r.environment, err = env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	client := r.environment.Client
	r.Left = []jobs.RemainingResource{}
	policies, apiErr := client.FetchPolicySet(ctx, client.Vhost)
	var queues []management.Queue
	if apiErr == nil {
		queues, apiErr = client.ListQueueDepths(ctx, client.Vhost)
	}
	if apiErr == nil && strings.Contains(client.Vhost, "/") {
		apiErr = client.CheckPathEncoding(ctx) // A proxy may have returned the queues of all vhosts.
	}
	detail := fmt.Sprintf("cluster %s, RabbitMQ %s; %s in vhost %s", policies.Cluster, policies.Version, text.FormatPlural(len(queues), "queue"), client.Vhost)
	if r.recordErrorCheck("api", apiErr, detail) {
		for _, name := range r.queueNames {
			if !slices.ContainsFunc(queues, func(q management.Queue) bool { return q.Name == name }) {
				return nil, management.NewQueueNotFoundError(name, client.Vhost, queues)
			}
		}
		r.checkAPI(ctx, policies)
		r.checkLimits(ctx)
	} else if errors.Is(apiErr, brokererr.ErrForbidden) && !errors.Is(apiErr, brokererr.ErrNoManagementTag) {
		r.Checks[0].Fix = new(r.formatGrantCommand())
	}
	r.checkProxy(ctx)
	r.checkToken(ctx)
	if apiErr == nil || errors.Is(apiErr, brokererr.ErrProxy) {
		r.checkPathEncoding(ctx)
	}
	conn, err := client.Dial(ctx, "doctor")
	isAMQPUnavailable := broker.IsAMQPUnavailable(err)
	if r.recordErrorCheck("amqp", err, fmt.Sprintf("logged in at %s as %s", client.Host(), client.User())) {
		defer conn.Close()
		amqpCluster, _ := conn.Properties["cluster_name"].(string)
		if apiErr == nil && r.recordCheck("same-cluster", amqpCluster == policies.Cluster,
			"the AMQP and API addresses reach the same cluster", "AMQP reaches cluster "+amqpCluster, "check --url and --api") {
			r.checkPermissions(ctx, conn, queues)
		}
	} else if apiErr == nil && errors.Is(err, brokererr.ErrUnreachable) {
		r.Checks[len(r.Checks)-1].Fix = new("open the AMQP port, or forward it as in `ssh -L 5672:BROKER:5672 BASTION`, and set its address with --url")
	}
	r.recordCheck("context", !bool(r.environment.Context.ReadOnly), cmp.Or(ListProtections(r.environment.Context), "no protections"),
		"the context is read-only", "")
	release, err := r.environment.Log.AcquireRunLock("doctor-" + audit.NewID())
	if r.recordErrorCheck("audit-log", err, r.environment.Log.Dir+" is writable") {
		release()
	}
	r.Commands = evaluateRequirements(r.Checks, isAMQPUnavailable)
	if apiErr != nil {
		return &r.DoctorReport, apiErr
	}
	jobList, err := jobs.ListJobs(ctx, r.environment)
	debuglog.IgnoreError("list jobs", err)
	if err == nil {
		r.Left = jobList.Left
	}
	return &r.DoctorReport, nil
}

func (r *doctorRequest) checkAPI(ctx context.Context, policies management.PolicySet) {
	client := r.environment.Client
	r.recordCheck("history", policies.HasHistory(), "the broker stores rate history, so diagnose does not wait",
		"the broker stores no rate history, so diagnose samples for 20 s",
		"set management.rates_mode = basic and keep the metrics collector enabled, or give each node with --prometheus")
	alarms, err := client.ListAlarms(ctx)
	debuglog.IgnoreError("list alarms", err)
	r.recordCheck("alarms", len(alarms) == 0, "none", text.FormatList(alarms, maxListedAlarms),
		"free memory or disk on that node, or let consumers drain its queues")

	tags, err := client.FetchUserTags(ctx)
	debuglog.IgnoreError("fetch user tags", err)
	hasTag := func(tag string) bool { return slices.Contains(tags, tag) || slices.Contains(tags, "administrator") }
	formatTagCommand := func(tag string) string {
		return text.ShellJoin(slices.Concat([]string{"rabbitmqctl", "set_user_tags", client.User()}, tags, []string{tag})...)
	}
	r.recordCheck("monitoring", hasTag("monitoring"), "nodes and connections are visible",
		"verdicts cannot name connections or predict an alarm", formatTagCommand("monitoring"))
	r.recordCheck("administrator", hasTag("administrator"), "may close connections",
		"may close only its own connections", formatTagCommand("administrator"))
	_, err = client.ListShovelStatuses(ctx)
	debuglog.IgnoreError("list shovels", err)
	if errors.Is(err, brokererr.ErrNotFound) {
		r.recordCheck("shovel", false, "", "the plugin is not enabled", "rabbitmq-plugins enable rabbitmq_shovel rabbitmq_shovel_management")
	} else {
		r.recordCheck("shovel", hasTag("policymaker"), "may create shovels", "may not create shovels", formatTagCommand("policymaker"))
	}
}

// formatGrantCommand returns the rabbitmqctl command that grants the minimum permissions to move the messages
// of the named queues, or of all queues if none is named.
func (r *doctorRequest) formatGrantCommand() string {
	queues := ".*"
	if len(r.queueNames) > 0 {
		quoted := []string{`spillway\..*`}
		for _, name := range r.queueNames {
			quoted = append(quoted, regexp.QuoteMeta(name))
		}
		queues = "^(" + strings.Join(quoted, "|") + ")$"
	}
	client := r.environment.Client
	command := text.ShellJoin("rabbitmqctl", "set_permissions", "-p", client.Vhost, client.User(), `^spillway\.`, queues, queues)
	return command + "   # replaces this user's patterns in the vhost"
}

// selectProbedQueues returns the named queues, or else the queues with the most ready messages, which an action most likely targets.
func (r *doctorRequest) selectProbedQueues(queues []management.Queue) []string {
	if len(r.queueNames) > 0 {
		return r.queueNames
	}
	var names []string
	slices.SortStableFunc(queues, func(a, b management.Queue) int { return cmp.Compare(b.Ready.Value, a.Ready.Value) })
	for _, q := range queues {
		if len(names) < maxProbedQueues && !q.Exclusive && q.Type != "stream" && q.Ready.Valid && !strings.HasPrefix(q.Name, endpoint.Prefix) {
			names = append(names, q.Name)
		}
	}
	return names
}

// isPermitted returns the result of a permission probe, and logs its error.
func isPermitted(permitted bool, err error) bool {
	debuglog.IgnoreError("probe a permission", err)
	return permitted
}

func (r *doctorRequest) checkPermissions(ctx context.Context, conn *amqpconn.Conn, queues []management.Queue) {
	firstCheckIndex := len(r.Checks)
	names := r.selectProbedQueues(queues)
	fix := r.formatGrantCommand()
	probeExchange := routing.ForwardingExchangeName("doctor")
	const resources = "spillway.*, for locks, routes and holding queues"
	r.recordCheck("configure", isPermitted(conn.CanDeclare(probeExchange)), "may declare "+resources, "may not declare "+resources, fix)
	var unreadable, unwritable []string
	for _, name := range names {
		if !isPermitted(conn.CanRead(name)) {
			unreadable = append(unreadable, name)
		}
		if !isPermitted(conn.CanBind(name, routing.ForwardingExchangeName(name))) {
			unwritable = append(unwritable, name)
		}
	}
	// During an alarm the broker blocks a connection that publishes.
	hasAlarm := slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Name == "alarms" && !c.OK })
	if !hasAlarm && !isPermitted(conn.CanPublish(probeExchange, "")) {
		unwritable = append([]string{"spillway.*"}, unwritable...)
	}
	checked := "the " + text.FormatPlural(len(names), "queue") + " checked"
	r.recordCheck("read", len(unreadable) == 0, "may consume "+checked, "may not consume "+text.FormatList(unreadable, maxListedQueues), fix)
	r.recordCheck("write", len(unwritable) == 0, "may route to "+checked, "may not route to "+text.FormatList(unwritable, maxListedQueues), fix)
	if !hasAlarm {
		r.checkTopicPermissions(ctx, conn)
	}
	if err := conn.ChannelLimitError(); err != nil { // The probes after it have failed whatever the permissions are.
		r.Checks = r.Checks[:firstCheckIndex]
		r.recordErrorCheck("configure", err, "")
	}
}
