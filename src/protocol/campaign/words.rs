//! What an application and its node say to each other.

use core::time::Duration;

use crate::protocol::{
    EndCause, Epoch, Name,
    config::{GROUP_SHARDS, NODE_GROUPS, NODE_NAMES},
};

/// Tells one campaign's call from another.
pub type StreamId = u64;

/// One leadership of one election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The election.
    pub name: Name,
    /// Its fencing token.
    pub epoch: Epoch,
}

/// Shows that the application is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// Rises with each heartbeat, from 1.
    pub sequence: u64,
    /// The application itself ends its work when a drain is over, so grants go on until it has.
    pub enforces_drain: bool,
}

/// What else it says with a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// It wants to lead, with this progress. A bid stands until it is withdrawn.
    Bid(Name, i64),
    /// It wants a fair share of a group of so many shards.
    Join(Name, u32),
    /// It no longer wants either. What it holds of that name or group is asked to stop.
    Withdraw(Name),
    /// Why its work is about to stop.
    Explain(Name, EndCause),
    /// All work under this hold has stopped.
    Stopped(Hold),
    /// A bid that makes no sense. It is refused among the other answers.
    Invalid(Name, CampaignError),
}

/// What the application is told. The lists have only what has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// The last heartbeat received.
    pub sequence: u64,
    /// Every hold that was granted and not revoked lasts this long after that heartbeat was sent.
    pub valid_for: Duration,
    /// How often to send heartbeats.
    pub heartbeat_interval: Duration,
    /// How long it may take to stop.
    pub drain_timeout: Duration,
    /// It may start on these. A shard comes with the count in use, and any other with 0.
    pub granted: Vec<(Hold, u32)>,
    /// A handover is waiting for these.
    pub stop_requested: Vec<Hold>,
    /// Neither this answer nor a later one extends these.
    pub revoked: Vec<Hold>,
    /// These bids do not stand.
    pub refused: Vec<(Name, CampaignError)>,
}

impl Answer {
    /// How much it says beyond for how long the holds last.
    pub fn changes(&self) -> usize {
        self.granted.len() + self.stop_requested.len() + self.revoked.len() + self.refused.len()
    }
}

/// Why a bid is refused, or a whole campaign is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CampaignError {
    /// It is the node's own election, and its candidacy is not `campaign`.
    #[error(
        "this node takes no campaigns for its own election; start it with --candidate campaign"
    )]
    NotEnabled,
    /// It is the ensemble's election, and not the node's own.
    #[error("only a node whose own election this is can campaign for the ensemble's")]
    NotOwn,
    /// Another stream is open and beating.
    #[error(
        "another campaign is open on this node; close it first, or run one sidecar per application"
    )]
    Taken,
    /// The stream was silent for a lease, and another took its place.
    #[error("this campaign sent no heartbeat for a lease, and a new one replaced it")]
    Replaced,
    /// The call was still open when its lifeline closed.
    #[error("this campaign's lifeline was closed, which ends all of its holds")]
    LifelineClosed,
    /// A sequence number did not rise.
    #[error("sequence must rise with each heartbeat, from 1")]
    Sequence,
    /// The name could not be an election's.
    #[error("an election's name has at most 253 bytes, and no control character")]
    BadName,
    /// There are too many shards.
    #[error("a group has from 1 to {GROUP_SHARDS} shards")]
    BadCount,
    /// The node is in too many groups.
    #[error("the limit of {NODE_GROUPS} groups of shards on one node is reached")]
    TooManyGroups,
    /// The progress is below zero.
    #[error("zxid must be zero or more")]
    BadProgress,
    /// The node's certificate does not cover the name.
    #[error("this node's certificate does not cover that election")]
    Forbidden,
    /// The node has its limit of bids.
    #[error("the limit of {NODE_NAMES} bids on one node is reached")]
    NodeFull,
    /// A voter has its limit of names, in all or for this node's certificate.
    #[error("a voter's limit of names is reached, in all or for this node's certificate")]
    VoterFull,
}

/// Follows the answers to a campaign for one name, to say in each what `Campaign` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OneHold {
    /// The epoch that the application holds; 0 for none.
    pub epoch: Epoch,
    /// A handover is waiting.
    pub stop_requested: bool,
}

impl OneHold {
    /// Takes the next answer. A refusal ends the campaign.
    pub fn update(&mut self, answer: &Answer) -> Result<(), CampaignError> {
        if let Some((_, error)) = answer.refused.first() {
            return Err(*error);
        }
        if let Some((hold, _)) = answer.granted.last() {
            *self = Self { epoch: hold.epoch, stop_requested: false };
        }
        let lists = |holds: &[Hold]| holds.iter().any(|hold| hold.epoch == self.epoch);
        if lists(&answer.revoked) {
            *self = Self::default();
        } else {
            self.stop_requested |= lists(&answer.stop_requested);
        }
        Ok(())
    }
}
