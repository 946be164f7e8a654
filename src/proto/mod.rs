//! The API's types, generated from `proto/election.proto`.

pub(crate) mod codec;
#[cfg(feature = "daemon")]
mod json;

use std::time::Duration;

pub use v1::*;

#[allow(missing_docs, clippy::all, reason = "generated")]
mod v1 {
    tonic::include_proto!("electd.v1");
}

#[cfg(feature = "daemon")]
pub(crate) const DESCRIPTORS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/election.descriptors"));

/// `None` if the field is unset or negative.
pub(crate) fn duration(field: Option<prost_types::Duration>) -> Option<Duration> {
    field?.try_into().ok()
}

impl Role {
    /// `leading`, `following`, `observing` or `looking`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("ROLE_").to_lowercase()
    }
}

impl Member {
    /// The round trip, if one was measured.
    pub fn measured_round_trip(&self) -> Option<Duration> {
        duration(self.round_trip)
    }
}
