current: prod # the one that matters
contexts:
  prod:
    url: amqps://oncall@mq.example.com/shop
    api: [https://mq.example.com/rabbit, https://mq2.example.com]
    password_command: [pass, show, mq/prod]
    ca_file: ca.pem
    audit_command: [logger, -t, spillway]
    read_only: false
    protected: true
    require_reason: true
    max_rate: 2000
queues:
  - match: orders*
    drain_within: 10m
    budget: 800
    prefetch_command: [./set-prefetch, orders]
    scale_command: [./set-replicas, orders]
  - match: '*'
    budget: 1
