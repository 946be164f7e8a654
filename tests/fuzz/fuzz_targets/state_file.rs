//! Any bytes, as they are and behind a valid header and checksum. The first is the format version.
#![no_main]

use electd::store::format::{SIZE, decode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(decode(bytes).is_err() || bytes.len() == SIZE);
    let mut sealed = [b"electd\r\n\0\0\0", bytes].concat();
    sealed.resize(SIZE - 4, 0);
    sealed.extend(crc32fast::hash(&sealed).to_be_bytes());
    if let Ok((owner, _)) = decode(&sealed) {
        assert!(!owner.ensemble.contains(char::is_control));
    }
});
