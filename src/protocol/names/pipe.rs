//! One direction of a session. Only a few batches are under way at a time, so that neither the
//! socket nor the receiver's queue holds much ahead of a ping.

use std::collections::{VecDeque, vec_deque::Drain};

use crate::protocol::{Batch, name::CHUNK, named_message::Item};

const WINDOW: u32 = 8;
/// With the envelope, below the 16 KiB that a peer buffers.
pub const BATCH_WEIGHT: usize = 15_000;

/// `S` is what the sender notes about each batch.
#[derive(Debug)]
pub struct Pipe<T, S = ()> {
    queue: VecDeque<T>,
    /// These go at once, whatever the window says, and so overtake the queue.
    urgent: Vec<T>,
    unacknowledged: VecDeque<S>,
    /// Batches taken from the other direction since that was last told.
    taken: u32,
}

impl<T, S> Default for Pipe<T, S> {
    fn default() -> Self {
        Self {
            queue: VecDeque::new(),
            urgent: Vec::new(),
            unacknowledged: VecDeque::new(),
            taken: 0,
        }
    }
}

impl<T: Item, S> Pipe<T, S> {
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

    /// Gives the stamps of the batches that it acknowledges.
    pub fn took<U>(&mut self, batch: &Batch<U>) -> Drain<'_, S> {
        self.taken = self.taken.saturating_add(u32::from(!batch.items.is_empty()));
        self.unacknowledged.drain(..self.unacknowledged.len().min(batch.acknowledges as usize))
    }

    /// Of at most that `weight`, or else of one item.
    pub fn next_batch(&mut self, weight: usize, stamp: S) -> Option<Batch<T>> {
        let mut items = core::mem::take(&mut self.urgent);
        let weight = weight.max(self.queue.front().map_or(0, Item::weight));
        let mut room = if self.unacknowledged.len() < WINDOW as usize { weight } else { 0 };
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
        self.unacknowledged.extend((!items.is_empty()).then_some(stamp));
        Some(Batch { acknowledges: core::mem::take(&mut self.taken), items })
    }
}
