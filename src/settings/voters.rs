//! The voter list, and this node's place in it.

use std::collections::BTreeSet;

use config::{Value, ValueKind};

use super::values;
use crate::{
    peer::Endpoint,
    protocol::{MAX_VOTERS, NodeId, Profile},
};

/// One entry of the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// Named after its host, until it introduces itself.
    pub profile: Profile,
    pub(crate) endpoints: Vec<Endpoint>,
    /// It is the ZooKeeper server whose `zoo.cfg` this node shares, and which has no address in it.
    pub(super) is_beside: bool,
}

impl Voter {
    /// `endpoints` is not empty.
    pub(super) fn new(id: NodeId, endpoints: Vec<Endpoint>, address: String) -> Self {
        let name = endpoints[0].label().map_or_else(|| endpoints[0].to_string(), str::to_owned);
        Self { profile: Profile { id, name, address }, endpoints, is_beside: false }
    }
}

/// One `host:port` without an id, at which a guest asks who the voters are.
pub(super) fn entrance(value: &Value) -> Option<Endpoint> {
    let text = match &value.kind {
        ValueKind::Array(items) if items.len() == 1 => items[0].to_string(),
        _ => value.to_string(),
    };
    text.trim().parse().ok().filter(|endpoint: &Endpoint| !endpoint.is_wildcard())
}

/// From one text with commas, or a list of texts.
pub(super) fn parse(value: &Value) -> Result<Vec<Voter>, String> {
    let items = if let ValueKind::Array(items) = &value.kind {
        &items[..]
    } else {
        std::slice::from_ref(value)
    };
    let mut voters = Vec::new();
    for item in items {
        let ValueKind::String(text) = &item.kind else {
            return Err("must be a text or a list of texts, each as id=host:port".to_owned());
        };
        for entry in text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let (id, endpoint) =
                entry.split_once('=').ok_or(format!("\"{entry}\" is not id=host:port"))?;
            let (id, endpoint): (_, Endpoint) = (values::id(id.trim())?, endpoint.trim().parse()?);
            if endpoint.is_wildcard() {
                return Err(format!(
                    "{endpoint} cannot be dialled; give the address at which others reach that voter"
                ));
            }
            voters.push(Voter::new(id, vec![endpoint], String::new()));
        }
    }
    checked(voters)
}

/// Each voter of two lists once, with its address in the new.
pub(super) fn either(new: &[Voter], old: &[Voter]) -> Vec<Voter> {
    let is_gone = |old: &&Voter| new.iter().all(|new| new.profile.id != old.profile.id);
    new.iter().chain(old.iter().filter(is_gone)).cloned().collect()
}

pub(super) fn distinct(voters: &[Voter]) -> Result<(), String> {
    let (mut seen, mut endpoints) =
        (BTreeSet::new(), voters.iter().flat_map(|voter| &voter.endpoints));
    let twice = endpoints.find(|endpoint| !seen.insert(endpoint.to_string()));
    twice.map_or(Ok(()), |endpoint| Err(format!("duplicate address {endpoint}")))
}

/// Sorts by id, and refuses a list that cannot work.
pub(super) fn checked(mut voters: Vec<Voter>) -> Result<Vec<Voter>, String> {
    voters.sort_by_key(|voter| voter.profile.id);
    if let Some(pair) = voters.windows(2).find(|pair| pair[0].profile.id == pair[1].profile.id) {
        return Err(format!("duplicate id {}", pair[0].profile.id));
    }
    distinct(&voters)?;
    match voters.len() {
        0 => Err("names no voter".to_owned()),
        1..=MAX_VOTERS => Ok(voters),
        count => Err(format!(
            "names {count} voters, and the limit is {MAX_VOTERS}; further nodes can be guests"
        )),
    }
}

/// The voter whose host's first label is that of `name`, or else a guest.
pub(super) fn id_for(name: &str, named: Option<&str>, voters: &[Voter]) -> Result<NodeId, String> {
    let label = name.split('.').next().unwrap_or(name);
    let is_own = |voter: &&Voter| {
        voter.endpoints[0].label().is_some_and(|host| host.eq_ignore_ascii_case(label))
    };
    match voters.iter().filter(is_own).collect::<Vec<_>>()[..] {
        [] => Ok(guest_id(name, named)),
        [voter] => Ok(voter.profile.id),
        _ => Err(format!("is needed, since several voters are on a host named {label}")),
    }
}

/// Stable, above any hand-picked id, and exact as a JSON number. A `named` election is part of it,
/// since two services may both have a `web-0`.
pub(super) fn guest_id(name: &str, named: Option<&str>) -> NodeId {
    let name = named.map_or_else(|| name.to_owned(), |election| format!("{election}\n{name}"));
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    as_guest_id(digest.as_ref().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)))
}

pub(crate) fn as_guest_id(bits: u64) -> NodeId {
    const LOW: u64 = 1 << 32;
    const HIGH: u64 = 1 << 53;
    (LOW + bits % (HIGH - LOW)) as NodeId
}
