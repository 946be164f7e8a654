//! Stories that each corner one safeguard, and so show what it is for.
//! Their real assertions are the checkers'.

use crate::protocol::{Message, Release, ServerState, Tenure};

use crate::{BEAT, LEASE, ms, network::Path, world::World};

#[test]
fn a_restarted_voter_keeps_the_promise_that_it_forgot() {
    let mut world = World::new(3, 0).settled();
    world.cut(3, 1);
    world.run(LEASE * 2);
    world.cut(3, 2);
    world.restart(2);
    world.await_epoch_above(world.leader().unwrap().1, LEASE * 2);
}

#[test]
fn a_grant_that_arrives_late_is_worth_less() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    (1..=2).for_each(|id| world.set_path(id, 3, Path::Stalled));
    world.run(BEAT * 2);
    (1..=2).for_each(|id| world.set_path(3, id, Path::Stalled));
    world.run(BEAT * 4);
    (1..=2).for_each(|id| world.set_path(id, 3, Path::Open));
    world.await_epoch_above(epoch, LEASE);
}

#[test]
fn a_slow_clock_gives_up_before_fast_clocks_elect() {
    let mut world = World::new(3, 0);
    (1..=2).for_each(|id| world.host_mut(id).drift = 10_000);
    let mut world = world.settled();
    let (_, epoch) = world.leader().unwrap();
    world.isolate(3);
    world.await_epoch_above(epoch, LEASE + BEAT);
}

#[test]
fn an_epoch_survives_a_power_cut_right_after_its_grant() {
    for seed in 0..20 {
        let mut world = World::new(3, 0).settled();
        world.random.seed(seed);
        let (_, epoch) = world.leader().unwrap();
        world.hosts.iter_mut().for_each(|host| host.disk_delay = ms(50));
        world.reelect(3, Some(1));
        let (_, epoch) = world.await_epoch_above(epoch, LEASE);
        for id in world.ids() {
            world.cut_power(id);
            world.host_mut(id).wall = 0;
        }
        world.start_all();
        world.await_epoch_above(epoch, LEASE * 2);
    }
}

#[test]
fn epochs_rise_although_every_state_file_is_lost() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.ids().for_each(|id| world.wipe(id));
    world.start_all();
    world.await_epoch_above(epoch, LEASE * 2);
}

/// An earlier process of the leader tried the same epoch, and its release is passed on late.
#[test]
fn a_release_frees_only_the_promise_to_its_own_tenure() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.cut(3, 1);
    world.run(LEASE * 2);
    world.cut(3, 2);
    let tenure = Tenure { id: 3, incarnation: 0, epoch };
    world.tamper = Some(Box::new(move |sender, message| {
        if let (1, Message::Ping(_)) = (sender, &message) {
            *message = Message::Release(Release { tenure, successor: None });
        }
    }));
    world.run(BEAT);
    world.tamper = None;
    world.await_epoch_above(epoch, LEASE * 2);
}

/// Pings only save a round trip: with what they say of epochs lost, the voters must still refuse.
#[test]
fn a_restarted_claimant_does_not_lead_its_epoch_again() {
    let mut world = World::with_witnesses(1);
    world.hosts.iter_mut().for_each(|host| host.wall = -1_000_000);
    world.tamper = Some(Box::new(|_, message| {
        if let Message::Ping(ping) = message {
            ping.status.accepted = 0;
            ping.status.leader = None;
        }
    }));
    let mut world = world.settled();
    assert_eq!(world.leader(), Some((4, 1)));
    world.restart(4);
    world.await_epoch_above(1, LEASE * 2);
}

/// Voter 2 grants guest 4's first claim, restarts, and then hears from the leader, guest 5. If it
/// granted that too, each guest would count it in a majority.
#[test]
fn a_restarted_voter_keeps_its_promise_to_a_pending_rival() {
    let mut world = World::with_witnesses(2).settled();
    let (_, epoch) = world.leader().unwrap();
    // The leader keeps voters 1 and 3. Voter 2 nominates guest 4, which hears of no leader.
    world.cut(5, 2);
    world.tamper = Some(Box::new(|sender, message| match message {
        Message::Ping(ping) => ping.status.leader = None,
        Message::Vote(vote) if sender == 2 && vote.candidate.id == 4 => {
            vote.state = ServerState::Following
        }
        _ => {}
    }));
    assert!(world.run_until(LEASE * 2, |world| world.host(2).file.unwrap().pending.is_some()));
    // Voter 3's promise to the leader runs out while voter 2's to the rival would still hold.
    world.cut(5, 3);
    world.run(LEASE / 2);
    world.cut(4, 2);
    world.join(5, 2);
    world.restart(2);
    world.await_epoch_above(epoch, LEASE * 3);
}

#[test]
fn a_voter_that_returns_with_a_shorter_lease_waits_out_the_longer() {
    let mut world = World::new(3, 0).settled();
    world.cut(3, 1);
    world.run(LEASE * 2);
    world.cut(3, 2);
    for id in 1..=2 {
        world.host_mut(id).lease = ms(100);
        world.restart(id);
    }
    world.await_epoch_above(world.leader().unwrap().1, LEASE * 2);
}
