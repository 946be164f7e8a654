//! One timer for all the guards that share a term, so that holding many costs no more than one.
//!
//! It has a thread of its own, since a guard must hear of its end also while the campaign's runtime
//! is blocked. Once it has rung, each guard keeps its own time.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
};

use tokio::sync::watch;

use super::guard::Term;
use crate::clock;

type Shared = watch::Sender<Term>;

#[derive(Debug, Default)]
pub(super) struct Alarm(Option<mpsc::Sender<Set>>);

/// Rings when it is dropped, so no guard can be left waiting for it.
struct Set(Shared);

impl Drop for Set {
    fn drop(&mut self) {
        self.0.send_modify(|term| term.has_alarm = false);
    }
}

impl Alarm {
    /// Takes the place of any earlier term, whose alarm rings.
    pub fn set(&mut self, term: &Shared) {
        if term.borrow().has_alarm {
            return;
        }
        let sets = self.0.get_or_insert_with(|| {
            let (sets, taken) = mpsc::channel();
            // Without a thread, each is dropped at once.
            thread::Builder::new()
                .name("electd alarm".to_owned())
                .spawn(move || keep_time(&taken))
                .ok();
            sets
        });
        term.send_modify(|term| term.has_alarm = true);
        sets.send(Set(term.clone())).ok();
    }
}

fn keep_time(sets: &Receiver<Set>) {
    let mut current = sets.recv().ok();
    while let Some(Set(term)) = &current {
        let left = term.borrow().warning().checked_sub(clock::uptime());
        current = match left.map(|left| sets.recv_timeout(left)) {
            Some(Err(RecvTimeoutError::Timeout)) => continue,
            Some(next) => next.ok(),
            None => {
                drop(current);
                sets.recv().ok()
            }
        };
    }
}
