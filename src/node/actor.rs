//! The actor: feeds the state machine, has it publish, and carries out its outputs. It holds no rule.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    sync::{Arc, mpsc as blocking},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::{
    DialRequest, Handle, Outbox, PeerEvent, PeerPort, StoreJob, StorePort, now, report::Reporter,
    roster::RosterPublisher, time,
};
use crate::protocol::{
    Answer, CampaignError, Config, Connection, Declined, Failure, Input, Node, Output, Stored,
    StreamId, Time, View,
};

/// How many inputs share one publication.
const BATCH: usize = 64;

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
    node: Node,
    peer_events: mpsc::Receiver<PeerEvent>,
    commands: mpsc::Receiver<Command>,
    /// Whether each write of the state file succeeded.
    writes: mpsc::UnboundedReceiver<bool>,

    view: watch::Sender<View>,
    ready: watch::Sender<bool>,
    roster: RosterPublisher,
    reporter: Reporter,

    outboxes: BTreeMap<Connection, Arc<Outbox>>,
    campaigns: HashMap<StreamId, Answers>,
    declined: broadcast::Sender<Declined>,
    dials: mpsc::Sender<DialRequest>,
    store: blocking::Sender<StoreJob>,
}

impl Actor {
    pub fn new(config: Config, stored: Option<Stored>) -> (Self, Handle, PeerPort, StorePort) {
        let node = Node::new(now(), config, stored);
        let (event_sender, peer_events) = mpsc::channel(1024);
        let (command_sender, commands) = mpsc::channel(256);
        let (dials, dial_receiver) = mpsc::channel(64);
        let ((store, jobs), (written, writes)) = (blocking::channel(), mpsc::unbounded_channel());
        let mut actor = Self {
            view: watch::Sender::new(node.view()),
            node,
            peer_events,
            commands,
            writes,
            ready: watch::Sender::new(false),
            roster: RosterPublisher::default(),
            reporter: Reporter::new(time()),
            outboxes: BTreeMap::new(),
            campaigns: HashMap::new(),
            declined: broadcast::Sender::new(16),
            dials,
            store,
        };
        actor.roster.publish(time(), &actor.node);
        let counters = Arc::new(actor.reporter.counters.clone());
        let store = StorePort { jobs, written, counters: counters.clone() };
        let handle = Handle {
            config: actor.node.config().clone(),
            counters,
            commands: command_sender,
            view: actor.view.subscribe(),
            relay: None,
            ready: actor.ready.subscribe(),
            roster: actor.roster.current.subscribe(),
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
            if self.carry_out().is_break() {
                break;
            }
            self.roster.publish(time(), &self.node);
            let deadline = self.node.deadline().min(self.roster.due);
            if deadline != armed || timer.is_elapsed() {
                timer.as_mut().reset(tokio::time::Instant::now() + deadline.since(time()));
                armed = deadline;
            }
            tokio::select! {
                1.. = self.peer_events.recv_many(&mut events, BATCH) => {
                    events.drain(..).for_each(|event| self.peer_event(event));
                }
                1.. = self.commands.recv_many(&mut commands, BATCH) => {
                    commands.drain(..).for_each(|command| self.command(command));
                }
                Some(succeeded) = self.writes.recv() => {
                    self.step(if succeeded { Input::Stored } else { Input::StoreFailed });
                }
                () = &mut timer => self.step(Input::Tick),
            }
        }
        self.outboxes.values().for_each(|outbox| outbox.close());
    }

    fn step(&mut self, input: Input) {
        self.node.handle(now(), input);
    }

    fn peer_event(&mut self, event: PeerEvent) {
        match event {
            PeerEvent::Opened(connection, address, outbox) => {
                self.outboxes.insert(connection, outbox);
                self.step(Input::Opened(connection, address));
            }
            PeerEvent::Received(connection, message) => {
                self.step(Input::Received(connection, message))
            }
            PeerEvent::Closed(connection, failure) => {
                self.outboxes.remove(&connection);
                self.step(Input::Closed(connection, failure));
            }
            PeerEvent::DialFailed(voter, failure) => self.step(Input::DialFailed(voter, failure)),
            PeerEvent::Stranger(from, Failure { reason, refusal }) => {
                if let Some(cause) = refusal {
                    self.reporter.refused(time(), None, from, cause, &reason);
                }
            }
        }
    }

    fn command(&mut self, command: Command) {
        match command {
            Command::Input(input) => {
                if let Input::CampaignClosed(stream) = input {
                    self.campaigns.remove(&stream);
                }
                self.step(input);
            }
            Command::OpenCampaign(stream, answers) => {
                self.campaigns.insert(stream, answers);
                self.step(Input::CampaignOpened(stream));
            }
            Command::Probe(alive) => alive.send(()).unwrap_or_default(),
        }
    }

    fn publish(&mut self) {
        self.view.send_if_modified(|view| self.node.publish(now(), view));
        let ready = self.node.is_ready();
        self.ready.send_if_modified(|current| std::mem::replace(current, ready) != ready);
        self.reporter.state(time(), &self.view.borrow(), self.node.config().lease);
    }

    fn carry_out(&mut self) -> ControlFlow<()> {
        while let Some(output) = self.node.next_output() {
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
                Output::Remember(addresses) => {
                    drop(self.store.send(StoreJob::Addresses(addresses)))
                }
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
                Output::Exit => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }

    fn close(&mut self, connection: Connection) {
        if let Some(outbox) = self.outboxes.remove(&connection) {
            outbox.close();
        }
    }
}
