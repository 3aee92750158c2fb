name: retry
params:
  queue: {}                # required, as it has no default
  rate: {default: 50}
steps:
  - replay: {queue: '{{ queue }}', limit: 20, rate: '{{ rate }}', allow: [no-consumers]}
  - wait: {queue: work, until: ready >= 20, timeout: 30s}
