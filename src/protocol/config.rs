//! What a node is told at its start.

use core::{ops::RangeInclusive, time::Duration};
use std::sync::Arc;

use super::{Epoch, Name, NodeId, Profile, Voters, covers};

/// Below this, a beat nears the timers' resolution. Above it, a lost leader is an outage.
pub const LEASE_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);

/// Bids of one node.
pub const NODE_NAMES: usize = 131_072;
/// Names of one service on one voter. Its guests together may have three times as many bids and subscriptions.
pub const SERVICE_NAMES: usize = 131_072;
/// Shards in one group. Moving several times as many at once can hold heartbeats up for a lease.
pub const GROUP_SHARDS: u32 = 16_384;
/// Groups of shards that one node is in.
pub const NODE_GROUPS: usize = 256;
/// Names on one voter.
pub const VOTER_NAMES: usize = 1_048_576;

/// Below what peers believe whatever their clocks say, with room to count on from it.
pub const MAX_EPOCH_FLOOR: Epoch = 2_000_000_000_000_000;

/// When a node may win.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidacy {
    /// Whenever it is well.
    Always,
    /// Only while its application holds a campaign.
    Campaign,
    /// Never: a witness or an observer.
    Never,
}

/// The facts of one node's process.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name of the voters and their guests, and of the election among them all.
    pub ensemble: Name,
    /// This node's own election. If it is not the ensemble's, it is a named one.
    pub election: Name,
    /// Set if this node's certificate covers only this service's names.
    pub service: Option<Name>,
    /// This node.
    pub me: Arc<Profile>,
    /// Drawn at random for each process.
    pub incarnation: u64,
    /// Who votes. This alone changes: a node replaces its `Config` when it learns more.
    pub voters: Voters,
    /// Within [`LEASE_RANGE`].
    pub lease: Duration,
    /// How long a campaigning application may take to stop.
    pub drain_timeout: Duration,
    /// How long a voter that is shutting down may stay for the sake of a majority.
    pub leave_timeout: Duration,
    /// A voter grants no new epoch at or below this.
    pub epoch_floor: Epoch,
    /// When this node may win.
    pub candidacy: Candidacy,
    /// The application's progress at the start.
    pub zxid: i64,
    /// Whether the application counts as well at the start.
    pub well: bool,
    /// Whether the voters are known to include ZooKeeper servers.
    pub zookeeper: bool,
    /// Whether any voter has to be found through DNS.
    pub by_name: bool,
    /// How many guests a voter admits.
    pub max_guests: usize,
}

impl Config {
    /// Whether this node is a voter.
    pub fn votes(&self) -> bool {
        self.voters.own().votes
    }

    /// Whether this node's own election is a named one.
    pub fn is_named(&self) -> bool {
        self.election != self.ensemble
    }

    /// Whether this node's certificate, if it has one, covers an election.
    pub fn may_use(&self, name: &str) -> bool {
        self.service.as_ref().is_none_or(|service| covers(service, name) && *name != *self.ensemble)
    }

    /// This node's id, if it is a voter.
    pub(super) fn own_vote(&self) -> Option<NodeId> {
        self.votes().then_some(self.me.id)
    }
}
