//! Changing the voters with real processes, and guests that learn who those are.

use std::time::Duration;

use electd::client::Guard;
use rustix::process::Signal;

use crate::harness::{Cluster, Referee, assert_contains, output, soon, throughout, until};

/// Nodes 1 to 7 may come to vote.
const GUEST: i64 = 8;

fn list(cluster: &Cluster, ids: &[i64]) -> String {
    ids.iter().map(|id| format!("{id}={}", cluster[*id].peer)).collect::<Vec<_>>().join(",")
}

fn declare(cluster: &mut Cluster, id: i64, voters: &[i64], previous: &[i64]) {
    let (voters, previous) = (list(cluster, voters), list(cluster, previous));
    cluster[id].set("voters", voters).set("previous-voters", previous);
}

async fn roll(cluster: &mut Cluster, id: i64, voters: &[i64], previous: &[i64]) {
    if cluster.running().any(|node| node.id == id) {
        assert_eq!(cluster[id].terminate().await, 0);
    }
    declare(cluster, id, voters, previous);
    cluster[id].start();
    cluster[id].ready().await;
}

async fn started(voters: &[i64], lease: &str) -> Cluster {
    let mut cluster = Cluster::new(GUEST, 0);
    cluster.set("lease", lease);
    (1..=GUEST).for_each(|id| declare(&mut cluster, id, voters, &[]));
    voters.iter().for_each(|id| cluster[*id].start());
    cluster.agreed_above(0).await;
    cluster
}

/// As the manual has it.
async fn change(cluster: &mut Cluster, old: &[i64], new: &[i64]) {
    for id in new.iter().filter(|id| !old.contains(id)).chain(old.iter().rev()) {
        roll(cluster, *id, new, old).await;
    }
    for id in new.iter().chain(old) {
        let finished = format!("changing the voters from {old:?} to {new:?}: finished");
        until("the change", async || cluster[*id].cli(&["status"]).await.1.contains(&finished))
            .await;
    }
    for id in old.iter().filter(|id| !new.contains(id)) {
        cluster[*id].process().logs("no longer a voter").await;
        assert_eq!(cluster[*id].terminate().await, 0);
    }
}

/// A guest that is never restarted holds `count` names throughout.
async fn change_under_a_holder(old: &[i64], new: &[i64], count: usize, lease: &str) {
    let mut cluster = started(old, lease).await;
    let (referee, entrance) = (Referee::watch(&cluster), cluster[old[2]].peer.clone());
    cluster[GUEST].set("voters", entrance).set("candidate", "never").start();
    let mut campaigns = cluster[GUEST].client().campaign_many();
    (0..count).for_each(|index| campaigns.bid(&format!("tenants/{index}")).unwrap());
    let mut guards = Vec::new();
    while guards.len() < count {
        guards.push(soon(campaigns.won()).await.unwrap());
    }
    change(&mut cluster, old, new).await;
    for id in new {
        roll(&mut cluster, *id, new, &[]).await;
    }
    let (leader, epoch) = cluster.agreed_above(0).await;
    cluster[leader].kill();
    let (next, _) = cluster.agreed_above(epoch).await;
    assert!(guards.iter().all(Guard::is_valid), "a name was lost");
    let members = cluster[GUEST].client().members().await.unwrap();
    let voters =
        members.into_iter().filter(|member| member.voter).map(|member| member.node.unwrap().id);
    assert_eq!(voters.collect::<Vec<_>>(), new);

    let mut rival = cluster[next].client().election(guards[0].election()).unwrap().campaign();
    cluster[GUEST].process().signal(Signal::STOP);
    assert!(soon(rival.won()).await.unwrap().epoch() > guards[0].epoch());
    referee.finish();
}

const CHANGES: [(&[i64], &[i64]); 3] =
    [(&[1, 2, 3], &[1, 2, 3, 4, 5]), (&[1, 2, 3, 4, 5], &[1, 2, 3]), (&[1, 2, 3], &[4, 5, 6])];

#[tokio::test]
async fn three_voters_become_three_others_under_a_holder() {
    change_under_a_holder(CHANGES[2].0, CHANGES[2].1, 10, "2s").await;
}

#[tokio::test]
#[ignore = "needs the optimised build, and the machine to itself"]
async fn at_scale_a_guest_keeps_ten_thousand_names_through_every_change() {
    for (old, new) in CHANGES {
        change_under_a_holder(old, new, 10_000, "1s").await;
    }
}

#[tokio::test]
async fn one_voter_becomes_three_and_epochs_ahead_of_the_clocks_go_on_rising() {
    let mut cluster = started(&[1], "1s").await;
    let (referee, floor) = (Referee::watch(&cluster), 1_900_000_000_000_000);
    cluster[1].set("epoch-floor", floor).start();
    cluster.agreed_above(floor).await;
    change(&mut cluster, &[1], &[1, 2, 3]).await;
    let (_, epoch) = cluster.agreed_above(floor).await;
    cluster[1].kill();
    until("a new leader", async || cluster[2].client().reelect(None, None).await.is_ok()).await;
    cluster.agreed_above(epoch).await;
    referee.finish();
}

#[tokio::test]
async fn four_new_voters_of_seven_never_elect_without_the_old_three() {
    let mut cluster = Cluster::new(7, 0);
    for id in 4..=7 {
        declare(&mut cluster, id, &[1, 2, 3, 4, 5, 6, 7], &[1, 2, 3]);
        cluster[id].start();
    }
    let reason = "linked to 0 of the voters [1, 2, 3], 2 needed";
    cluster[4].state_where("the reason", |state| state.reason.contains(reason)).await;
    throughout(Duration::from_secs(8), async || {
        for id in 4..=7 {
            assert_eq!(
                (cluster[id].state().await.leader, cluster[id].get("/readyz").await.0),
                (None, 503)
            );
        }
    })
    .await;
    assert_contains(
        &cluster[4].cli(&["status"]).await.1,
        &["proposed; waiting for [1, 2, 3] to run with the new settings"],
    );
    assert_eq!(cluster[4].metric("electd_voter_change_pending").await, 1.0);
}

#[tokio::test]
async fn a_voter_takes_no_new_list_without_the_old_and_does_not_slip_out_as_a_guest() {
    let mut cluster = started(&[1, 2, 3], "1s").await;
    cluster[3].ready().await;
    cluster[3].kill();
    for (voters, previous) in [(&[1, 2, 3, 4, 5][..], &[][..]), (&[1, 2], &[]), (&[3, 4], &[1, 3])]
    {
        declare(&mut cluster, 3, voters, previous);
        let (code, message) = output(&mut cluster[3].command()).await;
        assert_eq!(code, 2);
        assert_contains(&message, &["was written for the voters [1, 2, 3]", "previous_voters"]);
    }
}

#[tokio::test]
async fn a_guest_needs_one_voter_to_begin_and_follows_one_that_moves() {
    let mut cluster = started(&[1, 2, 3], "1s").await;
    declare(&mut cluster, GUEST, &[2], &[]);
    cluster[GUEST].start();
    cluster[GUEST].linked_to(3, true).await;
    // Nobody else is given a new address before the second has moved too.
    for (id, free) in [(3, 4), (2, 5)] {
        cluster[id].kill();
        cluster[GUEST].linked_to(id, false).await;
        cluster[id].peer = cluster[free].peer.clone();
        roll(&mut cluster, id, &[1, 2, 3], &[]).await;
        cluster[GUEST].linked_to(id, true).await;
    }
    until("its lead", async || cluster[1].client().reelect(Some("8"), None).await.is_ok()).await;
}

#[tokio::test]
async fn a_guest_finds_voters_that_have_all_moved_behind_its_one_address() {
    let mut cluster = started(&[1, 2, 3], "1s").await;
    let entrance = cluster[1].peer.clone();
    cluster[GUEST].set("voters", &entrance).start();
    let (_, epoch) = cluster.agreed_above(0).await;
    (1..=3).for_each(|id| cluster[id].kill());
    let addresses = [cluster[4].peer.clone(), entrance, cluster[5].peer.clone()];
    (1..=3).zip(addresses).for_each(|(id, address)| cluster[id].peer = address);
    for id in 1..=3 {
        declare(&mut cluster, id, &[1, 2, 3], &[]);
        cluster[id].start();
    }
    cluster.agreed_above(epoch).await;
}
