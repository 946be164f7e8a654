//! A vote in any layout keeps its meaning in the current one.
#![no_main]

use electd::{
    protocol::{Message, Notification},
    wire::{self, Body},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(vote) = Body::parse(bytes).and_then(|body| body.notification()) {
        let again = wire::decode(&electd_fuzz::body(&Message::Vote(vote))).unwrap();
        assert_eq!(again, Some(Message::Vote(Notification { legacy: false, ..vote })));
    }
});
