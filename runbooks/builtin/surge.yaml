name: surge
description: Park the backlog of a surge so that new messages are consumed first; undo moves it back
params:
  queue: {}
  hold: {default: 30s, description: how long to keep parking messages that the consumers cannot process}
  timeout: {default: 5m, description: maximum wait for the surge to end}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].state == "surge"
    confirm: Reduce the publish rate if possible. Move the backlog of {{ queue }} to a holding queue?
  - if: steps.look.queues[0].state == "surge"
    forward: {queue: '{{ queue }}', park: true, follow: true, for: '{{ hold }}'}
  # For several seconds the broker statistics count parked messages as acks.
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"]', stable-for: 25s, timeout: '{{ timeout }}'}
