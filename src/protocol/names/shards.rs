//! This node's groups of shards. They only decide what it bids for: each shard is a named election.

use std::collections::{BTreeMap, VecDeque};

use super::{News, Step, bidder::Bidder, follower::Follower, membership::Membership};
use crate::protocol::{
    Name, NodeId, Now, Request, SessionNumber, Time, Topic, offer::Share, shard_name, shard_of,
};

#[derive(Debug, Default)]
pub struct Shards {
    groups: BTreeMap<Name, Membership>,
    /// The sum of their counts in use, and how many of those shards have no holder.
    census: (usize, usize),
}

fn topic(group: &str) -> Topic {
    Topic::Prefix(format!("{group}/").into())
}

impl Shards {
    pub fn census(&self) -> (usize, usize) {
        self.census
    }

    pub fn has_shard(&self, name: &str) -> bool {
        shard_of(name).is_some_and(|(group, _)| self.groups.contains_key(group))
    }

    /// Joins those groups, and leaves all others.
    pub fn join(
        &mut self,
        wanted: &BTreeMap<Name, Share>,
        bidder: &mut Bidder,
        follower: &mut Follower,
        step: &mut Step,
    ) {
        for group in wanted.keys() {
            self.groups.entry(group.clone()).or_insert_with(|| {
                follower.subscribe(topic(group), bidder, step.config, step.outputs);
                Membership::default()
            });
        }
        if !self.groups.is_empty() {
            follower.changes.get_or_insert_default();
        }
        for (group, membership) in &mut self.groups {
            let share = wanted.get(group).copied();
            let (count, before) = (
                share.map_or(0, |share| share.count),
                core::mem::replace(&mut membership.wanted, share),
            );
            membership.is_stale |= before != share;
            if count != before.map_or(0, |share| share.count) {
                bidder.uplinks.tell(&Request::Join { group: group.clone(), shards: count });
                membership.owners =
                    (0..count).map(|shard| follower.owner(&shard_name(group, shard))).collect();
            }
        }
    }

    /// What it says on a new session.
    pub fn joins(&self) -> impl Iterator<Item = Request> {
        self.groups.iter().filter_map(|(group, own)| {
            Some(Request::Join { group: group.clone(), shards: own.wanted?.count })
        })
    }

    /// Changes what one session has told of a group's members.
    pub fn told(
        &mut self,
        session: SessionNumber,
        group: &str,
        change: impl FnOnce(&mut BTreeMap<NodeId, u32>),
    ) {
        if let Some(membership) = self.groups.get_mut(group) {
            change(membership.lists.entry(session).or_default());
            membership.is_stale = true;
        }
    }

    /// Sessions have come or gone, or a topic has become complete.
    pub fn reconsider(&mut self) {
        self.groups.values_mut().for_each(|membership| membership.is_stale = true);
    }

    /// The bid for `name` does not stand. If that is a shard, it is made again at `retry_at`.
    pub fn refused(&mut self, name: &str, retry_at: Time) {
        if let Some((group, shard)) = shard_of(name)
            && let Some(membership) = self.groups.get_mut(group)
            && membership.bids.remove(&shard)
        {
            membership.paused_until = Some(retry_at);
        }
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(
        &mut self,
        bidder: &mut Bidder,
        follower: &mut Follower,
        news: &mut VecDeque<News>,
        step: &mut Step,
    ) {
        for (name, owner) in follower.changes.iter_mut().flat_map(|changes| changes.drain(..)) {
            if let Some((group, shard)) = shard_of(&name)
                && let Some(membership) = self.groups.get_mut(group)
                && let Some(known) = membership.owners.get_mut(shard as usize)
            {
                (*known, membership.is_stale) = (owner, true);
            }
        }
        let mut has_changed = false;
        self.groups.retain(|group, membership| {
            membership.is_stale |=
                membership.paused_until.take_if(|until| step.now.monotonic >= *until).is_some();
            if !membership.is_stale || !news.is_empty() {
                return true;
            }
            has_changed = true;
            let deals = membership.advance(
                follower.is_complete(&topic(group)),
                &bidder.uplinks,
                step.config,
            );
            news.extend(
                deals.into_iter().map(|(shard, share)| News::Deal(shard_name(group, shard), share)),
            );
            let stays = membership.wanted.is_some() || !membership.bids.is_empty();
            if !stays {
                follower.unsubscribe(topic(group), bidder, step.config, step.outputs);
            }
            stays
        });
        if has_changed {
            self.census = self
                .groups
                .values()
                .map(Membership::census)
                .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            follower.changes.take_if(|_| self.groups.is_empty());
        }
    }

    pub fn deadline(&self, now: Now, follower: &Follower) -> Time {
        if self.groups.values().any(|own| own.is_stale)
            || follower.changes.as_ref().is_some_and(|changes| !changes.is_empty())
        {
            return now.at_once();
        }
        self.groups.values().filter_map(|own| own.paused_until).min().unwrap_or(Time::NEVER)
    }
}
