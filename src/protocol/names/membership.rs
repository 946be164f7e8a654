//! This node's part in one group of shards: its view of the group, and the bids that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    plan::{Plan, plan},
    uplinks::Uplinks,
};
use crate::protocol::{Config, NodeId, SessionNumber, Time, name::CHUNK, offer::Share};

#[derive(Debug, Default)]
pub struct Membership {
    /// What the application asks for. `None` once it has left, until its bids are withdrawn.
    pub wanted: Option<Share>,
    /// The eligible members and their counts, as each session has told them.
    pub lists: BTreeMap<SessionNumber, BTreeMap<NodeId, u32>>,
    /// The holder of each shard, up to this node's own count.
    pub owners: Vec<Option<NodeId>>,
    /// The shards that it bids for or keeps, and for whom, with the count in use.
    pub bids: BTreeSet<u32>,
    bids_for: Option<Share>,
    /// Whether the plan may have changed.
    pub is_stale: bool,
    /// After a refusal it makes no new bid until then.
    pub paused_until: Option<Time>,
}

/// A bid to make, or with a count of 0 to withdraw.
pub type Deal = (u32, Share);

impl Membership {
    /// The count in use, and how many of those shards have no holder.
    pub fn census(&self) -> (usize, usize) {
        let count = self.bids_for.map_or(0, |share| share.count as usize).min(self.owners.len());
        (count, self.owners[..count].iter().filter(|owner| owner.is_none()).count())
    }

    /// The members, ascending, and the smallest of their counts. `None` unless a majority has listed
    /// this node: any two such nodes share a voter, so they see each other.
    fn members(&mut self, uplinks: &Uplinks, config: &Config) -> Option<(Vec<NodeId>, u32)> {
        self.lists.retain(|session, _| uplinks.has(*session));
        let lists = || self.lists.iter().filter(|(session, _)| uplinks.is_live(**session));
        let whole: Vec<_> = lists()
            .filter(|(_, list)| list.contains_key(&config.me.id))
            .map(|(session, _)| *session)
            .collect();
        let mut members: Vec<_> = lists().flat_map(|(_, list)| list.keys().copied()).collect();
        members.sort();
        members.dedup();
        let count = lists().flat_map(|(_, list)| list.values().copied()).min()?;
        uplinks.suffice(&whole, config).then_some((members, count))
    }

    /// A bounded part of the changes that the plan asks for. `knows_owners` says that a majority
    /// has told of every holder. Without a whole view it keeps what it has.
    pub fn advance(&mut self, knows_owners: bool, uplinks: &Uplinks, config: &Config) -> Vec<Deal> {
        let view = self.members(uplinks, config).filter(|_| knows_owners);
        let share = self.wanted.and_then(|wanted| match &view {
            Some((_, count)) => Some(Share { count: wanted.count.min(*count), ..wanted }),
            None => {
                self.bids_for.filter(|old| old.stream == wanted.stream && old.count <= wanted.count)
            }
        });
        // Each hold carries the count, so all end when that changes (rule S4).
        if let Some(old) = self.bids_for.filter(|old| Some(*old) != share && !self.bids.is_empty())
        {
            let ended = core::iter::from_fn(|| self.bids.pop_last()).take(CHUNK);
            return ended.map(|shard| (shard, Share { count: 0, ..old })).collect();
        }
        (self.bids_for, self.is_stale) = (share, false);
        let (Some(share), Some((members, _))) = (share, view) else { return Vec::new() };

        let (me, mut owners) = (config.me.id, self.owners[..share.count as usize].to_vec());
        let (mut kept, mut awaited, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
        for shard in self.bids.iter().copied() {
            // A bid that stands counts as won. So it never wins more than its quota, and a shard
            // that it has resigned comes back to it.
            match &mut owners[shard as usize] {
                Some(owner) if *owner == me => kept.push(shard),
                Some(_) => dropped.push(shard),
                free => {
                    *free = Some(me);
                    awaited.push(shard);
                }
            }
        }
        let Plan { quota, dealt } = plan(&members, &owners, me);
        dropped.extend(kept.into_iter().chain(awaited).skip(quota));
        let dropped = dropped.into_iter().map(|shard| (shard, Share { count: 0, ..share }));
        let dealt =
            dealt.into_iter().filter(|_| self.paused_until.is_none()).map(|shard| (shard, share));
        let deals: Vec<_> = dropped.chain(dealt).take(CHUNK).collect();
        for (shard, share) in &deals {
            if share.count > 0 {
                self.bids.insert(*shard)
            } else {
                self.bids.remove(shard)
            };
        }
        self.is_stale = deals.len() == CHUNK;
        deals
    }
}
