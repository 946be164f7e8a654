//! Electing, failing over and handing over, through gRPC.

use std::time::Duration;

use electd::{
    client::Update,
    proto::{Role, WatchStateRequest},
};
use rustix::process::Signal;
use tokio_stream::StreamExt;
use tonic::Code;

use crate::harness::{Cluster, Referee, assert_contains, code, is_named, soon, throughout, until};

#[tokio::test]
async fn one_three_five_and_seven_voters_elect_the_highest_id() {
    for size in [1, 3, 5, 7] {
        let mut cluster = Cluster::new(size, 0);
        assert_eq!(cluster.start().await.0, size);
        for node in &cluster.nodes {
            let state = node.state().await;
            let role = if node.id == size { Role::Leading } else { Role::Following };
            assert_eq!((state.role(), state.is_leader), (role, node.id == size));
            assert_eq!(state.leader.unwrap().name, format!("node-{size}"));
        }
    }
}

#[tokio::test]
async fn progress_outranks_the_id() {
    let mut cluster = Cluster::new(3, 0);
    cluster[2].set("zxid", 5).set("address", "app-2:80");
    let (leader, epoch) = cluster.start().await;
    assert_eq!(leader, 2);
    assert_eq!(cluster[1].state().await.leader.unwrap().address, "app-2:80");

    cluster[1].client().report_progress(9).await.unwrap();
    assert_eq!(code(cluster[1].client().report_progress(-1).await), Code::InvalidArgument);
    cluster.assert_stays((leader, epoch), 1).await;
    cluster[2].kill();
    assert_eq!(cluster.agreed_above(epoch).await.0, 1);
}

#[tokio::test]
async fn one_of_three_never_leads_and_says_why_and_two_elect() {
    let mut cluster = Cluster::new(3, 0);
    cluster[1].start();
    let state = cluster[1]
        .state_where("both refusals", |state| state.reason.matches("refused").count() == 2)
        .await;
    let reason =
        format!("linked to 1 of 3 voters, 2 needed; {}: connection refused", cluster[2].peer);
    assert_contains(&state.reason, &[&reason]);
    throughout(Duration::from_secs(3), async || {
        let state = cluster[1].state().await;
        assert_eq!((state.role(), state.epoch, state.leader), (Role::Looking, 0, None));
    })
    .await;
    assert_eq!(
        cluster[1].process().log().matches("not linked").count(),
        2,
        "one line for each absent peer"
    );
    assert_eq!(code(cluster[1].client().reelect(None, None).await), Code::Unavailable);

    cluster[2].start();
    assert_eq!(cluster.agreed_above(0).await.0, if is_named() { 1 } else { 2 });
}

#[tokio::test]
async fn watchers_see_a_killed_or_frozen_leader_replaced() {
    let mut cluster = Cluster::new(3, 0);
    let referee = Referee::watch(&cluster);
    let (mut leader, mut epoch) = cluster.start().await;
    let mut updates = cluster[1].client().watch();
    for signal in [Signal::STOP, Signal::KILL] {
        let old = leader;
        let client = cluster[old].client();
        assert!(client.state().await.unwrap().is_leader);
        cluster[old].process().signal(signal);
        (leader, epoch) = loop {
            match soon(updates.next()).await.unwrap() {
                Update::State(state) if state.epoch > epoch => {
                    break (state.leader.unwrap().id, state.epoch);
                }
                Update::State(_) => {}
                Update::Unknown(why) => panic!("{why}"),
            }
        };
        assert_ne!(leader, old);
        if signal == Signal::STOP {
            // The question is already waiting when it wakes.
            let resume = async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                cluster[old].process().signal(Signal::CONT);
            };
            assert!(!tokio::join!(client.state(), resume).0.unwrap().is_leader);
        } else {
            cluster[old].start();
        }
        assert_eq!(cluster.agreed_above(0).await, (leader, epoch));
        cluster.assert_stays((leader, epoch), 2).await;
    }
    referee.finish();
}

#[tokio::test]
async fn a_follower_forces_an_election_and_a_repeat_changes_nothing() {
    let mut cluster = Cluster::new(3, 1);
    cluster[4].set("candidate", "never");
    let (_, first) = cluster.start().await;
    let client = cluster[1].client();
    let state = client.reelect(None, Some(first)).await.unwrap();
    assert!(state.epoch > first && state.leader.unwrap().id == 2);
    assert_eq!(code(client.reelect(None, Some(first)).await), Code::FailedPrecondition);

    let (leader, epoch) = cluster.agreed_above(first).await;
    let observer = cluster[4].client();
    assert_eq!(code(observer.reelect(Some("nobody"), None).await), Code::NotFound);
    assert_eq!(code(observer.reelect(Some("node-4"), None).await), Code::FailedPrecondition);
    assert_eq!(code(observer.reelect(Some(&"x".repeat(300)), None).await), Code::InvalidArgument);
    cluster.assert_stays((leader, state.epoch), 1).await;

    assert_eq!(observer.reelect(Some("node-1"), Some(epoch)).await.unwrap().leader.unwrap().id, 1);
    assert_eq!(observer.reelect(Some("3"), None).await.unwrap().leader.unwrap().id, 3);
}

#[tokio::test]
async fn witnesses_elect_a_guest_and_fail_over_to_the_other() {
    let mut cluster = Cluster::new(3, 3);
    [1, 2, 3, 6].into_iter().for_each(|id| _ = cluster[id].set("candidate", "never"));
    let (leader, epoch) = cluster.start().await;
    assert_eq!(leader, 5);
    assert_eq!(cluster[6].state().await.role(), Role::Observing);
    assert!(!cluster.path("5").exists(), "a guest stores nothing");
    let (witness, guest) = ((true, true, false), (false, true, true));
    // The election did not need voter 1, which started last.
    until("voter 1 to list every member as it is", async || {
        let Ok(members) = cluster[1].client().members().await else { return false };
        let seen: Vec<_> =
            members.iter().map(|member| (member.voter, member.linked, member.eligible)).collect();
        seen == [witness, witness, witness, guest, guest, (false, true, false)]
            && members[1].round_trip.is_some()
    })
    .await;

    cluster[5].kill();
    assert_eq!(cluster.agreed_above(epoch).await.0, 4);
}

#[tokio::test]
async fn sigterm_and_sigint_hand_over_and_end_streams() {
    let mut cluster = Cluster::new(3, 0);
    // So long that only a release can explain a new leader in time.
    cluster.set("lease", "4s");
    let (leader, epoch) = cluster.start().await;
    // The next leader may need the grant of a voter that the first did not.
    for node in &cluster.nodes {
        node.ready().await;
    }
    let mut stream = cluster[leader]
        .client()
        .raw()
        .watch_state(WatchStateRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(cluster[leader].terminate().await, 0);
    if is_named() {
        // The others need nothing more from it, so it does not wait for them.
        tokio::time::timeout(Duration::from_secs(2), cluster[2].leader_above(epoch)).await.unwrap();
    }
    let next = cluster[2].state().await;
    assert!(next.is_leader && next.epoch > epoch, "it left before it had handed over");
    let end = soon(async {
        loop {
            if let Err(status) = stream.message().await {
                break status;
            }
        }
    })
    .await;
    assert_eq!(end.code(), Code::Unavailable);

    cluster[2].process().signal(Signal::INT);
    cluster[2].process().logs("no longer leading").await;
}

#[tokio::test]
async fn rolling_restarts_keep_the_epoch_and_a_full_one_raises_it() {
    let mut cluster = Cluster::new(3, 0);
    let (leader, epoch) = cluster.start().await;
    for id in [1, 2, 1, 2] {
        cluster[id].ready().await;
        cluster[id].start();
        cluster[id].counts_again().await;
    }
    cluster.assert_stays((leader, epoch), 2).await;

    for id in 1..=3 {
        cluster[id].kill();
        std::fs::remove_dir_all(cluster.path(&id.to_string())).unwrap();
    }
    assert!(cluster.start().await.1 > epoch);
}

#[tokio::test]
async fn keepalives_repeat_the_revision_and_changes_raise_it() {
    let mut cluster = Cluster::new(1, 0);
    let socket = cluster.path("grpc.sock");
    cluster[1].set("grpc", format!("unix:{}", socket.display()));
    cluster.start().await;
    let client = cluster[1].client();
    let watch = async |keepalive: Duration| {
        client
            .raw()
            .watch_state(WatchStateRequest {
                keepalive: keepalive.try_into().ok(),
                ..Default::default()
            })
            .await
    };
    assert_eq!(watch(Duration::from_millis(1)).await.unwrap_err().code(), Code::InvalidArgument);
    let mut stream = watch(Duration::from_millis(50)).await.unwrap().into_inner();
    let mut next = async || soon(stream.message()).await.unwrap().unwrap().state.unwrap();
    let first = next().await;
    assert_eq!((next().await, next().await), (first.clone(), first.clone()));
    let after = client.reelect(None, None).await.unwrap();
    until("the change", async || next().await.revision == after.revision).await;
    assert!(after.revision > first.revision);

    // A killed process leaves its socket behind, and a stopped one does not.
    cluster[1].start();
    cluster[1].leader_above(after.epoch).await;
    assert_eq!(cluster[1].terminate().await, 0);
    assert!(!socket.exists());
}

#[tokio::test]
async fn voters_link_over_ipv6() {
    let mut cluster = Cluster::new(3, 0);
    cluster.nodes.iter_mut().for_each(|node| node.peer = node.peer.replace("127.0.0.1", "[::1]"));
    cluster.list_voters(3);
    assert_eq!(cluster.start().await.0, 3);
}

#[tokio::test]
async fn another_election_another_list_and_a_second_process_are_refused_with_a_reason() {
    let mut cluster = Cluster::new(3, 3).unnamed();
    cluster[3].set("election", "other");
    let other = format!("1={},6={}", cluster[1].peer, cluster[6].peer);
    cluster[4].set("candidate", "never");
    cluster[5].set("id", 4);
    cluster[6].set("voters", other);
    [1, 2, 4].into_iter().for_each(|id| cluster[id].start());
    let leader = cluster.agreed_above(0).await;
    for (id, reason) in [
        (3, "it is in ensemble \"default\""),
        (5, "id 4 is in use"),
        (6, "its voters are [1, 2, 3]"),
    ] {
        cluster[id].start();
        cluster[id].state_where(reason, |state| state.reason.contains(reason)).await;
    }
    for logged in ["in ensemble \\\"other\\\"", "id 4 is in use", "its voters are [1, 6]"] {
        cluster[1].process().logs(logged).await;
    }
    cluster.assert_stays(leader, 7).await;
    for id in [3, 5, 6] {
        assert_eq!(cluster[id].get("/readyz").await.0, 503, "a refused node is never ready");
    }
    cluster[1].process().logs_once("id 4 is in use").await;
}
