name: poison
description: Stop the consumers, park the messages that they choke on, and start them again
params:
  queue: {}
  patience: {default: 2m, description: how long to wait for each change}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - id: agreed
    if: steps.look.queues[0].cause == "poison-message"
    confirm: An outage downstream looks just the same. Is all that the consumers depend on working?
  - id: stop
    if: steps.agreed.ok == true
    scale: {queue: '{{ queue }}', n: 0, allow: [scale-step]}
    on_failure: continue # with no scale_command, stop them by hand
  - id: stopped
    if: steps.agreed.ok == true
    wait: {queue: '{{ queue }}', until: consumers == 0, timeout: '{{ patience }}'}
  # What the consumers held is now at the head.
  - if: steps.stopped.ok == true
    forward: {queue: '{{ queue }}', park: true, limit: '{{ max(1, steps.look.queues[0].unacked, steps.look.queues[0].consumers) }}'}
    on_failure:
      - {if: steps.stop.ok == true, undo: {id: '{{ steps.stop.id }}'}}
  - if: steps.stop.ok == true
    undo: {id: '{{ steps.stop.id }}'}
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"] && consumers > 0', timeout: '{{ patience }}'}
