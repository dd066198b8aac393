# SPDX-License-Identifier: Apache-2.0
#
# Sample alerts on the daemon's metrics.
groups:
  - name: xenbridge
    rules:
      # A guest that is booting can be a finding for a moment.
      - alert: XenbridgeTrafficLost
        expr: xenbridge_findings{severity="error"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.code }}: run 'xenbridge check'"

      # Neutron filters a port within seconds of its guest's start.
      - alert: XenbridgeGuestAtGate
        expr: xenbridge_port_findings{code="gate-shut",severity="error"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: run 'xenbridge why {{ $labels.port }}'"

      - alert: XenbridgeGuestWithoutFirewall
        expr: xenbridge_port_findings{code="firewall-off"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: run 'xenbridge why {{ $labels.port }}'"

      - alert: XenbridgeWarning
        expr: xenbridge_findings{severity="warning"} > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.code }}: run 'xenbridge check'"

      - alert: XenbridgeCannotLook
        expr: xenbridge_check_success == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: run 'xenbridge status'"

      # The collector would go on serving the last good file.
      - alert: XenbridgeCheckStale
        expr: time() - xenbridge_check_timestamp_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: see 'systemctl status xenbridge'"
