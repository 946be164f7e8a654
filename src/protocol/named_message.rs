//! What a node and a voter say to each other about named elections. Each is part of a [`Batch`].

use core::cmp::Reverse;
use std::sync::Arc;

use super::{Declined, Ending, Epoch, Name, NodeId, Obstacle, Profile, StepDown, Tenure, Topic};

/// A node's number for one of its sessions with a voter.
pub type SessionNumber = u32;

/// One frame's worth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch<T> {
    /// How many of the receiver's batches the sender has taken since it last said so.
    pub acknowledges: u32,
    /// In order. A batch without any is not acknowledged.
    pub items: Vec<T>,
}

/// What goes before everything else in a bid's rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// It has let go, and no other has led since.
    Last,
    /// Neither.
    Usual,
    /// The last leader named it.
    First,
}

/// A node's wish to lead, with its whole rank (rule N2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bid {
    /// Compared first.
    pub precedence: Precedence,
    /// The last epoch that it saw lead; 0 unless it has progress to report.
    pub epoch: Epoch,
    /// Its application's progress.
    pub zxid: i64,
    /// As in [`super::Progress`].
    pub read_in: Epoch,
    /// When it began to wait, by its own wall clock.
    pub since: i64,
    /// Set on a node's own election while it may not win, so that it can still be listed.
    pub obstacle: Option<Obstacle>,
}

impl Bid {
    /// The greater wins.
    pub(super) fn rank(&self, id: NodeId) -> impl Ord + use<> {
        (self.precedence, self.epoch, self.zxid, Reverse(self.since), id)
    }

    /// Whether its rank depends on who leads, so that its sender must be told.
    pub(super) fn follows(&self) -> bool {
        self.precedence == Precedence::Last || self.zxid > 0
    }
}

/// From a node to a voter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Request {
    /// Begins this connection's session. Until `Settled`, its pings extend the `earlier` ones too.
    Open {
        session: SessionNumber,
        earlier: Vec<SessionNumber>,
    },
    /// All that the node holds and wants has been said on this connection.
    CaughtUp,
    /// The node has had the answers, and counts on no earlier session.
    Settled,
    /// Whether the node reaches a majority, and is not shutting down.
    Eligible(bool),
    /// If the voter names this bid at once, it may grant the epoch that it `tries` with the vote.
    Bid {
        name: Name,
        bid: Bid,
        tries: Option<Epoch>,
    },
    Withdraw(Name),
    Claim {
        name: Name,
        epoch: Epoch,
        established: bool,
    },
    Release {
        name: Name,
        epoch: Epoch,
        successor: Option<NodeId>,
        /// If the tenure has led.
        ending: Option<Ending>,
    },
    Subscribe(Topic),
    Unsubscribe(Topic),
    StepDown(Name, StepDown),
    ListBidders(Name),
    /// The node wants a share of so many shards. With 0 it leaves the group.
    Join {
        group: Name,
        shards: u32,
    },
}

/// What a voter knows of a name's leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It has promised to this established tenure.
    Held(Tenure, Arc<Profile>),
    /// That tenure has ended for good.
    Released(Tenure),
    /// Its promise has run out. Other voters' may not have.
    Unknown,
}

/// Why a voter takes no part in a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The node's certificate does not cover it.
    Forbidden,
    /// The voter, or the node's share of it, is full.
    Full,
}

/// From a voter to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Notice {
    /// The voter can grant. It `carries` these earlier sessions, and a new name starts at `floor`.
    Opened {
        carries: Vec<SessionNumber>,
        floor: Epoch,
    },
    /// Everything before the node's `CaughtUp` has been dealt with.
    CaughtUp,
    /// The voter names this node. It may also have `granted` the epoch that the bid tried.
    Vote {
        name: Name,
        accepted: Epoch,
        granted: bool,
    },
    /// It no longer does.
    Unvote(Name),
    Grant {
        name: Name,
        epoch: Epoch,
    },
    Refusal {
        name: Name,
        epoch: Epoch,
        accepted: Epoch,
    },
    Owner(Name, Owner),
    /// Every owner of a topic has been told.
    Synced(Topic),
    /// The last leader named this node as its successor.
    Appointed(Name),
    /// With the successor looked up.
    StepDown(Name, StepDown),
    /// For those who follow this very name, ahead of the change of its owner.
    Ended(Name, Ending),
    Declined(Name, Declined),
    /// Part of the answer to `ListBidders`.
    Bidder {
        name: Name,
        profile: Arc<Profile>,
        bid: Bid,
        /// If it is a member of the group of that name, its count.
        shards: u32,
    },
    /// Its end.
    Listed(Name),
    Denied(Name, Denial),
    /// The group's members are about to be listed anew. The node's own entry ends the list.
    MembersFollow(Name),
    /// A group has this eligible member, with this count. With 0 it no longer has.
    Member {
        group: Name,
        id: NodeId,
        shards: u32,
    },
}

/// What a batch must know of its items.
pub(super) trait Item {
    /// No less than its length on the wire.
    fn weight(&self) -> usize;

    /// The largest epoch in it.
    fn epoch(&self) -> Epoch;
}

/// Covers the numbers of any item, and their tags.
const NUMBERS: usize = 80;

fn weight_of(ending: &Ending) -> usize {
    ending.detail.as_ref().map_or(0, |detail| detail.len()) + 24
}

impl Item for Request {
    fn weight(&self) -> usize {
        NUMBERS
            + match self {
                Self::Open { earlier, .. } => earlier.len() * 5,
                Self::CaughtUp | Self::Settled | Self::Eligible(_) => 0,
                Self::Release { name, ending: Some(ending), .. } => name.len() + weight_of(ending),
                Self::Bid { name, .. } | Self::Claim { name, .. } | Self::Release { name, .. } => {
                    name.len()
                }
                Self::Withdraw(name) | Self::ListBidders(name) | Self::Join { group: name, .. } => {
                    name.len()
                }
                Self::Subscribe(topic) | Self::Unsubscribe(topic) => topic.text().len(),
                Self::StepDown(name, request) => name.len() + request.by.len() + 256,
            }
    }

    fn epoch(&self) -> Epoch {
        match self {
            Self::Bid { tries, .. } => tries.unwrap_or(0),
            Self::Claim { epoch, .. } => *epoch,
            _ => 0,
        }
    }
}

impl Item for Notice {
    fn weight(&self) -> usize {
        NUMBERS
            + match self {
                Self::Opened { carries, .. } => carries.len() * 5,
                Self::CaughtUp => 0,
                Self::Owner(name, Owner::Held(_, profile)) | Self::Bidder { name, profile, .. } => {
                    name.len() + profile.name.len() + profile.address.len() + 24
                }
                Self::Vote { name, .. } | Self::Grant { name, .. } | Self::Refusal { name, .. } => {
                    name.len()
                }
                Self::StepDown(name, request) => name.len() + request.by.len(),
                Self::Ended(name, ending) => name.len() + weight_of(ending),
                Self::Unvote(name)
                | Self::Owner(name, _)
                | Self::Appointed(name)
                | Self::Listed(name)
                | Self::MembersFollow(name)
                | Self::Member { group: name, .. }
                | Self::Denied(name, _) => name.len(),
                Self::Synced(topic) => topic.text().len(),
                Self::Declined(name, declined) => {
                    name.len() + declined.successor.len() + declined.detail.len()
                }
            }
    }

    fn epoch(&self) -> Epoch {
        match self {
            Self::Opened { floor: epoch, .. }
            | Self::Vote { accepted: epoch, .. }
            | Self::Refusal { accepted: epoch, .. } => *epoch,
            Self::Owner(_, Owner::Held(tenure, _)) => tenure.epoch,
            _ => 0,
        }
    }
}
