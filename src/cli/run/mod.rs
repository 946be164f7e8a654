//! `electd run`: runs an unmodified program only while this node holds a campaign.
//!
//! This process campaigns, and a second, the `keeper`, is the program's parent. Each stops the
//! program in time if the other is frozen or killed, and the kernel does if both are.

mod backoff;
mod channel;
mod family;
mod guest;
mod health;
mod hook;
pub mod keeper;
mod kept;
mod scout;
mod shards;
pub mod supervise;
mod terminal;
mod turn;
mod wait;

use std::{
    cell::{Cell, RefCell},
    ffi::OsString,
    io,
    process::ExitCode,
    rc::Rc,
    time::Duration,
};

use clap::Args;
use tokio::{
    io::Interest,
    sync::{OwnedSemaphorePermit, broadcast},
    time::sleep,
};
use tracing::Level;

use self::{
    backoff::Backoff, channel::Exit, family::Family, health::Health, kept::Launcher,
    terminal::Terminal, turn::Turn,
};
use super::{Failure, Target, serve::start_logging};
use crate::{
    client::{Campaign, Client},
    os::{
        self, children,
        signals::{
            self, Number, Received, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM,
            SIGTSTP, SIGTTIN, SIGTTOU, Signals,
        },
        tripwire::{Fuse, Tripwire},
    },
    settings::{self, GROUP_SHARDS, Logging},
    text::root_cause,
};

/// `EX_TEMPFAIL`.
const NOT_WON: u8 = 75;
/// The signals with which a terminal suspends a job.
const SUSPENDING: [Number; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

#[derive(Debug, Args)]
pub struct Options {
    /// Never start the program a second time, as for a job under a lock
    #[arg(long)]
    once: bool,
    /// Exit with 75 if it has not won by then; 0s: if another holds it [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// Run one copy for each shard held, of so many. Each finds ELECTD_SHARD and ELECTD_SHARDS
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["once", "wait", "health_url"], value_parser = clap::value_parser!(u32).range(1..=i64::from(GROUP_SHARDS)))]
    shards: Option<u32>,
    /// The program and its arguments. It finds its epoch in ELECTD_EPOCH
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    common: Common,
    /// How long the program has to pass its first check
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive_duration)]
    health_start: Duration,
}

/// What `run` and `supervise` both take.
#[derive(Debug, Args)]
struct Common {
    /// The signal that asks the program to stop. It also ends a `run` that is waiting
    #[arg(long, value_name = "SIGNAL", default_value = "TERM", value_parser = stop_signal)]
    stop_signal: Number,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    guest: guest::Options,
    #[command(flatten)]
    health: health::Options,
}

fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(8_766);
    settings::duration(text.trim(), Duration::ZERO..=YEAR)
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|given| !given.is_zero()).ok_or("it must be above zero".to_owned())
}

fn stop_signal(text: &str) -> Result<Number, &'static str> {
    match signals::parse(text) {
        Some(signal)
            if matches!(signal, SIGCHLD | SIGCONT | SIGSTOP) || signals::is_own(signal) =>
        {
            Err("that signal cannot ask a program to stop")
        }
        parsed => parsed.ok_or("give a signal's name or number, such as TERM, USR1 or 15"),
    }
}

/// What lasts from one leadership to the next.
struct Runner {
    launcher: Launcher,
    health: Health,
    health_start: Duration,
    /// For one shard among several, the signals that the runner of them all passes on.
    relayed: Option<broadcast::Receiver<Received>>,
    /// For one shard among several, its place among those that may be starting at once.
    starting: Option<OwnedSemaphorePermit>,
    terminal: Option<Terminal>,
    /// Whether the program could ever be run.
    has_started: Rc<Cell<bool>>,
}

impl Common {
    /// Sets this process up, has it `work`, and ends it as that says. A `quiet` node logs only warnings.
    async fn perform(
        self,
        quiet: bool,
        work: impl AsyncFnOnce(Runner, Client) -> Result<Exit, Failure>,
    ) -> Result<ExitCode, Failure> {
        let launcher = Launcher {
            signals: Rc::new(os::readable(Signals::catch()?)?),
            family: Rc::new(RefCell::new(ensure_power_to_kill()?)),
            stop_signal: self.stop_signal,
            file_limit: os::file_limit(),
        };
        // That limit also bounds the lifelines in all of this user's sockets.
        os::allow_many_files();
        let runner = Runner {
            launcher,
            health: self.health.parse()?,
            health_start: Duration::ZERO,
            relayed: None,
            starting: None,
            terminal: Terminal::open(),
            has_started: Rc::default(),
        };
        let logging = Logging { json: self.target.json, level: Level::INFO };
        let log = start_logging(logging, if quiet { Level::WARN } else { Level::INFO });
        let exit =
            self.guest.with_client(&self.target, async |client| work(runner, client).await).await;
        drop(log);
        let exit = exit?;
        // Shells and service managers tell these from an exit with the same status.
        if let Exit::Signal(signal @ (SIGHUP | SIGINT | SIGTERM)) = exit {
            signals::suffer(signal);
        }
        Ok(exit.status().into())
    }
}

pub(super) async fn run(options: Options) -> Result<ExitCode, Failure> {
    let Options { once, wait, shards, command, common, health_start } = options;
    let work = async |runner, client: Client| {
        let mut runner = Runner { health_start, ..runner };
        if let Some(count) = shards {
            // Each copy takes a descriptor, and this node may come to hold every shard.
            let (limit, needed) = (os::allow_many_files(), count as usize + 32);
            if limit < needed {
                return Err(Failure::Usage(format!(
                    "only {limit} files may be open; raise `ulimit -Hn` to {needed} or more"
                )));
            }
            return runner.run_copies(&command, client.share_until_stopped(count)).await;
        }
        let mut campaign = client.campaign_until_stopped();
        let exit = runner.take_turns(&command, &client, &mut campaign, once, wait).await;
        campaign.close().await;
        exit
    };
    common.perform(once, work).await
}

/// Refuses to start a program that it could not stop.
fn ensure_power_to_kill() -> Result<Family, Failure> {
    let refusal = |why: &str| Failure::Usage(format!("could not stop the program in time: {why}"));
    if children::can_slip_out_of_reach()? {
        return Err(refusal(
            "with CAP_SETUID it can become another user, whom only CAP_KILL may signal; \
             add the capability KILL, or drop SETUID",
        ));
    }
    Fuse::new().and(Tripwire::new(None)).map_err(|error| {
        refusal(&format!(
            "the kernel gives no timer or no signal on a socket: {}",
            root_cause(&error)
        ))
    })?;
    Family::found().map_err(|error| {
        let error = root_cause(&error);
        refusal(&format!(
            "cannot list its processes in /proc: {error}; mount this namespace's /proc"
        ))
    })
}

impl Runner {
    async fn take_turns(
        &mut self,
        command: &[OsString],
        client: &Client,
        campaign: &mut Campaign,
        once: bool,
        mut wait: Option<Duration>,
    ) -> Result<Exit, Failure> {
        let mut backoff = Backoff::BID;
        loop {
            // Started ahead, so that it adds nothing to a handover.
            let keeper = self.launcher.spawn(command, |_| {})?;
            let won = match self.stand_by(wait::win(client, campaign, wait.take())).await? {
                Ok(won) => won?,
                Err(exit) => return Ok(exit),
            };
            let outcome = match won {
                Ok(guard) => Turn::take(self, &guard, keeper).await,
                Err(reason) => {
                    tracing::info!(reason, "not won in time: the program was not started");
                    return Ok(Exit::Code(NOT_WON));
                }
            };
            if once && !outcome.is_final && outcome.exit == Exit::Code(0) {
                return Err(Failure::Failed(
                    "the program was asked to stop, and may not have finished its work".to_owned(),
                ));
            } else if outcome.is_final || once {
                return Ok(outcome.exit);
            }
            if let Some(pause) = outcome.well_for.map(|well_for| backoff.next(well_for)) {
                // An open call would stay a candidate for a lease.
                std::mem::replace(campaign, client.campaign_until_stopped()).close().await;
                tracing::warn!(?pause, "resigned; campaigning again after a pause");
                if let Err(exit) = self.stand_by(sleep(pause)).await? {
                    return Ok(exit);
                }
            }
        }
    }

    /// Waits for something with no program running. Gives the way to exit if a signal comes first.
    async fn stand_by<T>(
        &mut self,
        awaited: impl Future<Output = T>,
    ) -> io::Result<Result<T, Exit>> {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            tokio::select! {
                biased;
                received = self.next_signal() => {
                    if let Some(exit) = self.standing_by(received?) {
                        return Ok(Err(exit));
                    }
                }
                outcome = &mut awaited => return Ok(Ok(outcome)),
            }
        }
    }

    /// The next one that is meant for the program.
    async fn next_signal(&mut self) -> io::Result<Received> {
        if let Some(relayed) = &mut self.relayed {
            return relayed.recv().await.map_err(io::Error::other);
        }
        loop {
            match self.launcher.signals.async_io(Interest::READABLE, Signals::receive).await? {
                Received { signal: SIGCHLD, .. } => {
                    self.launcher.family.borrow_mut().reap(|_, _| {});
                }
                received => return Ok(received),
            }
        }
    }

    /// Whether a signal asks for the end of the program, and so of `run`. One that `run` was started
    /// to ignore, as under `nohup` or after `&` in a script, asks for nothing.
    fn is_ending(&self, signal: Number) -> bool {
        let hangs_up =
            signal == SIGHUP && self.terminal.as_ref().is_some_and(Terminal::has_hung_up);
        let usual = matches!(signal, SIGTERM | SIGINT | SIGQUIT) || hangs_up;
        signal == self.launcher.stop_signal || usual && !signals::is_ignored(signal)
    }

    /// A standby that is told to end has not done its job, so it must not end as a success. It
    /// ignores other signals, such as a reload that was sent to every replica.
    fn standing_by(&self, Received { signal, from_terminal }: Received) -> Option<Exit> {
        if from_terminal && SUSPENDING.contains(&signal) {
            signals::suffer(signal);
        }
        self.is_ending(signal).then_some(Exit::Signal(signal))
    }
}
