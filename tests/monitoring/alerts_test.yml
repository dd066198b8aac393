# SPDX-License-Identifier: Apache-2.0
rule_files:
  - ../../etc/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: xenbridge_findings{instance="a",code="no-flows",severity="error"}
        values: 0 1x70
      - series: xenbridge_findings{instance="booting",code="dead-vlan",severity="error"}
        values: 0 1 1 0x70
      - series: xenbridge_findings{instance="b",code="exposed",severity="warning"}
        values: 0 1x70
      - series: xenbridge_port_findings{instance="e",port="1",code="gate-shut",severity="error"}
        values: 0 1x70
      - series: xenbridge_port_findings{instance="e",port="2",code="firewall-off",severity="error"}
        values: 0 1x70
      - series: xenbridge_check_success{instance="a"}
        values: 1x70
      - series: xenbridge_check_success{instance="c"}
        values: 1 0x70
      - series: xenbridge_check_timestamp_seconds{instance="a"}
        values: 0+60x70
      - series: xenbridge_check_timestamp_seconds{instance="d"}
        values: 0x70
    alert_rule_test:
      - {eval_time: 2m, alertname: XenbridgeTrafficLost, exp_alerts: []}
      - eval_time: 7m
        alertname: XenbridgeTrafficLost
        exp_alerts:
          - exp_labels: {instance: a, code: no-flows, severity: critical}
            exp_annotations: {summary: "a: no-flows: run 'xenbridge check'"}
      - {eval_time: 2m, alertname: XenbridgeGuestAtGate, exp_alerts: []}
      - eval_time: 4m
        alertname: XenbridgeGuestAtGate
        exp_alerts:
          - exp_labels: {instance: e, port: "1", code: gate-shut, severity: critical}
            exp_annotations: {summary: "e: run 'xenbridge why 1'"}
      - eval_time: 3m
        alertname: XenbridgeGuestWithoutFirewall
        exp_alerts:
          - exp_labels: {instance: e, port: "2", code: firewall-off, severity: critical}
            exp_annotations: {summary: "e: run 'xenbridge why 2'"}
      - {eval_time: 30m, alertname: XenbridgeWarning, exp_alerts: []}
      - eval_time: 65m
        alertname: XenbridgeWarning
        exp_alerts:
          - exp_labels: {instance: b, code: exposed, severity: warning}
            exp_annotations: {summary: "b: exposed: run 'xenbridge check'"}
      - eval_time: 7m
        alertname: XenbridgeCannotLook
        exp_alerts:
          - exp_labels: {instance: c, severity: critical}
            exp_annotations: {summary: "c: run 'xenbridge status'"}
      - {eval_time: 9m, alertname: XenbridgeCheckStale, exp_alerts: []}
      - eval_time: 12m
        alertname: XenbridgeCheckStale
        exp_alerts:
          - exp_labels: {instance: d, severity: warning}
            exp_annotations: {summary: "d: see 'systemctl status xenbridge'"}
