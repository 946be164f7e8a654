//! Bounds the bytes that a listener's callers can cost, by the process's resident memory itself.
//!
//! What a call costs depends on its headers, on how much of it has arrived, on TLS and on the
//! allocator, so no count of calls or connections can bound it.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{
    limits,
    node::Handle,
    os::{self, Resident},
    sync::lock,
};

/// Callers cannot add more than a few mebibytes in this time.
const FRESH: Duration = Duration::from_millis(1);
/// Returning memory to the system takes milliseconds.
const RELEASE_REST: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// Take no new call.
    High,
    /// Read nothing more, since even a refused call costs memory while it arrives.
    Critical,
}

#[derive(Debug)]
struct Reading {
    pressure: Pressure,
    stale_at: Instant,
    release_at: Instant,
}

#[derive(Debug)]
pub struct Memory {
    pub limit: usize,
    node: Handle,
    resident: Option<Resident>,
    last: Mutex<Reading>,
}

impl Memory {
    pub fn new(node: Handle, limit: usize) -> Self {
        let resident = Resident::open().inspect_err(|error| {
            tracing::warn!(%error, "cannot read this process's size, so callers' memory has no limit");
        });
        let now = Instant::now();
        let last = Reading { pressure: Pressure::Low, stale_at: now, release_at: now };
        Self { limit, node, resident: resident.ok(), last: Mutex::new(last) }
    }

    pub fn pressure(&self) -> Pressure {
        let (mut last, now) = (lock(&self.last), Instant::now());
        let Some(resident) = self.resident.as_ref().filter(|_| now >= last.stale_at) else {
            return last.pressure;
        };
        if last.pressure > Pressure::Low && now >= last.release_at {
            os::release_free_memory();
            last.release_at = Instant::now() + RELEASE_REST;
        }
        last.stale_at = now + FRESH;
        let census = self.node.census();
        let for_names = (census.voted_on + census.involved) * limits::MEMORY_PER_NAME;
        last.pressure = match resident.bytes().map(|bytes| bytes.saturating_sub(for_names)) {
            Ok(bytes) if bytes < self.limit => Pressure::Low,
            Ok(bytes) if bytes < self.limit + limits::MEMORY_SLACK => Pressure::High,
            Ok(_) => Pressure::Critical,
            Err(_) => last.pressure,
        };
        last.pressure
    }
}
