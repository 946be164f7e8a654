//! A rolling upgrade from the released commit, which `tests/build-released` builds.

use std::{fs, path::Path, process::Command};

use rustix::process::Signal;

use crate::harness::{Cluster, Process, Referee, binary, eventually, until};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/released/debug/electd");

async fn hand_over(cluster: &Cluster, via: i64, to: i64, epoch: i64) -> i64 {
    let client = cluster[via].client();
    eventually("the handover", async || client.reelect(Some(&to.to_string()), None).await.ok())
        .await;
    let (leader, next) = cluster.agreed_above(epoch).await;
    assert_eq!(leader, to);
    next
}

#[tokio::test]
#[ignore = "needs tests/build-released"]
async fn an_ensemble_rolls_from_the_release_with_handovers_and_failovers_among_mixed_nodes() {
    let mut cluster = Cluster::new(3, 1);
    cluster.nodes.iter_mut().for_each(|node| node.binary = RELEASED.to_owned());
    let referee = Referee::watch(&cluster);
    let (_, mut epoch) = cluster.start().await;
    for (new, old) in [(1, 2), (4, 3), (2, 3), (3, 1)] {
        // A restart on the released state file costs the leader nothing.
        let bystander = if new == 3 { 2 } else { 3 };
        epoch = hand_over(&cluster, old, bystander, epoch).await;
        cluster[new].binary = binary();
        assert_eq!(cluster[new].terminate().await, 0);
        cluster[new].start();
        cluster[new].ready().await;
        assert_eq!(cluster.agreed_above(0).await, (bystander, epoch));

        for (via, to, signal) in [(old, new, Signal::KILL), (new, old, Signal::STOP)] {
            epoch = hand_over(&cluster, via, to, epoch).await;
            cluster[to].process().signal(signal);
            cluster[via].leader_above(epoch).await;
            cluster[to].start();
            cluster[to].ready().await;
            epoch = cluster.agreed_above(epoch).await.1;
        }
    }
    referee.finish();
}

/// By the steps in CHANGELOG.md.
#[tokio::test]
#[ignore = "needs tests/build-released"]
async fn an_ensemble_goes_back_to_the_release_and_its_epochs_still_rise() {
    let mut cluster = Cluster::new(3, 0);
    let referee = Referee::watch(&cluster);
    let (_, mut epoch) = cluster.start().await;
    for id in 1..=3 {
        assert_eq!(cluster[id].terminate().await, 0);
        fs::remove_file(Path::new(&cluster[id].flags["data-dir"]).join("state")).unwrap();
        cluster[id].binary = RELEASED.to_owned();
        cluster[id].start();
        cluster[id].ready().await;
        epoch = hand_over(&cluster, id, id, epoch).await;
    }
    referee.finish();
}

#[tokio::test]
#[ignore = "needs tests/build-released"]
async fn run_and_the_commands_work_with_a_node_of_the_other_release() {
    for (node, client) in [(RELEASED.to_owned(), binary()), (binary(), RELEASED.to_owned())] {
        let mut cluster = Cluster::new(1, 0);
        cluster[1].binary = node;
        cluster[1].set("candidate", "campaign").start();
        let start = |words: &[&str]| {
            Process::start(
                Command::new(&client).args(words).env("ELECTD_ENDPOINT", &cluster[1].flags["grpc"]),
            )
        };
        let run = start(&["run", "sh", "-c", "echo working; exec sleep 100"]);
        run.logs("working").await;
        for command in ["status", "reelect"] {
            assert_eq!(start(&[command]).exit_code().await, 0);
        }
        until("the next epoch", async || run.log().matches("working").count() == 2).await;
    }
}

#[tokio::test]
#[ignore = "needs tests/build-released"]
async fn a_named_election_waits_for_a_majority_of_new_voters_and_says_so() {
    let mut cluster = Cluster::new(3, 1);
    (1..=3).for_each(|id| cluster[id].binary = RELEASED.to_owned());
    cluster[4].set("ensemble", "default").set("election", "orders");
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster[4]
        .state_where("the reason", |state| state.reason.contains("upgrade node-1, node-2, node-3"))
        .await;
    assert_eq!(cluster[4].get("/readyz").await.0, 503);
    let (_, epoch) = cluster[1].leader_above(0).await;
    let (code, text) = cluster[1].cli(&["reelect", "--election=orders"]).await;
    assert!(code == 1 && text.contains("too old"), "{text}");
    assert_eq!(cluster[1].state().await.epoch, epoch);
    for id in 1..=2 {
        cluster[id].binary = binary();
        cluster[id].start();
    }
    assert_eq!(cluster[4].leader_above(epoch).await.0, 4);
}
