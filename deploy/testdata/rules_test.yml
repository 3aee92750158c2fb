rule_files: [../prometheus-rules.yml]
evaluation_interval: 15s
tests:
  - name: a hang that two replicas report is one alert until the cure, although its cause changes
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="stalled",cause="hung-consumers"}'
        values: _ _ 1x3 stale
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="slow",cause="too-few-consumers"}'
        values: _x6 1x3 stale
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="draining",cause=""}'
        values: _x10 1x10
      - series: 'spillway_queue_state{job="mq",instance="b",cluster="main",vhost="/",queue="orders",state="stalled",cause="hung-consumers"}'
        values: _ _ 1x4 stale
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 0 0 2x3 1x14
    promql_expr_test:
      - eval_time: 15s
        expr: &firing_alerts count without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 30s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
      - eval_time: 90s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
      - eval_time: 105s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
      - eval_time: 150s
        expr: *firing_alerts
        exp_samples: []

  - name: a warning fires after 30 s, and becomes critical when harm is near
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="surge",cause="flood"}'
        values: 1x20
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 1x20
      - series: 'spillway_queue_harm_seconds{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 1000-20x20
    promql_expr_test:
      - eval_time: 15s
        expr: *firing_alerts
        exp_samples: []
      - eval_time: 30s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="warning"}', value: 1}
      - eval_time: 75s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}

  - name: ignored, parked and draining queues do not alert
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="stalled",cause="no-consumers"}'
        values: 1x20
      - series: 'spillway_queue_ignored{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 1x20
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 2x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="retry",state="parked",cause="scheduled"}'
        values: 1x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="mail",state="draining",cause=""}'
        values: 1x20
    promql_expr_test:
      - eval_time: 2m
        expr: *firing_alerts
        exp_samples: []

  - name: loss of the broker alerts, and does not resolve the incident
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1 1 0x57 1x10
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="stalled",cause="hung-consumers"}'
        values: 1 1 stale
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="unknown",cause=""}'
        values: _ _ 1x57 stale
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="healthy",cause=""}'
        values: _x60 1x10
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 2 2 stale
    promql_expr_test:
      - eval_time: 14m
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
          - {labels: '{alertname="SpillwayBrokerUnreachable",job="mq",instance="a",severity="critical"}', value: 1}
      - eval_time: 15m
        expr: *firing_alerts
        exp_samples: []

  - name: loss of serve alerts once, and does not resolve the incident
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1 1 stale
      - series: 'up{job="mq",instance="a"}'
        values: 1 1 0x60
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="stalled",cause="hung-consumers"}'
        values: 1 1 stale
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 2 2 stale
      - series: 'up{job="node",instance="c"}'
        values: 0x60
    promql_expr_test:
      - eval_time: 14m
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
          - {labels: '{alertname="SpillwayDown",job="mq",instance="a",severity="critical"}', value: 1}

  - name: deletion of the queue resolves the incident
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1x20
      - series: 'spillway_queue_state{job="mq",instance="a",cluster="main",vhost="/",queue="orders",state="stalled",cause="no-consumers"}'
        values: 1 1 stale
      - series: 'spillway_queue_congestion{job="mq",instance="a",cluster="main",vhost="/",queue="orders"}'
        values: 2 2 stale
    promql_expr_test:
      - eval_time: 15s
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayBacklog",cluster="main",vhost="/",queue="orders",severity="critical"}', value: 1}
      - eval_time: 30s
        expr: *firing_alerts
        exp_samples: []

  - name: a missing scrape target alerts
    interval: 15s
    input_series:
      - series: 'up{job="node",instance="c"}'
        values: 1x30
    promql_expr_test:
      - eval_time: 4m
        expr: *firing_alerts
        exp_samples: []
      - eval_time: 6m
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayMetricsAbsent",severity="critical"}', value: 1}

  - name: a finding and a failed delivery alert
    interval: 15s
    input_series:
      - series: 'spillway_up{job="mq",instance="a"}'
        values: 1x20
      - series: 'spillway_finding{job="mq",instance="a",cluster="main",code="unroutable"}'
        values: 1x20
      - series: 'spillway_alertmanager_up{job="mq",instance="a",alertmanager="am:9093"}'
        values: 0x20
    promql_expr_test:
      - eval_time: 3m
        expr: *firing_alerts
        exp_samples:
          - {labels: '{alertname="SpillwayFinding",cluster="main",code="unroutable",severity="warning"}', value: 1}
          - {labels: '{alertname="SpillwayAlertmanagerUnreachable",job="mq",instance="a",severity="warning",alertmanager="am:9093"}', value: 1}

  - name: annotations have the current cause, and quote the queue name for a shell
    interval: 15s
    input_series:
      - series: spillway_queue_state{cluster="main",vhost="/",queue="it's \"$(x)\" {{.}}",state="slow",cause="hoarding"}
        values: 1x3 stale
      - series: spillway_queue_state{cluster="main",vhost="/",queue="it's \"$(x)\" {{.}}",state="surge",cause="flood"}
        values: _x4 1x4
    alert_rule_test:
      - eval_time: 60s
        alertname: SpillwayBacklog
        exp_alerts:
          - exp_labels:
              cluster: main
              vhost: /
              queue: it's "$(x)" {{.}}
              severity: warning
            exp_annotations:
              state: surge
              cause: flood
              summary: >-
                it's "$(x)" {{.}}: surge (flood).
              description: The command prints the evidence and the next step.
              command: spillway diagnose --vhost '/' -- 'it'\''s "$(x)" {{.}}'
