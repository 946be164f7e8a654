# These need the label electd_election, which the chart's PodMonitor takes from the pod.
groups:
  - name: electd
    rules:
      - alert: ElectdNoLeader
        expr: max by (namespace, electd_election) (electd_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node knows a leader. `electd status` says why.
      # Every other alert needs a node that answers. Pods that are gone leave no target either, so the
      # second part remembers them for an hour, also after an uninstall.
      - alert: ElectdDown
        expr: >-
          max by (namespace, electd_election) (up{electd_election!=""}) == 0
          or max by (namespace, electd_election) (max_over_time(electd_voters[1h]))
          unless max by (namespace, electd_election) (electd_voters)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every node of this election is down.
      # Pods are scraped at different moments, so a handover can look like this for one scrape.
      - alert: ElectdTwoLeaders
        expr: sum by (namespace, electd_election) (electd_is_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Two nodes lead. Look for two voter lists under one name.
      - alert: ElectdFlapping
        expr: max by (namespace, electd_election) (increase(electd_leader_changes_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: The leader changed more than ten times in 15 minutes.
      - alert: ElectdNoSpareVoter
        expr: >-
          max by (namespace, electd_election) (electd_linked_voters - electd_majority) == 0
          and max by (namespace, electd_election) (electd_voters) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Losing one more voter would end the leadership.
      - alert: ElectdCertificateExpiring
        expr: >-
          min by (namespace, electd_election) (electd_certificate_expiry_timestamp_seconds > 0)
          - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate expires within 14 days, after which no new link comes up.
      - alert: ElectdEpochAhead
        expr: max by (namespace, electd_election) (electd_epoch_ahead_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Epochs are ahead of a wall clock. Correct the clock, or set epoch_floor before deleting state files.
      - alert: ElectdShardUnowned
        # Only members count shards, so the second part is for a group that has lost them all.
        expr: >-
          max by (namespace, electd_election) (electd_shards_unowned) > 0
          or max by (namespace, electd_election) (electd_shards) == 0
          and max by (namespace, electd_election) (max_over_time(electd_shards[6h])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A shard has had no holder for a minute. `electd list` shows which.
      - alert: ElectdVoterChangeStuck
        expr: max by (namespace, electd_election) (electd_voter_change_pending) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The voters have been between two lists for 30 minutes. `electd status` says what they wait for.
