# Give the copies that share a `name` and a Redis one Prometheus job of their own.
# With several sources or caches, an alert has the labels `source` and `cache` of its pair.
groups:
  - name: unstale
    rules:
      - alert: UnstaleNoLeader
        expr: |
          count by (job, source, cache) (unstale_leader) unless on (job, source, cache) unstale_leader == 1
          or on (job) (count by (job) (last_over_time(unstale_leader[1d])) unless on (job) unstale_leader == 1)
          or absent_over_time(unstale_leader[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No copy tails the binlog, so the cache is going stale.
          description: See whether the daemon runs, and what /readyz says.

      - alert: UnstaleLagging
        expr: unstale_lag_seconds > 30
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Keys may be stale by {{ $value | humanizeDuration }}.
          description: "`unstale status` shows the fault, sweep or refused key that holds it up."

      - alert: UnstaleFault
        expr: unstale_fault{part!="deletes"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The daemon has a fault in {{ $labels.part }}.
          description: /readyz gives the reason.

      - alert: UnstaleDeletesRefused
        expr: unstale_fault{part="deletes"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Redis refuses some deletes, so those keys stay stale.
          description: /readyz names a key. Look at the account's ACL, and at the key's type.

      - alert: UnstaleOldHold
        expr: unstale_oldest_hold_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A restart would need {{ $value | humanizeDuration }} of binlog.
          description: Look for a prepared XA transaction, or a listed replica that is gone.

      - alert: UnstaleLostTrack
        expr: increase(unstale_sweeps_total{cause=~"lost_log|unlogged_writes|lost_records|overflow"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Keys were lost track of, and swept ({{ $labels.cause }}).
          description: Expect reloads. Look at the retention of the binlog and of Kafka's topics.

      - alert: UnstaleKeepsSweeping
        expr: increase(unstale_sweeps_total{cause=~"statement|unknown_value|unreadable_event|lookup"}[10m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Sweeps keep the cache cold ({{ $labels.cause }}).
          description: The status page names their tables.

      - alert: UnstaleTemplateFindsNothing
        expr: >-
          sum by (job, template) (unstale_template_deletes_total) >= 1000
          and sum by (job, template) (unstale_template_deletes_found_total) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The template {{ $labels.template }} has never found a key.
          description: "It may be misspelled. `unstale check` compares it with the cache."

      - alert: UnstaleFilterNotReady
        expr: unstale_bloom_ready == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The filter {{ $labels.filter }} answers maybe to everything.
          description: "`unstale status` shows whether it is being built."

      - alert: UnstaleReloadFailed
        expr: unstale_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config file was refused, and the old rules still hold.
          description: "`unstale check` says why. A restart would fail."

      - alert: UnstaleAuditFindsStale
        expr: increase(unstale_audited_total{result="stale"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Some cached entries differ from MySQL.
          description: "`unstale audit` lists them. Look for a table that a value depends on and no rule maps."
