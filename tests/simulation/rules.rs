//! One story for each rule of docs/protocol.md. `safety` has those that corner a single safeguard.

use crate::protocol::{Candidacy, Decline, Message, NodeId, Notification, Rank, Rare, ServerState};

use crate::{BEAT, LEASE, ms, network::Path, world::World};

#[test]
fn the_highest_zxid_then_id_wins_a_common_start() {
    for (voters, zxids, winner) in [(1, [0, 0], 1), (3, [0, 0], 3), (5, [7, 7], 2), (7, [9, 8], 1)]
    {
        let mut world = World::new(voters, 0);
        world.hosts.iter_mut().zip(zxids).for_each(|(host, zxid)| host.zxid = zxid);
        world.start_all();
        assert_eq!(world.await_leader(LEASE + BEAT).0, winner);
        assert!(world.now > LEASE);
    }
}

#[test]
fn the_latest_epoch_outranks_the_highest_zxid() {
    let mut world = World::new(5, 0).settled();
    world.kill(1);
    let (_, epoch) = world.leader().unwrap();
    world.reelect(5, None);
    let (leader, epoch) = world.await_epoch_above(epoch, ms(10));
    world.run(BEAT * 3);
    world.kill(leader);
    world.run(LEASE + BEAT);
    assert!(world.leader().unwrap().1 > epoch);

    // With nobody left to tell it of the epochs that it missed, its progress does not help.
    world.ids().for_each(|id| world.kill(id));
    world.host_mut(1).zxid = 100;
    world.start_all();
    assert_ne!(world.await_leader(LEASE * 2).0, 1);
}

#[test]
fn rule_1_only_a_candidate_that_reaches_a_majority_is_voted_for() {
    let mut world = World::new(5, 0);
    (1..=3).for_each(|id| world.cut(5, id));
    world.host_mut(4).candidacy = Candidacy::Never;
    world.host_mut(3).well = false;
    world.start_all();
    assert_eq!(world.await_leader(LEASE * 2).0, 2);
}

#[test]
fn rule_1_abstentions_never_elect() {
    let mut world = World::with_witnesses(0);
    world.start_all();
    world.run(LEASE * 5);
    assert_eq!(world.leader(), None);
    assert_eq!(world.view(3).vote.candidate, Rank::abstention(3));
    assert!(world.view(1).reason.contains("no eligible candidate"));
}

#[test]
fn a_minority_never_leads_and_says_why() {
    let mut world = World::new(3, 0);
    world.start(1);
    world.run(LEASE * 5);
    let reason =
        "linked to 1 of 3 voters, 2 needed; node-2: connection refused; node-3: connection refused";
    assert_eq!(world.view(1).reason, reason);
    world.start(2);
    assert_eq!(world.await_leader(LEASE + BEAT).0, 2);
}

#[test]
fn rule_2_a_vote_for_a_lost_candidate_is_taken_back() {
    let mut world = World::new(3, 0);
    world.start_all();
    world.run(LEASE / 2);
    let before = world.view(1).vote;
    assert_eq!(before.candidate.id, 3);
    world.kill(3);
    world.run(ms(5));
    let after = world.view(1).vote;
    assert!(after.round > before.round && after.candidate.id == 2);
}

#[test]
fn rule_2_busy_applications_do_not_starve_an_election() {
    let mut world = World::new(3, 0).settled();
    world.delay = ms(5);
    let (_, epoch) = world.leader().unwrap();
    world.kill(3);
    for zxid in 0..1_060 {
        world.report(1 + zxid % 2, zxid);
        world.run(ms(1));
    }
    assert!(world.leader().unwrap().1 > epoch);
}

#[test]
fn rule_3_a_vote_that_came_early_counts_later() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.cut(3, 1);
    world.run(LEASE * 4);
    assert_eq!(world.view(1).vote.state, ServerState::Looking);
    assert_eq!(world.view(2).vote.state, ServerState::Following);
    world.cut_power(3);
    world.await_epoch_above(epoch, LEASE + ms(5));
}

#[test]
fn rule_4_the_final_wait_is_only_for_voters_that_have_not_answered() {
    let mut world = World::new(5, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.reelect(5, None);
    let (leader, epoch) = world.await_epoch_above(epoch, ms(5));
    world.run(LEASE);
    world.freeze(1);
    world.reelect(leader, None);
    world.run(ms(195));
    assert_eq!(world.leader(), None);
    world.await_epoch_above(epoch, ms(15));
}

#[test]
fn rule_5_witnesses_elect_a_guest_and_fail_over() {
    let mut world = World::with_witnesses(3);
    world.host_mut(6).candidacy = Candidacy::Never;
    let mut world = world.settled();
    let (leader, epoch) = world.leader().unwrap();
    assert_eq!((leader, world.named_by(6)), (5, world.leader()));
    world.freeze(5);
    assert_eq!(world.await_epoch_above(epoch, LEASE + ms(5)).0, 4);
    world.run(ms(2));
    assert_eq!(world.named_by(6), world.leader());
}

#[test]
fn rule_5_a_guest_leads_voters_that_cannot_hear_each_other() {
    let mut world = World::with_witnesses(1);
    [(1, 2), (1, 3), (2, 3)].into_iter().for_each(|(a, b)| world.cut(a, b));
    world.start_all();
    assert_eq!(world.await_leader(LEASE + BEAT * 2).0, 4);
}

#[test]
fn rule_6_a_better_node_that_comes_late_follows() {
    let mut world = World::new(3, 0);
    (1..=2).for_each(|id| world.start(id));
    let leader = world.await_leader(LEASE * 2);
    world.host_mut(3).zxid = 100;
    world.start(3);
    world.run(ms(5));
    assert_eq!(world.named_by(3), Some(leader));
    world.assert_stays(LEASE * 3);
}

/// The next `pings` of leader 3 become a vote from before it won, as on a stale connection.
/// Gives a voter that has believed it.
fn repeat_an_old_vote(world: &mut World, pings: usize) -> NodeId {
    let (old, left) = (Rank { epoch: 0, zxid: 0, id: 3 }, std::cell::Cell::new(pings));
    world.tamper = Some(Box::new(move |sender, message| {
        if sender == 3 && matches!(message, Message::Ping(_)) && left.get() > 0 {
            left.set(left.get() - 1);
            *message = Message::Vote(Notification::new(ServerState::Looking, old, 1));
        }
    }));
    let misled = |world: &World| world.ids().find(|id| world.named_by(*id).is_none());
    world.run_until(BEAT * 2, |world| misled(world).is_some());
    misled(world).unwrap()
}

#[test]
fn rule_6_a_leader_s_old_vote_does_not_cost_it_its_followers() {
    for is_cut_off in [false, true] {
        let mut world = World::new(3, 0).settled();
        let leader = world.leader();
        let misled = repeat_an_old_vote(&mut world, if is_cut_off { 1 } else { 2 });
        if is_cut_off {
            world.cut(misled, 3);
        }
        world.assert_stays(LEASE * 3);
        assert!(world.ids().all(|id| world.named_by(id) == leader));
    }
}

#[test]
fn rule_6_a_leader_s_old_vote_does_not_hide_its_choice_of_a_successor() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    let misled = repeat_an_old_vote(&mut world, 1);
    world.cut(misled, 3);
    world.reelect(3, Some(misled));
    assert_eq!(world.await_epoch_above(epoch, BEAT).0, misled);
}

#[test]
fn rule_7_a_refused_claimant_claims_higher() {
    let (mut world, floor) = (World::new(3, 0), 1 << 45);
    (1..=2).for_each(|id| world.host_mut(id).epoch_floor = floor);
    world.tamper = Some(Box::new(|_, message| {
        if let Message::Ping(ping) = message {
            ping.status.accepted = 0;
        }
    }));
    world.start_all();
    assert_eq!(world.await_leader(LEASE + BEAT), (3, floor + 1));
}

#[test]
fn rule_8_new_epochs_wait_for_the_disk_and_renewals_do_not() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.hosts.iter_mut().for_each(|host| host.disk_fails = true);
    world.restart(1);
    world.assert_stays(LEASE * 3);
    world.reelect(1, None);
    world.run(LEASE * 3);
    assert_eq!(world.leader(), None);
    assert!(world.view(1).reason.contains("cannot write its state file"));
    world.hosts.iter_mut().for_each(|host| host.disk_fails = false);
    world.await_epoch_above(epoch, BEAT * 3);
}

#[test]
fn rule_8_a_slow_disk_is_named_until_it_is_fast_again() {
    let mut world = World::with_witnesses(1).settled();
    let (_, epoch) = world.leader().unwrap();
    (1..=2).for_each(|id| world.host_mut(id).disk_delay = LEASE * 2);
    world.reelect(4, None);
    world.run(LEASE * 5);
    assert_eq!(world.leader(), None);
    assert!(world.view(4).reason.contains("node-2 has a disk that takes over half a lease"));
    (1..=2).for_each(|id| world.host_mut(id).disk_delay = ms(1));
    world.await_epoch_above(epoch, LEASE * 4);
    world.kill(4);
    world.run(LEASE * 2);
    assert!(!world.view(3).reason.contains("disk"));
}

#[test]
fn rule_9_a_broken_connection_ends_no_promise() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.restart(3);
    world.run(LEASE - BEAT - ms(1));
    assert_eq!(world.leader(), None);
    world.await_epoch_above(epoch, BEAT * 2);
}

#[test]
fn rule_10_a_leader_holds_the_shortest_lease_that_its_majority_grants() {
    let mut world = World::new(3, 0);
    (1..=2).for_each(|id| world.host_mut(id).lease = ms(200));
    let mut world = world.settled();
    world.assert_stays(LEASE);
    let (leader, _) = world.leader().unwrap();
    world.isolate(leader);
    world.run(ms(198));
    assert_ne!(world.leader().map(|(id, _)| id), Some(leader));
}

#[test]
fn rule_11_a_higher_accepted_epoch_does_not_unseat_a_leader() {
    let mut world = World::new(3, 0).settled();
    world.host_mut(1).epoch_floor = 1 << 45;
    world.restart(1);
    world.run(LEASE * 2);
    assert!(world.host(1).file.unwrap().accepted > world.leader().unwrap().1);
    world.kill(2);
    world.assert_stays(LEASE * 3);
}

#[test]
fn rule_12_a_thawed_leader_does_not_lead_and_causes_no_election() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.freeze(3);
    world.await_epoch_above(epoch, LEASE + ms(5));
    assert_eq!(world.named_by(3), None, "even before it takes a step");
    world.thaw(3);
    world.assert_stays(LEASE * 3);
    assert_eq!(world.named_by(3), world.leader());
}

#[test]
fn rule_12_a_lease_that_ran_out_for_readers_is_not_resumed() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.hold_up_after_renewal(3, ms(1));
    world.await_epoch_above(epoch, LEASE + BEAT);
    assert_eq!(world.reached(Rare::LapseSeenByReaders), 1);
}

#[test]
fn rule_12_a_leader_that_cannot_hear_stops() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    (1..=2).for_each(|id| world.set_path(id, 3, Path::Stalled));
    assert_eq!(world.await_epoch_above(epoch, LEASE + ms(5)).0, 2);
}

#[test]
fn rule_13_a_restart_with_the_state_file_counts_at_once_and_without_it_after_a_lease() {
    let mut world = World::new(3, 0).settled();
    world.kill(2);
    world.restart(1);
    world.assert_stays(LEASE * 3);

    let (_, epoch) = world.leader().unwrap();
    world.wipe(1);
    world.start(1);
    world.run(LEASE);
    assert_eq!(world.leader(), None);
    world.await_epoch_above(epoch, BEAT * 2);
}

#[test]
fn rule_13_a_starting_voter_does_not_keep_a_running_majority_waiting() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.kill(3);
    world.run(LEASE * 3 / 4);
    world.start(3);
    let (leader, epoch) = world.await_epoch_above(epoch, LEASE / 4 + ms(5));
    world.run(LEASE * 2);
    world.restart(if leader == 3 { 2 } else { 3 });
    world.run(BEAT);
    world.reelect(leader, None);
    world.await_epoch_above(epoch, ms(5));
}

#[test]
fn rule_13_one_wrong_clock_neither_lifts_nor_lowers_the_epochs() {
    const YEAR: i64 = 365 * 86_400_000;
    for (error, third_is_up) in
        [(YEAR, true), (YEAR, false), (-YEAR / 2, true), (-3_600_000, false), (-YEAR * 50, false)]
    {
        let (mut world, mut epoch) = (World::new(3, 0), 0);
        world.host_mut(1).wall += error;
        for wipe in [true, false, true] {
            world.ids().for_each(|id| if wipe { world.wipe(id) } else { world.kill(id) });
            world.start(1);
            world.run(LEASE * 2);
            (2..=2 + i64::from(third_is_up)).for_each(|id| world.start(id));
            epoch = world.await_epoch_above(epoch, LEASE * 2).1;
            let true_wall = world.host(2).clocks(world.now).wall;
            assert!(epoch < true_wall + 2_000, "{error}: epoch {epoch} at {true_wall}");
        }
    }
}

#[test]
fn rule_13_epochs_rise_although_every_state_file_is_an_old_one() {
    let mut world = World::new(3, 0).settled();
    let backup: Vec<_> = world.hosts.iter().map(|host| host.file).collect();
    world.reelect(3, None);
    world.run(LEASE);
    let (_, epoch) = world.leader().unwrap();
    for (id, file) in world.ids().zip(backup) {
        world.kill(id);
        world.host_mut(id).file = file;
    }
    world.start_all();
    world.await_epoch_above(epoch, LEASE * 2);
}

#[test]
fn rule_13_an_observer_that_remembers_a_higher_epoch_lifts_the_leaders() {
    let mut world = World::with_witnesses(2);
    world.host_mut(5).candidacy = Candidacy::Never;
    world.host_mut(1).epoch_floor = 1 << 45;
    let mut world = world.settled();
    let (_, epoch) = world.leader().unwrap();
    world.host_mut(1).epoch_floor = 0;
    world.isolate(5);
    (1..=4).for_each(|id| world.wipe(id));
    world.checker.epochs_may_fall = true;
    world.start_all();
    assert!(world.await_leader(LEASE * 2).1 < epoch);
    world.heal();
    let leader = world.await_epoch_above(epoch, LEASE);
    world.run(BEAT);
    assert_eq!(world.named_by(5), Some(leader));
}

#[test]
fn rule_13_a_guests_lease_does_not_stretch_the_wait() {
    let mut world = World::new(3, 1);
    world.host_mut(4).lease = LEASE * 60;
    world.start_all();
    world.await_leader(LEASE + BEAT * 3);
}

#[test]
fn rule_13_a_new_voter_list_waits_while_the_old_one_runs() {
    let mut world = World::new(5, 0);
    (1..=3).for_each(|id| world.host_mut(id).voters = Some(vec![1, 2, 3]));
    (1..=2).for_each(|id| world.start(id));
    world.await_leader(LEASE * 2);
    world.host_mut(3).voters = None;
    (3..=5).for_each(|id| world.start(id));
    world.assert_stays(LEASE * 10);
    assert!(!world.node(5).is_ready());
    assert!(world.view(5).reason.contains("its voters are [1, 2, 3]"));

    let (_, epoch) = world.leader().unwrap();
    (1..=2).for_each(|id| world.kill(id));
    assert_eq!(world.await_epoch_above(epoch, LEASE * 2).0, 5);
}

#[test]
fn rule_14_a_handover_passes_over_the_old_leader_unless_it_is_alone() {
    let mut world = World::new(3, 0);
    world.host_mut(3).zxid = 100;
    let mut world = world.settled();
    let (_, epoch) = world.leader().unwrap();
    world.reelect(1, None);
    let (leader, epoch) = world.await_epoch_above(epoch, ms(5));
    assert_eq!(leader, 2);

    [1, 3].into_iter().for_each(|id| world.set_well(id, false));
    world.run(BEAT);
    world.reelect(1, None);
    assert_eq!(world.await_epoch_above(epoch, ms(5)).0, 2);
}

#[test]
fn rule_14_any_node_can_hand_to_any_successor() {
    let mut world = World::new(3, 2).settled();
    for via in world.ids() {
        for successor in [1, 4, 5, 5, 2, 2, 3] {
            let (_, epoch) = world.leader().unwrap();
            world.reelect(via, Some(successor));
            assert_eq!(world.await_epoch_above(epoch, ms(5)).0, successor);
            world.run(ms(1));
        }
    }
}

#[test]
fn rule_14_an_unfit_successor_changes_nothing() {
    let mut world = World::with_witnesses(2).settled();
    world.reelect(4, Some(1));
    world.assert_stays(BEAT);
    world.reelect(2, Some(9));
    world.assert_stays(LEASE);
    let causes: Vec<_> = world.declined.iter().map(|declined| declined.cause).collect();
    assert_eq!(causes, [Decline::Ineligible, Decline::Unknown]);
}

#[test]
fn rule_14_shutdown_and_ill_health_hand_over() {
    let mut world = World::new(3, 0).settled();
    let (_, epoch) = world.leader().unwrap();
    world.set_well(3, false);
    let (leader, epoch) = world.await_epoch_above(epoch, ms(5));
    world.run(BEAT);
    world.shut_down(leader);
    assert_eq!(world.await_epoch_above(epoch, ms(5)).0, 1);
}

#[test]
fn readiness_without_a_majority_outwaits_a_dns_cache() {
    let mut world = World::new(3, 0);
    world.host_mut(1).by_name = true;
    world.start(1);
    world.run(LEASE * 31);
    assert!(!world.node(1).is_ready());
    assert!(world.run_until(LEASE * 6, |world| world.node(1).is_ready()));
}

#[test]
fn readiness_waits_for_the_right_to_grant_but_not_for_ever() {
    let mut world = World::new(3, 0);
    world.start(1);
    world.run(LEASE * 5);
    assert!(!world.node(1).is_ready());
    world.run(LEASE + ms(1));
    assert!(world.node(1).is_ready());

    world.start(2);
    world.run(LEASE);
    assert!(!world.node(2).is_ready());
    world.run(BEAT);
    world.isolate(2);
    world.run(LEASE * 3);
    assert!(world.node(2).is_ready());
}

#[test]
fn a_node_that_shuts_down_is_unready_and_stays_only_to_help_elect_its_successor() {
    let mut world = World::new(3, 0).settled();
    world.kill(1);
    let (_, epoch) = world.leader().unwrap();
    world.shut_down(3);
    assert!(!world.node(3).is_ready());
    assert!(world.run_until(ms(10), |world| world.host(3).process.is_none()));
    assert!(world.leader().is_some_and(|(leader, next)| leader == 2 && next > epoch));

    let mut world = World::new(3, 0).settled();
    (1..=2).for_each(|id| world.freeze(id));
    world.shut_down(3);
    assert!(world.run_until(ms(401), |world| world.host(3).process.is_none()));
}
