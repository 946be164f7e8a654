//! The actor: feeds the state machine, publishes its state, and only then carries out its outputs.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::{Arc, mpsc as blocking},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::{
    DialRequest, Handle, Outbox, PeerEvent, PeerPort, Snapshot, StoreJob, StorePort, now,
    report::Reporter, snapshot::Roster, time,
};
use crate::protocol::{
    Answer, CampaignError, Config, Connection, Declined, Election, Epoch, Failure, HINT_LIFE,
    Input, NodeId, Output, Standing, StepDown, Stored, StreamId, Successor, Time,
};

/// How many inputs share one publication.
const BATCH: usize = 64;
/// How stale a published round trip may be.
const ROSTER_AGE: Duration = Duration::from_secs(1);
/// The pause after building the roster, for each member, which keeps that a small share of the time.
const ROSTER_REST: Duration = Duration::from_micros(20);
/// How long a node that shuts down stays to help elect its successor.
const LINGER: Duration = Duration::from_millis(400);

/// A campaign's latest answer. A newer one makes an older one needless.
pub(super) type Answers = watch::Sender<Option<Result<Answer, CampaignError>>>;

#[derive(Debug)]
pub(super) enum Command {
    Input(Input),
    OpenCampaign(StreamId, Answers),
    /// Answered as soon as the actor gets to it.
    Probe(oneshot::Sender<()>),
}

#[derive(Debug)]
pub struct Actor {
    election: Election,
    events: mpsc::Receiver<PeerEvent>,
    commands: mpsc::Receiver<Command>,

    snapshot: watch::Sender<Snapshot>,
    ready: watch::Sender<bool>,
    roster: watch::Sender<Roster>,
    roster_version: Option<(u64, Standing)>,
    roster_built: Time,
    roster_due: Time,
    /// The last epoch of this node that readers may have seen lapse.
    lapsed: Option<Epoch>,
    reporter: Reporter,

    outboxes: BTreeMap<Connection, Arc<Outbox>>,
    campaigns: HashMap<StreamId, Answers>,
    declined: broadcast::Sender<Declined>,
    dials: mpsc::Sender<DialRequest>,
    store: blocking::Sender<StoreJob>,
    addresses: Arc<[(NodeId, IpAddr)]>,
    addresses_due: Time,

    shutting_down: bool,
    exit_at: Time,
}

impl Actor {
    pub fn new(config: Config, stored: Option<Stored>) -> (Self, Handle, PeerPort, StorePort) {
        let election = Election::new(now(), config.clone(), stored);
        let (event_sender, events) = mpsc::channel(1024);
        let (command_sender, commands) = mpsc::channel(256);
        let (dials, dial_receiver) = mpsc::channel(64);
        let (store, jobs) = blocking::channel();
        let mut actor = Self {
            snapshot: watch::Sender::new(Snapshot::of(&election)),
            election,
            events,
            commands,
            ready: watch::Sender::new(false),
            roster: watch::Sender::default(),
            roster_version: None,
            roster_built: time(),
            roster_due: time(),
            lapsed: None,
            reporter: Reporter::new(time()),
            outboxes: BTreeMap::new(),
            campaigns: HashMap::new(),
            declined: broadcast::Sender::new(16),
            dials,
            store,
            addresses: Arc::new([]),
            addresses_due: time(),
            shutting_down: false,
            exit_at: Time::NEVER,
        };
        actor.publish_roster();
        let counters = actor.reporter.counters.clone();
        let store = StorePort {
            jobs,
            events: event_sender.clone(),
            write_seconds: counters.write_seconds.clone(),
        };
        let handle = Handle {
            config: Arc::new(config),
            counters: Arc::new(counters),
            commands: command_sender,
            snapshot: actor.snapshot.subscribe(),
            relay: None,
            ready: actor.ready.subscribe(),
            roster: actor.roster.subscribe(),
            declined: actor.declined.clone(),
        };
        (actor, handle, PeerPort { events: event_sender, dials: dial_receiver }, store)
    }

    /// Runs until the node has been told to shut down, and has handed over.
    pub async fn run(mut self) {
        let (mut events, mut commands) = (Vec::new(), Vec::new());
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut armed = Time::default();
        loop {
            self.publish();
            self.carry_out();
            self.publish_roster();
            if self.may_exit() {
                break;
            }
            let deadline = self.election.deadline().min(self.roster_due).min(self.exit_at);
            if deadline != armed || timer.is_elapsed() {
                timer.as_mut().reset(tokio::time::Instant::now() + deadline.since(time()));
                armed = deadline;
            }
            tokio::select! {
                1.. = self.events.recv_many(&mut events, BATCH) => {
                    events.drain(..).for_each(|event| self.peer_event(event));
                }
                1.. = self.commands.recv_many(&mut commands, BATCH) => {
                    commands.drain(..).for_each(|command| self.command(command));
                }
                () = &mut timer => self.step(Input::Tick),
            }
        }
        self.outboxes.values().for_each(|outbox| outbox.close());
    }

    fn step(&mut self, input: Input) {
        match &input {
            Input::Closed(connection, _) => drop(self.outboxes.remove(connection)),
            Input::CampaignClosed(stream) => drop(self.campaigns.remove(stream)),
            Input::StoreFailed => drop(self.reporter.counters.write_failures.inc()),
            Input::ShutDown => self.shutting_down = true,
            _ => {}
        }
        self.election.handle(now(), input);
    }

    fn peer_event(&mut self, event: PeerEvent) {
        match event {
            PeerEvent::Opened(connection, address, outbox) => {
                self.outboxes.insert(connection, outbox);
                self.step(Input::Opened(connection, address));
            }
            PeerEvent::Stranger(from, Failure { reason, refusal }) => {
                if let Some(cause) = refusal {
                    self.reporter.refused(time(), None, from, cause, &reason);
                }
            }
            PeerEvent::Input(input) => self.step(input),
        }
    }

    fn command(&mut self, command: Command) {
        match command {
            Command::Input(input) => self.step(input),
            Command::OpenCampaign(stream, answers) => {
                self.campaigns.insert(stream, answers);
                self.step(Input::CampaignOpened(stream));
            }
            Command::Probe(alive) => alive.send(()).unwrap_or_default(),
        }
    }

    fn publish(&mut self) {
        let mut next = Snapshot::of(&self.election);
        let mut resumed = None;
        self.snapshot.send_if_modified(|current| {
            // Read under the lock, so that no reader can have seen a later time than this.
            let expired = current.expire(time());
            if let Some(own) = expired.as_ref().filter(|leader| leader.is_self) {
                self.lapsed = Some(own.epoch);
            }
            // This thread was held up between renewing the lease and saying so.
            resumed =
                next.leader.take_if(|leader| leader.is_self && Some(leader.epoch) == self.lapsed);
            if resumed.is_some() {
                return expired.is_some();
            }
            current.update(next) || expired.is_some()
        });
        let ready = self.election.is_ready();
        self.ready.send_if_modified(|current| std::mem::replace(current, ready) != ready);
        self.reporter.state(time(), &self.snapshot.borrow(), self.election.config().lease);
        if let Some(leader) = resumed {
            self.step(Input::StepDown(StepDown { epoch: leader.epoch, successor: Successor::Any }));
        }
    }

    fn publish_roster(&mut self) {
        let (version, now) = (Some(self.election.members_version()), time());
        if version != self.roster_version {
            let rest = ROSTER_REST * self.roster.borrow().members.len() as u32;
            self.roster_due = self.roster_due.min(self.roster_built + rest);
        }
        if now < self.roster_due {
            return;
        }
        (self.roster_version, self.roster_built, self.roster_due) =
            (version, now, now + ROSTER_AGE);
        let (members, linked_voters) =
            (self.election.members().into(), self.election.linked_voters());
        self.roster.send_replace(Roster { members, linked_voters });
        let addresses = self.election.addresses();
        let is_new = addresses.iter().any(|address| !self.addresses.contains(address));
        if is_new || !addresses.is_empty() && now >= self.addresses_due {
            self.store.send(StoreJob::Addresses(addresses.clone())).ok();
            (self.addresses, self.addresses_due) = (addresses, now + HINT_LIFE / 2);
        }
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.election.next_output() {
            match output {
                // A dial that finds the queue full is asked for again two beats later.
                Output::Dial(voter, hint) => drop(self.dials.try_send(DialRequest { voter, hint })),
                Output::Send(connection, message) => {
                    if self.outboxes.get(&connection).is_some_and(|outbox| !outbox.push(message)) {
                        self.close(connection);
                        self.step(Input::Closed(
                            connection,
                            Failure::lost("it does not read what it is sent"),
                        ));
                        self.publish();
                    }
                }
                Output::Close(connection) => self.close(connection),
                Output::Store(stored) => drop(self.store.send(StoreJob::State(stored))),
                Output::Answer(stream, answer) => {
                    if let Some(answers) = self.campaigns.get(&stream) {
                        answers.send_replace(Some(Ok(answer)));
                    }
                }
                Output::EndCampaign(stream, error) => {
                    if let Some(answers) = self.campaigns.remove(&stream) {
                        answers.send_replace(Some(Err(error)));
                    }
                }
                Output::Declined(declined) => drop(self.declined.send(declined)),
                Output::Event(event) => self.reporter.event(time(), event),
            }
        }
    }

    fn close(&mut self, connection: Connection) {
        if let Some(outbox) = self.outboxes.remove(&connection) {
            outbox.close();
        }
    }

    fn may_exit(&mut self) -> bool {
        if !self.shutting_down || !self.election.has_let_go() {
            return false;
        }
        self.exit_at = self.exit_at.min(time() + LINGER);
        let needed = self.election.leader().is_none() && self.election.expects_leader();
        time() >= self.exit_at || !needed && !self.election.is_writing()
    }
}
