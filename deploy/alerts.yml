# Alerting rules for Prometheus, for the scrape jobs sprocket (brokers) and sprocket-namesrv (name servers).
# The thresholds are a starting point.

groups:
  - name: sprocket
    rules:
      - alert: BrokerNotServing
        expr: up{job="sprocket"} == 0 or sprocket_ready{node_type="broker"} == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} is down or not ready; its /readyz says why" }

      - alert: BrokerUnregistered
        expr: sprocket_registered == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot register with {{ $labels.name_server }}" }

      - alert: SendsRefused
        expr: sprocket_store_writable == 0 or sprocket_master_blocked == 1
        for: 30s
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} takes no sends; its console says why" }

      - alert: ReplicaLost
        expr: >
          sprocket_replica_in_sync == 0
          or sprocket_replica_links == 0 and on (instance) sprocket_role{role="slave"}
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A slave of {{ $labels.node_id }} is far behind, or cut off from its master" }

      - alert: DiskFilling
        expr: rocketmq_storage_size_bytes / sprocket_storage_capacity_bytes > 0.85
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The disk of {{ $labels.instance }} is {{ $value | humanizePercentage }} full" }

      - alert: DiskSlow
        expr: histogram_quantile(0.99, rate(sprocket_sync_latency_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}" }

      - alert: StoreDamaged
        expr: sprocket_damaged_records > 0 or sprocket_damaged_files > 0 or increase(sprocket_lost_stretches_total[1h]) > 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "The store of {{ $labels.instance }} is damaged; `sprocket doctor` has the remedy" }

      - alert: DamageMended
        expr: increase(sprocket_scrub_mended_total[1d]) > 0 or increase(sprocket_repaired_records_total[1d]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has mended damage to its store; check its disk" }

      - alert: GroupBehind
        expr: rocketmq_consumer_lag_latency_milliseconds{is_system="false"} > 600000
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.consumer_group }} is over ten minutes behind in {{ $labels.topic }}" }

      # A counter appears with its first event, which a rate alone would miss.
      - alert: MessagesExpiredUnconsumed
        expr: >
          increase(sprocket_expired_unconsumed_messages_total[15m]) > 0
          or sprocket_expired_unconsumed_messages_total unless sprocket_expired_unconsumed_messages_total offset 15m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.consumer_group }} has lost messages of {{ $labels.topic }}" }

      - alert: DeadLetters
        expr: sprocket_dead_letters > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.consumer_group }} has {{ $value }} dead letters" }

      # Members differ for a while during a rolling upgrade.
      - alert: MembersAtOdds
        expr: sprocket_consumer_id_conflict or sprocket_consumer_subscription_conflict
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Members of {{ $labels.consumer_group }} miss messages; see its page in the console" }

  - name: sprocket-namesrv
    rules:
      - alert: NameServerNotServing
        expr: up{job="sprocket-namesrv"} == 0 or sprocket_ready{node_type="namesrv"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is down or not ready; its /readyz says why" }

      # A name server forgets a replica set that is wholly down. The controller does not.
      - alert: NoMaster
        expr: >
          max by (namespace, release, replica_set) (sprocket_controller_has_master) == 0
          or max by (namespace, release, replica_set) (sprocket_namesrv_has_master) == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.replica_set }} has no master, and takes no sends" }

      - alert: ReplicaOutOfSync
        expr: max by (namespace, release, replica_set) (sprocket_controller_replicas - sprocket_controller_replicas_in_sync) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} replicas of {{ $labels.replica_set }} could not take over" }

      - alert: ControllerWithoutLeader
        expr: sprocket_controller_has_leader == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} finds no leader of the controller; failover needs one" }

      - alert: ControllerMemberDown
        expr: min by (namespace, release, member) (sprocket_controller_member_up * sprocket_controller_member_voting) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Member {{ $labels.member }} of the controller is down, or has no vote yet" }

      # A rolling upgrade causes at most one election for each member.
      - alert: ControllerUnstable
        expr: max by (namespace, release) (changes(sprocket_controller_term[30m])) > 9
        labels: { severity: warning }
        annotations: { summary: "The controller has elected a leader {{ $value }} times in half an hour" }
