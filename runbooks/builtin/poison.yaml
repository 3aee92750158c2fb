name: poison
description: Quarantine the messages that the consumers keep requeueing, and wait for the queue to recover
params:
  queue: {}
  watch: {default: 15s, description: how long to watch for requeued messages}
  timeout: {default: 2m, description: maximum wait for the queue to recover}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].cause == "poison-message"
    confirm: A downstream outage has the same symptoms. Are all dependencies of the consumers available?
  - id: taken
    quarantine: {queue: '{{ queue }}', for: '{{ watch }}'}
  - if: steps.taken.moved > 0 || steps.look.queues[0].cause == "poison-message"
    wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"] && consumers > 0', timeout: '{{ timeout }}'}
