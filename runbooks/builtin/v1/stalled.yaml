name: stalled
description: Kick hung consumers, or wait for missing ones, and see work resume
params:
  queue: {}
  patience: {default: 2m, description: how long to wait for it to recover}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].cause == "hung-consumers"
    kick: {queue: '{{ queue }}'}
  - if: steps.look.queues[0].cause == "no-consumers"
    scale: {queue: '{{ queue }}', n: 1, observe: 0s}
    on_failure: continue # with no scale_command, start them by hand
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"] && consumers > 0', timeout: '{{ patience }}'}
