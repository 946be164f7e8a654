//! Rule 15: a voter that is told to stop does not take the majority with it.

use std::time::Duration;

use crate::{
    BEAT, LEASE, in_parallel,
    protocol::{Candidacy, Input},
    world::World,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Witnesses, and one guest that leads.
fn patient(voters: usize, is_named: bool) -> World {
    let mut world = World::new(voters, 1);
    for host in world.hosts.iter_mut().filter(|host| host.voter) {
        (host.candidacy, host.leave_timeout) = (Candidacy::Never, TIMEOUT);
    }
    if is_named { world.named() } else { world }
}

fn is_gone(world: &World, id: i64) -> bool {
    world.host(id).process.is_none()
}

#[test]
fn voters_that_are_told_to_stop_at_any_moments_go_in_turn() {
    in_parallel("seed", 0..200, |seed| {
        let voters = [3, 5, 7][seed as usize % 3];
        let mut world = patient(voters, seed % 2 == 0);
        world.random.seed(seed);
        world.delay = world.up_to(BEAT / 2);
        let mut world = world.settled();
        let leader = world.leader();
        let mut leaving = Vec::from_iter(1..=voters as i64);
        world.random.shuffle(&mut leaving);
        leaving.pop();
        for id in &leaving {
            world.shut_down(*id);
            let longest = [Duration::ZERO, BEAT, LEASE * 2][world.random.usize(..3)];
            let pause = world.up_to(longest);
            world.run(pause);
        }
        for _ in 0..voters {
            world.run(LEASE * 6);
            leaving
                .extract_if(.., |id| {
                    let was_gone = is_gone(&world, *id);
                    world.start(*id);
                    was_gone
                })
                .for_each(drop);
        }
        assert_eq!((leaving, world.leader()), (vec![], leader));
    });
}

#[test]
fn a_voter_stays_while_another_is_down_but_no_longer_than_it_may() {
    let mut world = patient(3, false).settled();
    world.kill(1);
    world.shut_down(3);
    world.assert_stays(TIMEOUT - BEAT);
    assert!(!is_gone(&world, 3));
    assert!(world.run_until(LEASE, |world| is_gone(world, 3)));
}

#[test]
fn no_voter_stays_where_that_could_save_nothing() {
    // All of them stop; the only one stops; the majority is lost already.
    for (voters, killed, stopped) in [(3, 0, 3), (5, 0, 5), (1, 0, 1), (2, 0, 1), (5, 3, 1)] {
        let mut world = patient(voters, false).settled();
        (0..killed).for_each(|place| world.kill(voters as i64 - place));
        for id in 1..=stopped {
            world.shut_down(id);
            world.run(LEASE * 5);
        }
        assert!((1..=stopped).all(|id| is_gone(&world, id)), "{voters} voters");
    }
}

#[test]
fn a_witness_waits_for_a_voter_whose_application_is_still_ending() {
    let mut world = patient(3, false).settled();
    world.shut_down(3);
    world.run(LEASE * 3);
    world.input(2, Input::Leaving);
    world.run(LEASE * 10);
    world.kill(2);
    world.assert_stays(LEASE * 10);
    world.start(2);
    assert!(world.run_until(LEASE * 4, |world| is_gone(world, 3)));
}
