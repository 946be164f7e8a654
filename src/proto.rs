//! The API's types, generated from `proto/election.proto`, and their JSON form.

use std::marker::PhantomData;

use serde_json::{Value, json};
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

pub use v1::*;

#[allow(missing_docs, clippy::all, reason = "generated")]
mod v1 {
    tonic::include_proto!("electd.v1");
}

#[allow(clippy::all, reason = "generated")]
pub(crate) mod peer {
    tonic::include_proto!("electd.peer");
}

pub(crate) const DESCRIPTORS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/election.descriptors"));

/// tonic's codec reserves 8 KiB for each direction of each call; our messages are a fiftieth of that.
pub(crate) struct SmallBufferCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for SmallBufferCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T, U> Codec for SmallBufferCodec<T, U>
where
    T: prost::Message + Send + 'static,
    U: prost::Message + Default + Send + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(256, 4096))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(256, 4096))
    }
}

impl Role {
    /// `leading`, `following`, `observing` or `looking`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("ROLE_").to_lowercase()
    }
}

impl Node {
    /// As `/state` and `--json` show it.
    pub fn to_json(&self) -> Value {
        json!({ "id": self.id, "name": self.name, "address": self.address })
    }
}

impl State {
    /// As `/state` and `--json` show it: the API's field names, with every field present.
    pub fn to_json(&self) -> Value {
        let vote = self.vote.map(|vote| {
            json!({
                "leader_id": vote.leader_id,
                "zxid": vote.zxid,
                "peer_epoch": vote.peer_epoch,
                "election_epoch": vote.election_epoch,
                "state": vote.state().word(),
            })
        });
        json!({
            "node": self.node.as_ref().map(Node::to_json),
            "role": self.role().word(),
            "is_leader": self.is_leader,
            "leader": self.leader.as_ref().map(Node::to_json),
            "epoch": self.epoch,
            "vote": vote,
            "reason": self.reason,
            "revision": self.revision,
        })
    }
}

impl Member {
    /// The round trip, if one was measured.
    pub fn measured_round_trip(&self) -> Option<std::time::Duration> {
        self.round_trip?.try_into().ok()
    }

    /// As `status --json` shows it.
    pub fn to_json(&self) -> Value {
        json!({
            "node": self.node.as_ref().map(Node::to_json),
            "voter": self.voter,
            "linked": self.linked,
            "eligible": self.eligible,
            "zxid": self.zxid,
            "round_trip_seconds": self.measured_round_trip().map(|time| time.as_secs_f64()),
            "reason": self.reason,
        })
    }
}
