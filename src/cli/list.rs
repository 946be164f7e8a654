//! `electd list`.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tokio_stream::StreamExt;
use tonic::Code;

use super::{
    Failure, Target,
    query::{columns, print},
};
use crate::{
    client::{Client, Error, Listing},
    proto::{Leadership, Member, Node},
    settings::shard_of,
    text::printable,
};

/// Each name that ends in a number might be a shard, and asking costs a round trip.
const MOST_GROUPS: usize = 1_000;

type Leaderships = BTreeMap<String, Leadership>;

pub async fn list(target: &Target, prefix: &str) -> Result<(), Failure> {
    let client = target.client()?;
    let mut all = leaderships(&client, prefix).await?;
    let json = json!({ "leaderships": all.values().collect::<Vec<_>>() });
    let mut parts = Vec::new();
    for group in if target.json { Vec::new() } else { possible_groups(&all, prefix) } {
        let members = match client.election(&group)?.members().await {
            // The caller may see a name that only looks like a shard's, and not its "group".
            Err(Error::Refused { code: Code::PermissionDenied, .. }) => continue,
            members => members?,
        };
        parts.extend(describe_group(&group, &members, &mut all));
    }
    let rows = all.values().map(|Leadership { election, leader, epoch }| {
        let Node { name, address, .. } = leader.clone().unwrap_or_default();
        [printable(election), printable(&name), epoch.to_string(), printable(&address)]
    });
    if parts.is_empty() || !all.is_empty() {
        parts.insert(0, columns(["ELECTION", "LEADER", "EPOCH", "ADDRESS"], rows));
    }
    Ok(print(target, json, parts.join("\n\n"))?)
}

async fn leaderships(client: &Client, prefix: &str) -> Result<Leaderships, Failure> {
    let (mut listings, mut all) = (client.watch_elections(prefix), Leaderships::new());
    loop {
        match tokio::time::timeout(Duration::from_secs(3), listings.next()).await.ok().flatten() {
            Some(Listing::Changed(change)) if change.leader.is_none() => {
                drop(all.remove(&change.election))
            }
            Some(Listing::Changed(change)) => drop(all.insert(change.election.clone(), change)),
            Some(Listing::Reset) => all.clear(),
            Some(Listing::Complete) => return Ok(all),
            Some(Listing::Unknown(why)) => return Err(why.into()),
            None => {
                let why =
                    "this node does not hear a majority of the voters; `electd status` shows why";
                return Err(Failure::NoLeader(why.to_owned()));
            }
        }
    }
}

/// Those of which the prefix covers every shard.
fn possible_groups(all: &Leaderships, prefix: &str) -> Vec<String> {
    let mut groups: Vec<_> =
        all.keys().filter_map(|name| Some(shard_of(name)?.0.to_owned())).collect();
    groups.retain(|group| !group.is_empty() && prefix.len() <= group.len() + 1);
    groups.sort();
    groups.dedup();
    groups.truncate(MOST_GROUPS);
    groups
}

/// Takes the group's shards out of `all`. `None` if it is no group.
fn describe_group(group: &str, members: &[Member], all: &mut Leaderships) -> Option<String> {
    let members = members.iter().filter(|member| member.shards > 0);
    let count = members.clone().map(|member| member.shards).min()?;
    let key = |node: Node| (node.name, node.address, node.id);
    let mut held: BTreeMap<_, Vec<_>> =
        members.filter_map(|member| Some((key(member.node.clone()?), Vec::new()))).collect();
    let mut unowned = Vec::new();
    for shard in 0..count {
        match all.remove(&format!("{group}/{shard}")).and_then(|leadership| leadership.leader) {
            Some(leader) => held.entry(key(leader)).or_default().push(shard),
            None => unowned.push(shard),
        }
    }
    let rows = held.into_iter().map(|((name, address, _), shards)| {
        [printable(&name), shards.len().to_string(), printable(&address), ranges(&shards)]
    });
    let summary = match unowned.len() {
        0 => "each has an owner".to_owned(),
        some => format!("{some} without an owner: {}", ranges(&unowned)),
    };
    Some(format!(
        "{}: {count} shards; {summary}\n{}",
        printable(group),
        columns(["MEMBER", "HOLDS", "ADDRESS", "SHARDS"], rows)
    ))
}

/// As in `0-3,7`.
fn ranges(shards: &[u32]) -> String {
    let runs = shards.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
