//! The floor that wall clocks put under epochs, so that they rise although state files were lost.
//!
//! An epoch never comes down again, so one wrong clock must not set it. The voters' median does.

use core::time::Duration;
use std::collections::BTreeMap;

use super::Epoch;
use crate::protocol::{
    Config, Event, NodeId, Now, Output, Rare, Time, io::Outputs, time::as_floor,
};

/// 2026 begins. A clock that shows less was never set.
const EARLIEST: i64 = 1_767_225_600_000;
/// Of two clocks, the later is the safe one: too high an epoch does no harm once the time has
/// caught up with it. Beyond this, that would take too long.
const CATCH_UP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    /// The voter does not know what it once accepted, so it grants no new epoch without a floor.
    Required,
    /// It does know. Its file could be an old one from a backup, but it waits for no clock.
    Wanted,
    Met,
}

#[derive(Debug)]
pub struct Floor {
    need: Need,
    /// Each linked voter's wall clock, and when that reading arrived.
    clocks: BTreeMap<NodeId, (i64, Time)>,
}

impl Floor {
    pub fn new(is_required: bool) -> Self {
        Self {
            need: if is_required { Need::Required } else { Need::Wanted },
            clocks: BTreeMap::new(),
        }
    }

    pub fn is_required(&self) -> bool {
        self.need == Need::Required
    }

    /// Another ensemble may be handing out epochs meanwhile.
    pub fn want_again(&mut self) {
        if self.need == Need::Met {
            self.need = Need::Wanted;
        }
    }

    pub fn note_clock(&mut self, now: Time, voter: NodeId, wall: Option<i64>) {
        match wall {
            Some(wall) => self.clocks.insert(voter, (wall, now)),
            None => self.clocks.remove(&voter),
        };
    }

    /// Gives the floor, once a majority's clocks vouch for one. If one is required and a claim
    /// `is_waiting`, it gives the best guess, and a better floor later.
    pub fn find(
        &mut self,
        now: Now,
        config: &Config,
        is_waiting: bool,
        outputs: &mut Outputs,
    ) -> Option<Epoch> {
        if self.need == Need::Met {
            return None;
        }
        let own = now.floor();
        let others = self.clocks.iter().map(|(voter, (wall, at))| {
            (as_floor(wall.saturating_add(now.monotonic.since(*at).as_millis() as i64)), *voter)
        });
        let mut clocks: Vec<_> = others.chain([(own, config.me.id)]).collect();
        if clocks.iter().any(|(wall, _)| *wall >= EARLIEST) {
            clocks.retain(|(wall, _)| *wall >= EARLIEST);
        }
        clocks.sort_unstable();
        let (earlier, later) = (clocks[(clocks.len() - 1) / 2].0, clocks[clocks.len() / 2].0);
        let median = if later - earlier <= CATCH_UP.as_millis() as i64 { later } else { earlier };

        // A peer's reading is as old as its message, so this voter's own is better where it is near.
        let near = (config.lease * 3).as_millis() as i64;
        let floor = if (own - median).abs() <= near { own } else { median };
        let vouch = |agrees: &dyn Fn(i64) -> bool| {
            config
                .voters
                .suffice(clocks.iter().filter(|(wall, _)| agrees(*wall)).map(|(_, id)| *id))
        };
        if vouch(&|wall| wall >= median - near) && vouch(&|wall| wall <= median + near) {
            self.need = Need::Met;
            if floor != own {
                outputs.push(Output::Event(Event::ClockOutvoted(own - floor)));
            }
        } else if self.is_required() && is_waiting {
            self.need = Need::Wanted;
            outputs.note(Rare::FloorGuessed);
        } else {
            return None;
        }
        Some(floor)
    }
}
