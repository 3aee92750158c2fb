version: "2"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  timeout: 10m
  build-tags:
    - interop
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    gocognit:
      min-complexity: 25
    lll:
      line-length: 160
    # Imports point one way: front ends, commands, operation, app, action, engine, base.
    depguard:
      rules:
        product:
          files:
            - "$all"
            - "!**/internal/testutil/**"
            - "!**/tools/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/internal/testutil, desc: test-only code must not be linked into the binary}
        commands:
          files:
            - "**/internal/commands/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
        operation:
          files:
            - "**/internal/operation/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/commands, desc: a higher layer}
        app:
          files:
            - "**/internal/app/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/commands, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/operation, desc: a higher layer}
        action:
          files:
            - "**/internal/action/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/commands, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/operation, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/app, desc: a higher layer}
        engine:
          files:
            - "**/internal/move/**"
            - "**/internal/archive/**"
            - "**/internal/lock/**"
            - "**/internal/jobcontrol/**"
            - "**/internal/observe/**"
            - "**/internal/exporter/**"
            - "**/internal/history/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/commands, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/operation, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/app, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/action, desc: a higher layer}
        base:
          files:
            - "**/internal/routing/**"
            - "**/internal/broker/**"
            - "**/internal/amqpframe/**"
            - "**/internal/audit/**"
            - "**/internal/config/**"
            - "**/internal/message/**"
            - "**/internal/expression/**"
            - "**/internal/text/**"
            - "**/internal/disk/**"
            - "**/internal/wait/**"
            - "**/internal/async/**"
            - "**/internal/yamlfile/**"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/cmd, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/tui, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/runbooks, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/demo, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/commands, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/operation, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/app, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/action, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/move, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/archive, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/lock, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/jobcontrol, desc: a higher layer}
            - {pkg: github.com/spillway-mq/spillway/internal/observe, desc: a higher layer}
        diagnose:
          files:
            - "**/diagnose/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/internal/broker, desc: the classifier does no I/O}
            - {pkg: github.com/spillway-mq/spillway/internal/observe, desc: the classifier does no I/O}
            - {pkg: github.com/spillway-mq/spillway/internal/action, desc: the classifier does no I/O}
            - {pkg: github.com/spillway-mq/spillway/internal/config, desc: the classifier does no I/O}
            - {pkg: github.com/spillway-mq/spillway/internal/disk, desc: the classifier does no I/O}
        prefetch:
          files:
            - "**/prefetch/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/spillway-mq/spillway/internal, desc: consumers embed this package}
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/spillway-mq/spillway
