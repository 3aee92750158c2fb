name: slow
description: Adjust the prefetch, then double the consumer count if the queue is still slow
params:
  queue: {}
  timeout: {default: 2m, description: maximum wait for the queue to drain}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - id: tune
    if: steps.look.queues[0].state == "slow" && steps.look.queues[0].suggested_prefetch != nil
    prefetch: {queue: '{{ queue }}', n: '{{ steps.look.queues[0].suggested_prefetch }}'}
    on_failure: continue
  - if: steps.look.queues[0].cause == "some-consumers-hung"
    kick: {queue: '{{ queue }}'}
  - if: steps.look.queues[0].state == "slow" && !(steps.look.queues[0].cause in ["some-consumers-hung", "stream-lag"]) && !(steps.tune.consumers.helped ?? false)
    scale: {queue: '{{ queue }}', n: '{{ 2 * max(1, steps.look.queues[0].instances) }}'}
  - wait: {queue: '{{ queue }}', until: 'state in ["draining", "healthy"]', timeout: '{{ timeout }}'}
