//! What a node shows to its readers.

use core::time::Duration;
use std::sync::Arc;

use crate::protocol::{Epoch, Notification, Profile, Time};

/// The leader that a node names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// Who it is.
    pub profile: Arc<Profile>,
    /// Its fencing token.
    pub epoch: Epoch,
    /// Whether it is this node.
    pub is_self: bool,
    /// From this instant on it must not be named, whether or not a step has been taken.
    pub until: Time,
}

/// A voter or guest, as this node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Who it is.
    pub profile: Arc<Profile>,
    /// Whether it is in the voter list.
    pub voter: bool,
    /// Whether it is this node, or has a live link to it.
    pub linked: bool,
    /// Whether it could win.
    pub eligible: bool,
    /// Its application's progress.
    pub zxid: i64,
    /// The last one measured.
    pub round_trip: Option<Duration>,
    /// Why it is not linked or not eligible.
    pub reason: String,
}

/// A node's view of an election, as it was published.
#[derive(Clone, Debug)]
pub struct View {
    /// Readers must call [`Self::expire`] on their copy first.
    pub leader: Option<Leader>,
    /// FastLeaderElection's own view.
    pub vote: Notification,
    /// Why there is no leader.
    pub reason: String,
    /// Whether ZooKeeper's servers choose the leader.
    pub beside_zookeeper: bool,
    /// The highest epoch that this node has accepted or seen lead.
    pub highest_epoch: Epoch,
    /// Rises by one with each change.
    pub revision: u64,
}

impl View {
    /// Whether this node leads.
    pub fn is_leader(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_self)
    }

    /// The leader's.
    pub fn epoch(&self) -> Option<Epoch> {
        self.leader.as_ref().map(|leader| leader.epoch)
    }

    /// How far epochs are ahead of a wall clock.
    pub fn epoch_lead(&self, wall: i64) -> Duration {
        Duration::from_millis(self.highest_epoch.saturating_sub(wall).max(0) as u64)
    }

    /// Drops the leader if its time is up, and returns it. So the first answer after a freeze is
    /// right even if the node has not taken a step yet.
    pub fn expire(&mut self, now: Time) -> Option<Leader> {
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
