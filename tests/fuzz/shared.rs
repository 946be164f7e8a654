//! What the fuzz targets share.

use std::{sync::Arc, time::Duration};

use bytes::BytesMut;
use electd::{
    protocol::{Candidacy, Config, Declared, Message, NodeId, Now, Profile, Time, Voter, Voters},
    wire,
};
use tokio_util::codec::Decoder;

pub const LEASE: Duration = Duration::from_secs(1);
/// A clock before 2026 is ignored, and no name could then be granted.
pub const START: Now = Now { monotonic: Time(0), wall: 1_800_000_000_000 };

pub fn profile(id: NodeId) -> Arc<Profile> {
    Arc::new(Profile { id, ..Profile::default() })
}

/// Of one of the voters 1 to 3. The previous voters are 3 to `last_previous`, which may be none.
pub fn config(id: NodeId, election: &str, last_previous: NodeId) -> Config {
    let voter = |id| Voter { profile: profile(id), endpoint: "".into() };
    let [voters, previous] = [1..=3, 3..=last_previous].map(|ids| ids.map(voter).collect());
    Config {
        ensemble: "".into(),
        election: election.into(),
        service: None,
        me: profile(id),
        incarnation: 0,
        voters: Voters::new(id, Arc::new(Declared { voters, previous })),
        lease: LEASE,
        drain_timeout: LEASE,
        epoch_floor: 0,
        candidacy: Candidacy::Always,
        zxid: 0,
        well: true,
        zookeeper: false,
        by_name: false,
        leave_timeout: Duration::from_secs(5),
        max_guests: 1,
    }
}

/// The body of `message`'s frame.
pub fn body(message: &Message) -> BytesMut {
    let mut frame = BytesMut::new();
    wire::encode(message, &mut frame);
    frame.split_off(4)
}

/// Puts a type byte and its payload in the extension envelope, which a fuzzer would take long to find.
pub fn enveloped(content: &[u8]) -> Vec<u8> {
    let empty = body(&Message::Goodbye(String::new()));
    [&empty[..empty.len() - 1], content].concat()
}

/// The first `most` items in `bytes`, fed in pieces of `size`, and whether an error came first.
pub fn decode_in_pieces<D: Decoder + Default>(
    bytes: &[u8],
    size: usize,
    most: usize,
) -> (Vec<D::Item>, bool) {
    let (mut decoder, mut buffer, mut items) = (D::default(), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(size.max(1)) {
        buffer.extend_from_slice(piece);
        while items.len() < most {
            match decoder.decode(&mut buffer) {
                Ok(Some(item)) => items.push(item),
                Ok(None) => break,
                Err(_) => return (items, true),
            }
        }
    }
    (items, false)
}
