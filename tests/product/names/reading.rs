//! Any node answers for any name.

use electd::client::Listing;
use rustix::process::Signal;
use serde_json::Value;
use tokio_stream::StreamExt;

use super::{bidding, shared, start, win};
use crate::harness::{Process, assert_contains, electd, soon, until};

#[tokio::test]
async fn every_node_names_the_leader_of_every_election() {
    let mut cluster = shared(&["orders", "billing"]);
    for id in [4, 5] {
        cluster[id].set("name", "web-0").flags.remove("id");
    }
    let cluster = start(cluster).await;
    let mut ids = Vec::new();
    for (name, owner) in [("orders", 4), ("billing", 5), ("infra", 1)] {
        let (leader, epoch) = cluster[owner].leader_above(0).await;
        ids.push(leader);
        for node in &cluster.nodes {
            node.hears_of(name, Some(epoch)).await;
            let state: Value =
                serde_json::from_str(&node.get(&format!("/state?election={name}")).await.1)
                    .unwrap();
            assert_eq!(
                (&state["election"], &state["leader"]["id"]),
                (&name.into(), &leader.into())
            );
            let leads = state["node"]["id"] == leader;
            assert_eq!(
                node.get(&format!("/leader?election={name}")).await.0,
                if leads { 200 } else { 503 }
            );
        }
    }
    assert_ne!(ids[0], ids[1], "two services may both have a web-0");
    let (code, text) = cluster[1].cli(&["status", "--election=orders"]).await;
    assert_eq!(code, 0);
    assert_contains(&text, &["web-0", "leads epoch", "it only votes"]);
    let (code, text) = cluster[4].cli(&["status", "--election=unheard"]).await;
    assert_eq!(code, 3);
    assert_contains(&text, &["no eligible node bids"]);
    assert_eq!(cluster[4].get("/state?election=a%0Ab").await.0, 400);
}

#[tokio::test]
async fn a_watch_of_a_prefix_lists_then_follows_and_starts_over_without_voters() {
    let mut cluster = start(shared(&["orders", "billing"])).await;
    let mut campaigns = bidding(&cluster[4], "job/", 1_500);
    let mut guards = win(&mut campaigns, 1_500).await;
    let listed = async || cluster[5].cli(&["list", "job/"]).await.1.matches("node-4").count();
    until("the list", async || listed().await == 1_500).await;
    cluster[1].hears_of("billing", None).await;
    let (code, text) = cluster[1].cli(&["list", "--json", "bill"]).await;
    let json: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((code, &json["leaderships"][0]["leader"]["name"]), (0, &"node-5".into()));

    let watch = Process::start(
        electd(["list", "--watch", "job/0"]).env("ELECTD_ENDPOINT", &cluster[5].flags["grpc"]),
    );
    watch.logs("up to date").await;
    let mut listings = cluster[5].client().watch_elections("job/");
    let before = (&mut listings).take_while(|listing| !matches!(listing, Listing::Complete));
    assert_eq!(soon(before.collect::<Vec<_>>()).await.len(), 1_500);
    campaigns.withdraw("job/0");
    drop(guards.remove(0));
    let next = soon(listings.next()).await;
    assert!(
        matches!(&next, Some(Listing::Changed(change)) if change.election == "job/0" && change.leader.is_none()),
        "{next:?}"
    );
    watch.logs("job/0: no leader").await;

    cluster[1].kill();
    cluster[2].process().signal(Signal::STOP);
    soon(listings.filter(|listing| matches!(listing, Listing::Reset)).next()).await;
    let (code, text) = cluster[5].cli(&["list"]).await;
    assert_eq!(code, 3);
    assert_contains(&text, &["does not hear a majority"]);
}

#[tokio::test]
async fn a_list_of_several_pages_is_refused_without_a_majority() {
    let mut cluster = shared(&["orders"]);
    // So that the last voter still knows of every holder.
    cluster.set("lease", "5s");
    let mut cluster = start(cluster).await;
    let mut campaigns = bidding(&cluster[4], "job/", 1_500);
    let _guards = win(&mut campaigns, 1_500).await;
    let listed =
        async || cluster[3].get("/elections?prefix=job/").await.1.matches("node-4").count();
    until("the list", async || listed().await == 1_500).await;
    cluster[1].kill();
    cluster[2].kill();
    cluster[3].linked_to(1, false).await;
    cluster[3].linked_to(2, false).await;
    assert_eq!(cluster[3].get("/elections?prefix=job/").await.0, 503);
}
