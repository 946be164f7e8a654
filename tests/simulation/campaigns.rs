//! Stories of applications that campaign. Application n runs on node n + 1.

use std::time::Duration;

use crate::protocol::{CampaignError, Candidacy};

use crate::{BEAT, LEASE, ms, world::World};

fn campaigning() -> World {
    let mut world = World::new(3, 0);
    for id in world.ids() {
        world.host_mut(id).candidacy = Candidacy::Campaign;
        world.start_application(id);
    }
    let world = world.settled();
    assert_eq!(world.worker(), Some(2));
    world
}

/// How long it takes until an application other than the first leader's works.
#[track_caller]
fn time_to_next(world: &mut World, limit: Duration) -> Duration {
    let start = world.now;
    assert!(world.run_until(limit, |world| world.worker().is_some_and(|index| index != 2)));
    world.now - start
}

#[test]
fn nobody_leads_without_a_campaign() {
    let mut world = World::new(3, 0);
    world.hosts.iter_mut().for_each(|host| host.candidacy = Candidacy::Campaign);
    world.start_all();
    world.run(LEASE * 3);
    assert_eq!(world.leader(), None);
    world.start_application(1);
    assert_eq!(world.await_leader(ms(5)).0, 1);
}

#[test]
fn a_grant_has_no_gaps() {
    let mut world = campaigning();
    assert!(!world.run_until(LEASE * 10, |world| world.worker() != Some(2)));
}

#[test]
fn a_resignation_reaches_the_next_application_in_milliseconds() {
    let mut world = campaigning();
    world.resign(2);
    time_to_next(&mut world, ms(5));
}

#[test]
fn a_lost_application_or_sidecar_is_replaced_when_its_grant_ends() {
    let faults: [fn(&mut World); 5] = [
        |world| world.kill_application(2),
        |world| world.freeze_application(2),
        |world| world.cancel_stream(2),
        |world| world.kill(3),
        |world| world.freeze(3),
    ];
    for fault in faults {
        let mut world = campaigning();
        fault(&mut world);
        assert!(time_to_next(&mut world, LEASE + BEAT) > LEASE - BEAT * 3);
    }
}

#[test]
fn a_second_stream_is_refused_until_the_first_falls_silent() {
    let mut world = campaigning();
    let second = world.start_application(3);
    world.assert_stays(LEASE * 2);
    assert_eq!(world.applications[second].error, Some(CampaignError::Taken));
    world.freeze_application(2);
    world.run(LEASE * 2);
    world.thaw_application(2);
    assert_eq!(world.applications[2].error, Some(CampaignError::Replaced));
}

#[test]
fn a_drain_may_outlast_the_lease() {
    let mut world = campaigning();
    world.applications[2].drain = LEASE * 2;
    world.reelect(1, Some(1));
    assert!(!world.run_until(LEASE * 2, |world| world.worker() != Some(2)));
    time_to_next(&mut world, ms(5));
    assert_eq!(world.worker(), Some(0));
}

#[test]
fn a_drain_ends_at_its_timeout() {
    let mut world = campaigning();
    world.applications[2].drain = LEASE * 100;
    world.shut_down(3);
    let timeout = world.host(3).drain_timeout;
    assert!(time_to_next(&mut world, timeout + ms(5)) >= timeout - ms(1));
}

#[test]
fn an_application_that_enforces_its_own_drain_keeps_its_grant_until_it_has_stopped() {
    let mut world = campaigning();
    (world.applications[2].drain, world.applications[2].enforces_drain) = (LEASE * 10, true);
    world.run(BEAT * 2);
    world.shut_down(3);
    assert!(!world.run_until(LEASE * 10, |world| world.worker() != Some(2)));
    time_to_next(&mut world, ms(5));
}

#[test]
fn an_application_on_a_slewed_clock_stops_in_time() {
    let mut world = campaigning();
    world.host_mut(3).slew = -100_000;
    world.run(LEASE);
    world.isolate(3);
    time_to_next(&mut world, LEASE + BEAT);
}

#[test]
fn a_lifeline_ends_a_grant_early_only_when_the_work_is_over() {
    let with_lifeline = || {
        let mut world = campaigning();
        world.applications[2].has_lifeline = true;
        world.run(BEAT * 2);
        world
    };
    let mut world = with_lifeline();
    world.kill_application(2);
    time_to_next(&mut world, ms(5));

    for fault in [World::freeze_application, World::cancel_stream] {
        let mut world = with_lifeline();
        fault(&mut world, 2);
        assert!(time_to_next(&mut world, LEASE + BEAT) > LEASE - BEAT * 3);
    }
}
