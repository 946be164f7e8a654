//! What the fuzz targets share.

use bytes::BytesMut;
use electd::{protocol::Message, wire};
use tokio_util::codec::Decoder;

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
