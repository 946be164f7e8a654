//! Many elections on one set of voters. Voters have the ids from 1 to 3, and sidecars those from 4.

mod at_scale;
mod intruder;
mod many;
mod reading;
mod services;
mod shards;
mod soak;

use electd::{
    client::{Campaigns, Client, Guard},
    proto::Member,
};

use crate::harness::{Cluster, Node, soon, until};

/// The ensemble `infra`, with a sidecar for each of these elections. Nothing runs yet.
fn shared(elections: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(3, elections.len() as i64);
    cluster.set("election", "infra").set("ensemble", "infra");
    for (sidecar, election) in cluster.nodes[3..].iter_mut().zip(elections) {
        sidecar.set("election", election);
    }
    cluster
}

async fn start(mut cluster: Cluster) -> Cluster {
    cluster.nodes.iter_mut().for_each(Node::start);
    for node in &cluster.nodes {
        node.ready().await;
    }
    cluster
}

fn bidding(node: &Node, prefix: &str, count: usize) -> Campaigns {
    let campaigns = node.client().campaign_many();
    (0..count).for_each(|index| campaigns.bid(&format!("{prefix}{index}")).unwrap());
    campaigns
}

async fn win(campaigns: &mut Campaigns, count: usize) -> Vec<Guard> {
    let mut guards = Vec::new();
    while guards.len() < count {
        guards.push(soon(campaigns.won()).await.unwrap());
    }
    guards.sort_by(|a, b| a.election().cmp(b.election()));
    guards
}

/// A node takes each question about a name's bidders to the next of the three voters, and a bid
/// reaches those at different times.
pub async fn each_voter_lists(client: &Client, what: &str, wanted: impl Fn(&[Member]) -> bool) {
    let mut in_a_row = 0;
    until(what, async || {
        let is_listed = client.members().await.is_ok_and(|members| wanted(&members));
        in_a_row = if is_listed { in_a_row + 1 } else { 0 };
        in_a_row == 3
    })
    .await;
}

#[track_caller]
fn assert_held(guards: &[Guard]) {
    let lost = guards.iter().filter(|guard| !guard.is_valid()).count();
    assert_eq!(lost, 0, "of {} holds", guards.len());
}
