"""A Celery service. Usage: celery_service.py producer | worker QUEUE[,QUEUE...]

orders     8 plain tasks/s. A failure is retried with self.retry, then rejected to orders.dlq.
reminders  2 tasks/s with countdown=240, so none completes during a test.
emails     2 plain tasks/s, and 2 tasks/s with countdown=20.

Every 10 s a short-lived client reads a result from a reply queue and pings the workers through their pidbox queues.
"""

import os
import sys
import threading
import time

from celery import Celery
from celery.exceptions import Reject, TimeoutError as ResultTimeoutError
from kombu import Exchange, Queue

from handler import TaskError, generate_task_numbers, handle_task

CLIENT_INTERVAL_SECONDS = 10
DEAD_LETTER_ARGUMENTS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq"}

app = Celery("shop", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.task_default_queue = "emails"
app.conf.task_queues = [
    Queue("orders", Exchange("orders"), "orders", queue_arguments=DEAD_LETTER_ARGUMENTS),
    Queue("reminders", Exchange("reminders"), "reminders"),
    Queue("emails", Exchange("emails"), "emails"),
]


@app.task(name="process_order", bind=True, acks_late=True, ignore_result=True, max_retries=2, default_retry_delay=2)
def process_order(self, task_number):
    try:
        handle_task(task_number)
    except TaskError as error:
        if self.request.retries >= self.max_retries:
            raise Reject(error, requeue=False)
        raise self.retry(exc=error)


@app.task(name="send_email", ignore_result=True)
def send_email(task_number):
    return task_number


@app.task(name="fetch_status")
def fetch_status():
    return "sent"


def call_workers():
    """Request one result and one ping. Celery creates a reply queue for each thread."""
    try:
        fetch_status.apply_async(queue="emails").get(timeout=5)
    except ResultTimeoutError:
        print("fetch_status timed out", file=sys.stderr)
    app.backend.result_consumer.stop()
    app.control.ping(timeout=2)


def run_clients():
    while True:
        time.sleep(CLIENT_INTERVAL_SECONDS)
        threading.Thread(target=call_workers, daemon=True).start()


def run_producer():
    with app.connection_for_write() as connection:
        Queue("orders.dlq").bind(connection).declare()
    threading.Thread(target=run_clients, daemon=True).start()
    for task_number in generate_task_numbers():
        process_order.apply_async([task_number], queue="orders")
        if task_number % 4 == 0:
            send_email.apply_async([task_number], queue="reminders", countdown=240)
            send_email.apply_async([task_number], queue="emails", countdown=20)
            send_email.apply_async([task_number], queue="emails")


def run_worker(queues):
    app.start(["--quiet", "worker", "--queues", queues, "--hostname", f"worker-{os.getpid()}@shop", "--concurrency", "2", "--loglevel", "error"])


if __name__ == "__main__":
    if sys.argv[1] == "producer":
        run_producer()
    else:
        run_worker(sys.argv[2])
