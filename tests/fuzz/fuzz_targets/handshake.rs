//! A handshake reads the same however it is fragmented, and survives being written again.
#![no_main]

use bytes::BytesMut;
use electd::wire::HandshakeDecoder;
use electd_fuzz::decode_in_pieces;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = decode_in_pieces::<HandshakeDecoder>(bytes, bytes.len(), 1);
    assert_eq!(whole, decode_in_pieces::<HandshakeDecoder>(bytes, 3, 1));
    if let [handshake] = &whole.0[..] {
        let mut again = BytesMut::new();
        handshake.encode(&mut again);
        assert_eq!(whole, decode_in_pieces::<HandshakeDecoder>(&again, again.len(), 1));
    }
});
