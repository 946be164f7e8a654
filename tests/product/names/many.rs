//! `Campaign` for any name, and `CampaignMany`.

use std::time::Duration;

use electd::{
    client::StopCause,
    proto::{Bid, CampaignManyRequest},
};
use rustix::process::Signal;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use super::{assert_held, bidding, each_voter_lists, shared, start, win};
use crate::harness::{Process, a_later_millisecond, code, electd, soon, throughout};

#[tokio::test]
async fn waiters_on_one_node_and_on_several_are_served_in_order() {
    let cluster = start(shared(&["orders", "billing"])).await;
    let (ids, mut waiters) = ([4, 5, 4, 1, 5], Vec::new());
    for id in ids {
        let (client, mut campaigns) = (cluster[id].client(), bidding(&cluster[id], "lock", 1));
        // A later bid on the same call has been won, so this one has arrived.
        campaigns.bid(&format!("marker{}", waiters.len())).unwrap();
        let guards = win(&mut campaigns, 1 + usize::from(waiters.is_empty())).await;
        client.election("lock0").unwrap().members().await.unwrap();
        waiters.push((campaigns, guards));
        a_later_millisecond().await;
    }
    let mut guard = waiters[0].1.remove(0);
    for turn in 1..12 {
        let (epoch, (campaigns, markers)) = (guard.epoch(), &mut waiters[turn % 5]);
        // A node that has let go ranks itself last until it hears that another leads. The marker
        // follows its changed bid to the voters.
        cluster[ids[turn % 5]].hears_of("lock0", Some(epoch)).await;
        campaigns.bid(&format!("turn{turn}")).unwrap();
        markers.extend(win(campaigns, 1).await);
        a_later_millisecond().await;
        drop(guard);
        guard = soon(campaigns.won()).await.unwrap();
        assert!(guard.election() == "lock0" && guard.epoch() > epoch);
        cluster[2].client().election("lock0").unwrap().members().await.unwrap();
    }
}

#[tokio::test]
async fn a_handover_or_withdrawal_of_one_name_leaves_the_others_held() {
    let cluster = start(shared(&["orders", "orders"])).await;
    let mut first = bidding(&cluster[4], "job", 10);
    let mut guards = win(&mut first, 10).await;
    let mut second = bidding(&cluster[5], "job", 10);
    let operator = cluster[1].client().election("job0").unwrap();
    cluster[1].hears_of("job0", None).await;
    each_voter_lists(&operator, "the rival", |members| members.len() == 5).await;
    assert_eq!(code(operator.reelect(Some("nobody"), None).await), Code::NotFound);

    let (guard, withdrawn) = (guards.remove(0), guards.remove(0));
    let drain = async move {
        guard.stop_requested().await;
        assert!(guard.stop_cause() == StopCause::Handover && guard.is_valid());
    };
    let (state, ()) =
        soon(async { tokio::join!(operator.reelect(Some("node-5"), None), drain) }).await;
    let moved = soon(second.won()).await.unwrap();
    assert_eq!((moved.election(), moved.epoch()), ("job0", state.unwrap().epoch));

    first.withdraw("job1");
    soon(withdrawn.stop_requested()).await;
    drop(withdrawn);
    assert_eq!(soon(second.won()).await.unwrap().election(), "job1");
    throughout(Duration::from_secs(2), async || assert_held(&guards)).await;
    // Either sidecar may lead their own election.
    let own = u8::from(cluster[4].leader_above(0).await.0 == 4);
    assert_eq!(cluster[4].metric("electd_names_held").await, f64::from(8 + own));
    assert!(!cluster[1].get("/metrics").await.1.contains("job"));
}

#[tokio::test]
async fn the_names_of_a_frozen_or_killed_sidecar_move_only_after_its_guards_have_ended() {
    for signal in [Signal::STOP, Signal::KILL] {
        let mut cluster = start(shared(&["orders", "orders"])).await;
        let mut first = bidding(&cluster[4], "job", 600);
        let old = win(&mut first, 600).await;
        let mut second = bidding(&cluster[5], "job", 600);
        cluster[4].process().signal(signal);
        let mut new = win(&mut second, 1).await;
        assert!(old.iter().all(|guard| !guard.is_valid()));
        new.extend(win(&mut second, 599).await);

        // Its bids stand again once it is back.
        if signal == Signal::STOP {
            cluster[4].process().signal(Signal::CONT)
        } else {
            cluster[4].start()
        }
        let highest = new.iter().map(|guard| guard.epoch()).min().unwrap();
        drop((new, second));
        assert!(win(&mut first, 600).await.iter().all(|guard| guard.epoch() > highest));
        assert!(old.iter().all(|guard| !guard.is_valid()));
    }
}

#[tokio::test]
async fn holds_that_lapsed_while_the_application_was_frozen_are_never_extended() {
    let cluster = start(shared(&["orders"])).await;
    let mut campaigns = bidding(&cluster[4], "job", 3);
    let old = win(&mut campaigns, 3).await;
    // The campaign runs on this thread too.
    std::thread::sleep(Duration::from_millis(1_200));
    let new = win(&mut campaigns, 3).await;
    assert!(old.iter().zip(&new).all(|(old, new)| !old.is_valid() && new.epoch() > old.epoch()));
}

#[tokio::test]
async fn a_bad_bid_is_refused_by_name_and_the_call_goes_on() {
    let cluster = start(shared(&["orders"])).await;
    let (requests, outgoing) = tokio::sync::mpsc::unbounded_channel();
    let mut raw = cluster[4].client().raw();
    let mut answers =
        raw.campaign_many(UnboundedReceiverStream::new(outgoing)).await.unwrap().into_inner();
    let long = "n".repeat(254);
    let asked =
        [("good", 0), ("line\nbreak", 0), (&*long, 0), ("behind", -1), ("infra", 0), ("", 0)];
    let bids = asked.map(|(name, zxid)| Bid { election: name.to_owned(), zxid, shards: 0 }).into();
    requests.send(CampaignManyRequest { sequence: 1, bids, ..Default::default() }).unwrap();
    let (mut refused, mut granted) = (Vec::new(), Vec::new());
    while granted.is_empty() {
        let answer = soon(answers.message()).await.unwrap().unwrap();
        refused.extend(
            answer.refused.into_iter().map(|refusal| (refusal.election, Code::from(refusal.code))),
        );
        granted.extend(answer.granted.into_iter().map(|hold| hold.election));
    }
    let (invalid, unfit) = (Code::InvalidArgument, Code::FailedPrecondition);
    let expected = [
        ("line\nbreak", invalid),
        (&long, invalid),
        ("behind", invalid),
        ("infra", unfit),
        ("orders", unfit),
    ];
    assert_eq!(
        (refused, granted),
        (expected.map(|(name, code)| (name.to_owned(), code)).into(), vec!["good".to_owned()])
    );
}

#[tokio::test]
async fn run_takes_any_name_through_any_node() {
    let cluster = start(shared(&["orders"])).await;
    let run = |id: i64| {
        let words =
            ["run", "--election=nightly", "sh", "-c", "echo working $ELECTD_EPOCH; exec sleep 100"];
        Process::start(electd(words).env("ELECTD_ENDPOINT", &cluster[id].flags["grpc"]))
    };
    let first = run(4);
    first.logs("working").await;
    let second = run(2);
    let epoch = cluster[1].hears_of("nightly", None).await;
    throughout(Duration::from_secs(1), async || assert!(!second.log().contains("working 1"))).await;
    first.logs(&format!("working {epoch}")).await;
    first.signal(Signal::TERM);
    second.logs("working 1").await;
}

#[tokio::test]
async fn epochs_rise_after_every_voter_has_crashed_and_after_all_have_lost_their_files() {
    let mut cluster = start(shared(&["orders"])).await;
    let mut epoch = cluster[4].leader_above(0).await.1;
    for wipes in [false, true] {
        (1..=4).for_each(|id| cluster[id].kill());
        for id in (1..=3).filter(|_| wipes) {
            std::fs::remove_dir_all(cluster.path(&id.to_string())).unwrap();
        }
        cluster = start(cluster).await;
        let next = cluster[4].leader_above(0).await.1;
        assert!(next > std::mem::replace(&mut epoch, next) && next < 1 << 53);
    }
}
