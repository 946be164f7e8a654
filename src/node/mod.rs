//! The one actor that owns the state machine, and the ways to reach it.
//!
//! The API holds a [`Handle`]. `peer` serves the [`PeerPort`], and `store` the [`StorePort`].

mod actor;
mod board;
mod campaign;
mod handle;
mod ports;
mod report;
mod roster;

pub use actor::Actor;
pub use board::{Page, ReadError};
pub use handle::{Handle, ReelectError};
pub use ports::{DialRequest, Outbox, PeerEvent, PeerPort, StoreJob, StorePort};
pub use report::{Counters, histogram};

use crate::{
    clock,
    protocol::{Now, Time},
    sync::lock,
};

fn time() -> Time {
    clock::steady().into()
}

fn now() -> Now {
    Now { monotonic: time(), wall: clock::wall() }
}
