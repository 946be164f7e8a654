//! Every pattern of cut links, from a cold start and under a settled leader, in the ensemble's
//! election, in a named one, and with shards.

use crate::protocol::{Candidacy, NodeId};

use crate::{LEASE, in_parallel, world::World};

/// Bit n of `pattern` cuts the nth link. Guests have no links to each other.
fn cut(world: &mut World, pattern: u64) {
    let voters = world.ids().filter(|id| world.host(*id).voter);
    let last = *world.ids().end();
    let links: Vec<(NodeId, NodeId)> =
        voters.flat_map(|a| (a + 1..=last).map(move |b| (a, b))).collect();
    assert!(pattern >> links.len() == 0);
    for (bit, (a, b)) in links.into_iter().enumerate() {
        if pattern >> bit & 1 == 1 {
            world.cut(a, b);
        }
    }
}

fn expect_outcome(mut world: World, before: Option<(NodeId, i64)>) {
    let electable = world.electable();
    let start = world.now;
    match before {
        Some((leader, _)) if electable.contains(&leader) => world.assert_stays(LEASE * 3),
        _ if electable.is_empty() => {
            world.run(LEASE * 3);
            assert_eq!(world.leader(), None);
            world.heal();
            world.await_leader(LEASE * 2);
        }
        _ => {
            let (leader, _) =
                world.await_epoch_above(before.map_or(0, |(_, epoch)| epoch), LEASE * 3);
            assert!(electable.contains(&leader));
            world.assert_stays(start + LEASE * 5 - world.now);
        }
    }
    world.heal();
    world.assert_stays(LEASE * 2);
    for id in world.ids() {
        assert_eq!(world.named_by(id), world.leader(), "node {id} has not caught up");
    }
}

fn check(ensemble: impl Fn() -> World, pattern: u64) {
    check_one(&ensemble, pattern);
    check_one(|| ensemble().named(), pattern);
    check_shards(ensemble().named(), pattern);
}

fn check_shards(mut world: World, pattern: u64) {
    world.start_all();
    world.ids().for_each(|id| _ = world.start_member(id, Vec::new(), 11));
    // Every other pattern starts cold.
    if pattern.count_ones().is_multiple_of(2) {
        world.expect_balance(LEASE * 2);
    }
    cut(&mut world, pattern);
    world.expect_balance(LEASE * 3);
    world.heal();
    world.expect_balance(LEASE * 2);
}

fn check_one(ensemble: impl Fn() -> World, pattern: u64) {
    let mut cold = ensemble();
    cut(&mut cold, pattern);
    cold.start_all();
    expect_outcome(cold, None);

    let mut settled = ensemble().settled();
    let before = settled.leader();
    cut(&mut settled, pattern);
    expect_outcome(settled, before);
}

#[test]
fn all_8_of_three_voters() {
    in_parallel("pattern", 0..8, |pattern| check(|| World::new(3, 0), pattern));
}

#[test]
fn all_1024_of_five_voters() {
    in_parallel("pattern", 0..1024, |pattern| check(|| World::new(5, 0), pattern));
}

#[test]
fn all_512_of_three_voters_and_two_guests() {
    in_parallel("pattern", 0..512, |pattern| check(|| World::new(3, 2), pattern));
}

#[test]
fn all_512_of_three_witnesses_and_two_guests() {
    in_parallel("pattern", 0..512, |pattern| check(|| World::with_witnesses(2), pattern));
}

#[test]
fn a_sample_of_five_voters_and_three_guests() {
    let count = std::env::var("PATTERNS").map_or(1_000, |count| count.parse().unwrap());
    in_parallel("sample", 0..count, |sample| {
        let ensemble = || {
            let mut world = World::new(5, 3);
            world.random.seed(sample);
            for id in world.ids() {
                world.host_mut(id).zxid = world.random.i64(0..4);
                if id <= 5 && world.random.bool() {
                    world.host_mut(id).candidacy = Candidacy::Never;
                }
            }
            world
        };
        check(ensemble, fastrand::Rng::with_seed(!sample).u64(..1 << 25));
    });
}
