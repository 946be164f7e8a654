//! The event loop, the faults of a host, and what a story may ask about the outcome.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use electd::protocol::{
    Candidacy, Config, Declined, Election, Epoch, Input, Message, NodeId, Output, Profile,
    StepDown, Successor,
};

use crate::{
    application::{Application, Notice},
    checker::Checker,
    host::{Host, Process},
    network::{Packet, Path, Pipe},
    transcripts::Narrator,
};

pub const MAX_ID: usize = 12;

pub enum Event {
    Connect { from: NodeId, incarnation: u64, to: NodeId },
    Arrive { pipe: usize, side: usize, packet: Packet },
    Written { id: NodeId, incarnation: u64 },
    ToSidecar { id: NodeId, incarnation: u64, input: Input },
    ToApplication { index: usize, notice: Notice },
}

type Tamper = Box<dyn Fn(NodeId, &mut Message)>;

pub struct World {
    /// True time.
    pub now: Duration,
    pub random: fastrand::Rng,
    /// The longest one-way delay.
    pub delay: Duration,
    /// Without it, every delay is the longest.
    pub jitter: bool,
    pub narrator: Option<Narrator>,
    /// Rewrites each message on its way, given its sender.
    pub tamper: Option<Tamper>,
    pub hosts: Vec<Host>,
    pub applications: Vec<Application>,
    pub paths: [[Path; MAX_ID]; MAX_ID],
    pub pipes: Vec<Pipe>,
    pub checker: Checker,
    pub declined: Vec<Declined>,
    /// When the slowest write so far is through.
    pub disks_idle_at: Duration,
    queue: BinaryHeap<Reverse<(Duration, usize)>>,
    events: Vec<Option<Event>>,
    starts: u64,
    timeline: Vec<(Duration, String)>,
    trace: bool,
}

/// A failing test prints what led up to it.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines = self
                .timeline
                .iter()
                .map(|(at, line)| format!("{:10.6}  {line}\n", at.as_secs_f64()));
            let states = self.hosts.iter().filter_map(|host| {
                let election = &host.process.as_ref()?.election;
                let leader =
                    election.leader().map(|leader| format!("leader {}", leader.profile.id));
                let view = leader.unwrap_or_else(|| election.reason());
                Some(format!("  node {}: {view}; {:?}\n", host.id, election.vote()))
            });
            eprintln!(
                "{}at {:?}:\n{}",
                lines.collect::<String>(),
                self.now,
                states.collect::<String>()
            );
        }
    }
}

impl World {
    /// Voters have the ids from 1, and guests those after them. Nothing runs yet.
    pub fn new(voters: usize, guests: usize) -> Self {
        let hosts = (1..=voters + guests).map(|id| Host::new(id as NodeId, id <= voters));
        Self {
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
            delay: Duration::from_micros(200),
            jitter: true,
            narrator: None,
            tamper: None,
            hosts: hosts.collect(),
            applications: Vec::new(),
            paths: [[Path::Open; MAX_ID]; MAX_ID],
            pipes: Vec::new(),
            checker: Checker::default(),
            declined: Vec::new(),
            disks_idle_at: Duration::ZERO,
            queue: BinaryHeap::new(),
            events: Vec::new(),
            starts: 0,
            timeline: Vec::new(),
            trace: std::env::var_os("TRACE").is_some(),
        }
    }

    /// Three witnesses, and guests that may lead.
    pub fn with_witnesses(guests: usize) -> Self {
        let mut world = Self::new(3, guests);
        (1..=3).for_each(|id| world.host_mut(id).candidacy = Candidacy::Never);
        world
    }

    /// Starts every node, and runs until there is a leader and all is quiet.
    pub fn settled(mut self) -> Self {
        self.start_all();
        self.await_leader(self.longest_lease() * 2);
        self.run(self.longest_lease() / 2);
        self
    }

    pub fn ids(&self) -> RangeInclusive<NodeId> {
        1..=self.hosts.len() as NodeId
    }

    pub fn host(&self, id: NodeId) -> &Host {
        &self.hosts[id as usize - 1]
    }

    pub fn host_mut(&mut self, id: NodeId) -> &mut Host {
        &mut self.hosts[id as usize - 1]
    }

    pub fn node(&self, id: NodeId) -> &Election {
        &self.host(id).process.as_ref().expect("the node is down").election
    }

    /// 0 while the node is down.
    pub fn incarnation(&self, id: NodeId) -> u64 {
        self.host(id).process.as_ref().map_or(0, |process| process.incarnation)
    }

    pub fn longest_lease(&self) -> Duration {
        self.hosts.iter().map(|host| host.lease).max().unwrap()
    }

    pub fn majority(&self) -> usize {
        self.hosts.iter().filter(|host| host.voter).count() / 2 + 1
    }

    pub fn reaches_majority(&self, id: NodeId) -> bool {
        let voters = self.hosts.iter().filter(|host| host.voter && host.is_running());
        self.host(id).is_running()
            && voters.filter(|voter| self.connected(id, voter.id)).count() >= self.majority()
    }

    /// The nodes that P3 says can lead.
    pub fn electable(&self) -> Vec<NodeId> {
        let willing =
            self.hosts.iter().filter(|host| host.well && host.candidacy != Candidacy::Never);
        willing.map(|host| host.id).filter(|id| self.reaches_majority(*id)).collect()
    }

    pub fn note(&mut self, line: String) {
        if let Some(narrator) = &mut self.narrator {
            narrator.note(self.now, &line);
        }
        self.timeline.push((self.now, line));
    }

    pub fn start_all(&mut self) {
        self.ids().for_each(|id| self.start(id));
    }

    pub fn start(&mut self, id: NodeId) {
        if self.host(id).process.is_some() {
            return;
        }
        self.starts += 1;
        let profile =
            |id| Arc::new(Profile { id, name: format!("node-{id}"), address: String::new() });
        let host = self.host(id);
        let voters = self.hosts.iter().filter(|host| host.voter).map(|host| host.id).collect();
        let config = Config {
            election: "simulated".to_owned(),
            me: profile(id),
            incarnation: self.starts,
            voters: host.voters.clone().unwrap_or(voters).into_iter().map(profile).collect(),
            lease: host.lease,
            drain_timeout: host.drain_timeout,
            epoch_floor: host.epoch_floor,
            candidacy: host.candidacy,
            zxid: host.zxid,
            well: host.well,
            zookeeper: false,
            by_name: host.by_name,
            max_guests: 100,
        };
        let kind = if host.voter { "voter" } else { "guest" };
        let line = format!("{id} starts: {kind}, {:?}, lease {:?}", host.candidacy, host.lease);
        let election = Election::new(host.clocks(self.now), config, host.file);
        let (incarnation, wake) = (self.starts, self.now);
        self.checker.started(self.now, id, self.host(id).lease);
        if self.host(id).file.is_some() {
            self.checker.has_file(self.now, id);
        }
        self.host_mut(id).process =
            Some(Process { election, incarnation, wake, backlog: None, writing: None });
        self.note(line);
    }

    pub fn kill(&mut self, id: NodeId) {
        self.stop(id, true);
    }

    pub fn cut_power(&mut self, id: NodeId) {
        self.stop(id, false);
    }

    fn stop(&mut self, id: NodeId, tell_peers: bool) {
        let Some(process) = self.host_mut(id).process.take() else { return };
        self.note(format!("{id} {}", if tell_peers { "is killed" } else { "loses power" }));
        if let Some(stored) = process.writing.filter(|_| self.random.bool()) {
            self.host_mut(id).file = Some(stored);
        }
        self.close_sockets(id, tell_peers);
        self.checker.stopped(self.now, id);
    }

    pub fn restart(&mut self, id: NodeId) {
        self.kill(id);
        self.start(id);
    }

    pub fn wipe(&mut self, id: NodeId) {
        self.kill(id);
        self.note(format!("{id} loses its state file"));
        self.host_mut(id).file = None;
    }

    pub fn freeze(&mut self, id: NodeId) {
        if let Some(process) = &mut self.host_mut(id).process {
            process.backlog.get_or_insert_with(VecDeque::new);
            self.note(format!("{id} freezes"));
        }
    }

    pub fn thaw(&mut self, id: NodeId) {
        let process = self.host_mut(id).process.as_mut();
        let Some(backlog) = process.and_then(|process| process.backlog.take()) else { return };
        self.note(format!("{id} thaws"));
        self.checker.disturbed(self.now, id);
        backlog.into_iter().chain([Input::Tick]).for_each(|input| self.input(id, input));
    }

    pub fn set_well(&mut self, id: NodeId, well: bool) {
        self.note(format!("{id} is {}", if well { "well" } else { "unwell" }));
        self.host_mut(id).well = well;
        if !well {
            self.checker.excuse(self.now, id);
        }
        self.input(id, Input::Well(well));
    }

    pub fn report(&mut self, id: NodeId, zxid: i64) {
        self.host_mut(id).zxid = zxid;
        self.input(id, Input::Progress(zxid));
    }

    pub fn shut_down(&mut self, id: NodeId) {
        self.note(format!("{id} shuts down"));
        self.checker.excuse(self.now, id);
        self.input(id, Input::ShutDown);
    }

    /// Asks `via` to end the leadership that it knows of.
    pub fn reelect(&mut self, via: NodeId, successor: Option<NodeId>) {
        let Some((_, epoch)) = self.named_by(via) else { return };
        self.note(format!("{via} is asked to end epoch {epoch}, for {successor:?}"));
        self.checker.excuse_epoch(epoch);
        let successor =
            successor.map_or(Successor::Any, |id| Successor::Named(format!("node-{id}")));
        self.input(via, Input::StepDown(StepDown { epoch, successor }));
    }

    /// The node that would answer `is_leader` now.
    pub fn leader(&self) -> Option<(NodeId, Epoch)> {
        self.checker.leader(self.now)
    }

    /// The leader that a node would name now.
    pub fn named_by(&self, id: NodeId) -> Option<(NodeId, Epoch)> {
        let host = self.host(id);
        let leader = host.process.as_ref()?.election.leader()?;
        (host.clocks(self.now).monotonic < leader.until)
            .then_some((leader.profile.id, leader.epoch))
    }

    #[track_caller]
    pub fn await_leader(&mut self, within: Duration) -> (NodeId, Epoch) {
        self.await_epoch_above(0, within)
    }

    #[track_caller]
    pub fn await_epoch_above(&mut self, old: Epoch, within: Duration) -> (NodeId, Epoch) {
        let found =
            self.run_until(within, |world| world.leader().is_some_and(|(_, epoch)| epoch > old));
        assert!(found, "no leader above epoch {old} within {within:?}");
        self.leader().unwrap()
    }

    /// Fails if the leadership ends within `duration`.
    #[track_caller]
    pub fn assert_stays(&mut self, duration: Duration) {
        let leader = self.leader();
        assert!(leader.is_some(), "there is no leader");
        self.run(duration);
        assert_eq!(self.leader(), leader, "the leader did not stay");
    }

    pub fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        for _ in 0..1_000_000 {
            if done(self) {
                return true;
            }
            let running = self.hosts.iter().filter(|host| host.is_running());
            let timer =
                running.filter_map(|host| Some((host.process.as_ref()?.wake, host.id))).min();
            let event = self.queue.peek().map_or(Duration::MAX, |Reverse((at, _))| *at);
            match timer {
                Some((wake, id)) if wake <= event.min(end) => {
                    self.now = self.now.max(wake);
                    self.input(id, Input::Tick);
                }
                _ if event <= end => {
                    let Reverse((at, index)) = self.queue.pop().unwrap();
                    self.now = at;
                    let event = self.events[index].take().unwrap();
                    self.dispatch(event);
                }
                _ => {
                    self.now = end;
                    return done(self);
                }
            }
        }
        panic!("livelock: the nodes never go quiet");
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        self.queue.push(Reverse((self.now + after, self.events.len())));
        self.events.push(Some(event));
    }

    fn dispatch(&mut self, event: Event) {
        match event {
            Event::Connect { from, incarnation, to } if self.incarnation(from) == incarnation => {
                self.connect(from, to);
            }
            Event::Arrive { pipe, side, packet } => self.arrive(pipe, side, packet),
            Event::Written { id, incarnation } if self.incarnation(id) == incarnation => {
                // A write can fail after its rename.
                let lands_anyway = self.random.bool();
                let host = self.host_mut(id);
                let stored = host.process.as_mut().unwrap().writing.take();
                if !host.disk_fails || lands_anyway {
                    host.file = stored;
                }
                if host.disk_fails {
                    return self.input(id, Input::StoreFailed);
                }
                self.checker.has_file(self.now, id);
                self.input(id, Input::Stored);
            }
            Event::ToSidecar { id, incarnation, input } if self.incarnation(id) == incarnation => {
                self.input(id, input);
            }
            Event::ToApplication { index, notice } => self.notify(index, notice),
            Event::Connect { .. } | Event::Written { .. } | Event::ToSidecar { .. } => {}
        }
    }

    /// One step of one node, driven as the daemon drives it.
    pub fn input(&mut self, id: NodeId, input: Input) {
        if self.trace && !matches!(input, Input::Tick) {
            self.note(format!("    {id} <- {input:?}"));
        }
        let now = self.host(id).clocks(self.now);
        let Some(process) = &mut self.host_mut(id).process else { return };
        if let Some(backlog) = &mut process.backlog {
            return backlog.push_back(input);
        }
        process.election.handle(now, input);
        let deadline = process.election.deadline();
        assert!(deadline > now.monotonic, "node {id} would spin: its deadline has passed");
        let wake = self.host(id).true_time(deadline);
        self.host_mut(id).process.as_mut().unwrap().wake = wake;
        self.check(id);
        while let Some(output) = self.host_mut(id).process.as_mut().unwrap().election.next_output()
        {
            self.carry_out(id, output);
        }
    }

    fn carry_out(&mut self, id: NodeId, output: Output) {
        match output {
            Output::Dial(to, _) => self.dial(id, to),
            Output::Send(connection, message) => {
                self.checker.sent(self.now, id, &message);
                if let Some(narrator) = &mut self.narrator {
                    narrator.sent(self.now, id, connection.peer, &message);
                }
                self.send(connection, Packet::Data(message));
            }
            Output::Close(connection) => self.send(connection, Packet::Close),
            Output::Store(stored) => {
                if let Some(narrator) = &mut self.narrator {
                    narrator.stored(self.now, id, &stored);
                }
                let earlier = self.host_mut(id).process.as_mut().unwrap().writing.replace(stored);
                assert!(earlier.is_none(), "node {id} began two writes at once");
                let incarnation = self.incarnation(id);
                self.schedule(self.host(id).disk_delay, Event::Written { id, incarnation });
                self.disks_idle_at = self.disks_idle_at.max(self.now + self.host(id).disk_delay);
            }
            Output::Answer(stream, answer) => {
                self.tell_application(stream, Notice::Answer(stream, answer))
            }
            Output::EndCampaign(stream, error) => {
                self.tell_application(stream, Notice::Ended(stream, error))
            }
            Output::Declined(declined) => self.declined.push(declined),
            Output::Event(_) => {}
        }
    }
}
