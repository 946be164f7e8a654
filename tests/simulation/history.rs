//! Every node can say why a leadership ended, and a cordoned node leads nothing.

use crate::protocol::{Candidacy, History, Name, NodeId, shard_name};

use crate::{BEAT, LEASE, ms, shards::GROUP, world::World};

/// Three voters and two guests, in either kind of election, each with an application.
fn remembering(is_named: bool) -> World {
    let mut world = if is_named { World::new(3, 2).named() } else { World::new(3, 2) };
    world.hosts.iter_mut().for_each(|host| host.candidacy = Candidacy::Campaign);
    world.ids().for_each(|id| _ = world.start_application(id));
    world.start_all();
    for id in world.ids() {
        let config = world.node(id).config().clone();
        world.host_mut(id).history =
            Some(History::new(config.election.clone(), config.ensemble.clone()));
    }
    world.run(LEASE * 2);
    world
}

/// The last change's cause and detail.
fn why(world: &World, id: NodeId, name: &str) -> (&'static str, String) {
    let host = world.host(id);
    let change =
        host.history.as_ref().unwrap().changes(host.clocks(world.now), name).pop().unwrap();
    assert!(change.leader.is_some(), "{id} knows no leader of {name}");
    (change.why().0, change.why().1.to_owned())
}

#[test]
fn every_node_knows_why_the_leader_changed() {
    type Fault = fn(&mut World, NodeId);
    let stories: [(Fault, &str, &str); 10] = [
        (|world, _| world.reelect(1, None), "forced", "by a test"),
        (World::shut_down, "shutdown", "shut down"),
        (|world, id| world.cordon(id, true), "cordoned", "cordoned"),
        (|world, id| world.set_well(id, false), "unwell", "health check"),
        (|world, id| world.resign(id as usize - 1), "resigned", "let go"),
        (|world, id| world.kill_application(id as usize - 1), "application_lost", "died"),
        (|world, id| world.freeze_application(id as usize - 1), "application_lost", "silent"),
        (World::kill, "leader_lost", "killed"),
        (World::freeze, "leader_lost", "stopped answering"),
        (World::isolate, "leader_lost", "stopped answering"),
    ];
    for (is_named, leader) in [(false, 2), (false, 5), (true, 2), (true, 5)] {
        for (fault, cause, detail) in stories {
            let mut world = remembering(is_named);
            world.reelect(1, Some(leader));
            world.run(LEASE);
            assert_eq!(world.leader().unwrap().0, leader);
            fault(&mut world, leader);
            world.run(LEASE * 2);
            for id in world.ids().filter(|id| *id != leader) {
                let (said, more) = why(&world, id, &world.election);
                assert!(
                    said == cause && more.contains(detail),
                    "{id} says {said} ({more}), not {cause}"
                );
            }
        }
    }
}

#[test]
fn a_leader_tells_its_own_freeze_from_a_lost_majority() {
    for (is_named, is_frozen) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = remembering(is_named);
        let (leader, _) = world.leader().unwrap();
        if is_frozen {
            world.freeze(leader)
        } else {
            world.isolate(leader)
        }
        world.run(LEASE * 5);
        world.thaw(leader);
        world.heal();
        world.run(LEASE);
        let (cause, detail) = why(&world, leader, &world.election);
        assert_eq!(
            (cause, detail.contains("frozen for 5")),
            if is_frozen { ("leader_lost", true) } else { ("majority_lost", false) }
        );
    }
}

#[test]
fn a_pause_before_a_leadership_is_not_blamed_for_its_end() {
    let mut world = remembering(false);
    let guest = if world.leader().unwrap().0 == 4 { 5 } else { 4 };
    let (_, epoch) = world.leader().unwrap();
    world.freeze(guest);
    world.run(LEASE * 11 / 20);
    world.thaw(guest);
    world.run(ms(2));
    world.reelect(1, Some(guest));
    assert_eq!(world.await_epoch_above(epoch, LEASE).0, guest);
    world.isolate(guest);
    world.run(LEASE * 3);
    world.heal();
    world.run(LEASE);
    assert_eq!(why(&world, guest, &world.election).0, "majority_lost");
}

#[test]
fn a_cordoned_node_hands_over_names_and_shards_and_goes_on_voting() {
    let (mut world, lock) = (remembering(true), Name::from("locks/a"));
    let first = world.start_member(1, vec![lock.clone()], 4);
    world.run(BEAT * 3);
    let second = world.start_member(4, vec![lock.clone()], 4);
    world.run(BEAT * 3);
    let shards = (0..4).map(|index| shard_name(GROUP, index));
    let (kept, moved): (Vec<_>, Vec<_>) =
        shards.partition(|shard| world.holder(shard).unwrap().0 == first);
    assert_eq!(why(&world, 2, &moved[0]).0, "rebalanced");

    world.cordon(1, true);
    world.run(ms(20));
    assert!(!world.node(1).census().has_tenure);
    for name in kept.iter().chain([&lock]) {
        assert_eq!((world.holder(name).unwrap().0, why(&world, 2, name).0), (second, "cordoned"));
    }
    let held = world.holder(&lock);
    world.kill(2);
    world.run(LEASE * 3);
    assert_eq!(world.holder(&lock), held);

    world.cordon(1, false);
    world.run(BEAT * 3);
    assert_eq!(
        kept.iter().chain(&moved).filter(|shard| world.holder(shard).unwrap().0 == first).count(),
        2
    );
}
