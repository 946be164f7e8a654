//! The faults that random stories inflict, and how each is mended.

use std::time::Duration;

use crate::protocol::{Input, Name, NodeId};

use crate::{host::Host, ms, network::Path, world::World};

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Fault { $($(#[$doc])* $name,)* }
        pub const FAULTS: &[Fault] = &[$(Fault::$name),*];
    };
}

faults! {
    Cut,
    OneWay,
    Break,
    /// Connections are reset, and can be made again at once.
    Reset,
    Isolate,
    /// Answers to one node take a good part of a lease.
    Lag,
    /// The leader is left with a bare majority, drawn anew.
    Narrow,
    Kill,
    CutPower,
    Restart,
    /// A voter that is cut off from the leader grants a rival, restarts, and meets the leader again.
    RestartPending,
    /// The leader restarts, and claims its old epoch again.
    Reclaim,
    ShutDown,
    Wipe,
    Freeze,
    /// A leader freezes between renewing its lease and publishing that.
    HoldUp,
    SlowDisk,
    FailingDisk,
    SlowNetwork,
    StepWallClock,
    ChangeLease,
    /// A voter that the leader needs has a longer lease for a while, and no time to write that down.
    UnwrittenLease,
    Reelect,
    Unwell,
    Cordon,
    Progress,
    Application,
    /// An application withdraws a bid, or makes another.
    Bid,
    /// Nodes claim whatever the votes say. Safety must not rest on those.
    Whim,
}

pub struct Plan {
    pub faults: Vec<Fault>,
    /// The first is the longest.
    pub leases: Vec<Duration>,
    pub delay: Duration,
    pub disk_delay: Duration,
    /// The elections beside the nodes' own.
    pub names: Vec<Name>,
}

impl World {
    fn anyone(&mut self) -> NodeId {
        let ids = self.ids();
        self.random.i64(ids)
    }

    /// Returns false if the fault found nothing to act on.
    pub fn inflict(&mut self, fault: Fault, plan: &Plan) -> bool {
        let (anyone, other) = (self.anyone(), self.anyone());
        let leader = self.leader().map(|(id, _)| id);
        let id = leader.filter(|_| self.random.u8(..5) < 2).unwrap_or(anyone);
        let lease = plan.leases[0];
        match fault {
            Fault::Cut | Fault::OneWay | Fault::Break if id == other => return false,
            Fault::Kill | Fault::CutPower | Fault::ShutDown | Fault::Freeze
                if !self.host(id).is_running() =>
            {
                return false;
            }
            Fault::Cut => self.cut(id, other),
            Fault::OneWay if self.random.bool() => self.set_path(id, other, Path::Stalled),
            Fault::OneWay => self.set_path(other, id, Path::Stalled),
            Fault::Break => {
                self.set_path(id, other, Path::Broken);
                self.set_path(other, id, Path::Broken);
            }
            Fault::Reset => {
                let all = self.random.bool();
                self.ids()
                    .filter(|node| *node != id && (all || *node == other))
                    .for_each(|node| self.reset(id, node));
            }
            Fault::Isolate => self.isolate(id),
            Fault::Lag => {
                let lag = self.up_to(lease / 2);
                self.ids().for_each(|from| self.lags[from as usize][id as usize] = lag);
                self.checker.slow_until = Duration::MAX / 2;
                self.note(format!("all that is sent to {id} lags by {lag:?}"));
            }
            Fault::Narrow => return leader.map(|leader| self.narrow(leader, None)).is_some(),
            Fault::Kill => self.kill(id),
            Fault::CutPower => self.cut_power(id),
            Fault::Restart => self.restart(id),
            Fault::RestartPending => {
                let Some(leader) = leader else { return false };
                self.heal();
                self.narrow(leader, None);
                self.run(lease * 11 / 10);
                let is_cut_off = |id: &NodeId| self.host(*id).voter && !self.connected(leader, *id);
                let Some(voter) = self.ids().find(is_cut_off) else { return false };
                // The rival's claim waits at the other voters until their promises have run out.
                self.narrow(leader, Some(voter));
                let pause = self.up_to(lease / 4);
                self.run(lease / 2 + pause);
                let above = self.host(voter).file.map_or(0, |file| file.accepted);
                self.claim_on_a_whim(
                    other,
                    &self.election.clone(),
                    above.max(self.checker.last_epoch()),
                );
                self.run(plan.delay * 4 + plan.disk_delay * 3);
                self.restart(voter);
                // Or the voter would tell the rival that the leader is still there.
                self.ids().filter(|id| *id != voter).for_each(|id| self.cut(voter, id));
                self.join(leader, voter);
                self.run(lease / 2);
            }
            Fault::Reclaim => {
                let Some((leader, epoch)) = self.leader() else { return false };
                self.ids().for_each(|id| self.set_well(id, false));
                self.restart(leader);
                self.host_mut(leader).well = true;
                self.run(lease / 2);
                self.input(leader, Input::Well(true));
                self.claim_on_a_whim(leader, &self.election.clone(), epoch - 1);
                self.run(lease * 3 / 4);
            }
            Fault::ShutDown => {
                self.shut_down(id);
                let longest = self.random.choice([plan.delay * 10, lease]).unwrap();
                let grace = self.up_to(longest);
                self.run_until(grace, |world| world.host(id).process.is_none());
                self.kill(id);
            }
            Fault::Wipe => {
                self.wipe(id);
                // P1 does not cover a voter that also returns with a shorter lease.
                self.host_mut(id).lease = lease;
                self.start(id);
            }
            Fault::Freeze => self.freeze(id),
            Fault::HoldUp => {
                let longer = self.up_to(lease / 8);
                return leader.map(|leader| self.hold_up_after_renewal(leader, longer)).is_some();
            }
            Fault::SlowDisk | Fault::FailingDisk if !self.host(id).voter => return false,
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
            Fault::ChangeLease if self.host(id).voter && self.host(id).file.is_none() => {
                return false;
            }
            Fault::ChangeLease => {
                // One node, or a rollout that reaches all but the leader at once.
                let (new, all) = (*self.random.choice(&plan.leases).unwrap(), self.random.bool());
                for node in
                    self.ids().filter(|node| if all { Some(*node) != leader } else { *node == id })
                {
                    if !self.host(node).voter || self.host(node).file.is_some() {
                        self.kill(node);
                        self.host_mut(node).lease = new;
                        self.start(node);
                    }
                }
            }
            Fault::UnwrittenLease => {
                let short = *plan.leases.last().unwrap();
                let is_fit = |host: &&Host| {
                    host.file.is_some_and(|file| file.lease == short) && Some(host.id) != leader
                };
                let voter = self.hosts.iter().find(is_fit).map(|host| host.id);
                let Some((leader, voter)) = leader.zip(voter).filter(|_| short < lease) else {
                    return false;
                };
                (self.host_mut(voter).lease, self.host_mut(voter).disk_delay) = (lease, lease * 3);
                self.restart(voter);
                self.run(lease * 11 / 10);
                self.narrow(leader, Some(voter));
                self.run(lease);
                (self.host_mut(voter).lease, self.host_mut(voter).disk_delay) =
                    (short, plan.disk_delay);
                self.cut(leader, voter);
                self.restart(voter);
                self.run(lease / 2);
            }
            Fault::Reelect if self.named_by(anyone).is_none() => return false,
            Fault::Reelect => {
                let successor = self.random.bool().then_some(other);
                self.reelect(anyone, successor);
            }
            Fault::Unwell => self.set_well(id, false),
            Fault::Cordon => self.cordon(id, true),
            Fault::Progress => self.report(id, self.host(id).zxid + other),
            Fault::Application if self.applications.is_empty() => return false,
            Fault::Application => self.trouble_an_application(lease),
            Fault::Bid => {
                let bidders = (0..self.applications.len())
                    .filter(|index| !self.applications[*index].names.contains(&self.election));
                let Some(index) = self.random.choice(bidders.collect::<Vec<_>>()) else {
                    return false;
                };
                let name = self.random.choice(&plan.names).unwrap();
                self.toggle_bid(index, name.clone());
            }
            Fault::Whim => {
                // The last epoch again, or the next, or one that is surely new; and some the same.
                // Without state files, P2 covers no epoch that is a lease ahead of the clocks.
                let leap = if plan.faults.contains(&Fault::Wipe) { 5 } else { 1_000 };
                let step = self.random.choice([-1, 0, 0, leap]).unwrap();
                let stored = self.hosts.iter().filter_map(|host| host.file);
                let stored =
                    stored.map(|file| if self.is_named() { file.ceiling } else { file.accepted });
                let stored = stored.max().filter(|_| leap > 5 || !self.is_named());
                let above =
                    self.random.choice([self.checker.last_epoch(), stored.unwrap_or(0)]).unwrap()
                        + step;
                for node in [anyone, other] {
                    self.claim_on_a_whim(node, &self.election.clone(), above.max(0));
                }
            }
        }
        true
    }

    /// Cuts `leader` off from all but a majority of the voters. That includes `later`, whose link
    /// stays as it is for now.
    fn narrow(&mut self, leader: NodeId, later: Option<NodeId>) {
        let mut voters: Vec<_> = self.ids().filter(|id| self.host(*id).voter).collect();
        self.random.shuffle(&mut voters);
        voters.sort_by_key(|id| *id != leader && Some(*id) != later);
        for (place, voter) in voters.into_iter().enumerate() {
            match place < self.majority() {
                _ if voter == leader || Some(voter) == later => {}
                true => self.join(leader, voter),
                false => self.cut(leader, voter),
            }
        }
    }

    fn trouble_an_application(&mut self, lease: Duration) {
        let any = self.random.usize(..self.applications.len());
        let index = self.worker().filter(|_| self.random.u8(..4) > 0).unwrap_or(any);
        let (host, names) = (self.applications[index].host, self.applications[index].names.clone());
        let shards = self.applications[index].shards;
        match self.random.u8(..6) {
            0 => self.freeze_application(index),
            1 => self.cancel_stream(index),
            2 => self.resign(index),
            3 => self.applications[index].drain = self.up_to(lease * 2),
            4 => drop(self.start_member(host, names, shards)),
            _ => {
                self.kill_application(index);
                self.start_member(host, names, shards);
            }
        }
    }

    pub fn mend_something(&mut self, plan: &Plan) {
        let id = self.anyone();
        match self.random.u8(..8) {
            0 => self.heal(),
            1 | 2 => self.ids().for_each(|other| self.join(id, other)),
            3 => self.mend_delays(plan),
            _ => self.mend_host(id, plan),
        }
    }

    pub fn mend_delays(&mut self, plan: &Plan) {
        let lag = std::mem::take(&mut self.lags).into_iter().flatten().max().unwrap();
        if self.delay != plan.delay || self.checker.slow_until == Duration::MAX / 2 {
            self.checker.slow_until = self.now + self.delay + lag;
            self.delay = plan.delay;
            self.note("delays are back to normal".to_owned());
        }
    }

    pub fn mend_host(&mut self, id: NodeId, plan: &Plan) {
        self.start(id);
        self.thaw(id);
        self.host_mut(id).process.iter_mut().for_each(|process| process.hold_up = None);
        if !self.host(id).well {
            self.set_well(id, true);
        }
        if self.host(id).is_cordoned {
            self.cordon(id, false);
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
