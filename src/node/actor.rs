//! The actor: feeds the state machine, has it publish, and carries out its outputs. It holds no rule.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    sync::{Arc, Mutex, mpsc as blocking},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::{
    DialRequest, Handle, Outbox, PeerEvent, PeerPort, StoreJob, StorePort, board::Board,
    campaign::Answers, lock, now, report::Reporter, roster::RosterPublisher, time,
};
use crate::protocol::{
    Census, Config, Connection, Declined, Failure, History, Input, Name, Node, Output, Progress,
    Stored, StreamId, Time, View,
};

/// How many inputs share one publication.
const BATCH: usize = 64;
/// After working this long, it lets the connections on its thread read and write.
const TURN: Duration = Duration::from_micros(200);

#[derive(Debug)]
pub(super) enum Command {
    Input(Input),
    OpenCampaign(StreamId, Answers),
    /// Answered with whether it was within the limits.
    Progress(Name, Progress, oneshot::Sender<bool>),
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
    board: Arc<Board>,
    census: watch::Sender<Census>,
    history: Arc<Mutex<History>>,
    ready: watch::Sender<bool>,
    roster: RosterPublisher,
    reporter: Reporter,

    outputs: Vec<Output>,
    outboxes: BTreeMap<Connection, Arc<Outbox>>,
    campaigns: HashMap<StreamId, Answers>,
    declined: broadcast::Sender<(Name, Declined)>,
    dials: mpsc::Sender<DialRequest>,
    store: blocking::Sender<StoreJob>,
}

impl Actor {
    pub fn new(config: Config, stored: Option<Stored>) -> (Self, Handle, PeerPort, StorePort) {
        let history = History::new(config.election.clone(), config.ensemble.clone());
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
            board: Arc::default(),
            census: watch::Sender::default(),
            history: Arc::new(Mutex::new(history)),
            ready: watch::Sender::new(false),
            outputs: Vec::new(),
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
            board: actor.board.clone(),
            history: actor.history.clone(),
            census: actor.census.subscribe(),
        };
        (actor, handle, PeerPort { events: event_sender, dials: dial_receiver }, store)
    }

    /// Runs until the node has been told to shut down, and has handed over.
    pub async fn run(mut self) {
        let (mut events, mut commands) = (Vec::new(), Vec::new());
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let (mut armed, mut woken, board) = (Time::default(), time(), self.board.clone());
        loop {
            self.publish();
            if self.carry_out().is_break() {
                break;
            }
            let now = time();
            self.roster.publish(now, &self.node);
            let deadline = self.node.deadline().min(self.roster.due);
            let is_due = deadline <= now;
            if is_due || now >= woken + TURN {
                tokio::task::yield_now().await;
            }
            if !is_due && (deadline != armed || timer.is_elapsed()) {
                timer.as_mut().reset(tokio::time::Instant::now() + deadline.since(time()));
                armed = deadline;
            }
            tokio::select! {
                1.. = self.peer_events.recv_many(&mut events, BATCH) => {
                    woken = time();
                    events.drain(..).for_each(|event| self.peer_event(event));
                }
                1.. = self.commands.recv_many(&mut commands, BATCH) => {
                    woken = time();
                    commands.drain(..).for_each(|command| self.command(command));
                }
                Some(succeeded) = self.writes.recv() => {
                    self.step(if succeeded { Input::Stored } else { Input::StoreFailed });
                }
                wanted = board.wanted() => wanted.into_iter().for_each(|input| self.step(input)),
                // The timer counts whole milliseconds, which is too long a pause in a long job.
                () = std::future::ready(()), if is_due => self.step(Input::Tick),
                () = &mut timer, if !is_due => self.step(Input::Tick),
            }
        }
        self.outboxes.values().for_each(|outbox| outbox.close());
        board.close();
    }

    fn step(&mut self, input: Input) {
        self.node.handle(now(), input);
    }

    fn peer_event(&mut self, event: PeerEvent) {
        match event {
            PeerEvent::Opened(connection, address, service, outbox) => {
                self.outboxes.insert(connection, outbox);
                self.step(Input::Opened(connection, address, service));
            }
            PeerEvent::Received(connection, message, _place) => {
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
            Command::Progress(name, progress, taken) => {
                let can_take =
                    progress == Progress::default() || self.node.can_take_progress(&name);
                self.step(Input::Progress(name, progress));
                taken.send(can_take).ok();
            }
            Command::Probe(alive) => alive.send(()).unwrap_or_default(),
        }
    }

    fn publish(&mut self) {
        self.view.send_if_modified(|view| self.node.publish(now(), view));
        self.outputs.extend(std::iter::from_fn(|| self.node.next_output()));
        let mut history = lock(&self.history);
        let now = now();
        self.outputs.iter().for_each(|output| history.record(now, output));
        self.board.publish(&self.node, &mut self.outputs);
        let (ready, census) = (self.node.is_ready(), self.node.census());
        self.census.send_if_modified(|current| std::mem::replace(current, census) != census);
        self.ready.send_if_modified(|current| std::mem::replace(current, ready) != ready);
        self.reporter.state(now, &self.view.borrow(), &history, self.node.config().lease);
    }

    fn carry_out(&mut self) -> ControlFlow<()> {
        let mut given_up = Vec::new();
        for output in std::mem::take(&mut self.outputs) {
            match output {
                // A dial that finds the queue full is asked for again two beats later.
                Output::Dial(voter, hint) => drop(self.dials.try_send(DialRequest { voter, hint })),
                Output::Send(connection, message) => {
                    if self.outboxes.get(&connection).is_some_and(|outbox| !outbox.push(message)) {
                        self.close(connection);
                        given_up.push(connection);
                    }
                }
                Output::Close(connection) => self.close(connection),
                Output::Store(stored) => drop(self.store.send(StoreJob::State(stored))),
                Output::Remember(addresses) => {
                    drop(self.store.send(StoreJob::Addresses(addresses)))
                }
                Output::Answer(stream, answer) => {
                    if let Some(answers) = self.campaigns.get(&stream) {
                        answers.push(Ok(answer));
                    }
                }
                Output::EndCampaign(stream, error) => {
                    if let Some(answers) = self.campaigns.remove(&stream) {
                        answers.push(Err(error));
                    }
                }
                Output::Declined(name, declined) => drop(self.declined.send((name, declined))),
                // The board and the history have taken these.
                Output::Note(..)
                | Output::Leader(..)
                | Output::Complete(..)
                | Output::Members(..) => {}
                Output::Event(event) => self.reporter.event(time(), event),
                Output::Exit => return ControlFlow::Break(()),
            }
        }
        if given_up.is_empty() {
            return ControlFlow::Continue(());
        }
        for connection in given_up {
            self.step(Input::Closed(connection, Failure::lost("it does not read what it is sent")));
        }
        self.publish();
        self.carry_out()
    }

    fn close(&mut self, connection: Connection) {
        if let Some(outbox) = self.outboxes.remove(&connection) {
            outbox.close();
        }
    }
}
