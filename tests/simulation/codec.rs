//! Passes a message through the wire format.

use crate::{
    protocol::Message,
    wire::{self, FrameDecoder},
};
use bytes::BytesMut;
use tokio_util::codec::Decoder;

/// The message as its receiver decodes it, if TCP cuts its frame after `cut` bytes.
pub fn carry(message: Message, cut: usize) -> Message {
    let (mut decoder, mut first) = (FrameDecoder::default(), BytesMut::new());
    wire::encode(&message, &mut first);
    let rest = first.split_off(cut % first.len());
    assert_eq!(decoder.decode(&mut first).unwrap(), None);
    first.unsplit(rest);
    let decoded = decoder.decode(&mut first).unwrap().expect("a message was dropped");
    assert!(first.is_empty());
    decoded
}
