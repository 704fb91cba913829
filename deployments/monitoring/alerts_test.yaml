# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: healthy, while a queue moves between nodes
    interval: 1m
    input_series:
      - {series: 'up{job="sluice", instance="a"}', values: 1x10 0 1x20}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
      - {series: 'sluice_spool_ready{job="sluice", instance="a"}', values: 1x30}
      - {series: 'sluice_spool_held_bytes{job="sluice", instance="a"}', values: 10x30}
      - {series: 'sluice_spool_room_bytes{job="sluice", instance="a"}', values: 90x30}
      - {series: 'sluice_publish_refused_total{job="sluice", instance="a", sluice_cause="spool_full"}', values: 7x30}
      - {series: 'sluice_publish_refused_total{job="sluice", instance="a", sluice_cause="forbidden"}', values: 1+1x30}
      - {series: 'sluice_queue_depth{job="sluice", instance="b", messaging_destination_name="q"}', values: _x20 5x10}
      - {series: 'sluice_queue_delayed{job="sluice", instance="b", messaging_destination_name="q"}', values: _x20 0x10}
      - {series: 'sluice_queue_oldest_age_seconds{job="sluice", instance="b", messaging_destination_name="q"}', values: _x20 2000x10}
      - {series: 'sluice_queue_removed_total{job="sluice", instance="a", messaging_destination_name="q", sluice_cause="acked"}', values: 0+9x19 stale}
      - {series: 'sluice_queue_removed_total{job="sluice", instance="b", messaging_destination_name="q", sluice_cause="acked"}', values: _x20 0x10}
      - {series: 'sluice_queue_depth{job="sluice", instance="a", messaging_destination_name="q_dmq"}', values: 5x30}
      - {series: 'sluice_queue_delayed{job="sluice", instance="a", messaging_destination_name="q_dmq"}', values: 0x30}
      - {series: 'sluice_queue_oldest_age_seconds{job="sluice", instance="a", messaging_destination_name="q_dmq"}', values: 2000x30}
      - {series: 'sluice_cluster_nodes{job="sluice", instance="a"}', values: 1x20 2x9}
      - {series: 'sluice_cluster_nodes{job="sluice", instance="b"}', values: _x20 2x10}
      - {series: 'sluice_cluster_unowned_shards{job="sluice", instance="a"}', values: 0x19 32 0x9}
      - {series: 'sluice_bridge_healthy{job="sluice", instance="a", sluice_bridge="up"}', values: 1x9 0x1 1x18}
      - {series: 'sluice_bridge_lag_age_seconds{job="sluice", instance="a", sluice_bridge="up", messaging_destination_name="q"}', values: 0x9 60 120 0x18}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 12m, exp_samples: []}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: every fault
    interval: 1m
    input_series:
      - {series: 'up{job="sluice", instance="b"}', values: 0x30}
      - {series: 'sluice_spool_held_bytes{job="sluice", instance="a"}', values: 90x30}
      - {series: 'sluice_spool_room_bytes{job="sluice", instance="a"}', values: 10x30}
      - {series: 'sluice_commit_duration_seconds_bucket{job="sluice", instance="a", le="0.25"}', values: 0x30}
      - {series: 'sluice_commit_duration_seconds_bucket{job="sluice", instance="a", le="1"}', values: 0+9x30}
      - {series: 'sluice_commit_duration_seconds_bucket{job="sluice", instance="a", le="+Inf"}', values: 0+9x30}
      - {series: 'sluice_publish_refused_total{job="sluice", instance="a", sluice_cause="spool_full"}', values: _x27 1x3}
      - {series: 'sluice_publish_refused_total{job="sluice", instance="a", sluice_cause="quota_exceeded"}', values: 1+1x30}
      - {series: 'sluice_connections_refused_total{job="sluice", instance="a", network_protocol_name="mqtt"}', values: 0+1x30}
      - {series: 'sluice_mqtt_dropped_total{job="sluice", instance="a"}', values: 0+1x30}
      - {series: 'sluice_queue_size_bytes{job="sluice", instance="a", messaging_destination_name="q"}', values: 90x30}
      - {series: 'sluice_queue_quota_bytes{job="sluice", instance="a", messaging_destination_name="q"}', values: 100x30}
      - {series: 'sluice_queue_depth{job="sluice", instance="a", messaging_destination_name="q"}', values: 5x30}
      - {series: 'sluice_queue_delayed{job="sluice", instance="a", messaging_destination_name="q"}', values: 0x30}
      - {series: 'sluice_queue_oldest_age_seconds{job="sluice", instance="a", messaging_destination_name="q"}', values: 0+60x30}
      - {series: 'sluice_queue_dead_lettered_total{job="sluice", instance="a", messaging_destination_name="r"}', values: 0x27 1x2}
      - {series: 'sluice_queue_removed_total{job="sluice", instance="a", messaging_destination_name="r", sluice_cause="overflow"}', values: _x27 1x3}
      - {series: 'sluice_queue_skipped_total{job="sluice", instance="a", messaging_destination_name="s", sluice_cause="quota_exceeded"}', values: 1+1x30}
      - {series: 'sluice_cluster_nodes{job="sluice", instance="a"}', values: 1x30}
      - {series: 'sluice_cluster_nodes{job="sluice", instance="c"}', values: 1x30}
      - {series: 'sluice_cluster_unowned_shards{job="sluice", instance="a"}', values: 32x30}
      - {series: 'sluice_cluster_peer_round_trip_seconds{job="sluice", instance="a", sluice_peer="c"}', values: 0.5x30}
      - {series: 'sluice_bridge_healthy{job="sluice", instance="a", sluice_bridge="up"}', values: 0x30}
      - {series: 'sluice_bridge_lag_age_seconds{job="sluice", instance="a", sluice_bridge="up", messaging_destination_name="q"}', values: 0+60x30}
      - {series: 'sluice_bridge_refused_total{job="sluice", instance="a", sluice_bridge="up"}', values: 0x30}
      - {series: 'sluice_bridge_dropped_total{job="sluice", instance="a", sluice_bridge="up"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SluiceNodeDown"}', value: 1}
          - {labels: '{alertname="SluiceAbsent"}', value: 1}
          - {labels: '{alertname="SluiceSpoolFilling"}', value: 1}
          - {labels: '{alertname="SluiceCommitsSlow"}', value: 1}
          - {labels: '{alertname="SluiceRefusingPublishes"}', value: 2}
          - {labels: '{alertname="SluiceRefusingConnections"}', value: 1}
          - {labels: '{alertname="SluiceDroppingForSubscribers"}', value: 1}
          - {labels: '{alertname="SluiceQueueFilling"}', value: 1}
          - {labels: '{alertname="SluiceQueueStalled"}', value: 1}
          - {labels: '{alertname="SluiceMessagesDying"}', value: 1}
          - {labels: '{alertname="SluiceQueueOverflowing"}', value: 2}
          - {labels: '{alertname="SluiceShardsUnowned"}', value: 1}
          - {labels: '{alertname="SluiceNodesApart"}', value: 1}
          - {labels: '{alertname="SluiceLinkSlow"}', value: 1}
          - {labels: '{alertname="SluiceBridgeDown"}', value: 1}
          - {labels: '{alertname="SluiceBridgeBehind"}', value: 1}
          - {labels: '{alertname="SluiceBridgeRefusing"}', value: 1}
