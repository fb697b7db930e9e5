# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy pair, with a takeover, a brief fault and routine sweeps, raises nothing
    interval: 1m
    input_series:
      - { series: 'unstale_leader{job="shop", instance="a"}', values: 1x10 0x50 }
      - { series: 'unstale_leader{job="shop", instance="b"}', values: 0x11 1x49 }
      - { series: 'unstale_lag_seconds{job="shop"}', values: 0.4x10 45 0.4x49 }
      - { series: 'unstale_fault{job="shop", part="redis"}', values: 0x10 1 0x49 }
      - { series: 'unstale_fault{job="shop", part="deletes"}', values: 0x10 1 0x49 }
      - { series: 'unstale_oldest_hold_seconds{job="shop"}', values: 2x60 }
      - { series: 'unstale_sweeps_total{job="shop", cause="cascade"}', values: 0+60x60 }
      - { series: 'unstale_sweeps_total{job="shop", cause="statement"}', values: 0x5 1x55 }
      - { series: 'unstale_bloom_ready{job="shop", filter="ids"}', values: 0x10 1x50 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: [] }

  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - { series: 'unstale_leader{job="shop"}', values: 1x40 }
      - { series: 'unstale_leader{job="waiting"}', values: 0x40 }
      - { series: 'unstale_leader{job="gone"}', values: 1x5 stale }
      - { series: 'unstale_lag_seconds{job="shop"}', values: 90x40 }
      - { series: 'unstale_fault{job="shop", part="kafka"}', values: 1x40 }
      - { series: 'unstale_fault{job="shop", part="deletes"}', values: 1x40 }
      - { series: 'unstale_oldest_hold_seconds{job="shop"}', values: 7200x40 }
      - { series: 'unstale_sweeps_total{job="shop", cause="lost_log"}', values: 0x35 1x5 }
      - { series: 'unstale_sweeps_total{job="shop", cause="statement"}', values: 0+1x40 }
      - { series: 'unstale_bloom_ready{job="shop", filter="ids"}', values: 0x40 }
      - { series: 'unstale_reload_failed{job="shop"}', values: 1x40 }
      - { series: 'unstale_audited_total{job="shop", result="stale"}', values: 0x35 1x5 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="UnstaleNoLeader", job="waiting"}', value: 1 }
          - { labels: '{alertname="UnstaleNoLeader", job="gone"}', value: 1 }
          - { labels: '{alertname="UnstaleLagging", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleFault", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleDeletesRefused", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleOldHold", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleLostTrack", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleKeepsSweeping", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleFilterNotReady", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleReloadFailed", job="shop"}', value: 1 }
          - { labels: '{alertname="UnstaleAuditFindsStale", job="shop"}', value: 1 }
    alert_rule_test:
      - alertname: UnstaleLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: Keys may be stale by 1m 30s.
              description: "`unstale status` shows the fault, sweep or refused key that holds it up."

  - name: a pair with no leader is named though others have one, and a pair that was removed is not
    interval: 1m
    input_series:
      - { series: 'unstale_leader{job="shop", instance="a", source="s0", cache="eu"}', values: 1x10 }
      - { series: 'unstale_leader{job="shop", instance="b", source="s0", cache="eu"}', values: 0x10 }
      - { series: 'unstale_leader{job="shop", instance="a", source="s1", cache="eu"}', values: 0x10 }
      - { series: 'unstale_leader{job="shop", instance="a", source="removed", cache="eu"}', values: 1x2 stale }
    promql_expr_test:
      - expr: count by (alertname, source, cache) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="UnstaleNoLeader", source="s1", cache="eu"}', value: 1 }

  - name: a daemon that was never scraped counts as no leader
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="UnstaleNoLeader"}', value: 1 }]

  - name: only a template that no rule has found a key for is reported
    interval: 1m
    input_series:
      - { series: 'unstale_template_deletes_total{job="shop", rule="1", template="typo"}', values: 0+1000x90 }
      - { series: 'unstale_template_deletes_found_total{job="shop", rule="1", template="typo"}', values: 0x90 }
      - { series: 'unstale_template_deletes_total{job="shop", rule="1", template="sound"}', values: 0+1000x90 }
      - { series: 'unstale_template_deletes_found_total{job="shop", rule="1", template="sound"}', values: 0x90 }
      - { series: 'unstale_template_deletes_found_total{job="shop", rule="2", template="sound"}', values: 1x90 }
      - { series: 'unstale_template_deletes_total{job="shop", rule="2", template="stream"}', values: 0+1000x90 }
    promql_expr_test:
      - expr: count by (template) (ALERTS{alertname="UnstaleTemplateFindsNothing", alertstate="firing"})
        eval_time: 80m
        exp_samples: [{ labels: '{template="typo"}', value: 1 }]
