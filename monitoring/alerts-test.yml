# Run with `promtool test rules monitoring/alerts-test.yml`. Each check lists every alert that is firing at its time.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A node that is not ready, but not for a moment only
    interval: 1m
    input_series:
      - &a
        series: 'rabbitmq_identity_info{job="mq", instance="a", rabbitmq_node="a", rabbitmq_cluster="shop"}'
        values: 1x200
      - &a-build
        series: 'rabbitmq_build_info{job="mq", instance="a", leveret_version="1"}'
        values: 1x200
      - &b
        series: 'rabbitmq_identity_info{job="mq", instance="b", rabbitmq_node="b", rabbitmq_cluster="shop"}'
        values: 1x200
      - &b-build
        series: 'rabbitmq_build_info{job="mq", instance="b", leveret_version="1"}'
        values: 1x200
      - series: 'leveret_ready{job="mq", instance="a"}'
        values: 1 0x10
      - series: 'leveret_ready{job="mq", instance="b"}'
        values: 1 1 0 0 1x10
    promql_expr_test:
      - expr: &firing |
          count by (alertname, namespace, rabbitmq_cluster, rabbitmq_node, node, queue, reason, protocol) (
            ALERTS{alertstate="firing"}
          )
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="LeveretNodeNotReady", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}

  - name: A node that is down keeps its names, and other targets do not count
    interval: 1m
    input_series:
      - *b
      - *b-build
      - series: 'rabbitmq_identity_info{job="mq", instance="a", rabbitmq_node="a", rabbitmq_cluster="shop"}'
        values: 1 1 stale
      - series: 'rabbitmq_build_info{job="mq", instance="a", leveret_version="1"}'
        values: 1 1 stale
      - series: 'up{job="mq", instance="a"}'
        values: 1 1 0x100 1
      - series: 'up{job="mq", instance="b"}'
        values: 1x110
      - series: 'up{job="other", instance="b"}'
        values: 0x110
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretNodeDown", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="LeveretNodeDown", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 103m
        exp_samples: []
    alert_rule_test:
      - alertname: LeveretNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: mq, instance: a, rabbitmq_cluster: shop, rabbitmq_node: a}
            exp_annotations:
              summary: Node a does not answer
              description: >-
                Prometheus cannot scrape a. Start the node, or read the end of its log for why it stopped. After
                `leveretctl stop_app`, run `leveretctl start_app`.

  - name: A node that is down has the last name of its cluster
    interval: 1m
    input_series:
      - *b
      - *b-build
      - series: 'rabbitmq_identity_info{job="mq", instance="a", rabbitmq_node="a", rabbitmq_cluster="a"}'
        values: 1 stale
      - series: 'rabbitmq_identity_info{job="mq", instance="a", rabbitmq_node="a", rabbitmq_cluster="shop"}'
        values: _ 1 stale
      - series: 'rabbitmq_build_info{job="mq", instance="a", leveret_version="1"}'
        values: _ 1 stale
      - series: 'up{job="mq", instance="a"}'
        values: 1 1 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LeveretNodeDown", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}

  - name: RabbitMQ is left alone
    interval: 1m
    input_series:
      - series: 'rabbitmq_identity_info{job="mq", instance="r", rabbitmq_node="r", rabbitmq_cluster="old"}'
        values: 1 1 stale
      - series: 'rabbitmq_build_info{job="mq", instance="r", rabbitmq_version="4"}'
        values: 1 1 stale
      - series: 'up{job="mq", instance="r"}'
        values: 1 1 0x10
      - series: 'rabbitmq_alarms_memory_used_watermark{job="mq", instance="r"}'
        values: 1 1 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: []

  - name: Service discovery loses one node, and then the last
    interval: 1m
    input_series:
      - series: 'rabbitmq_identity_info{job="mq", instance="a", rabbitmq_node="a", rabbitmq_cluster="shop"}'
        values: 1 stale
      - series: 'rabbitmq_build_info{job="mq", instance="a", leveret_version="1"}'
        values: 1 stale
      - series: 'rabbitmq_identity_info{job="mq", instance="b", rabbitmq_node="b", rabbitmq_cluster="shop"}'
        values: 1x10 stale
      - series: 'rabbitmq_build_info{job="mq", instance="b", leveret_version="1"}'
        values: 1x10 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="LeveretNodesMissing"}', value: 1}
      - expr: *firing
        eval_time: 75m
        exp_samples: []

  - name: No leader, once no node has one
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_cluster_has_leader{job="mq", instance="a"}'
        values: 0x10
      - series: 'leveret_cluster_has_leader{job="mq", instance="b"}'
        values: 1 0 1 1 1 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretNoLeader", rabbitmq_cluster="shop"}', value: 1}

  - name: Clusters of one name in two namespaces are kept apart
    interval: 1m
    input_series:
      - series: 'rabbitmq_identity_info{job="mq", instance="a", namespace="live", rabbitmq_node="a", rabbitmq_cluster="shop"}'
        values: 1x200
      - series: 'rabbitmq_build_info{job="mq", instance="a", namespace="live", leveret_version="1"}'
        values: 1x200
      - series: 'rabbitmq_identity_info{job="mq", instance="b", namespace="trial", rabbitmq_node="b", rabbitmq_cluster="shop"}'
        values: 1x200
      - series: 'rabbitmq_build_info{job="mq", instance="b", namespace="trial", leveret_version="1"}'
        values: 1x200
      - series: 'leveret_cluster_has_leader{job="mq", instance="a", namespace="live"}'
        values: 0x5
      - series: 'leveret_cluster_has_leader{job="mq", instance="b", namespace="trial"}'
        values: 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LeveretNoLeader", namespace="live", rabbitmq_cluster="shop"}', value: 1}

  - name: An unreachable peer, but not a quick restart
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_unreachable_cluster_peers_count{job="mq", instance="a"}'
        values: 0 1 1 0 1x5
      - series: 'rabbitmq_unreachable_cluster_peers_count{job="mq", instance="b"}'
        values: 0 1 1 0 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretPeerUnreachable", rabbitmq_cluster="shop"}', value: 1}

  - name: A lagging follower, but not one that is close or down
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_cluster_node_lag_entries{job="mq", instance="a", node="b"}'
        values: 5000x10
      - series: 'leveret_cluster_node_running{job="mq", instance="a", node="b"}'
        values: 1x10
      - series: 'leveret_cluster_node_lag_entries{job="mq", instance="a", node="c"}'
        values: 900x10
      - series: 'leveret_cluster_node_running{job="mq", instance="a", node="c"}'
        values: 1x10
      - series: 'leveret_cluster_node_lag_entries{job="mq", instance="a", node="d"}'
        values: 5000x10
      - series: 'leveret_cluster_node_running{job="mq", instance="a", node="d"}'
        values: 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LeveretFollowerLagging", rabbitmq_cluster="shop", node="b"}', value: 1}

  - name: Frequent elections, but not a rolling restart or a new node
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_cluster_term{job="mq", instance="a"}'
        values: 50+1x8
      - series: 'leveret_cluster_term{job="mq", instance="b"}'
        values: 0 51+1x7
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretFrequentElections", rabbitmq_cluster="shop"}', value: 1}
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: A failing disk, even if it is brief
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_cluster_disk_failing{job="mq", instance="a"}'
        values: 0 0 1 0x5
      - series: 'leveret_cluster_disk_failing{job="mq", instance="b"}'
        values: 0x8
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretDiskFailing", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples: []

  - name: A memory alarm, even if it is brief
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_alarms_memory_used_watermark{job="mq", instance="a"}'
        values: 0 0 1 0x5
      - series: 'rabbitmq_alarms_memory_used_watermark{job="mq", instance="b"}'
        values: 0x8
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretMemoryAlarm", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples: []

  - name: A disk alarm, even if it is brief
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_alarms_free_disk_space_watermark{job="mq", instance="a"}'
        values: 0 0 1 0x5
      - series: 'rabbitmq_alarms_free_disk_space_watermark{job="mq", instance="b"}'
        values: 0x8
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretDiskAlarm", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples: []

  - name: A descriptor alarm, even if it is brief
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_alarms_file_descriptor_limit{job="mq", instance="a"}'
        values: 0 0 1 0x5
      - series: 'rabbitmq_alarms_file_descriptor_limit{job="mq", instance="b"}'
        values: 0x8
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretDescriptorAlarm", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples: []

  - name: Descriptors running out
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_process_open_fds{job="mq", instance="a"}'
        values: 720x15
      - series: 'rabbitmq_process_open_fds{job="mq", instance="b"}'
        values: 680x15
      - series: 'rabbitmq_process_max_fds{job="mq", instance="a"}'
        values: 1000x15
      - series: 'rabbitmq_process_max_fds{job="mq", instance="b"}'
        values: 1000x15
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="LeveretDescriptorsRunningOut", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}

  - name: A disk that fills within a day, but not within a week
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_disk_space_available_bytes{job="mq", instance="a"}'
        values: 10000-10x130
      - series: 'rabbitmq_disk_space_available_bytes{job="mq", instance="b"}'
        values: 10000-1x130
      - series: 'rabbitmq_disk_space_available_limit_bytes{job="mq", instance="a"}'
        values: 50x130
      - series: 'rabbitmq_disk_space_available_limit_bytes{job="mq", instance="b"}'
        values: 50x130
    promql_expr_test:
      - expr: *firing
        eval_time: 110m
        exp_samples: []
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="LeveretDiskRunningOut", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}

  - name: Damaged records, until a restart
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_damaged_records_total{job="mq", instance="a"}'
        values: 0 1x30 0
      - series: 'leveret_damaged_records_total{job="mq", instance="b"}'
        values: 0x35
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LeveretDamagedRecords", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}
      - expr: *firing
        eval_time: 32m
        exp_samples: []

  - name: Slow commits, but not a rare one
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="a", le="0.25"}'
        values: 0+950x15
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="a", le="1"}'
        values: 0+1000x15
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="a", le="+Inf"}'
        values: 0+1000x15
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="b", le="0.25"}'
        values: 0+995x15
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="b", le="1"}'
        values: 0+1000x15
      - series: 'leveret_commit_duration_seconds_bucket{job="mq", instance="b", le="+Inf"}'
        values: 0+1000x15
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="LeveretSlowCommits", rabbitmq_cluster="shop", rabbitmq_node="a"}', value: 1}

  - name: Unroutable messages, dropped and then returned, but not the reset of a failover
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_global_messages_unroutable_dropped_total{job="mq", instance="a"}'
        values: 7 7 0 1x20
      - series: 'rabbitmq_global_messages_unroutable_returned_total{job="mq", instance="a"}'
        values: 0x12 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretUnroutableMessages", rabbitmq_cluster="shop"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="LeveretUnroutableMessages", rabbitmq_cluster="shop"}', value: 1}

  - name: Dropped messages, but not those that are purged or dead-lettered
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_messages_dropped_total{job="mq", instance="a", reason="purged"}'
        values: 0+5x10
      - series: 'leveret_messages_dropped_total{job="mq", instance="a", reason="dead_letter_cycle"}'
        values: 0x3 1x5
      - series: 'rabbitmq_global_messages_dead_lettered_maxlen_total{job="mq", instance="a", dead_letter_strategy="at_most_once"}'
        values: 0+5x10
      - series: 'rabbitmq_global_messages_dead_lettered_maxlen_total{job="mq", instance="a", dead_letter_strategy="disabled"}'
        values: 0x3 1x5
      - series: 'rabbitmq_global_messages_dead_lettered_delivery_limit_total{job="mq", instance="a", dead_letter_strategy="disabled"}'
        values: 0x3 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="LeveretMessagesDropped", rabbitmq_cluster="shop", reason="dead_letter_cycle"}', value: 1}
          - {labels: '{alertname="LeveretMessagesDropped", rabbitmq_cluster="shop", reason="maxlen"}', value: 1}
          - {labels: '{alertname="LeveretMessagesDropped", rabbitmq_cluster="shop", reason="delivery_limit"}', value: 1}

  - name: Failed logins, but not a few
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_auth_attempts_failed_total{job="mq", instance="a", protocol="amqp091"}'
        values: 0+10x15
      - series: 'rabbitmq_auth_attempts_failed_total{job="mq", instance="a", protocol="http"}'
        values: 0+1x15
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="LeveretFailedLogins", rabbitmq_cluster="shop", protocol="amqp091"}', value: 1}

  - name: A queue without consumers, through a failover, but not an empty one
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_detailed_queue_messages_ready{job="queues", instance="a", vhost="/", queue="left"}'
        values: 5x7 stale
      - series: 'rabbitmq_detailed_queue_consumers{job="queues", instance="a", vhost="/", queue="left"}'
        values: 0x7 stale
      - series: 'rabbitmq_detailed_queue_messages_ready{job="queues", instance="b", vhost="/", queue="left"}'
        values: _x8 5x10
      - series: 'rabbitmq_detailed_queue_consumers{job="queues", instance="b", vhost="/", queue="left"}'
        values: _x8 0x10
      - series: 'rabbitmq_detailed_queue_messages_ready{job="queues", instance="a", vhost="/", queue="empty"}'
        values: 0x20
      - series: 'rabbitmq_detailed_queue_consumers{job="queues", instance="a", vhost="/", queue="empty"}'
        values: 0x20
      - series: 'rabbitmq_detailed_queue_messages_ready{job="queues", instance="a", vhost="/", queue="read"}'
        values: 5x20
      - series: 'rabbitmq_detailed_queue_consumers{job="queues", instance="a", vhost="/", queue="read"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LeveretQueueWithoutConsumers", rabbitmq_cluster="shop", queue="left"}', value: 1}

  - name: A growing queue, but not a long or a draining one
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'rabbitmq_detailed_queue_messages{job="queues", instance="a", vhost="/", queue="growing"}'
        values: 2000+100x40
      - series: 'rabbitmq_detailed_queue_messages{job="queues", instance="a", vhost="/", queue="long"}'
        values: 90000x40
      - series: 'rabbitmq_detailed_queue_messages{job="queues", instance="a", vhost="/", queue="draining"}'
        values: 90000-100x40
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="LeveretQueueGrowing", rabbitmq_cluster="shop", queue="growing"}', value: 1}

  - name: A late queue, but not one that catches up
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_queue_oldest_message_age_seconds{job="queues", instance="a", vhost="/", queue="late"}'
        values: 0+60x30
      - series: 'leveret_queue_oldest_message_age_seconds{job="queues", instance="a", vhost="/", queue="recovers"}'
        values: 0+60x18 5x11
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="LeveretQueueLate", rabbitmq_cluster="shop", queue="late"}', value: 1}

  - name: A link that stays down, but not one that reconnects
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_links_down{job="leveret", instance="a"}'
        values: 0 1 1 1 0 0 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="LeveretLinkDown", rabbitmq_cluster="shop"}', value: 1}

  - name: A link that falls behind, but not while it drains a backlog
    interval: 1m
    input_series:
      - *a
      - *a-build
      - *b
      - *b-build
      - series: 'leveret_link_backlog_messages{job="leveret", instance="a"}'
        values: 90000-1000x19 70000+1000x30
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="LeveretLinkBehind", rabbitmq_cluster="shop"}', value: 1}
