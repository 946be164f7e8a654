//! One life of the program, and all that its supervisor may have to wait for.

use std::{cell::Cell, ffi::OsString, io, time::Duration};

use tokio::sync::watch;
use tokio_stream::StreamExt;

use crate::{
    cli::run::{
        Runner,
        channel::{Deadline, Exit, Order, Report, Why},
        kept::{Kept, Launcher},
    },
    client::Guard,
    os::signals::{Number, Received, SIGKILL},
    proto::{Node, State},
};

/// How long what a stopped program leaves behind has to end.
const LEFTOVERS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Facts {
    /// A signal has asked for the end.
    pub is_leaving: bool,
    /// The program has ended, or is being killed.
    pub has_ended: bool,
    /// All of its processes have.
    pub is_gone: bool,
    /// Its keeper has the grant's deadline.
    pub is_bound: bool,
    pub is_well: bool,
    /// This node, once it has answered.
    pub me: Option<Node>,
    pub leader: Option<Node>,
    /// The last leader's.
    pub epoch: i64,
}

impl Facts {
    pub fn is_over(&self) -> bool {
        self.is_leaving || self.has_ended
    }

    pub fn note_state(&mut self, state: State) {
        self.epoch = if state.leader.is_some() { state.epoch } else { self.epoch };
        (self.me, self.leader) = (state.node, state.leader);
    }
}

pub(super) struct Replica {
    keeper: Kept,
    stop_signal: Number,
    was_stopped: Cell<bool>,
    facts: watch::Sender<Facts>,
}

impl Replica {
    pub fn start(launcher: &Launcher, command: &[OsString]) -> io::Result<Self> {
        let keeper = launcher.spawn(command, |_| {})?;
        keeper.order(Order::Start(launcher.plain_start(Deadline::never(), LEFTOVERS)));
        Ok(Self {
            keeper,
            stop_signal: launcher.stop_signal,
            was_stopped: Cell::new(false),
            facts: watch::Sender::default(),
        })
    }

    pub fn facts(&self) -> Facts {
        self.facts.borrow().clone()
    }

    pub fn learn(&self, change: impl FnOnce(&mut Facts)) {
        self.facts.send_modify(change);
    }

    pub async fn until(&self, holds: impl FnMut(&Facts) -> bool) {
        self.facts.subscribe().wait_for(holds).await.ok();
    }

    /// Hears the keeper and passes signals on, until all of the program's processes are gone.
    pub async fn tend(&self, runner: &mut Runner) -> Exit {
        let (mut id, mut exit) = (0, None);
        let killed = loop {
            let report = tokio::select! {
                biased;
                report = self.keeper.report() => report,
                Ok(Received { signal, from_terminal }) = runner.next_signal() => {
                    match runner.is_ending(signal) {
                        true if !self.was_stopped.get() => self.learn(|facts| facts.is_leaving = true),
                        _ => self.keeper.order(Order::Signal { signal, whole_group: from_terminal, ending: false }),
                    }
                    continue;
                }
            };
            match report {
                Report::Forked(forked) => id = forked,
                Report::Started => tracing::info!(id, "started the program as a replica"),
                Report::Bound => self.learn(|facts| facts.is_bound = true),
                Report::Suspended(signal) => tracing::warn!(signal, "the program is suspended"),
                Report::Trouble(error) => tracing::error!(error, "cannot control the program"),
                Report::Ended(ended) => {
                    tracing::info!(status = exit.insert(ended).status(), "the program has ended");
                    self.learn(|facts| facts.has_ended = true);
                }
                Report::NotStarted(status, error) => {
                    tracing::error!(error, "cannot run the program");
                    exit = Some(Exit::Code(status));
                }
                Report::Clear => break None,
                Report::Killing(why) => break Some(why),
            }
        };
        self.learn(|facts| facts.has_ended = true);
        if let Some(why) = killed {
            self.keeper.kill().await;
            match why {
                _ if exit.is_some() => {}
                Why::Alone if !self.facts().is_bound => {
                    tracing::warn!("its keeper is gone: killed the program")
                }
                _ => tracing::warn!(
                    "it may still be the primary, and the grant is ending: killed the program"
                ),
            }
        }
        self.learn(|facts| facts.is_gone = true);
        exit.unwrap_or(Exit::Signal(SIGKILL))
    }

    /// Gives the keeper each deadline of the grant, and kills the program if the last one passes.
    pub async fn bind<T>(&self, guard: &Guard) -> T {
        let (mut deadlines, mut is_first) = (guard.deadlines().map(Deadline::new), true);
        while let Some(deadline) =
            tokio::select! { biased; () = guard.lost() => None, next = deadlines.next() => next }
        {
            match std::mem::take(&mut is_first) {
                true => self.keeper.order_under(Order::Bind(deadline), Some(guard)),
                false => self.keeper.order(Order::Extend(deadline)),
            }
        }
        self.keeper.cut_off();
        std::future::pending().await
    }

    /// The program is no primary any more, and so needs no grant.
    pub fn unbind(&self) {
        self.keeper.order(Order::Extend(Deadline::never()));
        self.learn(|facts| facts.is_bound = false);
    }

    pub async fn kill(&self) {
        self.keeper.cut_off();
        self.until(|facts| facts.is_gone).await;
    }

    /// Asks the program to end, in its own time: it may be saving its data. Further signals go to it.
    pub fn stop(&self) {
        self.was_stopped.set(!self.facts().has_ended);
        self.keeper.order(Order::Signal {
            signal: self.stop_signal,
            whole_group: false,
            ending: true,
        });
    }
}
