# Prometheus alerting rules for Leveret. Add this file to `rule_files`.
#
# Scrape /metrics on every node. The two alerts on queues also need /metrics/detailed, which any job may scrape.
# A `namespace` label is used if the targets have one. RabbitMQ nodes in the same Prometheus are left alone.
groups:
  - name: leveret
    rules:
      # One series for each Leveret node, which gives the alerts the names of the node and its cluster. A node that does
      # not answer keeps the names that it had. The last term restores them after Prometheus itself has been down.
      - record: leveret:node:info
        expr: |
          topk by (namespace, job, instance) (1,
            group by (namespace, job, instance, rabbitmq_cluster, rabbitmq_node) (
              (
                rabbitmq_identity_info{rabbitmq_endpoint!="detailed"}
                and on (namespace, job, instance) rabbitmq_build_info{leveret_version!=""}
              )
              or on (namespace, job, instance) (
                (leveret:node:info or on (namespace, job, instance) last_over_time(leveret:node:info[1d]))
                and on (namespace, job, instance) up == 0
              )
            )
          )

      - alert: LeveretNodeDown
        expr: |
          (up == 0)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} does not answer
          description: >-
            Prometheus cannot scrape {{ $labels.instance }}. Start the node, or read the end of its log for why it
            stopped. After `leveretctl stop_app`, run `leveretctl start_app`.

      - alert: LeveretNodesMissing
        expr: |
          group by (namespace, job) (last_over_time(leveret:node:info[1h]))
          unless
          group by (namespace, job) (leveret:node:info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Job {{ $labels.job }} has no Leveret nodes left
          description: >-
            Service discovery no longer lists any node. Check that the pods or hosts exist. If they were removed on
            purpose, this alert ends after an hour.

      - alert: LeveretNodeNotReady
        expr: |
          (leveret_ready == 0)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} cannot serve clients
          description: >-
            The node is running, but is drained, has no leader or has a failing disk. `GET /health/ready` on its HTTP
            port gives the reason.

      - alert: LeveretNoLeader
        expr: |
          max by (namespace, rabbitmq_cluster) (
            leveret_cluster_has_leader
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Cluster {{ $labels.rabbitmq_cluster }} has no leader
          description: >-
            No client is being served. Run `leveretctl cluster_status`, and bring back a majority of the nodes or the
            network between them. If they are lost for good, see "Recovery" in docs/cluster-operations.md.

      - alert: LeveretPeerUnreachable
        expr: |
          max by (namespace, rabbitmq_cluster) (
            rabbitmq_unreachable_cluster_peers_count
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Not all nodes of cluster {{ $labels.rabbitmq_cluster }} can reach each other
          description: >-
            Another failure may cost the majority. `leveretctl cluster_status` names the missing nodes. Start them or
            open the cluster port to them. Remove a node that is gone with `leveretctl forget_cluster_node`.

      - alert: LeveretFollowerLagging
        expr: |
          max by (namespace, rabbitmq_cluster, node) (
            (leveret_cluster_node_lag_entries and leveret_cluster_node_running == 1)
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.node }} is {{ $value | humanize }} journal entries behind the leader
          description: >-
            The node cannot take over until it catches up. Check its disk and its network link, and do not restart the
            other nodes meanwhile.

      # A rolling restart of five nodes stays below this.
      - alert: LeveretFrequentElections
        expr: |
          max by (namespace, rabbitmq_cluster) (
            changes(leveret_cluster_term[15m])
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 5
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ $labels.rabbitmq_cluster }} keeps holding elections
          description: >-
            Each change of leader closes every connection. Look for restarts, slow disks and late votes in the logs.
            Keep `cluster_election_timeout` above ten round trips and ten disk syncs.

      # This and the alarms look back two minutes, so that a state that comes and goes gives one alert.
      - alert: LeveretDiskFailing
        expr: |
          (max_over_time(leveret_cluster_disk_failing[2m]) == 1)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        labels:
          severity: critical
        annotations:
          summary: The disk of node {{ $labels.rabbitmq_node }} is failing
          description: >-
            Reads or writes fail or hang. The node's log has the error. Free some space or replace the disk; the node
            then catches up by itself.

      - alert: LeveretMemoryAlarm
        expr: |
          (max_over_time(rabbitmq_alarms_memory_used_watermark[2m]) == 1)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        labels:
          severity: critical
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} has a memory alarm
          description: >-
            Publishers are blocked. A backlog alone does not cause this, so look for a rise in connections, queues or
            deduplication keys. If the machine has memory to spare, raise the limit with `leveretctl
            set_vm_memory_high_watermark`.

      - alert: LeveretDiskAlarm
        expr: |
          (max_over_time(rabbitmq_alarms_free_disk_space_watermark[2m]) == 1)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        labels:
          severity: critical
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} has a disk alarm
          description: >-
            Free space is below `disk_free_limit`, or a write is failing. Publishers are blocked unless a majority of
            the nodes is running without an alarm. Free some space, enlarge the disk or drain the queues.

      - alert: LeveretDescriptorAlarm
        expr: |
          (max_over_time(rabbitmq_alarms_file_descriptor_limit[2m]) == 1)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        labels:
          severity: critical
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} is out of file descriptors
          description: >-
            New connections are refused. Find the client that holds too many with `leveretctl list_connections`, or
            raise the limit (`LimitNOFILE`, `ulimit -n`) and restart the node.

      - alert: LeveretDescriptorsRunningOut
        expr: |
          (rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.7)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} uses {{ $value | humanizePercentage }} of its file descriptors
          description: >-
            Near the limit, new connections are refused. Look for leaked connections with `leveretctl list_connections`,
            or raise the limit (`LimitNOFILE`, `ulimit -n`).

      # The offset keeps a node with less than an hour of history out of the forecast.
      - alert: LeveretDiskRunningOut
        expr: |
          (
            predict_linear(rabbitmq_disk_space_available_bytes[6h], 24 * 3600) < rabbitmq_disk_space_available_limit_bytes
            and rabbitmq_disk_space_available_bytes offset 1h
          )
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The disk of node {{ $labels.rabbitmq_node }} will reach its limit within a day
          description: >-
            At the present rate, free space will fall below `disk_free_limit`. Look for a growing queue or a stream
            without a size limit, or enlarge the disk.

      - alert: LeveretDamagedRecords
        expr: |
          (leveret_damaged_records_total > 0)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        labels:
          severity: critical
        annotations:
          summary: Node {{ $labels.rabbitmq_node }} has found damaged data
          description: >-
            Stored records failed their checksum, and messages may be lost. The node's log names them. Check the disk,
            then stop the node and run `leveret check`. This alert lasts until the node restarts.

      - alert: LeveretSlowCommits
        expr: |
          (histogram_quantile(0.99, rate(leveret_commit_duration_seconds_bucket[5m])) > 0.25)
          * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One commit in a hundred on node {{ $labels.rabbitmq_node }} takes over {{ $value | humanizeDuration }}
          description: >-
            Every confirm of a persistent message waits for a commit. Check the disks' latency and what else uses them,
            and in a cluster the network between the nodes.

      - alert: LeveretUnroutableMessages
        expr: |
          sum by (namespace, rabbitmq_cluster) (
            increase(rabbitmq_global_messages_unroutable_dropped_total[5m])
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 0
          or
          sum by (namespace, rabbitmq_cluster) (
            increase(rabbitmq_global_messages_unroutable_returned_total[5m])
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: Messages published to cluster {{ $labels.rabbitmq_cluster }} reach no queue
          description: >-
            They are dropped, or returned if they are mandatory. Check the publisher's routing key with `leveretctl
            explain_route`, and add the missing binding or an alternate exchange.

      # Drops that a client or an operator asks for are left out: purges, deletions, expiry, rejections and duplicates.
      - alert: LeveretMessagesDropped
        expr: |
          sum by (namespace, rabbitmq_cluster, reason) (
            (
              increase(leveret_messages_dropped_total{reason=~"refused|dead_letter_.+|held_unroutable"}[5m])
              or label_replace(
                increase(rabbitmq_global_messages_dead_lettered_maxlen_total{dead_letter_strategy="disabled"}[5m]),
                "reason", "maxlen", "", ""
              )
              or label_replace(
                increase(rabbitmq_global_messages_dead_lettered_delivery_limit_total{dead_letter_strategy="disabled"}[5m]),
                "reason", "delivery_limit", "", ""
              )
            )
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ $labels.rabbitmq_cluster }} is dropping messages ({{ $labels.reason }})
          description: >-
            A queue is full, a message has failed too often, or a dead letter or a held message has nowhere to go. Add
            consumers, raise the limit, or fix the dead-letter exchange and its bindings. "Dropped messages" in
            docs/monitoring.md explains each reason.

      - alert: LeveretFailedLogins
        expr: |
          sum by (namespace, rabbitmq_cluster, protocol) (
            increase(rabbitmq_auth_attempts_failed_total[5m])
            * on (namespace, job, instance) group_left (rabbitmq_cluster, rabbitmq_node) leveret:node:info
          ) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ $labels.rabbitmq_cluster }} keeps refusing logins ({{ $labels.protocol }})
          description: >-
            A client has a wrong password, or someone is guessing. Search the logs for `login refused`, which gives the
            user and the address.

      # Streams and queues that park messages look like this by design. Leave them out with a matcher on `queue`.
      - alert: LeveretQueueWithoutConsumers
        expr: |
          max by (namespace, rabbitmq_cluster, vhost, queue) (
            (rabbitmq_detailed_queue_messages_ready > 0 and rabbitmq_detailed_queue_consumers == 0)
            * on (namespace, instance) group_left (rabbitmq_cluster)
              max by (namespace, instance, rabbitmq_cluster) (leveret:node:info)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} in virtual host {{ $labels.vhost }} has messages and no consumer
          description: >-
            Start the application that reads the queue, or delete the queue if it is no longer used.

      - alert: LeveretQueueGrowing
        expr: |
          max by (namespace, rabbitmq_cluster, vhost, queue) (
            (rabbitmq_detailed_queue_messages > 1000 and deriv(rabbitmq_detailed_queue_messages[10m]) > 1)
            * on (namespace, instance) group_left (rabbitmq_cluster)
              max by (namespace, instance, rabbitmq_cluster) (leveret:node:info)
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} in virtual host {{ $labels.vhost }} keeps growing
          description: >-
            The queue holds {{ $value | humanize }} messages, and its consumers are not keeping up. Add consumers, raise
            their prefetch count, or slow the publishers down.

      - alert: LeveretQueueLate
        expr: |
          max by (namespace, rabbitmq_cluster, vhost, queue) (
            (leveret_queue_oldest_message_age_seconds > 900)
            * on (namespace, instance) group_left (rabbitmq_cluster)
              max by (namespace, instance, rabbitmq_cluster) (leveret:node:info)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} in virtual host {{ $labels.vhost }} is late
          description: >-
            Its oldest ready message has waited {{ $value | humanizeDuration }}. See on the queue's page whether it is
            paused, at its rate, or held up by a consumer. Leave queues that delay messages on purpose out of this rule.

      - alert: LeveretLinkDown
        expr: |
          max by (namespace, rabbitmq_cluster) (
            (leveret_links_down > 0)
            * on (namespace, instance) group_left (rabbitmq_cluster)
              max by (namespace, instance, rabbitmq_cluster) (leveret:node:info)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A shovel, a federation link or a migration is not connected
          description: >-
            Its messages wait at the source. The console's pages under Links give the cause, and so do
            `leveretctl shovel_status`, `federation_status` and `migrate status`.

      - alert: LeveretLinkBehind
        expr: |
          max by (namespace, rabbitmq_cluster) (
            (leveret_link_backlog_messages > 10000 and deriv(leveret_link_backlog_messages[10m]) >= 0)
            * on (namespace, instance) group_left (rabbitmq_cluster)
              max by (namespace, instance, rabbitmq_cluster) (leveret:node:info)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A shovel or a federation link is not keeping up
          description: >-
            {{ $value | humanize }} messages wait to be moved. See in the console whether the destination is blocked or
            full. Over a long distance, raise the link's prefetch count.
