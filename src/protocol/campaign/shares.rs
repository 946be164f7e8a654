//! The groups of shards that local applications have joined. A node is one member of a group, so
//! of several streams the first that is beating gets its share, and the others stand by.

use std::collections::BTreeMap;

use super::{CampaignError, StreamId, turn::Streams};
use crate::protocol::{GROUP_SHARDS, NODE_GROUPS, Name, offer::Share};

#[derive(Debug, Default)]
pub struct Shares {
    groups: BTreeMap<Name, Vec<Share>>,
    /// Whether [`Self::active`] may have changed.
    pub has_changed: bool,
}

impl Shares {
    pub fn join(&mut self, group: Name, share: Share) -> Result<(), CampaignError> {
        if !(1..=GROUP_SHARDS).contains(&share.count) {
            return Err(CampaignError::BadCount);
        } else if self.groups.len() >= NODE_GROUPS && !self.groups.contains_key(&group) {
            return Err(CampaignError::TooManyGroups);
        }
        let shares = self.groups.entry(group).or_default();
        match shares.iter_mut().find(|other| other.stream == share.stream) {
            Some(known) => *known = share,
            None => shares.push(share),
        }
        self.has_changed = true;
        Ok(())
    }

    pub fn streams(&self, group: &str) -> impl Iterator<Item = StreamId> {
        self.groups.get(group).into_iter().flatten().map(|share| share.stream)
    }

    pub fn leave(&mut self, group: &str, stream: StreamId) {
        let Some(shares) = self.groups.get_mut(group) else { return };
        shares.retain(|share| share.stream != stream);
        if shares.is_empty() {
            self.groups.remove(group);
        }
        self.has_changed = true;
    }

    pub fn leave_all(&mut self, stream: StreamId) {
        self.groups
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|group| self.leave(group, stream));
    }

    pub fn active(&self, streams: &Streams) -> BTreeMap<Name, Share> {
        let is_beating =
            |share: &&Share| streams.get(&share.stream).is_some_and(|stream| stream.is_beating);
        self.groups
            .iter()
            .filter_map(|(group, shares)| Some((group.clone(), *shares.iter().find(is_beating)?)))
            .collect()
    }
}
