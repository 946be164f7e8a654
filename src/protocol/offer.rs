//! What passes between an election and the applications that campaign for it.

use super::{EndCause, Ending, Epoch, NodeId, Obstacle, StreamId, Time};

/// Stands for a set of grants, and so for an instant that renewals keep moving. Very many
/// leaderships share one, which is why holding them costs nothing.
pub type BackingId = u64;

/// That of the ensemble's election.
pub const ENSEMBLE: BackingId = 0;

/// This node leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub epoch: Epoch,
    pub backing: BackingId,
    /// Set while a handover is waiting: no grant reaches past it.
    pub drain_until: Option<Time>,
}

/// This leadership is to end, as soon as the application has stopped.
#[derive(Clone, Debug)]
pub struct Handover {
    pub ending: Ending,
    pub successor: Option<NodeId>,
    /// No grant reaches past this.
    pub drain_until: Time,
    /// Readers have seen it end already.
    pub is_hidden: bool,
}

/// What an application has said of how up to date it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The further, the higher.
    pub zxid: i64,
    /// When that was read, as `ReportProgress` defines it. It is only shown to other nodes.
    pub read_in: Epoch,
}

/// A reason to bid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want {
    pub zxid: i64,
    pub read_in: Epoch,
    /// When it began to wait, on the wall clock.
    pub since: i64,
    /// It has not led since then, so it need not stand back for this node's last leadership.
    pub is_fresh: bool,
    pub obstacle: Option<Obstacle>,
}

/// What this node's applications make of one election.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub want: Option<Want>,
    /// A leadership of this epoch or less is to end.
    pub let_go: Epoch,
    /// Why, if it is.
    pub cause: EndCause,
    /// An application may be working, so the lease must not be released.
    pub may_work: bool,
}

/// An application's wish for a fair share of a group of shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub stream: StreamId,
    pub count: u32,
}
