name: stalled
description: Disconnect hung consumers or start missing ones, then wait for the queue to recover
params:
  queue: {}
  timeout: {default: 2m, description: maximum wait for the queue to recover}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].cause in ["hung-consumers", "no-active-consumer"] && !("scheduled" in steps.look.queues[0].other_causes)
    kick: {queue: '{{ queue }}'}
  - if: steps.look.queues[0].cause == "no-consumers"
    scale: {queue: '{{ queue }}', n: 1, observe: 0s}
    on_failure: continue # without a scale_command, start the consumers manually
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"] && consumers > 0', timeout: '{{ timeout }}'}
