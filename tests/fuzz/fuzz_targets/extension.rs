//! What one node accepts, it can pass on to another.
#![no_main]

use electd::wire;
use electd_fuzz::{body, enveloped};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(message)) = wire::decode(&enveloped(bytes)) {
        assert_eq!(wire::decode(&body(&message)).unwrap(), Some(message));
    }
});
