name: poison
description: Stop the consumers, park the poison messages, and restart the consumers
params:
  queue: {}
  timeout: {default: 2m, description: maximum wait for the consumers to stop and for the queue to recover}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - id: agreed
    if: steps.look.queues[0].cause == "poison-message"
    confirm: A downstream outage has the same symptoms. Are all dependencies of the consumers available?
  - id: stop
    if: steps.agreed.ok == true
    scale: {queue: '{{ queue }}', n: 0, allow: [scale-step]}
    on_failure: continue # without a scale_command, stop the consumers manually
  - id: stopped
    if: steps.agreed.ok == true
    wait: {queue: '{{ queue }}', until: consumers == 0, timeout: '{{ timeout }}'}
  # The unacked messages of the consumers are now requeued at the head.
  - if: steps.stopped.ok == true
    forward: {queue: '{{ queue }}', park: true, limit: '{{ max(1, steps.look.queues[0].unacked, steps.look.queues[0].consumers) }}'}
    on_failure:
      - {if: steps.stop.ok == true, undo: {id: '{{ steps.stop.id }}'}}
  - if: steps.stop.ok == true
    undo: {id: '{{ steps.stop.id }}'}
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"] && consumers > 0', timeout: '{{ timeout }}'}
