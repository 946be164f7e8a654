//! The published state, which readers take without waiting for the actor.

use std::{sync::Arc, time::Duration};

use crate::{
    clock,
    protocol::{Election, Epoch, Leader, Member, Notification, Time},
};

/// A node's view of the election.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub leader: Option<Leader>,
    pub vote: Notification,
    /// Why there is no leader.
    pub reason: String,
    pub beside_zookeeper: bool,
    /// The highest epoch that this node has accepted or seen lead.
    pub highest_epoch: Epoch,
    pub revision: u64,
}

impl Snapshot {
    pub(super) fn of(election: &Election) -> Self {
        let leader = election.leader();
        let reason = if leader.is_some() { String::new() } else { election.reason() };
        let beside_zookeeper = election.is_beside_zookeeper();
        Self {
            leader,
            vote: election.vote(),
            reason,
            beside_zookeeper,
            highest_epoch: election.accepted(),
            revision: 1,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_self)
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.leader.as_ref().map(|leader| leader.epoch)
    }

    /// How far epochs are ahead of this node's wall clock.
    pub fn epoch_lead(&self) -> Duration {
        Duration::from_millis(self.highest_epoch.saturating_sub(clock::wall()).max(0) as u64)
    }

    /// Drops the leader if its time is up, and returns it. Every reader does this to its own copy,
    /// so the first answer after a freeze is right even if the actor has not run yet.
    pub(super) fn expire(&mut self, now: Time) -> Option<Leader> {
        let leader = self.leader.take_if(|leader| now >= leader.until)?;
        self.reason = "the leader's lease has run out".to_owned();
        self.revision += 1;
        Some(leader)
    }

    /// Takes the content of `next`. Returns whether a reader could tell; a renewal alone is no change.
    pub(super) fn update(&mut self, next: Self) -> bool {
        let identity = |leader: &Leader| (leader.profile.clone(), leader.epoch, leader.is_self);
        let changed = self.leader.as_ref().map(identity) != next.leader.as_ref().map(identity)
            || (self.vote, &self.reason) != (next.vote, &next.reason);
        *self = Self { revision: self.revision + u64::from(changed), ..next };
        changed
    }
}

/// Who is there. Published apart, so that its changes wake no watcher.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub members: Arc<[Member]>,
    pub linked_voters: usize,
}
