//! What one voter has accepted and promised in one election (rules 8, 9 and 11).

use super::{Epoch, Tenure};

/// A voter's word that it grants nobody else. `T` says how long it lasts.
#[derive(Clone, Copy, Debug)]
pub struct Promise<T> {
    pub tenure: Tenure,
    /// Whether the tenure is known to have led.
    pub established: bool,
    pub term: T,
}

/// Why a claim cannot be granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It never can be.
    TooLow,
    /// It can be when the promise to another has ended.
    Promised,
}

#[derive(Debug)]
pub struct Seat<T> {
    accepted: Epoch,
    /// The process that may be granted `accepted` again.
    holder: Option<(i64, u64)>,
    promise: Option<Promise<T>>,
}

fn process(tenure: Tenure) -> Option<(i64, u64)> {
    Some((tenure.id, tenure.incarnation))
}

impl<T: Copy> Seat<T> {
    pub fn new(accepted: Epoch) -> Self {
        Self { accepted, holder: None, promise: None }
    }

    /// No new tenure is granted at or below this.
    pub fn accepted(&self) -> Epoch {
        self.accepted
    }

    pub fn promise(&self) -> Option<Promise<T>> {
        self.promise
    }

    /// Whether `tenure` is the one whose epoch was last accepted.
    pub fn is_held_by(&self, tenure: Tenure) -> bool {
        tenure.epoch == self.accepted && self.holder == process(tenure)
    }

    /// Returns whether `epoch` is news.
    pub fn raise(&mut self, epoch: Epoch) -> bool {
        let is_higher = epoch > self.accepted;
        if is_higher {
            (self.accepted, self.holder) = (epoch, None);
        }
        is_higher
    }

    /// `tenure` has led, so no other may have its epoch.
    pub fn note_established(&mut self, tenure: Tenure) {
        if tenure.epoch >= self.accepted && !self.is_held_by(tenure) {
            (self.accepted, self.holder) = (tenure.epoch, None);
        }
    }

    /// An established claim is not held against the accepted epoch. Its own was granted by a
    /// majority already, and a failed candidate's higher one must not unseat it.
    pub fn objection(&self, tenure: Tenure, established: bool) -> Option<Objection> {
        if !established && tenure.epoch <= self.accepted && !self.is_held_by(tenure) {
            Some(Objection::TooLow)
        } else if self.promise.is_some_and(|promise| promise.tenure != tenure) {
            Some(Objection::Promised)
        } else {
            None
        }
    }

    /// Takes a new epoch to which there is no objection. From now on only `tenure` can have it.
    pub fn accept(&mut self, tenure: Tenure) {
        (self.accepted, self.holder) = (tenure.epoch, process(tenure));
    }

    /// Makes or renews a promise to which there is no objection.
    pub fn give(&mut self, promise: Promise<T>) {
        self.promise = Some(promise);
    }

    /// Only the very tenure can end its promise early. Another may have tried the same epoch.
    pub fn release(&mut self, tenure: Tenure) -> Option<Promise<T>> {
        self.promise.take_if(|promise| promise.tenure == tenure)
    }

    pub fn expire(&mut self, is_over: impl FnOnce(T) -> bool) {
        self.promise.take_if(|promise| is_over(promise.term));
    }
}
