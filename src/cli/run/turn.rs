//! One run of the program, under one epoch.

use std::time::Duration;

use tokio::io::{Interest, unix::AsyncFd};
use tokio_stream::StreamExt;

use super::{
    Runner, SUSPENDING,
    channel::{Channel, Deadline, Exit, Order, Report, Start, Why},
    family,
};
use crate::{
    client::{Guard, StopCause},
    clock,
    os::signals::{self, Number, Received, SIGCONT, SIGINT, SIGKILL, SIGTERM, SIGTSTP},
};

pub(super) struct Turn<'a> {
    runner: &'a mut Runner,
    guard: &'a Guard,
    keeper_id: i32,
    keeper: AsyncFd<Channel<Order, Report>>,
    /// The program's id, once it has started.
    program: Option<i32>,
    exit: Option<Exit>,
    /// Whether the election has asked for the program's end.
    deposed: bool,
    /// Set once a signal has asked for it: until when that holds.
    ending_until: Option<Duration>,
}

impl<'a> Turn<'a> {
    /// Returns only when all of the program's processes are gone. Gives the way to exit, or `None`
    /// to campaign again.
    pub async fn take(
        runner: &'a mut Runner,
        guard: &'a Guard,
        keeper_id: i32,
        keeper: AsyncFd<Channel<Order, Report>>,
    ) -> Option<Exit> {
        let mut turn = Self {
            runner,
            guard,
            keeper_id,
            keeper,
            program: None,
            exit: None,
            deposed: false,
            ending_until: None,
        };
        if let Err(why) = turn.supervise().await {
            turn.kill(why).await;
        }
        turn.finish()
    }

    fn order(&self, order: Order) {
        self.keeper.get_ref().send(order);
    }

    /// Fails if processes may be left.
    async fn supervise(&mut self) -> Result<(), Why> {
        let (guard, epoch) = (self.guard, self.guard.epoch());
        let mut deadlines = guard
            .deadlines()
            .map(|(kill_at, margin)| Deadline { kill_at, fuse_at: kill_at + margin / 2 });
        let start = Start {
            epoch,
            shard: guard.shard().map(|shard| (shard.index, shard.count)),
            deadline: deadlines.next().await.ok_or(Why::GrantEnding)?,
            file_limit: self.runner.file_limit,
            stop_signal: self.runner.stop_signal,
            drain_timeout: guard.drain_timeout(),
            in_foreground: self.runner.terminal.as_mut().is_some_and(|terminal| terminal.prepare()),
        };
        self.keeper.get_ref().send_with(Order::Start(start), guard.lifeline.as_deref());
        tracing::info!(epoch, "leading: starting the program");
        loop {
            tokio::select! {
                biased;
                report = self.keeper.async_io(Interest::READABLE, Channel::receive) => {
                    if let Some(outcome) = self.reported(report.map_err(|_| Why::Alone)?) {
                        return outcome;
                    }
                }
                () = guard.lost() => return Err(Why::GrantEnding),
                Some(deadline) = deadlines.next() => self.order(Order::Extend(deadline)),
                () = guard.stop_requested(), if !self.deposed => self.depose(),
                Ok(received) = self.runner.next_signal() => self.pass_on(received),
            }
        }
    }

    fn reported(&mut self, report: Report) -> Option<Result<(), Why>> {
        match report {
            Report::Started(id) => {
                self.program = Some(id);
                self.runner.has_started.set(true);
                self.runner.family.borrow_mut().watch(id);
            }
            Report::Suspended(signal) => self.suspended(signal),
            Report::Trouble(error) => tracing::error!(error, "cannot control the program"),
            Report::Ended(exit) => {
                let (epoch, status) = (self.guard.epoch(), exit.status());
                tracing::info!(epoch, status, "the program has ended");
                self.exit = Some(exit);
            }
            Report::NotStarted(status, error) => {
                tracing::error!(error, "cannot run the program");
                (self.exit, self.deposed) = (Some(Exit::Code(status)), false);
                return Some(Err(Why::LeftBehind));
            }
            Report::Clear => return Some(Ok(())),
            Report::Killing(why) => return Some(Err(why)),
        }
        None
    }

    fn depose(&mut self) {
        self.order(Order::Stop);
        self.deposed = true;
        // A program that had ended by itself is not started again.
        if self.exit.is_some() {
            self.ending_until = Some(Duration::MAX);
        }
        self.ending_until.take_if(|until| clock::uptime() > *until);
        let epoch = self.guard.epoch();
        match self.guard.stop_cause() {
            StopCause::Handover => tracing::info!(epoch, "handing over: asked the program to stop"),
            StopCause::NodeGone => {
                tracing::warn!(epoch, "the node is gone: asked the program to stop");
            }
            StopCause::NoGrants => {
                tracing::warn!(epoch, "grants have stopped coming: asked the program to stop");
            }
        }
    }

    fn pass_on(&mut self, Received { signal, from_terminal }: Received) {
        let ending = self.runner.is_ending(signal);
        if ending {
            // Many programs carry on after the others: Java prints its threads on SIGQUIT.
            let lasts = signal == SIGTERM || signal == self.runner.stop_signal;
            let until =
                if lasts { Duration::MAX } else { clock::uptime() + self.guard.drain_timeout() };
            self.ending_until = self.ending_until.max(Some(until));
        }
        if let (SIGCONT, Some(terminal), Some(group)) =
            (signal, &mut self.runner.terminal, self.program)
        {
            terminal.lend(group, false);
        }
        self.order(Order::Signal {
            signal,
            whole_group: from_terminal || signal == SIGCONT,
            ending,
        });
    }

    /// Without a terminal there is nothing to do: the keeper kills it unless it is continued in time.
    fn suspended(&mut self, signal: Number) {
        let (Some(terminal), Some(group), true) =
            (&mut self.runner.terminal, self.program, SUSPENDING.contains(&signal))
        else {
            return tracing::warn!(signal, "the program is suspended, and so is losing its grant");
        };
        if signal == SIGTSTP || !terminal.lend(group, true) {
            // The rest of the job would have had this signal from the terminal too.
            if terminal.take_back(self.program) {
                signals::send(0, signal).ok();
            }
            signals::suffer(signal);
            if signal != SIGTSTP {
                return;
            }
        }
        self.pass_on(Received { signal: SIGCONT, from_terminal: false });
    }

    /// The guard is kept meanwhile, so the node does not let go while anything survives.
    async fn kill(&mut self, why: Why) {
        // First of all, since it takes no time. A program that has ended may have lost its id.
        if let Some(group) = self.program.filter(|_| self.exit.is_none() && why != Why::Alone) {
            family::signal(-group, SIGKILL).ok();
        }
        let (since, epoch, mut reported) = (clock::uptime(), self.guard.epoch(), false);
        let kill = || self.runner.family.borrow_mut().kill_under(self.keeper_id, since);
        while let Err(survivors) = kill() {
            if let Some(error) =
                survivors.trouble.filter(|_| !std::mem::replace(&mut reported, true))
            {
                tracing::error!(
                    epoch,
                    error,
                    "cannot stop the program; not letting go until it ends"
                );
            }
            tokio::time::sleep(survivors.retry_after).await;
        }
        if self.exit.is_none() {
            self.exit = self.unheard_exit();
            if self.exit.is_some() {
                return;
            }
        }
        let reason = match why {
            Why::LeftBehind if self.program.is_none() => return,
            Why::LeftBehind => return tracing::warn!(epoch, "killed what the program left behind"),
            Why::GrantEnding if !self.guard.has_drained() => "the grant is running out",
            Why::GrantEnding | Why::DrainOver => "drain_timeout is over",
            Why::Suspended => "it stayed suspended for a whole grant",
            Why::Alone => "its keeper is gone",
        };
        tracing::warn!(epoch, "{reason}: killed the program");
        if self.exit.is_none() && !std::mem::replace(&mut self.deposed, true) {
            self.ending_until.take_if(|until| since > *until);
        }
    }

    /// The program may have finished while this process or the keeper was frozen, and must not be
    /// run again for that.
    fn unheard_exit(&self) -> Option<Exit> {
        let mut reports = std::iter::from_fn(|| self.keeper.get_ref().receive().ok());
        let reported = reports.find_map(|report| match report {
            Report::Ended(exit) => Some(exit),
            _ => None,
        });
        let reaped = self.program.and_then(|id| self.runner.family.borrow().exit_of(id));
        reported.or(reaped).filter(|exit| *exit != Exit::Signal(SIGKILL))
    }

    fn finish(self) -> Option<Exit> {
        self.program
            .into_iter()
            .chain([self.keeper_id])
            .for_each(|id| self.runner.family.borrow_mut().forget(id));
        let mut is_ending = self.ending_until.is_some();
        let exit = self.exit.unwrap_or(Exit::Signal(SIGKILL));
        if let Some(terminal) = &self.runner.terminal {
            let was_lent = terminal.take_back(self.program);
            if matches!(exit, Exit::Signal(_)) {
                terminal.restore_modes();
            }
            // Ctrl-C reached the program alone, and a script that is waiting for `run` must hear too.
            let was_asked = is_ending || self.deposed && self.runner.stop_signal == SIGINT;
            if was_lent && exit == Exit::Signal(SIGINT) && !was_asked {
                is_ending = true;
                signals::send(0, SIGINT).ok();
            }
        }
        (is_ending || !self.deposed).then_some(exit)
    }
}
