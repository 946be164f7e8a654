//! The state file's bytes: one disk sector, so that it can be overwritten atomically.
//!
//! | Offset | Content |
//! |---|---|
//! | 0 | `electd\r\n` |
//! | 8 | u32 format version |
//! | 12 | a length-delimited protobuf [`Record`], then zeros |
//! | 508 | u32 CRC-32 of all that precedes it |

use std::time::Duration;

use prost::Message;

use crate::{
    protocol::{Filed, MAX_VOTERS, NodeId, Stage, Stored},
    text::printable,
    wire::generated as peer,
};

/// The file's exact length.
pub const SIZE: usize = 512;
const MAGIC: &[u8; 8] = b"electd\r\n";
/// Version 1 has no ceiling and no change of voters. A release that knows only that must not drop those, so it is not written.
const VERSION: u32 = 2;

/// Whose state a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The ensemble's name.
    pub ensemble: String,
    /// Its voters.
    pub voters: Filed,
    /// The voter.
    pub id: NodeId,
}

#[derive(Clone, PartialEq, Message)]
struct Record {
    #[prost(string, tag = "1")]
    ensemble: String,
    #[prost(int64, repeated, tag = "2")]
    voters: Vec<i64>,
    #[prost(int64, tag = "3")]
    id: i64,
    #[prost(uint64, tag = "4")]
    lease_nanoseconds: u64,
    #[prost(int64, tag = "5")]
    accepted: i64,
    #[prost(int64, tag = "6")]
    established: i64,
    #[prost(message, optional, tag = "7")]
    pending: Option<peer::Tenure>,
    #[prost(int64, tag = "8")]
    ceiling: i64,
    /// Set while `voters` is not yet in force: a digest of the list that is.
    #[prost(fixed64, optional, tag = "9")]
    previous_voters: Option<u64>,
    #[prost(bool, tag = "10")]
    committed: bool,
}

/// Why bytes are not a state file that this release can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// With what is wrong.
    Damaged(&'static str),
    /// With its format version.
    Newer(u32),
}

/// The file for `stored`. The limits on names and voters make sure that it fits.
pub fn encode(owner: &Owner, stored: &Stored) -> Vec<u8> {
    let record = Record {
        ensemble: owner.ensemble.clone(),
        voters: owner.voters.list.ids().to_vec(),
        previous_voters: owner.voters.change.map(|(digest, _)| digest),
        committed: owner.voters.change.is_some_and(|(_, is_committed)| is_committed),
        id: owner.id,
        lease_nanoseconds: stored.lease.as_nanos() as u64,
        accepted: stored.accepted,
        established: stored.established,
        pending: stored.pending.map(Into::into),
        ceiling: stored.ceiling,
    };
    let mut bytes =
        [&MAGIC[..], &VERSION.to_be_bytes(), &record.encode_length_delimited_to_vec()].concat();
    assert!(bytes.len() <= SIZE - 4, "the state does not fit in a sector");
    bytes.resize(SIZE - 4, 0);
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// Reads a whole file. The stage depends on the settings, and is left to [`Filed::stage_under`].
pub fn decode(bytes: &[u8]) -> Result<(Owner, Stored), Unreadable> {
    let header = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (version, body) =
        header.ok_or(Unreadable::Damaged("it does not begin as a state file does"))?;
    match u32::from_be_bytes(*version) {
        1..=VERSION => {}
        0 => return Err(Unreadable::Damaged("its format version is 0")),
        newer => return Err(Unreadable::Newer(newer)),
    }
    if bytes.len() != SIZE {
        return Err(Unreadable::Damaged("it is not 512 bytes long"));
    }
    let (content, checksum) = bytes.split_at(SIZE - 4);
    if crc32fast::hash(content).to_be_bytes() != checksum {
        return Err(Unreadable::Damaged("its checksum is wrong"));
    }
    let record = Record::decode_length_delimited(body)
        .map_err(|_| Unreadable::Damaged("its record is not valid"))?;
    if record.voters.len() > MAX_VOTERS {
        return Err(Unreadable::Damaged("it lists too many voters"));
    }
    let change = record.previous_voters.map(|digest| (digest, record.committed));
    let voters = Filed { list: record.voters.into_iter().collect(), change };
    let stored = Stored {
        stage: Stage::default(),
        lease: Duration::from_nanos(record.lease_nanoseconds),
        accepted: record.accepted,
        established: record.established,
        pending: record.pending.map(Into::into),
        ceiling: record.ceiling,
    };
    Ok((Owner { ensemble: printable(&record.ensemble), voters, id: record.id }, stored))
}
