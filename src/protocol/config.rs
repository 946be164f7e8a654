//! What a node is told at its start.

use core::{ops::RangeInclusive, time::Duration};
use std::sync::Arc;

use super::{Epoch, NodeId, Profile, Voters};

/// Below this, a beat nears the timers' resolution. Above it, a lost leader is an outage.
pub const LEASE_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);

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

/// The fixed facts of one node's process.
#[derive(Clone, Debug)]
pub struct Config {
    /// The election's name.
    pub election: String,
    /// This node.
    pub me: Arc<Profile>,
    /// Drawn at random for each process.
    pub incarnation: u64,
    /// Who votes.
    pub voters: Voters,
    /// Within [`LEASE_RANGE`].
    pub lease: Duration,
    /// How long a campaigning application may take to stop.
    pub drain_timeout: Duration,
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
        self.voters.contains(self.me.id)
    }

    /// This node's id, if it is a voter.
    pub(super) fn own_vote(&self) -> Option<NodeId> {
        self.votes().then_some(self.me.id)
    }
}
