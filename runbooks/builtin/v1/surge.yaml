name: surge
description: Park a flood's backlog, so that new work is served; undo brings it back
params:
  queue: {}
  hold: {default: 30s, description: how long to go on parking what the consumers cannot take}
  patience: {default: 5m, description: how long to wait for the flood to end}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].state == "surge"
    confirm: Brake the publisher if you can. Can the backlog of {{ queue }} wait in a holding queue?
  - if: steps.look.queues[0].state == "surge"
    forward: {queue: '{{ queue }}', park: true, follow: true, for: '{{ hold }}'}
  # For some seconds the statistics count the parking as completions.
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"]', stable-for: 25s, timeout: '{{ patience }}'}
