name: spillway
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: admin
maintainer: The Spillway authors
description: Diagnoses RabbitMQ backlogs, and acts on them safely
homepage: https://github.com/spillway-mq/spillway
license: MIT
contents:
  - {src: '${BINARY}', dst: /usr/bin/spillway, expand: true}
  - {src: dist/share/man/*.gz, dst: /usr/share/man/man1/}
  - {src: dist/share/spillway.bash, dst: /usr/share/bash-completion/completions/spillway}
  - {src: dist/share/spillway.zsh, dst: /usr/share/zsh/vendor-completions/_spillway, packager: deb}
  - {src: dist/share/spillway.zsh, dst: /usr/share/zsh/site-functions/_spillway, packager: rpm}
  - {src: dist/share/spillway.fish, dst: /usr/share/fish/vendor_completions.d/spillway.fish}
  - {src: deploy/spillway.service, dst: /usr/lib/systemd/system/spillway.service, file_info: {mode: 0644}}
  - {src: deploy/spillway.default, dst: /etc/default/spillway, type: config|noreplace, file_info: {mode: 0600}}
  - {src: deploy/prometheus-rules.yml, dst: /usr/share/spillway/prometheus-rules.yml, file_info: {mode: 0644}}
  - {src: deploy/slack.tmpl, dst: /usr/share/spillway/slack.tmpl, file_info: {mode: 0644}}
  - {src: deploy/grafana-dashboard.json, dst: /usr/share/spillway/grafana-dashboard.json, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/spillway/copyright}
