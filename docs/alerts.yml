# Example alerts for Prometheus. monitoring.md lists the metrics. The alerts expect a job named chiplog.
groups:
  - name: chiplog
    rules:
      - alert: ChiplogNotServing
        expr: up{job="chiplog"} == 0 or chiplog_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down, starting, or cut off from its cluster."

      - alert: ChiplogPartitionsRefuseWrites
        expr: >
          chiplog_troubled_partitions{fault="failed"} > 0
          or chiplog_troubled_partitions{fault="offline"} > 0
          or chiplog_troubled_partitions{fault="below_min_in_sync"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions are {{ $labels.fault }}. The console's overview names them."

      - alert: ChiplogDamage
        expr: increase(chiplog_scrub_faults_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The scrub found a fault on {{ $labels.instance }}. That node's log names the file."

      - alert: ChiplogDiskFull
        expr: chiplog_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes until its disk has free space."

      - alert: ChiplogDiskFilling
        expr: >
          predict_linear(chiplog_log_dir_free_bytes[6h], 24 * 3600) < 0
          and chiplog_log_dir_free_bytes / chiplog_log_dir_disk_bytes < 0.4
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate a disk of {{ $labels.instance }} will be full within a day."

      - alert: ChiplogDiskOffline
        expr: chiplog_alarm{alarm="disk_offline"} == 1
        labels: { severity: critical }
        annotations:
          summary: "A data directory of {{ $labels.instance }} is offline. That node's log says why."

      - alert: ChiplogOAuthKeysStale
        expr: chiplog_alarm{alarm="oauth_keys_stale"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the identity provider's keys. That node's log says why."

      - alert: ChiplogRackIsCritical
        expr: max by (job, rack) (chiplog_rack_critical_partitions) > 0 or max by (job, rack) (chiplog_rack_critical_for_controller) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The loss of rack {{ $labels.rack }} would stop writes. `chiplog cluster status` says which."

      - alert: ChiplogClockJumped
        expr: chiplog_alarm{alarm="clock_jumped"} == 1
        labels: { severity: warning }
        annotations:
          summary: >
            The clock of {{ $labels.instance }} has jumped forward, or the broker was stopped for more than seven days.
            The broker measures age by the old time. If the clock is wrong, set it back.
            If it is right, run `chiplog cluster resume-deletion`.

      - alert: ChiplogRestored
        expr: chiplog_alarm{alarm="restored"} == 1
        labels: { severity: warning }
        annotations:
          summary: >
            {{ $labels.instance }} was restored from a backup or from the bucket, and deletes nothing because of its age
            until you run `chiplog cluster resume-deletion`.

      - alert: ChiplogClocksDiffer
        expr: chiplog_alarm{alarm="clocks_differ"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} differs from the clock of the majority of the nodes."

      - alert: ChiplogSettingsDiffer
        expr: chiplog_alarm{alarm="settings_differ"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Some settings of {{ $labels.instance }} have no effect, because the cluster has other defaults. That node's log names them."

      - alert: ChiplogStaleLeader
        expr: chiplog_alarm{alarm="stale_leader"} == 1
        labels: { severity: critical }
        annotations:
          summary: "A partition is stopped, because its leader did not have all committed records."

      - alert: ChiplogRecordsSetAside
        expr: chiplog_alarm{alarm="records_set_aside"} == 1
        labels: { severity: critical }
        annotations:
          summary: "A partition has lost records that may have been acknowledged. The log of {{ $labels.instance }} names the files that keep them."

      - alert: ChiplogBucketFailing
        expr: chiplog_alarm{alarm="bucket_failing"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its bucket, so its disk will fill. Its log says why."

      - alert: ChiplogRestorePointsLate
        expr: chiplog_alarm{alarm="restore_points_late"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >
            No restore points are being made, so the latest writes are only on the disks.
            The log of the running node with the lowest id says why.

      - alert: ChiplogRestorePointsPartial
        expr: chiplog_alarm{alarm="restore_points_partial"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Restore points lack the latest records of a partition that is offline or cannot be copied."

      # A quiet partition always has some lag, so this looks for lag that outgrows the uploads.
      - alert: ChiplogUploadsFallBehind
        expr: >-
          deriv(chiplog_bucket_upload_lag_records[30m]) > 0
          and on (instance) chiplog_disk_free_bytes < 0.15 * chiplog_disk_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is filling with records that are not uploaded yet."

      - alert: ChiplogUnderReplicated
        expr: chiplog_troubled_partitions{fault="under_replicated"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions have a replica that is not in the ISR."

      - alert: ChiplogCleanerFailing
        expr: chiplog_troubled_partitions{fault="cleaner_failing"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Retention or compaction keeps failing on {{ $labels.instance }}."

      - alert: ChiplogLongTransaction
        expr: chiplog_troubled_partitions{fault="long_transaction"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "An open transaction holds back read_committed consumers on {{ $labels.instance }}."

      - alert: ChiplogMirrorStopped
        expr: chiplog_alarm{alarm="mirror_stopped"} == 1
        labels: { severity: critical }
        annotations:
          summary: "A mirrored partition has stopped. `chiplog mirror status` says why."

      - alert: ChiplogMirrorBehind
        expr: chiplog_mirror_lag_seconds > 60 or chiplog_mirror_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The mirror {{ $labels.mirror }} is behind its source, or failing. `chiplog mirror status` has the details."

      - alert: ChiplogDeadLettersFailing
        expr: chiplog_alarm{alarm="dead_letters_failing"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A share group is held up, because its dead letters cannot be written. The console says why."

      - alert: ChiplogSlowSyncs
        expr: histogram_quantile(0.99, rate(chiplog_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Producers on {{ $labels.instance }} wait a long time for disk syncs."

      - alert: ChiplogGroupFallingBehind
        expr: chiplog_group_lag_records > 10000 and deriv(chiplog_group_lag_records[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}, and the lag is growing."

      - alert: ChiplogGroupNotCommitting
        expr: deriv(chiplog_group_uncommitted_records[15m]) > 0 and chiplog_group_uncommitted_records > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has no committed offset in some partitions of {{ $labels.topic }} that are receiving records."
