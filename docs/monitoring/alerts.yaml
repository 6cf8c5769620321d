groups:
  - name: caddy-retry
    rules:
      - alert: RetriesAreChronic
        # Failover can leave an upstream with retries and no finished request, so the ratio is by name.
        expr: >-
          sum by (name) (rate(caddy_retry_retries_total[15m]))
          / sum by (name) (rate(caddy_retry_requests_total[15m])) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has needed a retry for every ten requests, or more, for an hour"
      - alert: RetryBudgetSpent
        expr: sum by (name, upstream) (rate(caddy_retry_requests_total{reason=~"budget_exhausted|throttled"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Failures of {{ $labels.upstream }} are reaching clients without a retry"
      - alert: BreakerOpen
        expr: max by (name, upstream) (caddy_retry_breaker_open) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.upstream }} has been down for two minutes"
      - alert: BreakerKeepsOpening
        expr: sum by (name, upstream) (increase(caddy_retry_breaker_opened_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} keeps failing for moments, which clients see as slow answers"
      - alert: TrafficOverLimit
        expr: sum by (name, upstream) (rate(caddy_retry_requests_total{reason=~"limited|cooling_down"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.upstream }} are being refused, because there are more than its limit allows"
      - alert: RetriesSwitchedOff
        expr: caddy_retry_switched_off == 1 or caddy_retry_fallback_switched_off == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The retries of {{ $labels.name }} have been switched off for an hour"
      - alert: ReplaySpaceShort
        expr: caddy_retry_replay_bytes / (caddy_retry_replay_limit_bytes > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has used over 80% of its replay {{ $labels.medium }}"
      # Instances that share a store report the same gauges, so these take the largest.
      - alert: QueueBacklogGrowing
        expr: >-
          max by (name) (delta(caddy_retry_queue_pending[10m])) > 0
          and max by (name) (caddy_retry_queue_oldest_pending_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.name }} is growing, and its oldest delivery has waited over ten minutes"
      - alert: QueueHasDeadDeliveries
        expr: max by (name) (caddy_retry_queue_dead_kept) > 0
        labels: {severity: critical}
        annotations:
          summary: "The queue {{ $labels.name }} has dead deliveries; redeliver or cancel them"
      - alert: QueueRefusing
        expr: sum by (name) (rate(caddy_retry_queue_refused_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The queue {{ $labels.name }} is full, or its store is failing"
      - alert: QueueGroupPaused
        expr: max by (name) (caddy_retry_queue_groups_paused) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.name }} has groups that wait for an operator to resume them"
      - alert: WebhooksUnverified
        expr: >-
          sum by (name) (increase(caddy_retry_queue_unverified_total[15m])) > 5
          and sum by (name) (increase(caddy_retry_queue_accepted_total[15m])) == 0
        labels: {severity: warning}
        annotations:
          summary: "No request to the queue {{ $labels.name }} has a valid signature; check its secret"
      - alert: StoreDown
        expr: caddy_retry_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An instance cannot use its store, so it neither accepts nor delivers"
      - alert: OutcomeUnknown
        expr: max by (name) (caddy_retry_dedupe_unknown_kept) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests under {{ $labels.name }} may or may not have been carried out; the log has their ids"
      - alert: FallbackTargetBenched
        expr: caddy_retry_fallback_benched == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The target {{ $labels.target }} of {{ $labels.name }} has been benched for 15 minutes"
      - alert: CredentialOut
        expr: caddy_retry_credential_state{state="out"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The credential {{ $labels.credential }} of {{ $labels.name }} has been out for 15 minutes"
