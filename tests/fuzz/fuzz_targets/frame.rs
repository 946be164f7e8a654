//! A stream of frames reads the same however it is fragmented.
#![no_main]

use electd::wire::FrameDecoder;
use electd_fuzz::decode_in_pieces;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |size| decode_in_pieces::<FrameDecoder>(bytes, size, usize::MAX);
    assert_eq!(read(bytes.len()), read(7));
});
