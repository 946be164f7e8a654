//! Stories of many names on three voters. Application n runs on guest n + 4.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::protocol::{CampaignError, Epoch, Message, Name, Rare};

use crate::{BEAT, LEASE, ms, world::World};

impl World {
    /// P3 and N9: a name gets a holder if any bidder can win, and all that reach a majority see it.
    pub fn expect_holder(&mut self, name: &Name, within: Duration) {
        let mut bidders = self.applications.iter().filter(|a| !a.is_dead && a.names.contains(name));
        let is_shown = |world: &World| {
            let Some((index, epoch)) = world.holder(name) else { return false };
            let mut readers = world.ids().filter(|id| world.reaches_majority(*id));
            readers
                .all(|id| world.shown_by(id, name) == Some((world.applications[index].host, epoch)))
        };
        if bidders.any(|bidder| self.reaches_majority(bidder.host)) {
            assert!(
                self.run_until(within, is_shown),
                "P3: {name} has no holder that all nodes show"
            );
        }
    }

    fn holders(&self, names: &[Name]) -> Vec<Option<(usize, Epoch)>> {
        names.iter().map(|name| self.holder(name)).collect()
    }

    fn holds_all(&self, index: usize, names: &[Name]) -> bool {
        names.iter().rev().all(|name| self.applications[index].works(self.now, name).is_some())
    }
}

/// The first application holds `count` names, and the second waits for them.
fn holding(count: usize) -> (World, Vec<Name>) {
    let mut world = World::with_witnesses(3).named().settled();
    let names: Vec<Name> = (0..count).map(|index| format!("orders/{index}").into()).collect();
    world.start_bidder(4, names.clone());
    assert!(world.run_until(BEAT * 2, |world| world.holds_all(0, &names)));
    world.start_bidder(5, names.clone());
    world.run(BEAT * 2);
    (world, names)
}

#[test]
fn holds_outlast_a_rolling_restart_resets_and_the_loss_of_a_voter() {
    let (mut world, names) = holding(1_500);
    let before = world.holders(&names);
    for voter in 1..=3 {
        world.restart(voter);
        assert!(world.run_until(LEASE * 2, |world| world.node(voter).is_ready()));
    }
    for _ in 0..3 {
        (1..=3).for_each(|voter| (voter + 1..=6).for_each(|other| world.reset(voter, other)));
        world.run(BEAT * 3);
    }
    world.cut_power(2);
    world.run(LEASE * 3);
    assert_eq!(world.holders(&names), before);
    assert!(world.reached(Rare::SessionCarried) > 0);
}

#[test]
fn the_names_of_a_lost_holder_move_within_a_lease() {
    let faults: [fn(&mut World); 4] = [
        |world| world.freeze_application(0),
        |world| world.freeze(4),
        |world| world.kill(4),
        |world| world.isolate(4),
    ];
    for fault in faults {
        let (mut world, names) = holding(1_500);
        fault(&mut world);
        assert!(world.run_until(LEASE + ms(20), |world| world.holds_all(1, &names)));
    }
}

#[test]
fn a_lost_voter_and_slow_disks_delay_no_election() {
    let (mut world, names) = holding(1);
    world.cut_power(3);
    world.hosts.iter_mut().for_each(|host| host.disk_delay = LEASE);
    for turn in 0..10 {
        world.resign(turn % 2);
        assert!(world.run_until(ms(3), |world| world.holds_all(1 - turn % 2, &names)));
    }
    world.toggle_bid(0, "orders/new".into());
    assert!(world.run_until(ms(2), |world| world.holder("orders/new").is_some()));
}

#[test]
fn waiters_are_served_in_order() {
    let (mut world, names) = holding(1);
    for host in [6, 4, 1, 5] {
        world.start_bidder(host, names.clone());
        world.run(ms(5));
    }
    for turn in 0..12 {
        assert_eq!(world.holder(&names[0]).unwrap().0, turn % 6);
        world.resign(turn % 6);
        world.run(ms(5));
    }
}

#[test]
fn a_forgotten_name_comes_back_with_a_higher_epoch() {
    let (mut world, names) = holding(1);
    let (_, epoch) = world.holder(&names[0]).unwrap();
    [1, 0].into_iter().for_each(|index| world.toggle_bid(index, names[0].clone()));
    world.run(BEAT);
    assert_eq!(world.node(1).census().voted_on, 1, "only the nodes' own election is left");
    world.start_bidder(6, names.clone());
    world.run(ms(5));
    assert!(world.holder(&names[0]).unwrap().1 > epoch);
}

/// `Sessions::remove` is what would fail.
#[test]
fn a_void_bid_is_refunded_although_its_name_is_forgotten_before_the_sweep() {
    let mut world = World::with_witnesses(2).named().settled();
    // It cannot win, so only its bids keep the names.
    (2..=3).for_each(|voter| world.cut(4, voter));
    world.run(LEASE * 2);
    world.start_bidder(4, (0..9_000).map(|index| format!("locks/{index:04}").into()).collect());
    world.start_bidder(5, vec!["other".into()]);
    world.run(BEAT * 2);
    assert!(world.node(1).census().voted_on > 9_000);
    world.freeze(1);
    world.kill(4);
    for _ in 0..2 {
        world.run(ms(5));
        world.toggle_bid(1, "locks/8999".into());
    }
    world.run(ms(5));
    world.thaw(1);
    world.run(LEASE * 2);
    assert_eq!(world.node(1).census().voted_on, 2, "the nodes' own election, and the other");
}

#[test]
fn a_limited_guest_is_refused_another_service_s_name() {
    let mut world = World::with_witnesses(1).named();
    world.host_mut(4).service = Some("orders".into());
    let mut world = world.settled();
    world.start_bidder(4, vec!["orders-eu".into()]);
    world.run(BEAT);
    assert_eq!(world.applications[0].error, Some(CampaignError::Forbidden));
}

#[test]
fn batches_grow_only_while_the_voters_keep_up() {
    let largest_batch = |lag: Duration| {
        let (mut world, largest) = (World::new(3, 1).settled(), Arc::new(AtomicUsize::new(0)));
        let seen = largest.clone();
        world.tamper = Some(Box::new(move |sender, message| {
            if let (4, Message::Requests(batch)) = (sender, message) {
                seen.fetch_max(batch.items.len(), Relaxed);
            }
        }));
        (1..=3).for_each(|voter| world.lags[4][voter] = lag);
        let names: Vec<Name> = (0..3_000).map(|index| format!("locks/{index}").into()).collect();
        world.start_bidder(4, names.clone());
        world.run(LEASE * 15);
        assert!(names.iter().all(|name| world.holder(name).is_some()));
        largest.load(Relaxed)
    };
    assert!(largest_batch(Duration::ZERO) > 150);
    assert!(largest_batch(BEAT * 2) < 25);
}
