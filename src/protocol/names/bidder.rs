//! This node's part in all named elections: takes wishes and the voters' notices to each candidacy.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    candidacy::{Candidacy, Step},
    uplinks::{Stage, Uplinks},
};
use crate::protocol::{
    Epoch, Name, Now, Request, Time,
    name::{CHUNK, Sweep},
    offer::Offer,
};

#[derive(Debug, Default)]
pub struct Bidder {
    pub uplinks: Uplinks,
    candidacies: BTreeMap<Name, Candidacy>,
    /// No lower than any epoch that it has claimed for a name since forgotten, so that no tenure is
    /// used twice. It is also the best guess at the voters' floor.
    floor: Epoch,
    /// How many it claims or holds, and how many it holds.
    tenures: usize,
    holds: usize,
    /// Over all candidacies, when the sessions or backings have changed.
    pub sweep: Sweep,
    timers: BTreeSet<(Time, Name)>,
    /// Each change of what this node leads.
    pub offers: VecDeque<(Name, Option<Offer>)>,
}

impl Bidder {
    pub fn get(&self, name: &str) -> Option<&Candidacy> {
        self.candidacies.get(name)
    }

    pub fn has_tenure(&self) -> bool {
        self.tenures > 0
    }

    pub fn holds(&self) -> usize {
        self.holds
    }

    pub fn names(&self) -> usize {
        self.candidacies.len()
    }

    pub fn note_floor(&mut self, floor: Epoch) {
        self.floor = self.floor.max(floor);
    }

    /// Makes sure that there is a candidacy to [`Self::change`].
    pub fn enter(&mut self, name: &Name) {
        if !self.candidacies.contains_key(name) {
            self.candidacies.insert(name.clone(), Candidacy::new(self.floor));
        }
    }

    /// Changes a candidacy if there is one, and draws the consequences.
    pub fn change(
        &mut self,
        name: &Name,
        super::Step { now, config, outputs, circumstances, .. }: &mut super::Step,
        change: impl FnOnce(&mut Candidacy, &mut Step),
    ) {
        let Some(candidacy) = self.candidacies.get_mut(name) else { return };
        let Self { uplinks, floor, .. } = self;
        let before = (candidacy.offer(uplinks), candidacy.has_tenure(), candidacy.is_holding());
        let mut step = Step {
            now: now.monotonic,
            config,
            uplinks,
            outputs,
            floor: *floor,
            circumstances: *circumstances,
        };
        change(candidacy, &mut step);
        let next = candidacy.advance(name, &mut step);
        if next != Time::NEVER {
            self.timers.insert((next, name.clone()));
        }
        let offer = candidacy.offer(&self.uplinks);
        // A lapse changes the offer before this is called, so a hold without one is always told.
        if offer != before.0 || offer.is_none() && before.2 {
            self.offers.push_back((name.clone(), offer));
        }
        self.tenures = self.tenures + usize::from(candidacy.has_tenure()) - usize::from(before.1);
        self.holds = self.holds + usize::from(candidacy.is_holding()) - usize::from(before.2);
        if candidacy.is_idle() {
            self.floor = self.floor.max(candidacy.spent);
            self.candidacies.remove(name);
        }
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, step: &mut super::Step) {
        let (now, mut names) = (step.now.monotonic, self.sweep.take(&self.candidacies));
        while names.len() < 2 * CHUNK && self.timers.first().is_some_and(|(at, _)| now >= *at) {
            names.extend(self.timers.pop_first().map(|(_, name)| name));
        }
        names.iter().for_each(|name| self.change(name, step, |_, _| {}));
        (0..self.uplinks.all().len()).for_each(|place| self.catch_up(place));
    }

    /// Says on a new session what it holds, and then what it wants.
    fn catch_up(&mut self, place: usize) {
        let uplink = &mut self.uplinks.all_mut()[place];
        if !uplink.sweep.is_under_way() || !uplink.pipe.is_hungry() {
            return;
        }
        let (names, stage) = (uplink.sweep.take(&self.candidacies), uplink.stage);
        let say = |name: &Name| match (self.candidacies.get(name)?, stage) {
            (candidacy, Stage::Holds) => candidacy.claim_again(name, &self.uplinks),
            (candidacy, _) => candidacy.bid_again(name),
        };
        let requests: Vec<_> = names.iter().filter_map(say).collect();
        let uplink = &mut self.uplinks.all_mut()[place];
        requests.into_iter().for_each(|request| uplink.pipe.push(request));
        if uplink.sweep.is_under_way() {
            return;
        }
        if stage == Stage::Holds {
            uplink.stage = Stage::Bids;
            uplink.sweep.begin();
            self.catch_up(place);
        } else {
            uplink.stage = Stage::CaughtUp;
            uplink.pipe.push(Request::CaughtUp);
        }
    }

    pub fn deadline(&self, now: Now) -> Time {
        let mut uplinks = self.uplinks.all().iter();
        if self.sweep.is_under_way()
            || uplinks.any(|u| u.sweep.is_under_way() && u.pipe.is_hungry())
        {
            return now.at_once();
        }
        let timer = self.timers.first().map_or(Time::NEVER, |(at, _)| now.at_once().max(*at));
        timer.min(self.uplinks.deadline())
    }
}
