# Alert rules for the metrics of `spillway serve`.
groups:
  # Load this group in every setup. It reports that serve itself cannot alert.
  - name: spillway-process
    rules:
      - alert: SpillwayDown
        expr: up{job="spillway"} == 0 or (up == 0 and on (job, instance) last_over_time(spillway_up[1d]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape spillway serve at {{ $labels.instance }}.
          description: This instance reports no new incident until it runs again.
          command: systemctl status spillway

      - alert: SpillwayMetricsAbsent
        expr: absent(spillway_up) unless on () ALERTS{alertname="SpillwayDown"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus has no metrics from spillway serve.
          description: Add its address to scrape_configs. The default is 127.0.0.1:9877.

      - alert: SpillwayAlertmanagerUnreachable
        expr: spillway_alertmanager_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: spillway serve at {{ $labels.instance }} cannot deliver alerts to {{ $labels.alertmanager }}.
          description: Its log has the error.
          command: journalctl --unit spillway

  # This group replaces `serve --alertmanager`. Delete it if you use that flag, or an incident may page twice.
  # Each rule reads the results of the rules above it, so keep their order.
  - name: spillway-incidents
    interval: 15s
    rules:
      # One series for each queue with an incident, however many replicas of serve report it.
      - record: spillway:queue_incident:current
        expr: |
          topk by (cluster, vhost, queue) (1,
            spillway_queue_state{state=~"stalled|surge|slow"} unless on (cluster, vhost, queue) spillway_queue_ignored
          )

      # An incident stays open until its queue has another known state, or a working serve no longer lists the queue.
      # Loss of the broker or of serve therefore does not resolve it, for up to one day.
      - record: spillway:queue_incident:open
        expr: |
          spillway:queue_incident:current
          or on (cluster, vhost, queue) (
            (spillway:queue_incident:open and on (cluster, vhost, queue) last_over_time(spillway:queue_incident:current[1d]))
            unless on (cluster, vhost, queue) spillway_queue_state{state!="unknown"}
            unless on (cluster, vhost, queue) (
              (spillway:queue_incident:open and on (job, instance) spillway_up == 1)
              unless on (cluster, vhost, queue) spillway_queue_state
            )
          )

      # An incident is critical from the first time that congestion is reject (2) or harm is within 15 minutes, until it ends.
      - record: spillway:queue_incident:critical
        expr: |
          group by (cluster, vhost, queue) (
            spillway_queue_congestion == 2 or spillway_queue_harm_seconds <= 900 or spillway:queue_incident:critical
          )
          and on (cluster, vhost, queue) spillway:queue_incident:open

      - alert: SpillwayBacklog
        expr: max by (cluster, vhost, queue, state, cause) (spillway:queue_incident:open and on (cluster, vhost, queue) spillway:queue_incident:critical)
        # An empty value removes the label, so that a change of state or cause does not start a new alert.
        labels:
          severity: critical
          state: ""
          cause: ""
        annotations: &backlog_annotations
          state: "{{ $labels.state }}"
          cause: "{{ $labels.cause }}"
          summary: "{{ $labels.queue }}: {{ $labels.state }}{{ with $labels.cause }} ({{ . }}){{ end }}."
          description: The command prints the evidence and the next step.
          # Each name is one single-quoted shell word.
          command: >-
            spillway diagnose --vhost '{{ $labels.vhost | reReplaceAll "'" "'\\''" }}' -- '{{ $labels.queue | reReplaceAll "'" "'\\''" }}'

      - alert: SpillwayBacklog
        expr: max by (cluster, vhost, queue, state, cause) (spillway:queue_incident:open unless on (cluster, vhost, queue) spillway:queue_incident:critical)
        # A hang can be slow before it is stalled. The delay gives it one critical alert.
        for: 30s
        labels:
          severity: warning
          state: ""
          cause: ""
        annotations: *backlog_annotations

      - alert: SpillwayFinding
        expr: max by (cluster, code) (spillway_finding)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The broker has the finding {{ $labels.code }}."
          description: The command prints the evidence and the next step.
          command: spillway diagnose --all-vhosts

      - alert: SpillwayBrokerUnreachable
        expr: spillway_up == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: spillway serve at {{ $labels.instance }} cannot read the broker.
          description: Open incidents stay open until the broker responds.
          command: spillway doctor
