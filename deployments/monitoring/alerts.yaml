# Prometheus rules, for scrape jobs with "sluice" in their name. One job is one installation.
#
# Each node reports the queues that it owns, so rules sum over nodes. A cause has no series
# until it has happened, so rules about one also look for a series that is new.
groups:
  - name: sluice
    rules:
      - alert: SluiceNodeDown
        expr: up{job=~".*sluice.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics"
          description: It has stopped, has lost its spool, or refuses the scraper's login. Ask its /readyz, and read its log.

      - alert: SluiceAbsent
        expr: absent(sluice_spool_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node reports the broker's figures
          description: None is running or scraped, or the scraper's user lacks the metrics right.

      - alert: SluiceSpoolFilling
        expr: max by (job) (sluice_spool_held_bytes / (sluice_spool_held_bytes + sluice_spool_room_bytes)) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The spool is {{ $value | humanizePercentage }} full
          description: When it is full, publishes are refused. Drain or purge the largest queues, or add disk or Redis memory.

      - alert: SluiceCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(sluice_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest commits of {{ $labels.instance }} take {{ $value | humanizeDuration }}
          description: Every publish waits for one. Look at the disk, or at Redis and its replicas.

      - alert: SluiceRefusingPublishes
        expr: |
          sum by (job, sluice_cause) (
            (sluice_publish_refused_total{sluice_cause=~"quota_exceeded|spool_full"} unless sluice_publish_refused_total offset 10m)
            or increase(sluice_publish_refused_total{sluice_cause=~"quota_exceeded|spool_full"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Publishes are refused with {{ $labels.sluice_cause }}
          description: A queue, a tenant or the spool is full. The dashboard shows which queues refuse.

      - alert: SluiceRefusingConnections
        expr: sum by (job, instance, network_protocol_name) (increase(sluice_connections_refused_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $labels.network_protocol_name }} connections"
          description: Raise --max-connections or the limit on open files, or add a node.

      - alert: SluiceDroppingForSubscribers
        expr: sum by (job) (increase(sluice_mqtt_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages are dropped for slow subscribers
          description: sluice alerts names the clients. Work that must not be dropped belongs in a named queue.

  - name: sluice-queues
    rules:
      - alert: SluiceQueueFilling
        expr: max by (job, messaging_destination_name) (sluice_queue_size_bytes / sluice_queue_quota_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_destination_name }} holds {{ $value | humanizePercentage }} of its quota"
          description: Add consumers, or raise the quota.

      - alert: SluiceQueueStalled
        expr: |
          sum by (job, messaging_destination_name) (
            (sluice_queue_depth{messaging_destination_name!~".*_dmq|.*_unrouted"} - sluice_queue_delayed) and sluice_queue_oldest_age_seconds > 900
          ) > 0
          unless sum by (job, messaging_destination_name) (increase(sluice_queue_removed_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Messages wait in {{ $labels.messaging_destination_name }}, and none has left for 15 minutes
          description: It has no consumer, is paused, or its consumers settle nothing.

      - alert: SluiceMessagesDying
        expr: sum by (job, messaging_destination_name) (increase(sluice_queue_dead_lettered_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages of {{ $labels.messaging_destination_name }} moved to its dead message queue
          description: Browse that for the reason, and redrive it once the cause is fixed.

      - alert: SluiceQueueOverflowing
        expr: |
          sum by (job, messaging_destination_name) (
            (sluice_queue_removed_total{sluice_cause="overflow"} unless sluice_queue_removed_total offset 10m)
            or increase(sluice_queue_removed_total{sluice_cause="overflow"}[10m])
            or (sluice_queue_skipped_total{sluice_cause="quota_exceeded"} unless sluice_queue_skipped_total offset 10m)
            or increase(sluice_queue_skipped_total{sluice_cause="quota_exceeded"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_destination_name }} is full, and drops messages"
          description: It drops its oldest, or skips publishes that it does not refuse. Add consumers, or raise its quota; for $sessions, --session-quota.

  - name: sluice-cluster
    rules:
      - alert: SluiceShardsUnowned
        expr: max by (job) (sluice_cluster_unowned_shards) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards run on no node"
          description: Publishes to their queues wait. Read the nodes' logs, and ask /v1/nodes.

      - alert: SluiceNodesApart
        expr: min by (job) (sluice_cluster_nodes) < count by (job) (sluice_cluster_nodes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The nodes that are scraped are not one cluster
          description: Give them the same --redis and --redis-prefix, or scrape separate installations in separate jobs.

      - alert: SluiceLinkSlow
        expr: sluice_cluster_peer_round_trip_seconds > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} waits {{ $value | humanizeDuration }} for {{ $labels.sluice_peer }}"
          description: Publishes that cross between them wait as long. Look at the network, and at the load on both.

  - name: sluice-bridges
    rules:
      - alert: SluiceBridgeDown
        expr: max by (job, sluice_bridge) (sluice_bridge_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The bridge {{ $labels.sluice_bridge }} has no connection, or is refused
          description: Its outbound messages wait in their queue. /v1/bridges gives the reason.

      - alert: SluiceBridgeBehind
        expr: max by (job, sluice_bridge, messaging_destination_name) (sluice_bridge_lag_age_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_destination_name }} is {{ $value | humanizeDuration }} behind over {{ $labels.sluice_bridge }}"
          description: The other broker or the standby lacks that much, which the loss of this site would cost. Look at the link, and at the room there.

      - alert: SluiceBridgeRefusing
        expr: sum by (job, sluice_bridge) (increase(sluice_bridge_refused_total[10m]) + increase(sluice_bridge_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages over {{ $labels.sluice_bridge }} are refused there, or dropped here
          description: Read the log for the reason, and compare the rights and size limits of both sides.
