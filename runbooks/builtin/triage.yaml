name: triage
description: Diagnose a queue, and run the runbook for its state
params:
  queue: {}
steps:
  - id: look
    diagnose: {pattern: '{{ queue }}'}
  - if: steps.look.queues[0].cause == "poison-message"
    runbook run: {runbook: poison, set: {queue: '{{ queue }}'}}
  - if: steps.look.queues[0].state == "stalled" && steps.look.queues[0].cause != "poison-message"
    runbook run: {runbook: stalled, set: {queue: '{{ queue }}'}}
  - if: steps.look.queues[0].state == "slow"
    runbook run: {runbook: slow, set: {queue: '{{ queue }}'}}
  - if: steps.look.queues[0].state == "surge"
    runbook run: {runbook: surge, set: {queue: '{{ queue }}'}}
  - if: steps.look.queues[0].state == "unknown"
    wait: {queue: '{{ queue }}', until: 'state in ["healthy", "draining", "parked"]', timeout: 30s}
