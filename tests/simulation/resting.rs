//! Guests that rest, and hear news in waves.

use crate::{BEAT, LEASE, in_parallel, ms, world::World};

/// Each guest is a wave of its own.
fn crowd(seed: u64) -> World {
    let mut world = World::with_witnesses(6);
    world.random.seed(seed);
    world.hosts.iter_mut().for_each(|host| host.max_guests = 6);
    let mut world = world.settled();
    let phase = world.up_to(BEAT * 4);
    world.run(phase);
    world
}

fn all_follow(world: &World) -> bool {
    world.ids().all(|id| world.named_by(id) == world.leader())
}

#[test]
fn a_successor_in_a_late_wave_takes_over_at_once() {
    let mut world = crowd(0);
    for successor in [4, 9, 5, 8] {
        let (leader, epoch) = world.leader().unwrap();
        world.reelect(1, Some(successor));
        assert_eq!(world.await_epoch_above(epoch, ms(5)).0, successor, "after {leader}");
        world.run(ms(1));
    }
    assert!(world.run_until(ms(15), all_follow));
}

#[test]
fn resting_guests_keep_a_leader_that_stalls_for_most_of_a_lease() {
    in_parallel("seed", 0..100, |seed| {
        let mut world = crowd(seed);
        let leader = world.leader().unwrap();
        world.freeze(leader.0);
        world.run(BEAT * 15 / 2);
        world.thaw(leader.0);
        let others = || (4..=9).filter(|id| *id != leader.0);
        assert!(
            !world.run_until(LEASE, |world| others().any(|id| world.named_by(id) != Some(leader)))
        );
    });
}

#[test]
fn news_leaves_a_resting_guest_s_links_no_nearer_to_their_end() {
    in_parallel("seed", 0..100, |seed| {
        let mut world = crowd(seed);
        world.reelect(1, Some(4));
        let pause = world.up_to(BEAT * 6);
        world.run(BEAT + pause);
        (1..=3).for_each(|voter| world.freeze(voter));
        assert!(!world.run_until(BEAT * 4, |world| world.node(7).linked_voters() < 3));
    });
}

#[test]
fn a_guest_that_freezes_as_it_wins_keeps_its_links_for_a_lease() {
    in_parallel("seed", 0..100, |seed| {
        let mut world = crowd(seed);
        let (leader, epoch) = world.leader().unwrap();
        let successor = if leader == 4 { 5 } else { 4 };
        world.reelect(1, Some(successor));
        world.await_epoch_above(epoch, BEAT);
        world.freeze(successor);
        world.run(BEAT * 17 / 2);
        let members = world.node(1).members();
        assert!(members.iter().any(|member| member.profile.id == successor && member.linked));
    });
}
