//! The stated limits, in full. `BINARY_UNDER_TEST` must name an optimised build.

use std::time::Duration;

use electd::protocol::{Denial, NODE_NAMES, Notice, SERVICE_NAMES, VOTER_NAMES};
use tonic::Code;

use super::{
    assert_held, bidding,
    intruder::{Intruder, bid},
    services::secured,
    shared, start, win,
};
use crate::harness::{Cluster, assert_contains, code, network::Network, soon, throughout, until};

async fn assert_services_stay(cluster: &Cluster, leaders: [(i64, i64); 2]) {
    for leader in leaders {
        cluster.assert_stays(leader, 1).await;
    }
}

#[tokio::test]
#[ignore = "needs root and an optimised build"]
async fn every_epoch_outlasts_a_burst_a_rolling_restart_a_reset_and_the_loss_of_a_voter() {
    let mut cluster = secured(&["orders", "billing", "jobs"]).await;
    let network = Network::around(&mut cluster, 3);
    cluster.nodes.iter_mut().for_each(|node| node.start());
    let services = [cluster[4].leader_above(0).await, cluster[5].leader_above(0).await];
    let mut small = bidding(&cluster[4], "orders/", 10);
    let mut guards = win(&mut small, 10).await;
    let mut large = bidding(&cluster[6], "jobs/", 100_000);
    guards.extend(win(&mut large, 100_000).await);
    assert_services_stay(&cluster, services).await;

    for id in 1..=3 {
        assert_eq!(cluster[id].terminate().await, 0);
        cluster[id].start();
        let mut health =
            tonic_health::pb::health_client::HealthClient::new(cluster[id].client().channel());
        let request = tonic_health::pb::HealthCheckRequest::default();
        until("readiness", async || {
            health.check(request.clone()).await.is_ok_and(|answer| answer.get_ref().status == 1)
        })
        .await;
        assert_held(&guards);
    }
    for _ in 0..3 {
        let killed: String =
            (1..=3).map(|id| network.inside(id, "ss -HKtn state established")).collect();
        assert!(killed.lines().count() >= 9, "the kernel reset only:\n{killed}");
        assert_services_stay(&cluster, services).await;
        assert_held(&guards);
    }
    cluster[2].kill();
    assert_services_stay(&cluster, services).await;
    assert_held(&guards);
}

#[tokio::test]
#[ignore = "needs an optimised build"]
async fn a_full_node_and_a_full_voter_refuse_one_bid_and_lose_nothing() {
    let mut cluster = shared(&["idle"; 9]);
    // Twelve nodes and a million guards share the machine.
    cluster.set("lease", "5s").set("candidate", "never");
    let cluster = start(cluster).await;
    let (mut holders, mut guards) = (Vec::new(), Vec::new());
    for id in 4..12 {
        let count = NODE_NAMES.min(VOTER_NAMES - 1 - guards.len());
        let mut campaigns = bidding(&cluster[id], &format!("{id}/"), count);
        guards.extend(win(&mut campaigns, count).await);
        holders.push(campaigns);
    }
    for (id, limit) in [(4, "bids on one node"), (12, "a voter's limit")] {
        let refusal = soon(bidding(&cluster[id], "more", 1).won()).await;
        assert_contains(&refusal.as_ref().unwrap_err().to_string(), &["more0", limit]);
        assert_eq!(code(refusal), Code::ResourceExhausted);
    }
    assert_eq!(cluster[1].metric("electd_names_voted_on").await, VOTER_NAMES as f64);
    cluster[1].state().await;
    throughout(Duration::from_secs(6), async || assert_held(&guards[..10])).await;
    assert_held(&guards);
}

#[tokio::test]
#[ignore = "needs an optimised build"]
async fn an_intruder_cannot_exhaust_a_voter() {
    let cluster = start(secured(&["orders", "billing"]).await).await;
    let billing = cluster[5].leader_above(0).await;
    let flood = async |voter| {
        let (mut intruder, mut denied) = (Intruder::join(&cluster, voter, 99).await.0, 0);
        for round in 0..SERVICE_NAMES / 1_000 {
            let bids = (0..4_000).map(|index| bid(&format!("orders/{round}/{index}"))).collect();
            let answers = intruder.answers(bids).await;
            denied += answers
                .iter()
                .filter(|notice| matches!(notice, Notice::Denied(_, Denial::Full)))
                .count();
        }
        assert!(denied > SERVICE_NAMES * 2);
        assert!(
            cluster[voter].metric("electd_names_voted_on").await <= SERVICE_NAMES as f64 + 20.0
        );
        assert!(cluster[voter].process().peak_kibibytes() < 100 * 1024);
    };
    let mut campaigns = bidding(&cluster[5], "billing/", 10);
    let guards = win(&mut campaigns, 10).await;
    tokio::join!(flood(1), flood(2), flood(3));
    campaigns.bid("billing/new").unwrap();
    win(&mut campaigns, 1).await;
    assert_held(&guards);
    cluster.assert_stays(billing, 1).await;
}
