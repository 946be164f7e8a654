//! How large a node's batches to one voter may be.
//!
//! A ping waits there behind the batches of every session. If a hundred each filled their windows at
//! once, it would wait for over a lease, and they would all run out and begin again. So batches
//! start small, and grow only while the voter keeps up.

use core::time::Duration;

use super::pipe::BATCH_WEIGHT;
use crate::protocol::time::beat;

const LIGHTEST: usize = BATCH_WEIGHT / 8;

#[derive(Debug)]
pub struct Pace {
    weight: usize,
}

impl Pace {
    pub fn new() -> Self {
        Self { weight: LIGHTEST }
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// A whole window less than doubles the weight, so the wait never gets far past two beats.
    /// Without a backlog, a quick answer shows nothing about larger batches.
    pub fn acknowledged(&mut self, after: Duration, lease: Duration, has_backlog: bool) {
        let sixteenths = if has_backlog && after < beat(lease) * 2 { 17 } else { 14 };
        self.weight = (self.weight * sixteenths / 16).clamp(LIGHTEST, BATCH_WEIGHT);
    }
}
