//! A deterministic simulator over the shipped `protocol` code (docs/testing.md).
//!
//! `world` runs nodes on simulated clocks, disks and links, and `checker` watches all of them in
//! true time. The other modules are the stories that they are put through.

#[allow(dead_code, reason = "part of it serves only the daemon")]
#[path = "../../src"]
mod shipped {
    pub mod limits;
    #[allow(unused_imports, reason = "as above")]
    pub mod protocol;
    pub mod text;
    #[allow(unused_imports, reason = "as above")]
    pub mod wire;
}

mod application;
mod board;
mod campaigns;
mod changes;
mod checker;
mod codec;
mod extremes;
mod faults;
mod history;
mod host;
mod leaving;
mod lists;
mod names;
mod network;
mod patterns;
mod resting;
mod rules;
mod safety;
mod seeds;
mod server;
mod shards;
mod transcripts;
mod world;
mod zookeeper;

use std::time::Duration;

use shipped::{limits, protocol, text, wire};

const LEASE: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_millis(100);

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Runs `case` for each number on every core, and fails with the number of a case that fails.
fn in_parallel(what: &str, numbers: std::ops::Range<u64>, case: impl Fn(u64) + Sync) {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    assert!(!numbers.is_empty(), "no {what} to run");
    let (next, failed) = (AtomicU64::new(numbers.start), AtomicU64::new(u64::MAX));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                for number in taken.take_while(|n| *n < numbers.end && failed.load(Relaxed) > *n) {
                    if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(number)))
                        .is_err()
                    {
                        failed.fetch_min(number, Relaxed);
                    }
                }
            });
        }
    });
    assert!(failed.load(Relaxed) == u64::MAX, "{what} {} failed", failed.load(Relaxed));
}
