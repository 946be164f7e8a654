//! ZooKeeper's election-port format: bytes to messages and back (docs/wire.md).

mod extension;
pub(crate) mod generated;
mod handshake;
mod named;
mod notification;
mod stance;

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::Decoder;

pub use handshake::{Handshake, HandshakeDecoder};
pub use notification::Body;

use crate::protocol::Message;

/// ZooKeeper's own limit on a frame's length.
pub const MAX_FRAME: usize = 512 * 1024;

/// Only a config text makes a frame longer than this. Such a frame is read as if it had none.
const MAX_BUFFERED: usize = 16 * 1024;

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The first bytes are those of a TLS record.
    #[error("it speaks TLS, and this node has no certificate")]
    Tls,
    /// The handshake is none of the three forms.
    #[error("bad handshake: {0}")]
    Handshake(&'static str),
    /// The length prefix is out of range.
    #[error("frame length {0} is outside 1..={MAX_FRAME}")]
    FrameLength(i32),
    /// An extension message of a known type is not valid.
    #[error("bad extension message: {0}")]
    Extension(String),
}

/// A TLS handshake or alert record. No frame begins so, and no sid that anyone would pick.
fn is_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [0x15 | 0x16, 0x03, 0..=4, ..])
}

/// Appends `message` as one frame.
pub fn encode(message: &Message, buffer: &mut BytesMut) {
    let start = buffer.len();
    buffer.put_i32(0);
    extension::encode(message, buffer);
    let length = (buffer.len() - start - 4) as i32;
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The message in a frame's body. As in ZooKeeper, a body that is cut short is skipped, and so is
/// one that this release does not know.
pub fn decode(body: &[u8]) -> Result<Option<Message>, Error> {
    match Body::parse(body) {
        Some(body) if body.state == extension::MARKER => extension::decode(body.trailer),
        body => Ok(body.and_then(|body| body.notification()).map(Message::Vote)),
    }
}

/// Reads messages from what follows the handshake. It reserves nothing on a length's say-so.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameDecoder {
    /// What is left of a long frame.
    discard: usize,
}

impl Decoder for FrameDecoder {
    type Item = Message;
    type Error = Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Message>, Error> {
        loop {
            let discarded = self.discard.min(buffer.len());
            buffer.advance(discarded);
            self.discard -= discarded;
            let Ok(length) = (&buffer[..]).try_get_i32() else { return Ok(None) };
            if is_tls(buffer) {
                return Err(Error::Tls);
            }
            let size = usize::try_from(length).ok().filter(|size| (1..=MAX_FRAME).contains(size));
            let size = size.ok_or(Error::FrameLength(length))?;
            let kept = if size > MAX_BUFFERED { notification::FIELDS_SIZE } else { size };
            let Some(body) = buffer.get(4..4 + kept) else { return Ok(None) };
            let message =
                if kept == size { decode(body)? } else { decode(&[body, &[0; 4]].concat())? };
            buffer.advance(4 + kept);
            self.discard = size - kept;
            if message.is_some() {
                return Ok(message);
            }
        }
    }
}
