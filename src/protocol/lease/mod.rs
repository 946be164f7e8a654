//! The lease: the core of P1 and P2, together with `voters`.
//!
//! **Why two never lead at once.** A [`Claimant`] leads while a majority's grants count. A grant
//! counts for less than its voter's promise lasts (`claimant`), and a voter promises to one tenure
//! at a time (`seat`), also across a restart (`wait`). Two majorities share a voter.
//!
//! **Why epochs rise.** That shared voter grants a new epoch only above the one that it last
//! accepted (`seat`), and only once that is on disk (`record`). If the disk was lost, the wall
//! clocks stand in for it (`floor`). An established claim is exempt, since it only prolongs a
//! leadership that has never lapsed (`claimant`), and so has had no successor.
//!
//! [`Grantor`] puts a voter's parts together. Nothing here depends on who claims, or when. Callers
//! have these duties:
//!
//! 1. Send a [`Release`] only once readers and applications have stopped counting on its tenure.
//! 2. While the voters change, name a list in a grant only once the state file allows it, and
//!    count only live voters that are past their start-up wait. The node sees to that.
//! 3. Show a [`Claimant`] as leader only before [`Claimant::expires`], and drop it then.
//! 4. Tell [`Grantor::written`] of a success only once the write is flushed.
//!
//! **Named elections** each have a `seat` of their own, behind the same `wait`. Their promises last
//! as long as a session, which `backings` counts on the holder's side. One `ceiling` in the record
//! stands in for all of their accepted epochs.

mod backings;
mod ceiling;
mod claimant;
mod floor;
mod grantor;
mod record;
mod seat;
mod wait;

use core::time::Duration;

pub(super) use backings::Backings;
pub(super) use claimant::{Claimant, Tenures};
pub(super) use grantor::{Grantor, Verdict};
pub use record::{Disk, Stored};
pub(super) use seat::{Objection, Promise, Seat};

use super::{NodeId, Time};

/// The number of a leadership, and its fencing token.
pub type Epoch = i64;

/// One attempt to lead. Two candidates can pick the same epoch, so only all three fields identify it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    /// The claimant.
    pub id: NodeId,
    /// The claimant's process.
    pub incarnation: u64,
    /// The epoch that it claims.
    pub epoch: Epoch,
}

/// Asks a voter for a lease, or for its renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The claimed epoch.
    pub epoch: Epoch,
    /// The claimant's clock as it sent this, from which it counts the grant.
    pub sent: Time,
    /// Whether the claimant already leads.
    pub established: bool,
}

/// A promise to grant nobody else for `duration`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// Whose claim this answers.
    pub tenure: Tenure,
    /// When that claim was sent.
    pub claim_sent: Time,
    /// How long the promise lasts.
    pub duration: Duration,
}

/// The claimed epoch is too low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Whose claim this answers.
    pub tenure: Tenure,
    /// The epoch to exceed.
    pub accepted: Epoch,
}

/// A tenure has ended for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// The tenure.
    pub tenure: Tenure,
    /// Who should lead next.
    pub successor: Option<NodeId>,
}
