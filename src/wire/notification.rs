//! A frame's body in each layout that ZooKeeper has used.

use bytes::{Buf, BufMut, BytesMut};

use crate::protocol::{Notification, Rank, ServerState};

/// ZooKeeper parses the config text of every frame. This one it accepts without a log line or a
/// look-up, and at version 0 never acts on. An empty one is not safe under every setting.
const FILLER: &[u8] = b"server.1=127.0.0.1:21998:21999\nserver.2=127.0.0.1:21998:21999\nversion=0";

/// The bytes before the length of the config text.
pub(super) const FIELDS_SIZE: usize = 40;

const STATES: [ServerState; 4] =
    [ServerState::Looking, ServerState::Following, ServerState::Leading, ServerState::Observing];

/// The fields of a body, as they stand on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Body<'a> {
    /// 0 to 3 in a notification.
    pub state: i32,
    /// The proposed or elected node.
    pub candidate: Rank,
    /// The election round.
    pub round: i64,
    /// 0 in the 28- and 36-byte layouts.
    pub version: i32,
    /// The sender's membership, from version 2 on.
    pub config: &'a [u8],
    /// Whatever follows, which ZooKeeper ignores.
    pub trailer: &'a [u8],
}

impl<'a> Body<'a> {
    /// `None` if `bytes` end in the middle of a layout.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let state = bytes.try_get_i32().ok()?;
        let mut field = || bytes.try_get_i64().ok();
        let (id, zxid, round) = (field()?, field()?, field()?);
        let epoch = if bytes.is_empty() { zxid >> 32 } else { bytes.try_get_i64().ok()? };
        let version = if bytes.is_empty() { 0 } else { bytes.try_get_i32().ok()? };
        let length =
            if version < 2 { 0 } else { usize::try_from(bytes.try_get_i32().ok()?).ok()? };
        let (config, trailer) = bytes.split_at_checked(length)?;
        Some(Self { state, candidate: Rank { epoch, zxid, id }, round, version, config, trailer })
    }

    /// `None` if the state is none of ZooKeeper's.
    pub fn notification(&self) -> Option<Notification> {
        let state = *STATES.get(usize::try_from(self.state).ok()?)?;
        let (candidate, round) = (self.candidate, self.round);
        Some(Notification { state, candidate, round, legacy: self.version == 0 })
    }
}

/// Appends a version 2 body.
pub(super) fn encode_fields(state: i32, candidate: Rank, round: i64, buffer: &mut BytesMut) {
    buffer.put_i32(state);
    for field in [candidate.id, candidate.zxid, round, candidate.epoch] {
        buffer.put_i64(field);
    }
    buffer.put_i32(2);
    buffer.put_i32(FILLER.len() as i32);
    buffer.put_slice(FILLER);
}

pub(super) fn encode(vote: &Notification, buffer: &mut BytesMut) {
    let state = STATES.iter().take_while(|state| **state != vote.state).count();
    encode_fields(state as i32, vote.candidate, vote.round, buffer);
}
