//! How large a node's batches to one voter may be.
//!
//! A ping waits there behind the batches of every session. If a hundred each filled their windows at
//! once, it would wait for over a lease, and they would all run out and begin again. So batches
//! start small, and grow only while the voter keeps up.

use core::time::Duration;
use std::collections::VecDeque;

use super::pipe::BATCH_WEIGHT;
use crate::protocol::{Time, time::beat};

const LIGHTEST: usize = BATCH_WEIGHT / 8;

#[derive(Debug)]
pub struct Pace {
    weight: usize,
    /// When each batch that is not yet acknowledged was sent.
    sent: VecDeque<Time>,
}

impl Pace {
    pub fn new() -> Self {
        Self { weight: LIGHTEST, sent: VecDeque::new() }
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn sent(&mut self, now: Time) {
        self.sent.push_back(now);
    }

    /// A whole window less than doubles the weight, so the wait never gets far past two beats.
    /// Without a backlog, a quick answer shows nothing about larger batches.
    pub fn acknowledged(&mut self, now: Time, count: u32, lease: Duration, has_backlog: bool) {
        for sent in self.sent.drain(..self.sent.len().min(count as usize)) {
            let grows = has_backlog && now < sent + beat(lease) * 2;
            let sixteenths = if grows { 17 } else { 14 };
            self.weight = (self.weight * sixteenths / 16).clamp(LIGHTEST, BATCH_WEIGHT);
        }
    }
}
