//! The types of `proto/peer.proto`. The state file holds a tenure in the same form.
#![allow(clippy::all, reason = "generated")]

use crate::protocol;

include!(concat!(env!("OUT_DIR"), "/electd.peer.rs"));

impl From<protocol::Tenure> for Tenure {
    fn from(protocol::Tenure { id, incarnation, epoch }: protocol::Tenure) -> Self {
        Self { id, incarnation, epoch }
    }
}

impl From<Tenure> for protocol::Tenure {
    fn from(Tenure { id, incarnation, epoch }: Tenure) -> Self {
        Self { id, incarnation, epoch }
    }
}
