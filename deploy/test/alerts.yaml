# promtool test rules deploy/test/alerts.yaml
rule_files: [../helm/electd/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each alert fires for the troubled election alone
    interval: 1m
    input_series:
      - {series: 'electd_has_leader{electd_election="bad", pod="a"}', values: 1 0x70}
      - {series: 'electd_has_leader{electd_election="good", pod="a"}', values: 0x70}
      - {series: 'electd_has_leader{electd_election="good", pod="b"}', values: 1x70}
      - {series: 'electd_is_leader{electd_election="bad", pod="a"}', values: 1x70}
      - {series: 'electd_is_leader{electd_election="bad", pod="b"}', values: 1x70}
      # A handover between two scrapes.
      - {series: 'electd_is_leader{electd_election="good", pod="a"}', values: 1x5 0x64}
      - {series: 'electd_is_leader{electd_election="good", pod="b"}', values: 0x4 1x65}
      - {series: 'electd_leader_changes_total{electd_election="bad"}', values: 0+1x70}
      - {series: 'electd_leader_changes_total{electd_election="good"}', values: 1x10 4x59}
      - {series: 'electd_voters{electd_election="bad"}', values: 3x70}
      - {series: 'electd_majority{electd_election="bad"}', values: 2x70}
      - {series: 'electd_linked_voters{electd_election="bad"}', values: 2x70}
      - {series: 'electd_voters{electd_election="good"}', values: 3x70}
      - {series: 'electd_majority{electd_election="good"}', values: 2x70}
      - {series: 'electd_linked_voters{electd_election="good"}', values: 3x70}
      - {series: 'electd_voters{electd_election="alone"}', values: 1x70}
      - {series: 'electd_majority{electd_election="alone"}', values: 1x70}
      - {series: 'electd_linked_voters{electd_election="alone"}', values: 1x70}
      - {series: 'electd_certificate_expiry_timestamp_seconds{electd_election="bad"}', values: 86400x70}
      - {series: 'electd_certificate_expiry_timestamp_seconds{electd_election="good"}', values: 9000000x70}
      - {series: 'electd_epoch_ahead_seconds{electd_election="bad"}', values: 86400x70}
      - {series: 'electd_epoch_ahead_seconds{electd_election="good"}', values: 1x70}
      - {series: 'electd_shards_unowned{electd_election="bad"}', values: 0x10 2x59}
      - {series: 'electd_shards{electd_election="deserted"}', values: 8x10 0x59}
      - {series: 'electd_shards{electd_election="alone"}', values: 0x70}
      # A rollout.
      - {series: 'electd_shards_unowned{electd_election="good"}', values: 0x64 9 0x4}
      # No TLS.
      - {series: 'electd_certificate_expiry_timestamp_seconds{electd_election="alone"}', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname, electd_election) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ElectdNoLeader", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdTwoLeaders", electd_election="bad"}', value: 1}
      - expr: count by (alertname, electd_election) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="ElectdNoLeader", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdTwoLeaders", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdEpochAhead", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdShardUnowned", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdShardUnowned", electd_election="deserted"}', value: 1}
          - {labels: '{alertname="ElectdFlapping", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdNoSpareVoter", electd_election="bad"}', value: 1}
          - {labels: '{alertname="ElectdCertificateExpiring", electd_election="bad"}', value: 1}
  - name: a change of voters that is stuck
    interval: 1m
    input_series:
      - series: electd_voter_change_pending{namespace="n", electd_election="e", pod="a"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 20m, alertname: ElectdVoterChangeStuck}
      - eval_time: 35m
        alertname: ElectdVoterChangeStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, electd_election: e}
            exp_annotations:
              summary: The voters have been between two lists for 30 minutes. `electd status` says what they wait for.
  - name: every pod is down, or gone
    interval: 1m
    input_series:
      - {series: 'up{electd_election="down", pod="a"}', values: 0x20}
      - {series: 'electd_voters{electd_election="gone", pod="a"}', values: 3x5 stale}
      - {series: 'up{electd_election="good", pod="a"}', values: 0x20}
      - {series: 'up{electd_election="good", pod="b"}', values: 1x20}
      - {series: 'electd_voters{electd_election="good", pod="a"}', values: 3x5 stale}
      - {series: 'electd_voters{electd_election="good", pod="b"}', values: 3x20}
      - {series: 'up{job="another"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, electd_election) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ElectdDown", electd_election="down"}', value: 1}
          - {labels: '{alertname="ElectdDown", electd_election="gone"}', value: 1}
