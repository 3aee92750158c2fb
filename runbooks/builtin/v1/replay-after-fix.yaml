name: replay-after-fix
description: Replay a canary, see that it stays gone, then replay the rest
params:
  queue: {description: the dead-letter queue}
  canary: {default: 20}
  settle: {default: 10s, description: how long a failure may take to come back}
steps:
  - inspect: {queue: '{{ queue }}', limit: 10000}
  - id: first
    replay: {queue: '{{ queue }}', limit: '{{ canary }}'}
  - wait: {queue: '{{ queue }}', until: 'ready <= {{ steps.first.remaining }} && {{ steps.first.bounced }} == 0', stable-for: '{{ settle }}', timeout: '{{ string(duration(settle) + duration("45s")) }}'}
  - replay: {queue: '{{ queue }}'}
  - wait: {queue: '{{ queue }}', until: ready == 0, stable-for: '{{ settle }}', timeout: '{{ string(duration(settle) + duration("45s")) }}'}
