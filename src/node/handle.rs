//! What the rest of the process may ask of the actor.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::{
    Counters, ReadError,
    actor::Command,
    board::{Board, Subscription},
    lock, now,
    roster::Roster,
    time,
};
use crate::protocol::{
    Census, Config, Decline, Declined, Epoch, History, Input, Member, Name, NodeId, Progress,
    StepDown, Successor, Topic, Turnover, View,
};

/// A request to step down can be lost with a connection, so it is repeated.
const REPEAT: Duration = Duration::from_millis(100);

/// Why a forced election changed nothing, or is not known to have.
#[derive(Debug, thiserror::Error)]
pub enum ReelectError {
    #[error("there is no leadership to end: {0}")]
    NoLeader(String),
    #[error("epoch {asked} no longer leads, so nothing was changed; the epoch is now {current}")]
    OtherEpoch { asked: Epoch, current: Epoch },
    #[error("ZooKeeper's servers choose this leader, and electd cannot make them choose again")]
    ZooKeeper,
    #[error("nothing was changed: \"{}\" {}", .0.successor, .0.detail)]
    Declined(Declined),
    #[error(
        "nothing was changed: this is a shard, which its group places; to move a node's shards, cordon it"
    )]
    Shard,
    #[error("no new leader within {0:?}; the handover may still finish, so retry with if_epoch")]
    TimedOut(Duration),
    #[error("this node is shutting down; ask another")]
    Stopped,
    #[error(transparent)]
    Unread(#[from] ReadError),
}

#[derive(Clone, Debug)]
pub struct Handle {
    pub config: Arc<Config>,
    pub counters: Arc<Counters>,
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) view: watch::Receiver<View>,
    /// Set by [`Self::relayed`].
    pub(super) relay: Option<watch::Receiver<()>>,
    pub(super) ready: watch::Receiver<bool>,
    pub(super) roster: watch::Receiver<Roster>,
    pub(super) declined: broadcast::Sender<(Name, Declined)>,
    pub(super) board: Arc<Board>,
    pub(super) history: Arc<Mutex<History>>,
    pub(super) census: watch::Receiver<Census>,
}

/// Reads the clock while it holds the lock; see `Node::publish`.
fn current(published: watch::Ref<'_, View>) -> View {
    let mut view = published.clone();
    view.expire(time());
    view
}

/// Follows the state. One that is slow skips to the newest.
#[derive(Debug)]
pub struct Watcher {
    view: watch::Receiver<View>,
    relay: Option<watch::Receiver<()>>,
}

impl Watcher {
    /// The state, true at this moment.
    pub fn state(&mut self) -> View {
        current(self.view.borrow_and_update())
    }

    /// Waits for a state that [`Self::state`] has not given. False if the node has stopped.
    pub async fn changed(&mut self) -> bool {
        if let Some(relay) = &mut self.relay {
            while !self.view.has_changed().unwrap_or(true) && relay.changed().await.is_ok() {}
        }
        self.view.changed().await.is_ok()
    }
}

/// Follows the state of any election.
#[derive(Debug)]
pub enum Reader {
    Own(Watcher),
    Other(Box<Subscription>, NodeId),
}

impl Reader {
    /// The state, true at this moment.
    pub async fn state(&mut self) -> Result<View, ReadError> {
        match self {
            Self::Own(watcher) => Ok(watcher.state()),
            Self::Other(subscription, me) => Box::pin(subscription.view(*me)).await,
        }
    }

    /// False if the node has stopped.
    pub async fn changed(&mut self) -> bool {
        match self {
            Self::Own(watcher) => watcher.changed().await,
            Self::Other(subscription, _) => subscription.changed().await,
        }
    }
}

impl Handle {
    pub fn read(&self, name: &Name) -> Result<Reader, ReadError> {
        if *name == self.config.election {
            return Ok(Reader::Own(self.watch()));
        }
        Ok(Reader::Other(
            Box::new(self.board.subscribe(Topic::Name(name.clone()))?),
            self.config.me.id,
        ))
    }

    pub fn follow(&self, prefix: Name) -> Result<Subscription, ReadError> {
        self.board.subscribe(Topic::Prefix(prefix))
    }

    pub async fn members(&self, name: &Name) -> Result<Arc<[Member]>, ReadError> {
        if *name == self.config.ensemble {
            return Ok(self.roster().members);
        }
        self.board.subscribe(Topic::Name(name.clone()))?.members().await
    }

    pub fn census(&self) -> Census {
        *self.census.borrow()
    }

    /// The state of its own election, true at this moment.
    pub fn state(&self) -> View {
        current(self.view.borrow())
    }

    pub fn watch(&self) -> Watcher {
        Watcher { view: self.view.clone(), relay: self.relay.clone() }
    }

    /// A handle whose watchers are woken by one task on the present runtime. The actor then wakes one
    /// task in place of thousands, and they all run before their connections write.
    pub fn relayed(self) -> Self {
        let (changes, relay) = watch::channel(());
        let mut view = self.view.clone();
        tokio::spawn(async move {
            while view.changed().await.is_ok() {
                changes.send_replace(());
            }
        });
        Self { relay: Some(relay), ..self }
    }

    pub fn roster(&self) -> Roster {
        self.roster.borrow().clone()
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.clone()
    }

    /// Whether the actor gets to a request within `patience`.
    pub async fn is_alive(&self, patience: Duration) -> bool {
        tokio::time::timeout(patience, self.caught_up()).await.unwrap_or(false)
    }

    /// Waits until the actor has taken all that was sent. False if the node has stopped.
    pub(super) async fn caught_up(&self) -> bool {
        let (alive, answer) = oneshot::channel();
        self.commands.send(Command::Probe(alive)).await.is_ok() && answer.await.is_ok()
    }

    /// False if the node has stopped.
    pub(super) async fn send(&self, input: Input) -> bool {
        self.commands.send(Command::Input(input)).await.is_ok()
    }

    /// Whether it was within the limits. `None` if the node has stopped.
    pub async fn report_progress(&self, name: Name, progress: Progress) -> Option<bool> {
        let (taken, answer) = oneshot::channel();
        self.commands.send(Command::Progress(name, progress, taken)).await.ok()?;
        answer.await.ok()
    }

    pub async fn set_well(&self, well: bool) {
        self.send(Input::Well(well)).await;
    }

    pub async fn announce_leaving(&self) {
        self.send(Input::Leaving).await;
    }

    /// A cordon waits until the node leads nothing. False if the node has stopped.
    pub async fn cordon(&self, is_cordoned: bool) -> bool {
        let (mut census, mut view, led) =
            (self.census.clone(), self.view.clone(), self.state().is_leader());
        let is_done = |census: &Census| {
            census.is_cordoned == is_cordoned && !(is_cordoned && census.has_tenure)
        };
        let is_running =
            self.send(Input::Cordon(is_cordoned)).await && census.wait_for(is_done).await.is_ok();
        if led && is_cordoned {
            // So that whoever asks next hears of the successor, if there is one.
            tokio::time::timeout(
                self.config.lease / 4,
                view.wait_for(|view| view.leader.is_some()),
            )
            .await
            .ok();
        }
        is_running
    }

    pub fn changes(&self, name: &str) -> Vec<Turnover> {
        lock(&self.history).changes(now(), name)
    }

    /// The longest that a handover should take.
    pub fn handover_patience(&self) -> Duration {
        self.config.drain_timeout + self.config.lease * 3
    }

    /// Starts the handover, after which the actor ends.
    pub async fn shut_down(&self) {
        self.send(Input::ShutDown).await;
    }

    /// Ends the present leadership, and waits until this node knows the next.
    pub async fn reelect(
        &self,
        name: &Name,
        successor: Successor,
        caller: &str,
        if_epoch: Option<Epoch>,
    ) -> Result<View, ReelectError> {
        let (mut watcher, mut declined) = (self.read(name)?, self.declined.subscribe());
        let before = watcher.state().await?;
        if before.beside_zookeeper {
            return Err(ReelectError::ZooKeeper);
        }
        let epoch = before.epoch().ok_or(ReelectError::NoLeader(before.reason))?;
        if let Some(asked) = if_epoch.filter(|asked| *asked != epoch) {
            return Err(ReelectError::OtherEpoch { asked, current: epoch });
        }
        let by = format!("by {caller}, on {}", self.config.me.name);
        let request = StepDown { epoch, successor, by };
        let mut repeat = tokio::time::interval_at(tokio::time::Instant::now() + REPEAT, REPEAT);
        repeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let handover = async {
            self.send(Input::StepDown(name.clone(), request.clone())).await;
            loop {
                tokio::select! {
                    running = watcher.changed() => {
                        let state = watcher.state().await?;
                        if state.epoch().is_some_and(|new| new != epoch) {
                            return Ok(state);
                        } else if !running {
                            return Err(ReelectError::Stopped);
                        }
                    }
                    Ok((of, declined)) = declined.recv() => {
                        if of == *name && declined.cause == Decline::Shard {
                            return Err(ReelectError::Shard);
                        }
                        if of == *name && matches!(&request.successor, Successor::Named(typed) if *typed == declined.successor) {
                            return Err(ReelectError::Declined(declined));
                        }
                    }
                    _ = repeat.tick() => drop(self.send(Input::StepDown(name.clone(), request.clone())).await),
                }
            }
        };
        let patience = self.handover_patience();
        tokio::time::timeout(patience, handover)
            .await
            .unwrap_or(Err(ReelectError::TimedOut(patience)))
    }
}
