version: 1
name: staged
params:
  queue: {}
steps:
  - {id: canary, replay: {queue: '{{ queue }}', limit: 3, rate: unlimited, allow: [no-consumers]}}
  - run: [test, -e, proceed]
  - replay: {queue: '{{ queue }}', limit: 2, rate: unlimited, allow: [no-consumers]}
