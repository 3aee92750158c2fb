"""A pika service that uses the broker as Dramatiq does. Usage: pika_service.py producer | worker

Neither conda-forge nor Debian packages Dramatiq, so this file reproduces its traffic with the client library that it uses.
Each queue Q has a delay queue Q.DQ and a dead-letter queue Q.XQ, and each consumer has its own connection.
The worker holds a message of Q.DQ unacked until it is due, then publishes it to Q and acks it.
A failed message is published to Q.DQ and acked. After the last retry it is nacked to Q.XQ.

orders     8 plain tasks/s.
reminders  2 tasks/s with a delay of 240 s, so none completes during a test.
emails     2 plain tasks/s, and 2 tasks/s with a delay of 20 s.
"""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pika

from handler import TaskError, generate_task_numbers, handle_task

QUEUES = ["orders", "reminders", "emails"]
THREAD_COUNT = 4
WORK_PREFETCH = 2 * THREAD_COUNT
DELAY_PREFETCH = 1000 * THREAD_COUNT
DEAD_LETTER_TTL_MS = 7 * 24 * 3600 * 1000
MAX_RETRIES = 2
RETRY_DELAY_SECONDS = 2


def open_channel():
    return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])).channel()


def declare_queues(channel):
    for queue in QUEUES:
        channel.queue_declare(f"{queue}.XQ", durable=True, arguments={"x-message-ttl": DEAD_LETTER_TTL_MS})
        for name in (queue, f"{queue}.DQ"):
            channel.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{queue}.XQ"})


class Publisher(threading.local):
    """Publishes on one connection for each thread, and reconnects after the broker has closed an idle one."""

    channel = None

    def publish_task(self, queue, task, delay_seconds=0):
        routing_key = f"{queue}.DQ" if delay_seconds else queue
        body = json.dumps({**task, "due_time": time.time() + delay_seconds})
        properties = pika.BasicProperties(delivery_mode=2)
        self.channel = self.channel or open_channel()
        try:
            self.channel.basic_publish("", routing_key, body, properties)
        except pika.exceptions.AMQPError:
            self.channel = open_channel()
            self.channel.basic_publish("", routing_key, body, properties)


publisher = Publisher()


def process_task(queue, channel, delivery_tag, task):
    """Run task on a pool thread, and settle its delivery on the thread that owns channel."""
    try:
        if queue == "orders":
            handle_task(task["number"])
    except TaskError:
        if task["retries"] >= MAX_RETRIES:
            channel.connection.add_callback_threadsafe(lambda: channel.basic_nack(delivery_tag, requeue=False))
            return
        publisher.publish_task(queue, {**task, "retries": task["retries"] + 1}, RETRY_DELAY_SECONDS)
    channel.connection.add_callback_threadsafe(lambda: channel.basic_ack(delivery_tag))


def consume_work_queue(queue, pool):
    channel = open_channel()
    channel.basic_qos(prefetch_count=WORK_PREFETCH)
    for method, _, body in channel.consume(queue):
        pool.submit(process_task, queue, channel, method.delivery_tag, json.loads(body))


def consume_delay_queue(queue):
    channel = open_channel()
    channel.basic_qos(prefetch_count=DELAY_PREFETCH)
    tasks_by_tag = {}
    for method, _, body in channel.consume(f"{queue}.DQ", inactivity_timeout=1):
        if method:
            tasks_by_tag[method.delivery_tag] = json.loads(body)
        for delivery_tag in [tag for tag, task in tasks_by_tag.items() if task["due_time"] <= time.time()]:
            publisher.publish_task(queue, tasks_by_tag.pop(delivery_tag))
            channel.basic_ack(delivery_tag)


def run_worker():
    channel = open_channel()
    declare_queues(channel)
    channel.connection.close()
    pool = ThreadPoolExecutor(THREAD_COUNT)
    for queue in QUEUES:
        threading.Thread(target=consume_work_queue, args=(queue, pool)).start()
        threading.Thread(target=consume_delay_queue, args=(queue,)).start()
    # The pool refuses new tasks once the main thread has returned.
    threading.Event().wait()


def run_producer():
    publisher.channel = open_channel()
    declare_queues(publisher.channel)
    for task_number in generate_task_numbers():
        task = {"number": task_number, "retries": 0}
        publisher.publish_task("orders", task)
        if task_number % 4 == 0:
            publisher.publish_task("reminders", task, delay_seconds=240)
            publisher.publish_task("emails", task, delay_seconds=20)
            publisher.publish_task("emails", task)


if __name__ == "__main__":
    if sys.argv[1] == "producer":
        run_producer()
    else:
        run_worker()
