version: 1
current: prod
contexts:
  prod:
    url: amqps://oncall@mq.example.com/shop
    api: https://mq.example.com/rabbit
    password_command:
      - pass
      - show
      - mq/prod
    audit_command:
      - logger
      - -t
      - spillway
    protected: true
    require_reason: true
    max_rate: 2000.0
  viewer:
    url: amqps://viewer@mq.example.com/shop
    read_only: true
