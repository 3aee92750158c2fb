//go:build interop && unix

package interop

// service describes an application in workers/. Its script takes the arguments `producer`, or `worker` and one entry of workerArguments.
// The script connects to $AMQP_URL, and its handler of workQueue reads its mode from $HANDLER_MODE_FILE.
type service struct {
	name        string
	interpreter string
	script      string
	// workerArguments has one entry for each worker process.
	workerArguments [][]string
	// scheduledQueues are the queues whose messages a worker holds unacked until they are due.
	scheduledQueues []string
}

// The queues and the interpreters that the services share. install.sh creates the interpreters' links.
const (
	workQueue = "orders"
	python    = ".runtime/python"
	node      = ".runtime/node"
)

var (
	celeryService = service{
		name: "celery", interpreter: python, script: "workers/celery_service.py",
		workerArguments: [][]string{{"orders,emails"}, {"reminders"}},
		scheduledQueues: []string{"reminders", "emails"},
	}
	dramatiqLayoutService = service{
		name: "dramatiq-layout", interpreter: python, script: "workers/pika_service.py",
		workerArguments: [][]string{{}},
		scheduledQueues: []string{"reminders.DQ", "emails.DQ"},
	}
	amqplibRejectService = service{
		name: "amqplib-reject", interpreter: node, script: "workers/amqplib_service.js",
		workerArguments: [][]string{{"reject"}},
	}
	amqplibRepublishService = service{
		name: "amqplib-republish", interpreter: node, script: "workers/amqplib_service.js",
		workerArguments: [][]string{{"republish"}},
	}

	allServices = []service{celeryService, dramatiqLayoutService, amqplibRejectService, amqplibRepublishService}
)
