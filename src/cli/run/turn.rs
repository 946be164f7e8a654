//! One run of the program, under one epoch.

use std::time::Duration;

use tokio_stream::StreamExt;

use super::{
    Runner, SUSPENDING,
    channel::{Deadline, Exit, Order, Report, Start, Why},
    family,
    health::Illness,
    kept::Kept,
};
use crate::{
    client::{Guard, StopCause},
    clock,
    os::signals::{self, Number, Received, SIGCONT, SIGINT, SIGKILL, SIGTERM, SIGTSTP},
};

/// How a turn has ended.
pub(super) struct Outcome {
    pub exit: Exit,
    /// The program ended by itself or on a signal, and not for the election's sake or its health's.
    pub is_final: bool,
    /// Set if it was stopped for its health: how long it had been well.
    pub well_for: Option<Duration>,
}

pub(super) struct Turn<'a> {
    runner: &'a mut Runner,
    guard: &'a Guard,
    keeper: Kept,
    /// The program's id, once it has started.
    program: Option<i32>,
    exit: Option<Exit>,
    /// Whether the election, or the health check, has asked for the program's end.
    deposed: bool,
    well_for: Option<Duration>,
    /// Set once a signal has asked for it: until when that holds.
    ending_until: Option<Duration>,
}

impl<'a> Turn<'a> {
    /// Returns only when all of the program's processes are gone.
    pub async fn take(runner: &'a mut Runner, guard: &'a Guard, keeper: Kept) -> Outcome {
        let mut turn = Self {
            runner,
            guard,
            keeper,
            program: None,
            exit: None,
            deposed: false,
            well_for: None,
            ending_until: None,
        };
        if let Err(why) = turn.supervise().await {
            turn.kill(why).await;
        }
        turn.finish()
    }

    /// Fails if processes may be left.
    async fn supervise(&mut self) -> Result<(), Why> {
        let (guard, epoch, launcher) =
            (self.guard, self.guard.epoch(), self.runner.launcher.clone());
        let mut deadlines = guard.deadlines().map(Deadline::new);
        let start = Start {
            epoch: Some(epoch),
            shard: guard.shard().map(|shard| (shard.index, shard.count)),
            in_foreground: self.runner.terminal.as_mut().is_some_and(|terminal| terminal.prepare()),
            ..launcher
                .plain_start(deadlines.next().await.ok_or(Why::GrantEnding)?, guard.drain_timeout())
        };
        self.keeper.order_under(Order::Start(start), Some(guard));
        tracing::info!(epoch, "leading: starting the program");
        let health = self.runner.health.clone();
        let mut illness =
            std::pin::pin!(health.illness(self.runner.health_start, &launcher, start.variables()));
        loop {
            let is_working = self.program.is_some() && self.exit.is_none() && !self.deposed;
            let is_checked = is_working && self.ending_until != Some(Duration::MAX);
            tokio::select! {
                biased;
                report = self.keeper.report() => {
                    if let Some(outcome) = self.reported(report) {
                        return outcome;
                    }
                }
                () = guard.lost() => return Err(Why::GrantEnding),
                Some(deadline) = deadlines.next() => self.keeper.order(Order::Extend(deadline)),
                () = guard.stop_requested(), if !self.deposed => self.hand_over(),
                Ok(received) = self.runner.next_signal() => self.pass_on(received),
                Illness { problem, well_for } = &mut illness, if is_checked => {
                    self.depose();
                    self.well_for = Some(well_for);
                    tracing::warn!(epoch, problem, "the program is not well: asked it to stop");
                }
            }
        }
    }

    fn reported(&mut self, report: Report) -> Option<Result<(), Why>> {
        match report {
            Report::Forked(id) => {
                self.program = Some(id);
                self.runner.launcher.family.borrow_mut().watch(id);
            }
            Report::Started => {
                self.runner.has_started.set(true);
                self.runner.starting = None;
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
                self.forget_program();
                (self.exit, self.deposed) = (Some(Exit::Code(status)), false);
                return Some(Err(Why::LeftBehind));
            }
            Report::Bound => {}
            Report::Clear => return Some(Ok(())),
            Report::Killing(why) => return Some(Err(why)),
        }
        None
    }

    fn depose(&mut self) {
        self.keeper.order(Order::Stop);
        self.deposed = true;
        // A program that had ended by itself is not started again.
        if self.exit.is_some() {
            self.ending_until = Some(Duration::MAX);
        }
        self.ending_until.take_if(|until| clock::uptime() > *until);
    }

    fn hand_over(&mut self) {
        self.depose();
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
        // A pod that ends is cordoned and signalled at once, and to many programs a second signal
        // means to skip their drain. So the first after `Order::Stop` is dropped, and later ones pass.
        let is_repeat = self.deposed
            && !from_terminal
            && signal == self.runner.launcher.stop_signal
            && self.ending_until != Some(Duration::MAX);
        if ending {
            // Many programs carry on after the others: Java prints its threads on SIGQUIT.
            let lasts = signal == SIGTERM || signal == self.runner.launcher.stop_signal;
            let until =
                if lasts { Duration::MAX } else { clock::uptime() + self.guard.drain_timeout() };
            self.ending_until = self.ending_until.max(Some(until));
        }
        if let (SIGCONT, Some(terminal), Some(group)) =
            (signal, &mut self.runner.terminal, self.program)
        {
            terminal.lend(group, false);
        }
        if !is_repeat {
            let whole_group = from_terminal || signal == SIGCONT;
            self.keeper.order(Order::Signal { signal, whole_group, ending });
        }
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
        if self.program.is_none()
            && let Some(report) = self.keeper.first_report_or_never()
        {
            self.reported(report);
        }
        // At once, since it takes no time. A program that has ended may have lost its id.
        if let Some(group) = self.program.filter(|_| self.exit.is_none() && why != Why::Alone) {
            family::signal(-group, SIGKILL).ok();
        }
        let (since, epoch) = (clock::uptime(), self.guard.epoch());
        self.keeper.kill().await;
        if self.exit.is_none() {
            self.exit = self.unheard_exit();
            if self.exit.is_some() {
                return self.runner.has_started.set(true);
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
        let reported = self.keeper.unread_reports().find_map(|report| match report {
            Report::Ended(exit) => Some(exit),
            _ => None,
        });
        let reaped = self.program.and_then(|id| self.runner.launcher.family.borrow().exit_of(id));
        reported.or(reaped).filter(|exit| *exit != Exit::Signal(SIGKILL))
    }

    fn forget_program(&mut self) -> Option<i32> {
        self.program.take().inspect(|id| self.runner.launcher.family.borrow_mut().forget(*id))
    }

    fn finish(mut self) -> Outcome {
        let program = self.forget_program();
        let mut is_ending = self.ending_until.is_some();
        let exit = self.exit.unwrap_or(Exit::Signal(SIGKILL));
        if let Some(terminal) = &self.runner.terminal {
            let was_lent = terminal.take_back(program);
            if matches!(exit, Exit::Signal(_)) {
                terminal.restore_modes();
            }
            // Ctrl-C reached the program alone, and a script that is waiting for `run` must hear too.
            let was_asked = is_ending || self.deposed && self.runner.launcher.stop_signal == SIGINT;
            if was_lent && exit == Exit::Signal(SIGINT) && !was_asked {
                is_ending = true;
                signals::send(0, SIGINT).ok();
            }
        }
        let has_crashed = matches!(exit, Exit::Signal(_)) && !is_ending && !self.deposed;
        if has_crashed || self.well_for.is_some() {
            self.guard.blame_work(has_crashed);
        }
        Outcome { exit, is_final: is_ending || !self.deposed, well_for: self.well_for }
    }
}
