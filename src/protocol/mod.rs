//! The election as a pure state machine: no socket, clock, random source or thread.
//!
//! FastLeaderElection (`fle`) chooses who should lead, and a `lease` from a majority of the `voters`
//! makes it so. Safety rests on `lease` and `voters`, never on `fle`. `docs/protocol.md` numbers the
//! rules, and `docs/architecture.md` maps the rooms. [`Node`] is the entry point, and states what its
//! driver must do.

// The rooms.
mod campaign;
mod fle;
mod lease;
mod mesh;
mod names;
mod node;
mod voters;
mod zookeeper;

// The words that they share.
mod config;
mod ending;
mod history;
mod io;
mod member;
mod message;
mod name;
mod named_message;
mod offer;
mod queue;
mod time;

pub use campaign::{Answer, CampaignError, Change, Heartbeat, Hold, OneHold, StreamId};
pub use config::{
    Candidacy, Config, GROUP_SHARDS, LEASE_RANGE, MAX_EPOCH_FLOOR, NODE_GROUPS, NODE_NAMES,
    SERVICE_NAMES, VOTER_NAMES,
};
pub use ending::{DETAIL, EndCause, Ending};
pub use history::{History, Note, Turnover};
pub use io::{Cause, Connection, Event, Failure, Input, Output, Rare};
pub use lease::{Claim, Disk, Epoch, Grant, Refusal, Release, Stored, Tenure};
pub use member::{Leader, Member};
pub use mesh::HINT_LIFE;
pub use message::{
    Abilities, Decline, Declined, Echo, Hello, Message, Notification, Obstacle, Ping, Rank,
    ServerState, Sighting, Standing, Status, StepDown, Successor,
};
pub use name::{Name, Topic, Topics, covers, shard_name, shard_of};
pub use named_message::{Batch, Bid, Denial, Notice, Owner, Precedence, Request, SessionNumber};
pub use names::{Plan, plan};
pub use node::{Census, Node, View, VoterChange};
pub use offer::Progress;
pub use queue::SendQueue;
pub use time::{Now, Time};
pub use voters::{
    ANY_VOTER, Declared, Epochs, Filed, Label, List, MAX_VOTERS, NodeId, Profile, Stage, Stance,
    Unfit, Voter, Voters,
};
