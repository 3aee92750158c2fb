"""The task handler and the publishing loop that the Python services share."""

import itertools
import os
import time

NORMAL_DURATION_SECONDS = 0.02
SLOW_DURATION_SECONDS = 1.5
# In normal mode, a task whose number is a multiple of this fails on every attempt.
FAILURE_INTERVAL = 50
TICK_SECONDS = 0.125


class TaskError(Exception):
    """The handler failed."""


def read_handler_mode():
    """Return the content of HANDLER_MODE_FILE: normal, failing or slow."""
    with open(os.environ["HANDLER_MODE_FILE"]) as mode_file:
        return mode_file.read().strip()


def handle_task(task_number):
    """Process one task in the current handler mode."""
    mode = read_handler_mode()
    time.sleep(SLOW_DURATION_SECONDS if mode == "slow" else NORMAL_DURATION_SECONDS)
    if mode == "failing" or task_number % FAILURE_INTERVAL == 0:
        raise TaskError(f"task {task_number} failed in mode {mode}")


def generate_task_numbers():
    """Yield 1, 2, 3, ... at intervals of TICK_SECONDS, without drift."""
    start_time = time.monotonic()
    for task_number in itertools.count(1):
        time.sleep(max(0, start_time + task_number * TICK_SECONDS - time.monotonic()))
        yield task_number
