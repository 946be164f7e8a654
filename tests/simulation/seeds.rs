//! Random stories. One seed picks the ensemble, the settings and the faults, and replays exactly.

use std::time::Duration;

use electd::protocol::{Candidacy, NodeId};

use crate::{in_parallel, ms, network::Path, world::World};

fn seeds(default: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..default };
    let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_faults_keep_every_promise() {
    in_parallel("seed", seeds(3_000), |seed| drop(story(seed)));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let outcome =
            |world: World| (world.now, world.leader(), world.pipes.len(), world.random.get_seed());
        assert_eq!(outcome(story(seed)), outcome(story(seed)));
    }
}

/// P4 at its sharpest: one voter after another restarts, with only a moment in between.
#[test]
fn harmless_faults_never_change_the_epoch() {
    in_parallel("seed", 0..300, |seed| {
        let mut world = World::new(3 + 2 * (seed as usize % 2), 2);
        world.random.seed(seed);
        (1..=2).for_each(|back| {
            world.host_mut(world.hosts.len() as NodeId + 1 - back).well = seed % 3 == 0
        });
        let mut world = world.settled();
        let (leader, epoch) = world.leader().unwrap();
        let others: Vec<_> = world.ids().filter(|id| *id != leader).collect();
        for _ in 0..20 {
            let [a, b] = [(); 2].map(|()| *world.random.choice(&others).unwrap());
            match world.random.u8(..5) {
                0 => world.cut(a, b),
                1 => world.join(a, b),
                2 => world.report(a, world.host(a).zxid + 1),
                _ => {
                    world.kill(a);
                    let away = world.up_to(ms(400));
                    world.run(away);
                    world.start(a);
                }
            }
            world.run(ms(250));
        }
        assert_eq!(world.leader(), Some((leader, epoch)));
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    OneWay,
    Break,
    Isolate,
    Kill,
    CutPower,
    Restart,
    ShutDown,
    Wipe,
    Freeze,
    SlowDisk,
    FailingDisk,
    SlowNetwork,
    StepWallClock,
    ChangeLease,
    Reelect,
    Unwell,
    Progress,
    Application,
}

const FAULTS: [Fault; 19] = {
    use Fault::*;
    [
        Cut,
        OneWay,
        Break,
        Isolate,
        Kill,
        CutPower,
        Restart,
        ShutDown,
        Wipe,
        Freeze,
        SlowDisk,
        FailingDisk,
        SlowNetwork,
        StepWallClock,
        ChangeLease,
        Reelect,
        Unwell,
        Progress,
        Application,
    ]
};

struct Plan {
    faults: Vec<Fault>,
    leases: Vec<Duration>,
    delay: Duration,
    disk_delay: Duration,
}

fn story(seed: u64) -> World {
    let (mut world, plan) = ensemble(seed);
    world.start_all();
    let lease = plan.leases[0];
    if world.random.bool() {
        world.run(lease * 5 / 4);
    }
    let end = world.now + lease * world.random.u32(2..=6);
    let pace = lease / world.random.choice([1, 3, 10]).unwrap();
    while world.now < end {
        let fault = *world.random.choice(&plan.faults).unwrap();
        world.inflict(fault, &plan);
        // Faults that follow within a few messages of each other hit the middle of an exchange.
        let longest =
            if world.random.u8(..3) == 0 { (plan.delay + plan.disk_delay) * 4 } else { pace };
        let (pause, leaderships) = (world.up_to(longest), world.checker.leaderships());
        world.run_until(pause, |world| world.checker.leaderships() > leaderships);
        for _ in 0..world.random.u8(..3) {
            world.mend_something(&plan);
        }
    }
    recover(&mut world, &plan);
    world
}

fn ensemble(seed: u64) -> (World, Plan) {
    let mut random = fastrand::Rng::with_seed(seed);
    let voters = random.choice([1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]).unwrap();
    let mut world = World::new(voters, random.choice([0, 0, 1, 2, 3]).unwrap());
    world.note(format!(
        "seed {seed}; replay it with SEEDS={seed}..{}, and TRACE=1 for messages",
        seed + 1
    ));
    let lease = random.choice([ms(200), ms(1_000), ms(1_000), ms(4_000)]).unwrap();
    let mut faults: Vec<_> = FAULTS.into_iter().filter(|_| random.bool()).collect();
    faults.push(random.choice(FAULTS).unwrap());
    let plan = Plan {
        leases: if random.u8(..4) == 0 {
            vec![lease, lease / 2, lease * 3 / 4]
        } else {
            vec![lease]
        },
        delay: lease / random.choice([10_000, 1_000, 80]).unwrap(),
        disk_delay: lease / random.choice([5_000, 500, 50]).unwrap(),
        faults,
    };
    let wild_clocks = plan.faults.contains(&Fault::StepWallClock);
    world.checker.epochs_may_fall = wild_clocks && plan.faults.contains(&Fault::Wipe);
    world.delay = plan.delay;
    let leading = if random.u8(..3) == 0 { Candidacy::Campaign } else { Candidacy::Always };
    let witnesses = random.choice([0, 0, 2, 10]).unwrap();
    let skew =
        if wild_clocks { 1 << 40 } else { plan.leases.iter().min().unwrap().as_millis() as i64 };
    for host in &mut world.hosts {
        let never = random.u8(..10) < if host.voter { witnesses } else { 1 };
        host.candidacy = if never { Candidacy::Never } else { leading };
        host.lease = *random.choice(&plan.leases).unwrap();
        host.drain_timeout = lease * random.u32(0..=3) / 2;
        host.zxid = random.i64(0..3);
        host.drift = {
            let some = random.u64(..=10_000);
            random.choice([0, 10_000, some]).unwrap()
        };
        host.slew = random.choice([0, 0, -100_000, -83_333, 83_333]).unwrap();
        host.uptime = Duration::from_micros(random.u64(..100_000_000));
        host.wall += random.i64(0..=skew);
        host.disk_delay = plan.disk_delay;
    }
    world.random = random;
    for id in world.ids() {
        if world.host(id).candidacy == Candidacy::Campaign {
            world.start_application(id);
        }
    }
    (world, plan)
}

impl World {
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.random.u64(..=longest.as_nanos() as u64))
    }

    fn anyone(&mut self) -> NodeId {
        let ids = self.ids();
        self.random.i64(ids)
    }

    fn inflict(&mut self, fault: Fault, plan: &Plan) {
        let (anyone, other) = (self.anyone(), self.anyone());
        let id = self.leader().filter(|_| self.random.u8(..5) < 2).map_or(anyone, |(id, _)| id);
        let lease = plan.leases[0];
        match fault {
            Fault::Cut | Fault::OneWay | Fault::Break if id == other => {}
            Fault::Cut => self.cut(id, other),
            Fault::OneWay if self.random.bool() => self.set_path(id, other, Path::Stalled),
            Fault::OneWay => self.set_path(other, id, Path::Stalled),
            Fault::Break => {
                self.set_path(id, other, Path::Broken);
                self.set_path(other, id, Path::Broken);
            }
            Fault::Isolate => self.isolate(id),
            Fault::Kill => self.kill(id),
            Fault::CutPower => self.cut_power(id),
            Fault::Restart => self.restart(id),
            Fault::ShutDown => {
                self.shut_down(id);
                let grace = self.up_to(plan.delay * 10);
                self.run(grace);
                self.kill(id);
            }
            Fault::Wipe => {
                self.wipe(id);
                // P1 does not cover a voter that also returns with a shorter lease.
                self.host_mut(id).lease = lease;
                self.start(id);
            }
            Fault::Freeze => self.freeze(id),
            Fault::SlowDisk | Fault::FailingDisk => {
                let delay = self.up_to(lease * 2);
                match fault {
                    Fault::SlowDisk => self.host_mut(id).disk_delay = delay,
                    _ => self.host_mut(id).disk_fails = true,
                }
                self.note(format!("{id} has a bad disk"));
            }
            Fault::SlowNetwork => {
                self.delay = self.up_to(lease / 2).max(self.delay + ms(1));
                self.checker.slow_until = Duration::MAX / 2;
                self.note(format!("delays reach {:?}", self.delay));
            }
            Fault::StepWallClock => self.host_mut(id).wall = self.random.i64(0..1 << 42),
            // Without a state file, a shorter lease is again what P1 does not cover.
            Fault::ChangeLease if self.host(id).voter && self.host(id).file.is_none() => {}
            Fault::ChangeLease => {
                self.kill(id);
                self.host_mut(id).lease = *self.random.choice(&plan.leases).unwrap();
                self.start(id);
            }
            Fault::Reelect => {
                let successor = self.random.bool().then_some(other);
                self.reelect(anyone, successor);
            }
            Fault::Unwell => self.set_well(id, false),
            Fault::Progress => self.report(id, self.host(id).zxid + other),
            Fault::Application if self.applications.is_empty() => {}
            Fault::Application => self.trouble_an_application(lease),
        }
    }

    fn trouble_an_application(&mut self, lease: Duration) {
        let any = self.random.usize(..self.applications.len());
        let index = self.worker().filter(|_| self.random.u8(..4) > 0).unwrap_or(any);
        let host = self.applications[index].host;
        match self.random.u8(..6) {
            0 => self.freeze_application(index),
            1 => self.cancel_stream(index),
            2 => self.resign(index),
            3 => self.applications[index].drain = self.up_to(lease * 2),
            4 => drop(self.start_application(host)),
            _ => {
                self.kill_application(index);
                self.start_application(host);
            }
        }
    }

    fn mend_something(&mut self, plan: &Plan) {
        let id = self.anyone();
        match self.random.u8(..8) {
            0 => self.heal(),
            1 | 2 => self.ids().for_each(|other| self.join(id, other)),
            3 => self.mend_delays(plan),
            _ => self.mend_host(id, plan),
        }
    }

    fn mend_delays(&mut self, plan: &Plan) {
        if self.delay != plan.delay {
            self.checker.slow_until = self.now + self.delay;
            self.delay = plan.delay;
            self.note("delays are back to normal".to_owned());
        }
    }

    fn mend_host(&mut self, id: NodeId, plan: &Plan) {
        self.start(id);
        self.thaw(id);
        if !self.host(id).well {
            self.set_well(id, true);
        }
        let host = self.host_mut(id);
        if (host.disk_fails, host.disk_delay) != (false, plan.disk_delay) {
            (host.disk_fails, host.disk_delay) = (false, plan.disk_delay);
            self.note(format!("{id} has a good disk again"));
        }
        for index in 0..self.applications.len() {
            if self.applications[index].host == id {
                self.thaw_application(index);
                self.applications[index].drain = Duration::ZERO;
            }
        }
    }
}

/// The faults stop, though some links may stay cut and some nodes down. Checks P3, then P5.
fn recover(world: &mut World, plan: &Plan) {
    let lease = plan.leases[0];
    let whole = world.random.u8(..3) > 0;
    world.mend_delays(plan);
    for id in world.ids() {
        if whole || world.host(id).process.is_some() {
            world.mend_host(id, plan);
        }
    }
    if whole {
        world.heal();
    }
    world.note("the faults stop".to_owned());
    if world.electable().is_empty() {
        return;
    }
    // The last slow packet and the last slow write are part of the faults.
    world.run(world.checker.slow_until.max(world.disks_idle_at).saturating_sub(world.now));

    // A leader that has already lost its majority, or been asked to go, may still show. So wait for
    // one that outlasts a lease, and require that it began in time.
    let draining = !world.applications.is_empty() as u32 * lease * 3 / 2;
    let limit = world.now + lease * 3 + draining;
    loop {
        let found =
            world.run_until(limit.saturating_sub(world.now), |world| world.leader().is_some());
        assert!(found && world.now <= limit, "P3: no lasting leader within three leases");
        let leader = world.leader();
        if !world.run_until(lease * 8 / 5 + draining, |world| world.leader() != leader) {
            break;
        }
    }

    let (leader, epoch) = world.leader().unwrap();
    let exchanges = plan.delay * 10 + plan.disk_delay * 4;
    // With links cut, voters that hear no candidate keep the others in their final wait.
    let exchanges = exchanges + if whole { Duration::ZERO } else { lease / 5 + plan.delay * 10 };
    let failed = world.now;
    let limit = match world.random.u8(..4) {
        0 => {
            world.reelect(leader, None);
            exchanges
        }
        how => {
            [World::kill, World::cut_power, World::freeze][how as usize - 1](world, leader);
            lease + exchanges
        }
    };
    if !world.electable().is_empty() {
        let is_replaced = |world: &World| world.leader().is_some_and(|(_, new)| new != epoch);
        // Its early return must not hold up the others.
        let away = world.up_to(lease / 2);
        if whole && world.random.bool() && !world.run_until(away.min(limit), is_replaced) {
            world.start(leader);
        }
        let replaced = world.run_until(failed + limit - world.now, is_replaced);
        assert!(replaced, "P5: {leader} was not replaced within {limit:?}");
    }
}
