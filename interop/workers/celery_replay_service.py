"""A Celery service whose dead letters are replayed. Usage: celery_replay_service.py producer COUNT | worker

A task is retried once, and then rejected to orders.dlq. A task that succeeds publishes its number to orders.done as message_id.
In normal mode the first attempt of each task fails, so a replayed task succeeds only if its retry count was reset.
"""

import os
import sys

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue

from handler import TaskError, read_handler_mode

DEAD_LETTER_ARGUMENTS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq"}

app = Celery("shop", broker=os.environ["AMQP_URL"])
app.conf.task_queues = [Queue("orders", Exchange("orders"), "orders", queue_arguments=DEAD_LETTER_ARGUMENTS)]
app.conf.task_default_queue = "orders"
attempted_numbers = set()


@app.task(name="process_order", bind=True, acks_late=True, max_retries=1, default_retry_delay=0)
def process_order(self, task_number):
    if read_handler_mode() == "normal":
        if task_number in attempted_numbers:
            with app.producer_or_acquire() as producer:
                producer.publish({}, exchange="", routing_key="orders.done", message_id=str(task_number))
            return
        attempted_numbers.add(task_number)
    error = TaskError(f"task {task_number} failed")
    if self.request.retries >= self.max_retries:
        raise Reject(error, requeue=False)
    raise self.retry(exc=error)


if __name__ == "__main__":
    if sys.argv[1] == "producer":
        for number in range(int(sys.argv[2])):
            process_order.delay(number)
    else:
        app.start(["--quiet", "worker", "--pool", "solo", "--without-mingle", "--without-gossip", "--loglevel", "error"])
