//! What a node shows to its readers.

use core::time::Duration;

use crate::protocol::{Epoch, Leader, NodeId, Notification, Rank, ServerState, Time};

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
    /// The highest epoch that this node has accepted or seen lead, or its ceiling in milliseconds.
    pub highest_epoch: Epoch,
    /// Rises by one with each change.
    pub revision: u64,
}

impl View {
    /// A named election has no rounds, so its vote only repeats who leads.
    pub fn of_name(me: NodeId, leader: Option<Leader>, reason: impl FnOnce() -> String) -> Self {
        let vote = leader.as_ref().map_or(Notification::poll(me), |leader| {
            let state = if leader.is_self { ServerState::Leading } else { ServerState::Following };
            Notification::new(
                state,
                Rank { epoch: leader.epoch, zxid: 0, id: leader.profile.id },
                0,
            )
        });
        let reason = if leader.is_some() { String::new() } else { reason() };
        Self { leader, vote, reason, beside_zookeeper: false, highest_epoch: 0, revision: 1 }
    }

    /// Whether this node leads.
    pub fn is_leader(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_self)
    }

    /// The epoch that this node leads.
    pub fn own_epoch(&self) -> Option<Epoch> {
        self.epoch().filter(|_| self.is_leader())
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

/// How much a node has to do with named elections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Those that it leads.
    pub held: usize,
    /// Those that it bids for or follows.
    pub involved: usize,
    /// Those that it votes in.
    pub voted_on: usize,
    /// The shards of the groups that it is in, and those among them that have no holder.
    pub shards: usize,
    /// See [`Self::shards`].
    pub unowned_shards: usize,
    /// Whether the node is cordoned.
    pub is_cordoned: bool,
    /// Whether it leads any election, or tries to.
    pub has_tenure: bool,
}
