rule_files: [alerts.yaml]
tests:
  - name: retries
    interval: 1m
    input_series:
      - {series: 'caddy_retry_requests_total{name="sick", upstream="a:80", reason="success"}', values: 0+100x90}
      - {series: 'caddy_retry_retries_total{name="sick", upstream="b:80"}', values: 0+20x90}
      - {series: 'caddy_retry_requests_total{name="well", upstream="c:80", reason="success"}', values: 0+100x90}
      - {series: 'caddy_retry_retries_total{name="well", upstream="c:80"}', values: 0+2x90}
    alert_rule_test:
      - {eval_time: 30m, alertname: RetriesAreChronic}
      - eval_time: 80m
        alertname: RetriesAreChronic
        exp_alerts:
          - exp_labels: {severity: warning, name: sick}
            exp_annotations: {summary: "sick has needed a retry for every ten requests, or more, for an hour"}
  - name: switch
    interval: 1m
    input_series:
      - {series: 'caddy_retry_switched_off{name="forgotten"}', values: 1x90}
      - {series: 'caddy_retry_switched_off{name="brief"}', values: 1x30 0x60}
    alert_rule_test:
      - eval_time: 80m
        alertname: RetriesSwitchedOff
        exp_alerts:
          - exp_labels: {severity: warning, name: forgotten}
            exp_annotations: {summary: "The retries of forgotten have been switched off for an hour"}
  - name: budget
    interval: 1m
    input_series:
      - {series: 'caddy_retry_requests_total{name="api", upstream="down:80", reason="budget_exhausted"}', values: 0+50x10}
      - {series: 'caddy_retry_requests_total{name="api", upstream="blip:80", reason="budget_exhausted"}', values: 0 9+0x9}
    alert_rule_test:
      - eval_time: 8m
        alertname: RetryBudgetSpent
        exp_alerts:
          - exp_labels: {severity: critical, name: api, upstream: "down:80"}
            exp_annotations: {summary: "Failures of down:80 are reaching clients without a retry"}
  - name: load controls
    interval: 1m
    input_series:
      - {series: 'caddy_retry_breaker_open{name="api", upstream="down:80"}', values: 0 1+0x9}
      - {series: 'caddy_retry_breaker_open{name="api", upstream="blip:80"}', values: 0+0x7 1 0}
      - {series: 'caddy_retry_breaker_opened_total{name="api", upstream="flapping:80"}', values: 0+3x10}
      - {series: 'caddy_retry_breaker_opened_total{name="api", upstream="blip:80"}', values: 0 1+0x9}
      - {series: 'caddy_retry_requests_total{name="api", upstream="full:80", reason="limited"}', values: 0+50x10}
      - {series: 'caddy_retry_requests_total{name="api", upstream="blip:80", reason="cooling_down"}', values: 0 9+0x9}
    alert_rule_test:
      - eval_time: 8m
        alertname: BreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, name: api, upstream: "down:80"}
            exp_annotations: {summary: "down:80 has been down for two minutes"}
      - eval_time: 8m
        alertname: BreakerKeepsOpening
        exp_alerts:
          - exp_labels: {severity: warning, name: api, upstream: "flapping:80"}
            exp_annotations: {summary: "flapping:80 keeps failing for moments, which clients see as slow answers"}
      - eval_time: 8m
        alertname: TrafficOverLimit
        exp_alerts:
          - exp_labels: {severity: warning, name: api, upstream: "full:80"}
            exp_annotations: {summary: "Requests to full:80 are being refused, because there are more than its limit allows"}
  - name: replay space
    interval: 1m
    input_series:
      - {series: 'caddy_retry_replay_bytes{name="api", medium="memory"}', values: 90+0x10}
      - {series: 'caddy_retry_replay_limit_bytes{name="api", medium="memory"}', values: 100+0x10}
      - {series: 'caddy_retry_replay_bytes{name="api", medium="disk"}', values: 5+0x10}
      - {series: 'caddy_retry_replay_limit_bytes{name="api", medium="disk"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: ReplaySpaceShort
        exp_alerts:
          - exp_labels: {severity: warning, name: api, medium: memory}
            exp_annotations: {summary: api has used over 80% of its replay memory}
  - name: queues
    interval: 1m
    input_series:
      - {series: 'caddy_retry_queue_pending{name="stuck"}', values: 0+10x30}
      - {series: 'caddy_retry_queue_oldest_pending_seconds{name="stuck"}', values: 0+60x30}
      - {series: 'caddy_retry_queue_pending{name="busy"}', values: 0+10x30}
      - {series: 'caddy_retry_queue_oldest_pending_seconds{name="busy"}', values: 2+0x30}
      - {series: 'caddy_retry_queue_pending{name="draining"}', values: 900-10x30}
      - {series: 'caddy_retry_queue_oldest_pending_seconds{name="draining"}', values: 3600+0x30}
      - {series: 'caddy_retry_queue_dead_kept{name="stuck"}', values: 0 0 1+0x28}
      - {series: 'caddy_retry_queue_dead_kept{name="busy"}', values: 0+0x30}
      - {series: 'caddy_retry_queue_refused_total{name="stuck"}', values: 0+5x30}
      - {series: 'caddy_retry_queue_refused_total{name="busy"}', values: 0 3+0x29}
    alert_rule_test:
      - eval_time: 20m
        alertname: QueueBacklogGrowing
        exp_alerts:
          - exp_labels: {severity: warning, name: stuck}
            exp_annotations: {summary: "The queue stuck is growing, and its oldest delivery has waited over ten minutes"}
      - eval_time: 3m
        alertname: QueueHasDeadDeliveries
        exp_alerts:
          - exp_labels: {severity: critical, name: stuck}
            exp_annotations: {summary: "The queue stuck has dead deliveries; redeliver or cancel them"}
      - eval_time: 5m
        alertname: QueueRefusing
        exp_alerts:
          - exp_labels: {severity: critical, name: stuck}
            exp_annotations: {summary: "The queue stuck is full, or its store is failing"}
  - name: webhooks
    interval: 1m
    input_series:
      - {series: 'caddy_retry_queue_groups_paused{name="out"}', values: 1+0x20}
      - {series: 'caddy_retry_queue_groups_paused{name="resumed"}', values: 1+0x8 0+0x11}
      - {series: 'caddy_retry_queue_unverified_total{name="rotated"}', values: 0+1x20}
      - {series: 'caddy_retry_queue_accepted_total{name="rotated"}', values: 7+0x20}
      - {series: 'caddy_retry_queue_unverified_total{name="scanned"}', values: 0+9x20}
      - {series: 'caddy_retry_queue_accepted_total{name="scanned"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: QueueGroupPaused
        exp_alerts:
          - exp_labels: {severity: warning, name: out}
            exp_annotations: {summary: "The queue out has groups that wait for an operator to resume them"}
      - eval_time: 18m
        alertname: WebhooksUnverified
        exp_alerts:
          - exp_labels: {severity: warning, name: rotated}
            exp_annotations: {summary: "No request to the queue rotated has a valid signature; check its secret"}
  - name: store
    interval: 1m
    input_series:
      - {series: caddy_retry_store_up, values: 1 0 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 4m, alertname: StoreDown}
      - eval_time: 6m
        alertname: StoreDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "An instance cannot use its store, so it neither accepts nor delivers"}
  - name: keys
    interval: 1m
    input_series:
      - {series: 'caddy_retry_dedupe_unknown_kept{name="payments"}', values: 0 1 1 0 0}
    alert_rule_test:
      - eval_time: 2m
        alertname: OutcomeUnknown
        exp_alerts:
          - exp_labels: {severity: critical, name: payments}
            exp_annotations: {summary: "Requests under payments may or may not have been carried out; the log has their ids"}
      - {eval_time: 4m, alertname: OutcomeUnknown}
  - name: fallback
    interval: 1m
    input_series:
      - {series: 'caddy_retry_fallback_benched{name="keys", target="spent"}', values: 1+0x20}
      - {series: 'caddy_retry_fallback_benched{name="keys", target="limited"}', values: 1+0x8 0 1+0x10}
    alert_rule_test:
      - eval_time: 18m
        alertname: FallbackTargetBenched
        exp_alerts:
          - exp_labels: {severity: warning, name: keys, target: spent}
            exp_annotations: {summary: The target spent of keys has been benched for 15 minutes}

  - name: a key that stays out, and not one that comes back or only rests
    interval: 1m
    input_series:
      - {series: 'caddy_retry_credential_state{name="openai", credential="revoked", state="out"}', values: 1+0x20}
      - {series: 'caddy_retry_credential_state{name="openai", credential="topped-up", state="out"}', values: 1+0x8 0+0x11}
      - {series: 'caddy_retry_credential_state{name="openai", credential="busy", state="resting"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: CredentialOut
        exp_alerts:
          - exp_labels: {severity: warning, name: openai, credential: revoked, state: out}
            exp_annotations: {summary: The credential revoked of openai has been out for 15 minutes}
