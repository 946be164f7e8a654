//! Extreme numbers from a peer neither overflow nor wedge an election.

use std::time::Duration;

use crate::protocol::{Message, Time};

use crate::{LEASE, world::World};

/// Node 1 says `value` wherever a number goes, then leaves. The others must go on electing.
fn survive(value: i64, duration: Duration) {
    let mut world = World::new(5, 0).settled();
    world.checker.epochs_may_fall = true;
    world.tamper = Some(Box::new(move |sender, message| match message {
        _ if sender != 1 => {}
        Message::Vote(vote) => {
            vote.round = value;
            vote.candidate.epoch = value;
            vote.candidate.zxid = value;
        }
        Message::Ping(ping) => {
            ping.status.accepted = value;
            ping.echo.iter_mut().for_each(|echo| echo.held = duration);
            ping.status.leader.iter_mut().for_each(|leader| leader.silence = duration);
        }
        Message::Grant(grant) => {
            grant.duration = duration;
            grant.claim_sent = Time(value as u64);
        }
        Message::Hello(hello) => hello.lease = duration,
        _ => {}
    }));
    for step in 0..6 {
        world.run(LEASE / 2);
        let (leader, epoch) = world.await_leader(LEASE * 3);
        match step {
            2 => world.restart(1),
            3 => world.kill(1),
            _ => world.reelect(leader, None),
        }
        if step > 3 {
            let (_, next) = world.await_epoch_above(epoch, LEASE * 3);
            assert!(next < 1 << 53, "epoch {next} is not exact as a JSON number");
        }
    }
}

#[test]
fn the_largest_and_smallest_values() {
    for value in [i64::MAX, i64::MAX - 1, 1 << 53, -1, 0, i64::MIN] {
        for duration in [Duration::ZERO, Duration::MAX] {
            survive(value, duration);
        }
    }
}

#[test]
fn the_largest_value_that_is_believed() {
    let wall = World::new(1, 0).host(1).wall;
    survive(wall + 1_500 + (1 << 51), LEASE);
}
