//! The event loop, the faults of a host, and what a story may ask about the outcome.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use crate::protocol::{
    self, Candidacy, Config, Declined, Epoch, Input, List, Message, Name, Node, NodeId, Output,
    Rare, StepDown, Stored, Successor, Topic, View, Voters,
};

use crate::{
    application::{Application, Notice},
    checker::Checker,
    host::{Host, Process, Program},
    lists::profile,
    network::{Packet, Path, Pipe},
    server::Server,
    transcripts::Narrator,
};

pub const MAX_ID: usize = 12;
const ENSEMBLE: &str = "simulated";

pub enum Event {
    Connect { from: NodeId, incarnation: u64, to: NodeId },
    Arrive { pipe: usize, side: usize, packet: Packet },
    Written { id: NodeId, incarnation: u64 },
    Publish { id: NodeId, incarnation: u64 },
    Thaw { id: NodeId, incarnation: u64 },
    ToSidecar { id: NodeId, incarnation: u64, input: Input },
    ToApplication { index: usize, notice: Notice },
}

type Tamper = Box<dyn Fn(NodeId, &mut Message)>;

pub struct World {
    /// Every node's own election.
    pub election: Name,
    /// True time.
    pub now: Duration,
    pub random: fastrand::Rng,
    /// The longest one-way delay.
    pub delay: Duration,
    /// Without it, every delay is the longest.
    pub jitter: bool,
    /// How long a node may put off publishing, while it takes further inputs.
    pub batch_time: Duration,
    /// Whether messages pass through the wire format.
    pub uses_codec: bool,
    /// Most applications attach a lifeline.
    pub has_lifelines: bool,
    /// A further delay on each path, for all that is sent from now on.
    pub lags: [[Duration; MAX_ID]; MAX_ID],
    pub narrator: Option<Narrator>,
    /// Rewrites each message on its way, given its sender.
    pub tamper: Option<Tamper>,
    pub hosts: Vec<Host>,
    /// The last list that any voter has changed to.
    pub in_force: List,
    pub applications: Vec<Application>,
    pub paths: [[Path; MAX_ID]; MAX_ID],
    pub pipes: Vec<Pipe>,
    pub checker: Checker,
    pub declined: Vec<Declined>,
    /// When the slowest write so far is through.
    pub disks_idle_at: Duration,
    queue: BinaryHeap<Reverse<(Duration, usize)>>,
    events: Vec<Option<Event>>,
    rare: Vec<u64>,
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
                let Program::Electd(_, view) = &host.process.as_ref()?.program else { return None };
                let leader =
                    view.leader.as_ref().map(|leader| format!("leader {}", leader.profile.id));
                Some(format!(
                    "  node {}: {}; {:?}\n",
                    host.id,
                    leader.unwrap_or(view.reason.clone()),
                    view.vote
                ))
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
            election: ENSEMBLE.into(),
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
            delay: Duration::from_micros(200),
            jitter: true,
            batch_time: Duration::ZERO,
            uses_codec: false,
            has_lifelines: false,
            lags: Default::default(),
            rare: vec![0; Rare::ALL.len()],
            narrator: None,
            tamper: None,
            hosts: hosts.collect(),
            in_force: (1..=voters as NodeId).collect(),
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

    /// The same nodes, with a named election as their own. They also follow every name.
    pub fn named(mut self) -> Self {
        self.election = "orders".into();
        self
    }

    pub fn is_named(&self) -> bool {
        *self.election != *ENSEMBLE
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

    fn electd(&self, id: NodeId) -> Option<(&Node, &View)> {
        match &self.host(id).process.as_ref()?.program {
            Program::Electd(node, view) => Some((node, view)),
            Program::ZooKeeper(_) => None,
        }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        self.electd(id).expect("the node is down").0
    }

    /// What a node last published.
    pub fn view(&self, id: NodeId) -> &View {
        self.electd(id).expect("the node is down").1
    }

    /// How often any node has taken a rare branch.
    pub fn reached(&self, rare: Rare) -> u64 {
        self.rare[rare as usize]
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

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.random.u64(..=longest.as_nanos() as u64))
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
        let (declared, host) = (self.declared(id), self.host(id));
        let stage =
            host.filed.as_ref().map(|filed| (filed.binds(id), filed.stage_under(&declared)));
        let file = match stage {
            Some((binds, Err(unfit))) if binds || declared.names(id) => {
                return self.note(format!("{id} does not start: its file {unfit}"));
            }
            Some((_, Ok(stage))) if declared.names(id) => {
                host.file.map(|file| Stored { stage, ..file })
            }
            _ => None,
        };
        self.starts += 1;
        let host = self.host(id);
        let config = Config {
            ensemble: ENSEMBLE.into(),
            election: self.election.clone(),
            service: host.service.clone(),
            me: profile(id),
            incarnation: self.starts,
            voters: Voters::new(id, declared.clone()),
            lease: host.lease,
            drain_timeout: host.drain_timeout,
            leave_timeout: host.leave_timeout,
            epoch_floor: host.epoch_floor,
            candidacy: host.candidacy,
            zxid: host.zxid,
            well: host.well,
            zookeeper: host.zoo_cfg,
            by_name: host.by_name,
            max_guests: host.max_guests,
        };
        let kind = if host.voter { "voter" } else { "guest" };
        let line = format!("{id} starts: {kind}, {:?}, lease {:?}", host.candidacy, host.lease);
        let program = if host.is_server {
            Program::ZooKeeper(Server::new(host, declared.list()))
        } else {
            let node = Box::new(Node::new(host.clocks(self.now), config, file));
            let view = node.view();
            Program::Electd(node, view)
        };
        let (incarnation, wake) = (self.starts, self.now);
        self.checker.started(self.now, id, self.host(id).lease);
        self.note_file(id);
        self.host_mut(id).process = Some(Process {
            program,
            declared,
            incarnation,
            wake,
            backlog: None,
            writing: None,
            hold_up: None,
            board: Default::default(),
        });
        self.note(line);
        if self.is_named() {
            self.input(id, Input::Subscribe(Topic::Prefix("orders/".into())));
        }
    }

    /// For P4, a voter needs a state file.
    fn note_file(&mut self, id: NodeId) {
        if self.host(id).file.is_some() {
            self.checker.has_file(self.now, id);
        }
    }

    pub fn kill(&mut self, id: NodeId) {
        self.stop(id, "is killed", true);
    }

    pub fn cut_power(&mut self, id: NodeId) {
        self.stop(id, "loses power", false);
    }

    fn stop(&mut self, id: NodeId, how: &str, tell_peers: bool) {
        let Some(process) = self.host_mut(id).process.take() else { return };
        self.note(format!("{id} {how}"));
        if let Some(stored) = process.writing.filter(|_| self.random.bool()) {
            self.land(id, &process.declared, stored);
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
        (self.host_mut(id).file, self.host_mut(id).filed) = (None, None);
    }

    pub fn freeze(&mut self, id: NodeId) {
        if let Some(process) = &mut self.host_mut(id).process {
            process.backlog.get_or_insert_with(VecDeque::new);
            self.note(format!("{id} freezes"));
        }
    }

    /// See [`Process::hold_up`].
    pub fn hold_up_after_renewal(&mut self, id: NodeId, longer: Duration) {
        if let Some(process) = &mut self.host_mut(id).process {
            process.hold_up = Some(longer);
        }
    }

    pub fn thaw(&mut self, id: NodeId) {
        let process = self.host_mut(id).process.as_mut();
        let Some(backlog) = process.and_then(|process| process.backlog.take()) else { return };
        self.note(format!("{id} thaws"));
        self.checker.disturbed(self.now, id);
        self.publish(id);
        backlog.into_iter().chain([Input::Tick]).for_each(|input| self.input(id, input));
    }

    pub fn cordon(&mut self, id: NodeId, is_cordoned: bool) {
        self.note(format!("{id} is {}", if is_cordoned { "cordoned" } else { "uncordoned" }));
        self.host_mut(id).is_cordoned = is_cordoned;
        if is_cordoned {
            self.checker.excuse(self.now, id);
        }
        self.input(id, Input::Cordon(is_cordoned));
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
        self.input(
            id,
            Input::Progress(self.election.clone(), protocol::Progress { zxid, read_in: 0 }),
        );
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
        self.input(
            via,
            Input::StepDown(
                self.election.clone(),
                StepDown { epoch, successor, by: "by a test".to_owned() },
            ),
        );
    }

    /// The node that would answer `is_leader` now.
    pub fn leader(&self) -> Option<(NodeId, Epoch)> {
        self.checker.leader(self.now)
    }

    /// The leader that a node would name now.
    pub fn named_by(&self, id: NodeId) -> Option<(NodeId, Epoch)> {
        let leader = self.electd(id)?.1.leader.as_ref()?;
        (self.host(id).clocks(self.now).monotonic < leader.until)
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
                let process = self.host_mut(id).process.as_mut().unwrap();
                let (stored, declared) =
                    (process.writing.take().unwrap(), process.declared.clone());
                if !self.host(id).disk_fails || lands_anyway {
                    self.land(id, &declared, stored);
                }
                if self.host(id).disk_fails {
                    return self.input(id, Input::StoreFailed);
                }
                self.note_file(id);
                self.input(id, Input::Stored);
            }
            Event::ToSidecar { id, incarnation, input } if self.incarnation(id) == incarnation => {
                self.input(id, input);
            }
            Event::Publish { id, incarnation } if self.incarnation(id) == incarnation => {
                self.publish(id)
            }
            Event::Thaw { id, incarnation } if self.incarnation(id) == incarnation => self.thaw(id),
            Event::ToApplication { index, notice } => self.notify(index, notice),
            // Its process is gone.
            _ => {}
        }
    }

    pub fn input(&mut self, id: NodeId, input: Input) {
        if self.trace && !matches!(input, Input::Tick) {
            self.note(format!("    {id} <- {input:?}"));
        }
        let now = self.host(id).clocks(self.now);
        let Some(process) = &mut self.host_mut(id).process else { return };
        match (&mut process.backlog, &mut process.program) {
            (Some(backlog), _) => backlog.push_back(input),
            (None, Program::ZooKeeper(_)) => self.serve(id, input),
            (None, Program::Electd(node, _)) => {
                node.handle(now, input);
                self.stepped(id);
            }
        }
    }

    /// Makes a running node claim the epoch after `above`, whatever the votes say.
    pub fn claim_on_a_whim(&mut self, id: NodeId, name: &Name, above: Epoch) {
        let now = self.host(id).clocks(self.now);
        if let Some(Process { program: Program::Electd(node, _), backlog: None, .. }) =
            &mut self.host_mut(id).process
        {
            node.claim_on_a_whim(now, name, above);
            self.note(format!("{id} claims {name} above {above} on a whim"));
            self.stepped(id);
        }
    }

    /// As in the daemon, several steps may share one publication.
    fn stepped(&mut self, id: NodeId) {
        self.arm(id);
        let (incarnation, process) =
            (self.incarnation(id), self.host(id).process.as_ref().unwrap());
        let own =
            |view: &View| view.leader.as_ref().filter(|leader| leader.is_self).map(|own| own.until);
        if let Some(longer) = process.hold_up
            && let Some(known) = own(self.view(id))
            && own(&self.node(id).view()) > Some(known)
        {
            self.host_mut(id).process.as_mut().unwrap().hold_up = None;
            self.freeze(id);
            let thaw_in = (self.host(id).true_time(known) + longer).saturating_sub(self.now);
            self.schedule(thaw_in, Event::Thaw { id, incarnation });
        } else if !self.batch_time.is_zero() && self.random.bool() {
            let after = self.up_to(self.batch_time);
            self.schedule(after, Event::Publish { id, incarnation });
        } else {
            self.publish(id);
        }
    }

    fn arm(&mut self, id: NodeId) {
        let deadline = self.node(id).deadline();
        let wake = self.host(id).true_time(deadline);
        assert!(wake > self.now, "node {id} would spin: its deadline has passed");
        self.host_mut(id).process.as_mut().unwrap().wake = wake;
    }

    fn publish(&mut self, id: NodeId) {
        let now = self.host(id).clocks(self.now);
        let Some(Process {
            program: Program::Electd(node, view), backlog: None, wake, board, ..
        }) = &mut self.hosts[id as usize - 1].process
        else {
            return;
        };
        node.publish(now, view);
        let (deadline, outputs) =
            (node.deadline(), Vec::from_iter(std::iter::from_fn(|| node.next_output())));
        board.take(&outputs, node.shown_until());
        if deadline <= now.monotonic {
            *wake = self.now;
        } else {
            self.arm(id);
        }
        if let Some(history) = &mut self.host_mut(id).history {
            outputs.iter().for_each(|output| history.record(now, output));
        }
        self.check(id);
        self.check_board(id);
        self.carry_out_all(id, outputs);
    }

    pub fn carry_out_all(&mut self, id: NodeId, outputs: Vec<Output>) {
        let mut used = Vec::new();
        for output in outputs {
            match output {
                Output::Send(connection, _) | Output::Close(connection)
                    if !used.contains(&connection) =>
                {
                    used.push(connection)
                }
                Output::Exit => {
                    used.into_iter().for_each(|connection| self.flush(connection));
                    return self.exit(id);
                }
                _ => {}
            }
            self.carry_out(id, output);
        }
        used.into_iter().for_each(|connection| self.flush(connection));
    }

    fn exit(&mut self, id: NodeId) {
        assert!(!self.view(id).is_leader(), "node {id} exits while it leads");
        self.stop(id, "exits", true);
    }

    fn carry_out(&mut self, id: NodeId, output: Output) {
        match output {
            Output::Dial(to, _) => self.dial(id, to.profile.id),
            Output::Send(connection, message) => {
                self.checker.sent(self.now, (id, connection.peer), &self.election, &message);
                if let Some(narrator) = &mut self.narrator {
                    narrator.sent(self.now, id, connection.peer, &message);
                }
                self.send(connection, message);
            }
            Output::Close(connection) => self.close(connection),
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
            Output::Declined(_, declined) => self.declined.push(declined),
            Output::Event(protocol::Event::Rare(rare)) => self.rare[rare as usize] += 1,
            Output::Event(_) | Output::Remember(_) | Output::Exit => {}
            Output::Note(..) | Output::Leader(..) | Output::Complete(..) | Output::Members(..) => {}
        }
    }
}
