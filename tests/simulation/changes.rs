//! Changing the voters: an orderly rollout, and a careless operator among all other faults.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::protocol::{Candidacy, List, Name, NodeId, Stage};

use crate::{
    BEAT, LEASE,
    faults::{Fault, Plan},
    in_parallel, ms,
    seeds::{ensemble, seeds},
    world::World,
};

const SEEDS: u64 = 1_000;

fn list(ids: &[NodeId]) -> List {
    ids.iter().copied().collect()
}

impl World {
    fn declare(&mut self, id: NodeId, voters: &List, previous: Option<&List>) {
        let host = self.host_mut(id);
        host.voters = Some(voters.ids().to_vec());
        host.previous_voters = previous.map_or(Vec::new(), |list| list.ids().to_vec());
        host.voter = voters.contains(id) || host.previous_voters.contains(&id);
        self.note(format!("{id} is given the voters {voters:?}, after {previous:?}"));
    }

    /// One step of a rollout.
    fn roll(&mut self, id: NodeId, voters: &List, previous: Option<&List>) {
        if self.random.bool() {
            self.shut_down(id);
            self.run_until(LEASE, |world| world.host(id).process.is_none());
        }
        self.kill(id);
        let away = self.up_to(LEASE * 2);
        self.run(away);
        self.declare(id, voters, previous);
        self.start(id);
        assert!(self.run_until(LEASE * 4, |world| world.node(id).is_ready()), "{id} is not ready");
    }

    fn has_finished(&self, id: NodeId, new: &List) -> bool {
        self.host(id)
            .filed
            .as_ref()
            .is_some_and(|filed| filed.list == *new && filed.change.is_none())
    }

    /// What P1 assumes of a voter that does not know the list in force.
    fn may_start_blank(&self, id: NodeId, voters: &List, previous: Option<&List>) -> bool {
        let commitment = self
            .host(id)
            .pledged
            .as_ref()
            .and_then(|pledged| Some((&pledged.list, pledged.change?.0)));
        match commitment.filter(|(_, from)| *from == self.in_force.digest()) {
            Some((to, _)) => to == voters && previous == Some(&self.in_force),
            None => *voters == self.in_force || previous == Some(&self.in_force),
        }
    }

    /// Restarts a node with these settings, if P1's assumption and its state file allow that.
    fn try_settings(
        &mut self,
        id: NodeId,
        voters: &List,
        previous: Option<&List>,
        wipes: bool,
    ) -> bool {
        self.kill(id);
        let host = self.host(id);
        let before = (host.voters.clone(), host.previous_voters.clone(), host.voter);
        let is_blank = wipes
            || host
                .filed
                .as_ref()
                .is_none_or(|filed| filed.change.is_some_and(|(_, committed)| !committed));
        let votes = voters.contains(id) || previous.is_some_and(|list| list.contains(id));
        if !(is_blank && (votes || wipes)) || self.may_start_blank(id, voters, previous) {
            if wipes {
                self.wipe(id);
            }
            self.declare(id, voters, previous);
            self.start(id);
        }
        let has_started = self.host(id).process.is_some();
        if !has_started {
            let host = self.host_mut(id);
            (host.voters, host.previous_voters, host.voter) = before;
        }
        has_started
    }

    /// Mostly goes on towards `target`, but also rolls back, skips a step, or aims elsewhere.
    fn operate(&mut self, id: NodeId, target: &List, lists: &[List], plan: &Plan) {
        let (current, other) = (self.in_force.clone(), self.random.choice(lists).unwrap());
        let wipes = plan.faults.contains(&Fault::Wipe) && self.random.u8(..5) == 0;
        if wipes {
            self.kill(id);
            self.host_mut(id).lease = plan.leases[0];
        }
        let (voters, previous) = match self.random.u8(..14) {
            0 | 1 => (&current, None),
            2 => (&current, Some(other)),
            3 => (other, None),
            4 => (other, Some(&current)),
            5 => (other, Some(target)),
            _ => (target, Some(&current)),
        };
        self.try_settings(id, voters, previous.filter(|list| *list != voters), wipes);
    }

    /// Nobody is a candidate until the old voters are out of reach, so no claim takes the epochs along.
    fn change_while_idle(&mut self, target: &List, lease: Duration) {
        let (last, guest) = (self.in_force.clone(), *self.ids().end());
        let candidacies = Vec::from_iter(self.ids().map(|id| (id, self.host(id).candidacy)));
        self.ids().for_each(|id| self.host_mut(id).candidacy = Candidacy::Never);
        self.kill(guest);
        (1..guest).for_each(|id| _ = self.try_settings(id, target, Some(&last), false));
        self.run(lease * 3);
        self.split(|id| last.contains(id));
        for (id, candidacy) in candidacies {
            self.kill(id);
            self.host_mut(id).candidacy = candidacy;
            self.start(id);
        }
    }

    fn split(&mut self, side: impl Fn(NodeId) -> bool) {
        self.heal();
        for a in self.ids().filter(|id| side(*id)) {
            self.ids().filter(|id| !side(*id)).for_each(|b| self.cut(a, b));
        }
    }
}

#[test]
fn an_orderly_rollout_changes_no_epoch() {
    let changes: [[&[NodeId]; 2]; 5] = [
        [&[1, 2, 3], &[1, 2, 3, 4, 5]],
        [&[1, 2, 3, 4, 5], &[1, 2, 3]],
        [&[1, 2, 3], &[4, 5, 6]],
        [&[1, 2, 3], &[3, 4, 5]],
        [&[1, 2, 3], &[1, 2, 3, 4, 5, 6, 7]],
    ];
    in_parallel("rollout", 0..40, |seed| {
        let [old, new] = changes[seed as usize / 2 % changes.len()].map(list);
        let mut world = if seed % 2 == 0 { World::new(7, 2) } else { World::new(7, 2).named() };
        world.random.seed(seed);
        world.uses_codec = true;
        world.ids().for_each(|id| world.declare(id, &old, None));
        // It is told of just one voter, which may not stay one.
        world.declare(9, &list(&old.ids()[2..3]), None);
        (1..=8).for_each(|id| world.host_mut(id).candidacy = Candidacy::Never);
        old.ids().iter().chain(&[8, 9]).for_each(|id| world.start(*id));
        let names: Vec<Name> = (0..600).map(|index| format!("locks/{index}").into()).collect();
        world.start_bidder(8, names.clone());
        world.run(LEASE * 2);
        let holders = |world: &World| {
            (world.leader(), Vec::from_iter(names.iter().map(|name| world.holder(name))))
        };
        let before = holders(&world);
        assert!(before.0.is_some() && before.1.iter().all(Option::is_some));
        world.checker.only_safety = true;

        let mut stayers = old.ids().to_vec();
        world.random.shuffle(&mut stayers);
        let joiners = new.ids().iter().copied().filter(|id| !old.contains(*id));
        joiners.chain(stayers).for_each(|id| world.roll(id, &new, Some(&old)));
        world.run(LEASE * 2);
        assert!(new.ids().iter().chain(old.ids()).all(|id| world.has_finished(*id, &new)));
        for id in old.ids().iter().filter(|id| !new.contains(**id)) {
            assert!(!world.node(*id).config().votes() && world.named_by(*id) == before.0);
            world.cut_power(*id);
        }
        new.ids().iter().for_each(|id| world.roll(*id, &new, None));
        world.cut_power(new.ids()[0]);
        world.run(LEASE * 2);
        assert_eq!(holders(&world), before);
        world.reelect(8, None);
        world.await_epoch_above(before.0.unwrap().1, BEAT * 4);
    });
}

#[test]
fn a_voter_that_leaves_the_list_goes_on_leading_as_a_guest() {
    for is_named in [false, true] {
        let (old, new) = (list(&[1, 2, 3]), list(&[4, 5, 6]));
        let mut world = if is_named { World::new(6, 0).named() } else { World::new(6, 0) };
        world.ids().for_each(|id| world.declare(id, &old, None));
        world
            .ids()
            .filter(|id| *id != 3)
            .for_each(|id| world.host_mut(id).candidacy = Candidacy::Never);
        world.checker.only_safety = true;
        (1..=3).for_each(|id| world.start(id));
        world.run(LEASE * 2);
        [4, 5, 6, 3].into_iter().for_each(|id| world.roll(id, &new, Some(&old)));
        let leader = world.await_leader(LEASE * 2);
        world.roll(2, &new, Some(&old));
        world.run(LEASE * 4);
        assert!(!world.node(3).config().votes());
        assert_eq!((world.leader(), world.named_by(1)), (Some(leader), Some(leader)));
    }
}

#[test]
fn a_rollout_stops_at_a_new_voter_that_cannot_be_reached_and_says_so() {
    let (old, new, mut world) = (list(&[1, 2, 3]), list(&[1, 2, 3, 4, 5]), World::new(5, 0));
    world.ids().for_each(|id| world.declare(id, &old, None));
    (1..=3).for_each(|id| world.start(id));
    world.checker.only_safety = true;
    world.await_leader(LEASE * 2);
    world.roll(4, &new, Some(&old));
    assert!(world.try_settings(1, &new, Some(&old), false));
    world.assert_stays(LEASE * 40);
    assert!(!world.node(1).is_ready());
    let change = world.node(2).voter_change().unwrap();
    assert_eq!(
        (change.voters, &*change.awaited),
        (new, "[2, 3, 5] to run with the new settings, and be linked")
    );

    world.roll(1, &old, None);
    world.kill(4);
    world.assert_stays(LEASE * 2);
    assert_eq!(world.node(2).voter_change(), None);
    assert_eq!(world.node(2).members().len(), 3);
}

#[test]
fn voters_without_state_files_or_agreed_clocks_do_not_hold_up_another_s_change() {
    let (old, new, mut world) = (list(&[4]), list(&[1, 2, 3]), World::new(4, 0));
    for id in world.ids() {
        world.declare(id, &new, (id == 3).then_some(&old));
        // A claim would make them guess their floors.
        world.host_mut(id).candidacy = Candidacy::Never;
        world.host_mut(id).wall += id * 1_000_000_000;
    }
    world.checker.only_safety = true;
    (1..=3).for_each(|id| world.start(id));
    assert!(world.run_until(LEASE * 3, |world| world.has_finished(3, &new)));
}

#[test]
fn voters_without_state_files_or_agreed_clocks_let_one_that_has_left_become_a_guest() {
    let (old, new, mut world) = (list(&[1]), list(&[2, 3, 4]), World::new(4, 0));
    world.ids().for_each(|id| world.declare(id, &new, Some(&old)));
    world.ids().for_each(|id| world.host_mut(id).candidacy = Candidacy::Never);
    world.checker.only_safety = true;
    world.start_all();
    assert!(world.run_until(LEASE * 3, |world| world.has_finished(1, &new)));
    world.ids().for_each(|id| world.kill(id));
    for id in 2..=4 {
        world.wipe(id);
        world.declare(id, &new, None);
        world.host_mut(id).wall += id * 1_000_000_000;
    }
    world.start_all();
    assert!(world.run_until(LEASE * 4, |world| !world.node(1).config().votes()));
}

#[test]
fn a_careless_operator_breaks_no_promise() {
    let (seeds, completed, changes) = (seeds(SEEDS), AtomicU64::new(0), AtomicU64::new(0));
    in_parallel("seed", seeds.clone(), |seed| {
        let (changed, is_completed) = story(seed);
        changes.fetch_add(changed, Relaxed);
        completed.fetch_add(is_completed.into(), Relaxed);
    });
    let (count, completed, changes) =
        (seeds.end - seeds.start, completed.into_inner(), changes.into_inner());
    println!("{changes} changes finished among the faults, and {completed} after them");
    assert!(count < SEEDS || changes > count / 4 && completed > count / 2);
}

/// Gives how many changes finished among the faults, and whether the operator could complete the last.
fn story(seed: u64) -> (u64, bool) {
    const LISTS: [&[NodeId]; 9] = [
        &[1],
        &[2],
        &[1, 2],
        &[1, 2, 3],
        &[1, 2, 3],
        &[3, 4, 5],
        &[4, 5, 6],
        &[2, 3, 4],
        &[1, 2, 3, 4, 5],
    ];
    let mut random = fastrand::Rng::with_seed(!seed);
    let lists: Vec<_> = random.choose_multiple(LISTS, 3).into_iter().map(list).collect();
    let hosts = lists.iter().flat_map(List::ids).max().unwrap();
    let (mut world, plan) = ensemble(seed, seed.is_multiple_of(3), Some((*hosts as usize, 1)));
    let (lease, checks_liveness) = (plan.leases[0], !world.checker.only_safety);
    world.checker.only_safety = true;
    world.in_force = random.choice(&lists).unwrap().clone();
    // Epochs that are ahead of the clocks rise only if they are carried over.
    let is_ahead = !plan.faults.contains(&Fault::Wipe) && random.bool();
    for id in world.ids() {
        world.declare(id, &world.in_force.clone(), None);
        if is_ahead && world.host(id).voter {
            world.host_mut(id).epoch_floor =
                1_900_000_000_000 * if world.is_named() { 1_000 } else { 1 };
        }
    }
    world.start_all();
    world.run(lease * 5 / 4);

    let (mut target, mut changes) = (world.in_force.clone(), 0);
    for _ in 0..random.u8(4..40) {
        if target == world.in_force {
            changes += u64::from(world.now > lease * 2);
            target = random
                .choice(Vec::from_iter(lists.iter().filter(|list| **list != target)))
                .unwrap()
                .clone();
        }
        let (id, last) = (random.i64(1..=*hosts), world.in_force.clone());
        match random.u8(..11) {
            0 => world.split(|id| last.contains(id)),
            1 => {
                let sides = random.u16(..);
                world.split(|id| sides >> id & 1 == 0);
            }
            2 => (1..=*hosts).for_each(|id| world.operate(id, &target, &lists, &plan)),
            3 | 4 => world.operate(id, &target, &lists, &plan),
            5 => world.ids().for_each(|id| world.mend_host(id, &plan)),
            6 => world.heal(),
            7 if seed % 4 == 1 => world.change_while_idle(&target, lease),
            7 => {
                (1..=*hosts).for_each(|id| _ = world.try_settings(id, &target, Some(&last), false))
            }
            _ => match *random.choice(&plan.faults).unwrap() {
                Fault::Wipe => world.operate(id, &target, &lists, &plan),
                fault => drop(world.inflict(fault, &plan)),
            },
        }
        let pause = world.up_to(*random.choice(&[ms(5), lease / 2, lease * 2]).unwrap());
        world.run_until(pause, |world| world.in_force != last);
    }
    world.run(lease * 3 / 2);
    (changes, checks_liveness && complete(&mut world, target, &plan))
}

/// The faults stop, and the operator gives every voter the same change. False if some state file
/// does not allow that, and may not be deleted.
fn complete(world: &mut World, target: List, plan: &Plan) -> bool {
    let lease = plan.leases[0];
    world.heal();
    world.mend_delays(plan);
    let guest = *world.ids().end();
    (1..guest).for_each(|id| world.kill(id));
    let old = world.in_force.clone();
    let committed = world.hosts.iter().filter_map(|host| host.pledged.as_ref());
    let mut committed =
        committed.filter(|filed| filed.change.is_some_and(|(from, _)| from == old.digest()));
    let new = committed.next().map_or(target, |filed| filed.list.clone());
    let previous = Some(&old).filter(|old| **old != new);
    for id in (1..guest).filter(|id| new.contains(*id) || old.contains(*id)) {
        (world.host_mut(id).lease, world.host_mut(id).candidacy) = (lease, Candidacy::Always);
        // The list in force may have to be taken up first.
        let may_wipe = plan.faults.contains(&Fault::Wipe) || !old.contains(id);
        if !(world.try_settings(id, &new, previous, false)
            || may_wipe && world.try_settings(id, &new, previous, true))
        {
            return false;
        }
        world.mend_host(id, plan);
    }
    world.note("the faults stop".to_owned());
    let is_done = |world: &World| {
        new.ids().iter().all(|id| {
            world.has_finished(*id, &new)
                && world.node(*id).config().voters.own().stage == Stage::InForce
        })
    };
    let slow = world.checker.slow_until.max(world.disks_idle_at).saturating_sub(world.now);
    assert!(
        world.run_until(slow + lease * 4, is_done),
        "the change to {new:?} did not finish: {:#?}",
        Vec::from_iter(new.ids().iter().map(|id| world.node(*id).voter_change()))
    );
    world.ids().filter(|id| !new.contains(*id)).for_each(|id| world.kill(id));
    let leads = |world: &World| world.leader().is_some();
    assert!(world.run_until(lease * 6, leads), "P3: the new voters elect nobody");
    true
}
