//! The election as a pure state machine: no socket, clock, random source or thread.
//!
//! FastLeaderElection (`fle`) chooses who should lead, and a lease from a majority (`claimant`,
//! `grantor`) makes it so. Safety rests on the lease alone. `docs/protocol.md` numbers the rules.
//! [`Election`] is the entry point, and states what its driver must do.

mod admission;
mod campaign;
mod claimant;
mod config;
mod dialer;
mod election;
mod fle;
mod floor;
mod grantor;
mod io;
mod links;
mod message;
mod time;
mod zookeeper;

pub use campaign::{Answer, CampaignError, Heartbeat, StreamId};
pub use config::{Candidacy, Config, LEASE_RANGE, MAX_EPOCH_FLOOR, MAX_VOTERS};
pub use dialer::HINT_LIFE;
pub use election::{Election, Leader, Member};
pub use grantor::Stored;
pub use io::{Cause, Connection, Event, Failure, Input, Output};
pub use message::{
    Claim, Decline, Declined, Disk, Echo, Epoch, Grant, Hello, Message, NodeId, Notification,
    Obstacle, Ping, Profile, Rank, Refusal, Release, ServerState, Sighting, Standing, StepDown,
    Successor, Tenure,
};
pub use time::{Now, Time};
