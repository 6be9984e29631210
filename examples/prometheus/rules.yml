# Every replica reports the same values, so rules take `max` and not `sum`. Those that need the project's own history
# follow the built-in alert.
groups:
  - name: steadycat
    rules:
      - alert: SteadycatDown
        expr: up{job="steadycat"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: steadycat or its database does not answer
          next_step: Check the process and the database. RevenueCat drops an event after 80 minutes.
      - alert: SteadycatQueueStuck
        expr: max(steadycat_queue_oldest_age_seconds) > 120 or (max(steadycat_queue_depth) > 1000 and max(deriv(steadycat_queue_depth[5m])) > 0)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Events are stored but not being applied
          next_step: Read the logs, and check the database's load and disk.
      - alert: SteadycatSlowToApply
        expr: histogram_quantile(0.99, max by (le) (rate(steadycat_event_latency_seconds_bucket[10m]))) > 5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Events take over 5 s to reach the state
          next_step: Check the database's load.
      - alert: SteadycatEventsFailing
        expr: max(sum by (instance) (delta(steadycat_events_failed[1h]))) >= 5 or max(increase(steadycat_event_retries_total[1h])) >= 20
        labels: { severity: ticket }
        annotations:
          summary: Events keep failing
          next_step: Open Events in the dashboard, fix the cause and reprocess its group.
      - alert: SteadycatWebhooksNotStored
        expr: max(steadycat_alert_firing{alert="webhooks_not_stored"}) == 1
        labels: { severity: page }
        annotations:
          summary: Webhooks are not being stored
          next_step: Check the database's disk and load, within 80 minutes.
      - alert: SteadycatClockWrong
        expr: max(steadycat_alert_firing{alert="clock_wrong"}) == 1
        labels: { severity: ticket }
        annotations:
          summary: A clock is wrong
          next_step: Set the clock that the dashboard names.
      - alert: SteadycatWebhooksRejected
        expr: max(steadycat_alert_firing{alert="webhooks_rejected"}) == 1
        labels: { severity: page }
        annotations:
          summary: Webhooks are being rejected
          next_step: Compare the webhook's credentials with RevenueCat's, within 80 minutes.
      - alert: SteadycatKeyRejected
        expr: max by (alert) (steadycat_alert_firing{alert=~".*_key_rejected"}) == 1
        labels: { severity: page }
        annotations:
          summary: A key is being rejected
          next_step: Run `steadycat doctor`, and check the api_key that your backend sends.
      - alert: SteadycatDriftRising
        expr: max(steadycat_alert_firing{alert="drift_rising"}) == 1
        labels: { severity: ticket }
        annotations:
          summary: Reads find more drift than usual
          next_step: Check the webhook's deliveries in RevenueCat, and run `steadycat reconcile`.
      - alert: SteadycatChannelFailing
        expr: max by (alert) (steadycat_alert_firing{alert=~"(email|push|webhook_channel)_failing"}) == 1
        labels: { severity: ticket }
        annotations:
          summary: A channel is failing
          next_step: Run `steadycat doctor`. Recovery in the dashboard shows each message's cause.
      - alert: SteadycatVolumeDropped
        expr: max(steadycat_alert_firing{alert="volume_dropped"}) == 1
        labels: { severity: page }
        annotations:
          summary: Far fewer webhooks than usual are arriving
          next_step: Send a test event from RevenueCat, and check DNS, TLS and the proxy.
      - alert: SteadycatDeadLetters
        expr: max(steadycat_dead_letters) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: An endpoint never accepted some changes
          next_step: Fix the endpoint, and send them again from Reconciliation in the dashboard.
