//! Random stories. One seed picks the ensemble, the settings and the faults, and replays exactly.

use std::{sync::Mutex, time::Duration};

use crate::protocol::{Candidacy, NodeId, Rare};

use crate::{
    faults::{FAULTS, Fault, Plan},
    in_parallel, ms,
    world::World,
};

const SEEDS: u64 = 3_000;

pub fn seeds(default: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..default };
    let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// What only named elections reach.
const OF_NAMES: [Rare; 7] = [
    Rare::BackingHeldOthersBack,
    Rare::NamedClaimRefused,
    Rare::NamedClaimMetCeiling,
    Rare::NamedClaimOutvoted,
    Rare::HoldLapsed,
    Rare::SessionRanOut,
    Rare::SessionCarried,
];

#[test]
fn random_faults_keep_every_promise() {
    run_seeds(false);
}

#[test]
fn named_elections_keep_every_promise() {
    run_seeds(true);
}

fn run_seeds(named: bool) {
    let faults: Vec<_> = FAULTS.iter().filter(|fault| named || **fault != Fault::Bid).collect();
    let rares: Vec<_> = Rare::ALL.iter().filter(|rare| OF_NAMES.contains(rare) == named).collect();
    let (seeds, totals) = (seeds(SEEDS), Mutex::new(vec![0; faults.len() + rares.len()]));
    in_parallel("seed", seeds.clone(), |seed| {
        let (world, inflicted) = story(seed, named);
        let counts = faults.iter().map(|fault| inflicted[**fault as usize]);
        let counts = counts.chain(rares.iter().map(|rare| world.reached(**rare)));
        totals.lock().unwrap().iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    });
    let names = faults.iter().map(|fault| format!("fault: {fault:?}"));
    let names = names.chain(rares.iter().map(|rare| rare.words().to_owned()));
    let table: Vec<_> = totals.into_inner().unwrap().into_iter().zip(names).collect();
    table.iter().for_each(|(count, name)| println!("{count:10}  {name}"));
    let unreached: Vec<_> = table.iter().filter(|(count, _)| *count == 0).collect();
    // A replay of a few seeds cannot reach everything.
    assert!(
        unreached.is_empty() || seeds.end - seeds.start < SEEDS,
        "never reached: {unreached:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let outcome = |(world, _): (World, _)| {
            (world.now, world.leader(), world.pipes.len(), world.random.get_seed())
        };
        assert_eq!(outcome(story(seed, seed >= 10)), outcome(story(seed, seed >= 10)));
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

/// Also gives how often each fault was inflicted.
fn story(seed: u64, named: bool) -> (World, Vec<u64>) {
    let ((mut world, plan), mut inflicted) = (ensemble(seed, named, None), vec![0; FAULTS.len()]);
    world.start_all();
    let lease = plan.leases[0];
    if world.random.bool() {
        world.run(lease * 5 / 4);
    }
    let end = world.now + lease * world.random.u32(2..=6);
    let pace = lease / world.random.choice([1, 3, 10]).unwrap();
    while world.now < end {
        let fault = *world.random.choice(&plan.faults).unwrap();
        inflicted[fault as usize] += u64::from(world.inflict(fault, &plan));
        // Faults that follow within a few messages of each other hit the middle of an exchange.
        let longest =
            if world.random.u8(..3) == 0 { (plan.delay + plan.disk_delay) * 4 } else { pace };
        let (pause, leaderships) = (world.up_to(longest), world.checker.leaderships());
        world.run_until(pause, |world| world.checker.leaderships() > leaderships);
        for _ in 0..world.random.u8(..3) {
            world.mend_something(&plan);
        }
    }
    if world.checker.only_safety {
        world.run(lease * 3 / 2);
    } else {
        recover(&mut world, &plan);
    }
    (world, inflicted)
}

pub fn ensemble(seed: u64, named: bool, size: Option<(usize, usize)>) -> (World, Plan) {
    let mut random = fastrand::Rng::with_seed(seed);
    let voters = random.choice([1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]).unwrap();
    let (voters, guests) = size.unwrap_or((voters, random.choice([0, 0, 1, 2, 3]).unwrap()));
    let mut world = World::new(voters, guests);
    if named {
        world = world.named();
    }
    world.note(format!(
        "seed {seed}; replay it with SEEDS={seed}..{}, and TRACE=1 for messages",
        seed + 1
    ));
    let lease = random.choice([ms(200), ms(1_000), ms(1_000), ms(4_000)]).unwrap();
    // A few kinds of fault, met again and again, find what a mix of many does not.
    let share = random.choice([2, 2, 6]).unwrap();
    let mut faults: Vec<_> = FAULTS
        .iter()
        .copied()
        .filter(|fault| {
            !matches!(fault, Fault::Whim | Fault::RestartPending | Fault::Reclaim)
                && random.u8(..share) == 0
        })
        .collect();
    faults.push(*random.choice(FAULTS).unwrap());
    if random.u8(..3) == 0 {
        faults.extend([Fault::Whim].repeat(faults.len() / 2 + 1));
    }
    let mixed = [lease, lease / 2, lease * 3 / 4, (lease / 5).max(ms(100))];
    let leases = mixed[..if random.u8(..4) == 0 { 4 } else { 1 }].to_vec();
    let shortest = *leases.iter().min().unwrap();
    let plan = Plan {
        leases,
        delay: (lease / random.choice([10_000, 1_000, 80]).unwrap()).min(shortest / 40),
        disk_delay: (lease / random.choice([5_000, 500, 50]).unwrap()).min(shortest / 25),
        faults,
        names: (0..3).filter(|_| named).map(|index| format!("orders/{index}").into()).collect(),
    };
    let wild_clocks = plan.faults.contains(&Fault::StepWallClock);
    world.checker.epochs_may_fall = wild_clocks && plan.faults.contains(&Fault::Wipe);
    world.checker.only_safety = std::env::var_os("ONLY_SAFETY").is_some();
    world.checker.is_reckless = plan
        .faults
        .iter()
        .any(|fault| matches!(fault, Fault::Whim | Fault::RestartPending | Fault::Reclaim));
    world.delay = plan.delay;
    world.batch_time = random.choice([Duration::ZERO, plan.delay / 4]).unwrap();
    world.uses_codec = random.u8(..4) == 0;
    world.has_lifelines = seed.is_multiple_of(2);
    let leading = if random.u8(..3) == 0 { Candidacy::Campaign } else { Candidacy::Always };
    let witnesses = random.choice([0, 0, 2, 10]).unwrap();
    let skew = if wild_clocks { 1 << 40 } else { shortest.as_millis() as i64 };
    // Where epochs would fall, a service's guest that remembers a higher one waits for `epoch_floor`.
    let may_limit = !world.checker.epochs_may_fall;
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
        host.service =
            (named && !host.voter && random.bool() && may_limit).then(|| "orders".into());
    }
    let has_shards = named && random.bool();
    world.random = random;
    for id in world.ids() {
        if world.host(id).candidacy == Candidacy::Campaign {
            world.start_application(id);
        }
        for _ in 0..if named { world.random.choice([0, 1, 1, 2]).unwrap() } else { 0 } {
            let names = plan.names.iter().filter(|_| world.random.u8(..3) > 0).cloned().collect();
            world.start_member(id, names, if has_shards { 7 + u32::from(id == 3) } else { 0 });
        }
    }
    (world, plan)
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
    // A voter cannot take a service's word for another's epochs, however far apart their clocks are.
    if plan.faults.contains(&Fault::StepWallClock)
        && world.hosts.iter().any(|host| host.service.is_some())
    {
        let voters: Vec<_> = world.ids().filter(|id| world.host(*id).voter).collect();
        voters.iter().for_each(|a| voters.iter().for_each(|b| world.join(*a, *b)));
    }
    world.note("the faults stop".to_owned());
    if world.electable().is_empty() {
        return;
    }
    // The last slow packet and the last slow write are part of the faults.
    world.run(world.checker.slow_until.max(world.disks_idle_at).saturating_sub(world.now));
    if world.checker.is_reckless {
        // So is the last claim on a whim, with any leadership or promise that it gets.
        world.run(lease * 5 / 2);
    }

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

    for name in &plan.names {
        world.expect_holder(name, lease * 2);
    }
    world.expect_balance(lease * 3);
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
