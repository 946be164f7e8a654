//! Stories of a group of shards, and the checks of balance and stillness.

use std::{collections::BTreeMap, time::Duration};

use crate::protocol::{Decline, Epoch, Input, NodeId, StepDown, Successor, shard_name};

use crate::{BEAT, LEASE, ms, world::World};

pub const GROUP: &str = "orders/shards";

impl World {
    /// The hosts that should hold shards, with their counts.
    fn members(&self) -> BTreeMap<NodeId, u32> {
        let joined = self
            .applications
            .iter()
            .filter(|application| !application.is_dead && application.shards > 0);
        let able = joined.filter(|application| {
            self.host(application.host).well && self.reaches_majority(application.host)
        });
        able.map(|application| (application.host, application.shards)).collect()
    }

    /// Each shard's host and epoch.
    fn owners(&self, count: u32) -> Vec<Option<(NodeId, Epoch)>> {
        let owner = |shard| self.holder(&shard_name(GROUP, shard));
        (0..count)
            .map(|shard| owner(shard).map(|(index, epoch)| (self.applications[index].host, epoch)))
            .collect()
    }

    fn is_balanced(&self, members: &BTreeMap<NodeId, u32>, count: u32) -> bool {
        let owners = self.owners(count + 1);
        let held = members
            .keys()
            .map(|id| owners.iter().flatten().filter(|(owner, _)| owner == id).count());
        let share = count as usize / members.len();
        owners[count as usize].is_none()
            && held.clone().all(|held| held == share || held == share + 1)
            && held.sum::<usize>() == count as usize
    }

    /// Shares come to differ by one at most, and then nothing moves for over a lease.
    pub fn expect_balance(&mut self, within: Duration) {
        let (members, limit) = (self.members(), self.now + within);
        let Some(count) = members.values().copied().min() else { return };
        let (lease, mut before) = (self.longest_lease(), None);
        while before != Some(self.owners(count)) {
            while !self.is_balanced(&members, count) {
                assert!(self.now < limit, "S2: shares are uneven: {:?}", self.owners(count));
                self.run(lease / 20);
            }
            assert!(self.now <= limit + lease * 3 / 2, "S3: shards keep moving");
            before = Some(self.owners(count));
            self.run(lease * 3 / 2);
        }
    }

    fn grants(&self) -> usize {
        self.applications.iter().map(|application| application.grants.len()).sum()
    }
}

/// Application n runs on guest n + 4.
fn group(members: i64, count: u32) -> World {
    let mut world = World::with_witnesses(8).named().settled();
    (0..members).for_each(|index| _ = world.start_member(index + 4, Vec::new(), count));
    world.expect_balance(BEAT);
    world
}

#[test]
fn a_join_moves_only_the_newcomer_s_share_however_slow_the_drains() {
    for seed in 0..40 {
        let (members, count) = (1 + seed % 5, 61 + seed as u32);
        let mut world = group(members, count);
        world.random.seed(seed as u64);
        for index in 0..members as usize {
            world.applications[index].drain = world.up_to(LEASE * 2) * (seed as u32 % 2);
        }
        let before = world.grants();
        world.start_member(members + 4, Vec::new(), count);
        world.expect_balance(if seed % 2 == 0 { ms(10) } else { LEASE * 2 + BEAT });
        assert_eq!(world.grants() - before, count as usize / (members as usize + 1), "seed {seed}");
    }
}

#[test]
fn joins_that_overlap_slow_drains_send_no_shard_back() {
    for seed in 0..40 {
        let mut world = group(3, 64 + seed);
        world.random.seed(seed.into());
        (0..3).for_each(|index| world.applications[index].drain = LEASE + world.up_to(LEASE));
        let before: Vec<_> =
            world.applications.iter().map(|application| application.grants.len()).collect();
        for host in 7..10 {
            world.start_member(host, Vec::new(), 64 + seed);
            let pause = world.up_to(LEASE / 3);
            world.run(pause);
        }
        world.expect_balance(LEASE * 3);
        assert_eq!(
            world.grants() - before.iter().sum::<usize>(),
            world.applications[3..].iter().map(|new| new.grants.len()).sum(),
            "seed {seed}"
        );
        assert!(
            world.grants() - before.iter().sum::<usize>() <= (64 + seed as usize) / 2,
            "seed {seed}"
        );
    }
}

#[test]
fn only_the_shards_of_a_member_that_goes_move() {
    type Way = (fn(&mut World), Duration);
    let ways: [Way; 5] = [
        (|world| world.set_well(5, false), ms(10)),
        (|world| world.shut_down(5), ms(10)),
        (|world| world.kill_application(1), LEASE + ms(10)),
        (|world| world.kill(5), LEASE + ms(10)),
        (|world| world.isolate(5), LEASE + ms(10)),
    ];
    for (go, limit) in ways {
        let mut world = group(5, 1_024);
        let (before, start) = (world.owners(1_024), world.now);
        go(&mut world);
        while !world.owners(1_024).iter().all(|owner| owner.is_some_and(|(id, _)| id != 5)) {
            assert!(world.now < start + limit);
            world.run(limit / 200);
        }
        world.expect_balance(BEAT);
        let mut pairs = before.into_iter().zip(world.owners(1_024));
        assert!(pairs.all(|(before, after)| before == after || before.unwrap().0 == 5));
    }
}

#[test]
fn a_resigned_shard_comes_back_and_a_forced_election_is_refused() {
    let mut world = group(3, 8);
    let hosts = |world: &World| {
        world.owners(8).into_iter().map(|owner| owner.unwrap().0).collect::<Vec<_>>()
    };
    let before = hosts(&world);
    for index in 0..3 {
        world.resign(index);
        world.run(ms(10));
        assert_eq!(hosts(&world), before);
    }
    let owners = world.owners(8);
    let (holder, epoch) = owners[0].unwrap();
    for via in [holder, 1, 11] {
        world.input(
            via,
            Input::StepDown(
                shard_name(GROUP, 0),
                StepDown { epoch, successor: Successor::Any, by: String::new() },
            ),
        );
    }
    world.run(BEAT);
    assert_eq!(
        world.declined.iter().map(|declined| declined.cause).collect::<Vec<_>>(),
        [Decline::Shard; 3]
    );
    assert_eq!(world.owners(8), owners);
}

#[test]
fn members_use_the_smallest_count_and_each_hold_carries_it() {
    let mut world = group(2, 8);
    for (count, change) in [(4, true), (8, false)] {
        world.applications.iter_mut().for_each(|application| application.grants.clear());
        if change {
            _ = world.start_member(6, Vec::new(), 4)
        } else {
            world.set_well(6, false)
        }
        world.expect_balance(BEAT);
        let grants: Vec<_> =
            world.applications.iter().flat_map(|application| &application.grants).collect();
        assert!(
            grants.len() >= count as usize && grants.iter().all(|(_, carried)| *carried == count),
            "{grants:?}"
        );
    }
}

#[test]
fn restarts_of_voters_and_resets_move_no_shard() {
    let mut world = group(5, 64);
    let before = world.owners(64);
    for voter in 1..=3 {
        world.restart(voter);
        world.run(LEASE * 3 / 2);
        (1..=3).for_each(|voter| (4..=8).for_each(|guest| world.reset(voter, guest)));
        world.run(LEASE);
    }
    assert_eq!(world.owners(64), before);
}
