//! The stated limits, in full. `BINARY_UNDER_TEST` must name an optimised build.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use electd::client::Guard;
use electd::protocol::{
    Denial, GROUP_SHARDS, NODE_NAMES, Notice, Request, SERVICE_NAMES, VOTER_NAMES,
};
use rustix::process::Signal;
use tokio::task::JoinSet;
use tonic::Code;

use super::{
    assert_held, bidding,
    intruder::{Intruder, bid},
    services::secured,
    shared, start, win,
};
use crate::harness::{
    Cluster, Process, assert_contains, code, electd, eventually, network::Network, soon,
    throughout, until,
};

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
        cluster[id].serves().await;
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
    // A majority is enough to win, so one voter may still be behind.
    for id in 1..=3 {
        until("a full voter", async || {
            cluster[id].metric("electd_names_voted_on").await >= VOTER_NAMES as f64
        })
        .await;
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

#[tokio::test]
#[ignore = "needs an optimised build"]
async fn a_group_has_the_most_shards_or_a_thousand_members() {
    crate::harness::allow_many_files();
    for (members, count, lease) in [(3, GROUP_SHARDS, "3s"), (1_000, 1_024, "20s")] {
        let mut cluster = shared(&vec!["orders"; members]);
        // The members share the machine, so their links are given a slow pace.
        cluster.set("lease", lease).set("candidate", "never");
        let (cluster, held) = (start(cluster).await, Arc::new(Mutex::new(vec![0_u32; members])));
        let mut tasks = JoinSet::new();
        for (place, node) in cluster.nodes[3..].iter().enumerate() {
            let (client, held) = (node.client(), held.clone());
            let work = move |_, guard: Arc<Guard>| {
                let held = held.clone();
                async move {
                    held.lock().unwrap()[place] += 1;
                    guard.stop_requested().await;
                    held.lock().unwrap()[place] -= 1;
                }
            };
            tasks.spawn(async move {
                client.shards("orders", count, std::future::pending(), work).await
            });
        }
        let share = count / members as u32;
        let misplaced = || {
            let held = held.lock().unwrap();
            let off_share =
                held.iter().map(|held| held.abs_diff(*held.clamp(&share, &(share + 1))));
            off_share.sum::<u32>() + count.abs_diff(held.iter().sum())
        };
        // A thousand processes take turns on the cores, so each patience only has to see progress.
        let (started, mut fewest) = (Instant::now(), u32::MAX);
        while fewest > 0 {
            let fewer = async || Some(misplaced()).filter(|now| *now < fewest);
            fewest = eventually("more even shares", fewer).await;
        }
        println!("{count} shards on {members} members were even after {:.1?}", started.elapsed());
    }
}

#[tokio::test]
#[ignore = "needs an optimised build"]
async fn a_service_that_restarts_with_its_old_promises_still_counted_gets_every_name_back() {
    let mut cluster = start(secured(&["orders"]).await).await;
    let mut campaigns = bidding(&cluster[4], "orders/", 100_000);
    let _old = win(&mut campaigns, 100_000).await;
    cluster[4].start();
    assert_held(&win(&mut campaigns, 100_000).await);
}

#[tokio::test]
#[ignore = "needs an optimised build"]
async fn an_intruder_s_changes_and_waiting_claims_cost_a_watcher_and_an_idle_voter_nothing() {
    let cluster = start(secured(&["orders"]).await).await;
    let watch = Process::start(
        electd(["list", "--watch"]).env("ELECTD_ENDPOINT", &cluster[2].flags["grpc"]),
    );
    watch.logs("up to date").await;
    let (mut intruder, epoch) = Intruder::join(&cluster, 1, 99).await;
    let claim = |name: &str, epoch| Request::Claim { name: name.into(), epoch, established: true };
    let flap = [
        claim("orders/f", epoch),
        Request::Release { name: "orders/f".into(), epoch, successor: None, ending: None },
    ];
    // It takes nothing of what it is told meanwhile.
    cluster[2].process().signal(Signal::STOP);
    for _ in 0..20 {
        intruder.answers(flap.iter().cycle().take(10_000).cloned().collect()).await;
    }
    cluster[2].process().signal(Signal::CONT);
    assert!(cluster[1].process().peak_kibibytes() < 16 * 1024);

    intruder
        .answers((0..40_000).map(|index| claim(&format!("orders/{index}"), epoch * 2)).collect())
        .await;
    let ticks = || {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", cluster[1].process().id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks();
    throughout(Duration::from_secs(2), async || drop(intruder.answers(Vec::new()).await)).await;
    assert!(ticks() - before < 30, "the voter is busy");
}
