//! One direction of a session. Only a few batches are under way at a time, so that neither the
//! socket nor the receiver's queue holds much ahead of a ping.

use std::collections::VecDeque;

use crate::protocol::{Batch, name::CHUNK, named_message::Item};

const WINDOW: u32 = 8;
/// With the envelope, below the 16 KiB that a peer buffers.
pub const BATCH_WEIGHT: usize = 15_000;

#[derive(Debug)]
pub struct Pipe<T> {
    queue: VecDeque<T>,
    /// These go at once, whatever the window says, and so overtake the queue.
    urgent: Vec<T>,
    unacknowledged: u32,
    /// Batches taken from the other direction since that was last told.
    taken: u32,
}

impl<T> Default for Pipe<T> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), urgent: Vec::new(), unacknowledged: 0, taken: 0 }
    }
}

impl<T: Item> Pipe<T> {
    pub fn push(&mut self, item: T) {
        self.queue.push_back(item);
    }

    pub fn push_urgent(&mut self, item: T) {
        self.urgent.push(item);
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether a pass over many names should go on. It need not run ahead of the window.
    pub fn is_hungry(&self) -> bool {
        self.queue.len() < CHUNK
    }

    pub fn took<U>(&mut self, batch: &Batch<U>) {
        self.unacknowledged = self.unacknowledged.saturating_sub(batch.acknowledges);
        self.taken = self.taken.saturating_add(u32::from(!batch.items.is_empty()));
    }

    /// Of at most that `weight`, or else of one item.
    pub fn next_batch(&mut self, weight: usize) -> Option<Batch<T>> {
        let mut items = core::mem::take(&mut self.urgent);
        let weight = weight.max(self.queue.front().map_or(0, Item::weight));
        let mut room = if self.unacknowledged < WINDOW { weight } else { 0 };
        room = room.saturating_sub(items.iter().map(Item::weight).sum());
        while let Some(left) = self.queue.front().and_then(|item| room.checked_sub(item.weight())) {
            items.extend(self.queue.pop_front());
            room = left;
        }
        // The other end stops only at a whole window, so half of one can wait for a ride.
        if items.is_empty() && self.taken < WINDOW / 2 {
            return None;
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(CHUNK / 16);
        }
        self.unacknowledged += u32::from(!items.is_empty());
        Some(Batch { acknowledges: core::mem::take(&mut self.taken), items })
    }
}
