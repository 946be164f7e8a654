//! Nodes as readers see them.

use core::time::Duration;
use std::sync::Arc;

use super::{Bid, Decline, Declined, Epoch, NodeId, Obstacle, Profile, Progress, Standing, Time};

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
    /// As in [`super::Progress`].
    pub read_in: Epoch,
    /// In a group of shards, the count that it asks for.
    pub shards: u32,
    /// The last one measured.
    pub round_trip: Option<Duration>,
    /// Why it is not linked or not eligible.
    pub reason: String,
}

impl Member {
    /// A guest that is known by its name alone.
    pub(super) fn new(profile: Arc<Profile>, linked: bool, reason: &str) -> Self {
        Self {
            profile,
            voter: false,
            linked,
            eligible: false,
            zxid: 0,
            read_in: 0,
            shards: 0,
            round_trip: None,
            reason: reason.to_owned(),
        }
    }

    /// A linked guest that has said how it stands.
    pub(super) fn standing(profile: Arc<Profile>, standing: Standing) -> Self {
        Self::linked(
            profile,
            Progress { zxid: standing.zxid, read_in: standing.read_in },
            standing.obstacle,
        )
    }

    fn linked(
        profile: Arc<Profile>,
        Progress { zxid, read_in }: Progress,
        obstacle: Option<Obstacle>,
    ) -> Self {
        let reason = obstacle.map(|obstacle| obstacle.to_string()).unwrap_or_default();
        Self { eligible: obstacle.is_none(), zxid, read_in, ..Self::new(profile, true, &reason) }
    }

    pub(super) fn bidding(profile: Arc<Profile>, bid: Bid) -> Self {
        Self::linked(profile, Progress { zxid: bid.zxid, read_in: bid.read_in }, bid.obstacle)
    }
}

/// The eligible member with this name, or else with this id.
pub(super) fn find_successor(members: &[Member], typed: &str) -> Result<NodeId, Declined> {
    let matching = |test: &dyn Fn(&Profile) -> bool| -> Vec<_> {
        members.iter().filter(|member| test(&member.profile)).collect()
    };
    let mut found = matching(&|profile| profile.name == typed);
    if found.is_empty() {
        found = matching(&|profile| typed.parse() == Ok(profile.id));
    }
    let (cause, detail) = match found[..] {
        [member] if member.eligible => return Ok(member.profile.id),
        [member] => (Decline::Ineligible, format!("cannot lead now: {}", member.reason)),
        [] => (Decline::Unknown, "is not a member; `electd status` lists them".to_owned()),
        _ => (Decline::Ambiguous, "is the name of several members; give an id".to_owned()),
    };
    Err(Declined { successor: typed.to_owned(), cause, detail })
}
