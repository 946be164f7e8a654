//! `electd run`: runs an unmodified program only while this node holds a campaign.
//!
//! This process campaigns, and a second, the `keeper`, is the program's parent. Each stops the
//! program in time if the other is frozen or killed, and the kernel does if both are.

mod channel;
mod family;
pub mod keeper;
mod scout;
mod shards;
mod terminal;
mod turn;

use std::{
    cell::{Cell, RefCell},
    ffi::OsString,
    io,
    process::ExitCode,
    rc::Rc,
};

use clap::Args;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::broadcast,
};

use self::{
    channel::{Channel, Exit, Order, Report},
    family::Family,
    terminal::Terminal,
    turn::Turn,
};
use super::{Failure, Target, serve::start_logging};
use crate::{
    client::Campaign,
    os::{
        self, children,
        signals::{
            self, Number, Received, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM,
            SIGTSTP, SIGTTIN, SIGTTOU, Signals,
        },
        tripwire::{Fuse, Tripwire},
    },
    settings::{GROUP_SHARDS, Logging},
    text::root_cause,
};

/// The signals with which a terminal suspends a job.
const SUSPENDING: [Number; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// The signal that asks the program to stop. It also ends a `run` that is waiting
    #[arg(long, value_name = "SIGNAL", default_value = "TERM", value_parser = stop_signal)]
    stop_signal: Number,
    /// Run one copy for each shard held, of so many. Each finds ELECTD_SHARD and ELECTD_SHARDS
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=i64::from(GROUP_SHARDS)))]
    shards: Option<u32>,
    /// The program and its arguments. It finds its epoch in ELECTD_EPOCH
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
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
    stop_signal: Number,
    signals: Rc<AsyncFd<Signals>>,
    /// For one shard among several, the signals that the runner of them all passes on.
    relayed: Option<broadcast::Receiver<Received>>,
    family: Rc<RefCell<Family>>,
    terminal: Option<Terminal>,
    file_limit: Option<u64>,
    /// Whether the program could ever be run.
    has_started: Rc<Cell<bool>>,
}

pub(super) async fn run(options: Options) -> Result<ExitCode, Failure> {
    let mut runner = Runner {
        stop_signal: options.stop_signal,
        signals: Rc::new(os::readable(Signals::catch()?)?),
        relayed: None,
        family: Rc::new(RefCell::new(ensure_power_to_kill()?)),
        terminal: Terminal::open(),
        file_limit: os::file_limit(),
        has_started: Rc::default(),
    };
    let log = start_logging(Logging { json: options.target.json, level: tracing::Level::INFO });
    let client = options.target.client()?.with_lifeline();
    let exit = if let Some(count) = options.shards {
        // Each copy takes a descriptor, and this node may come to hold every shard.
        let (limit, needed) = (os::allow_many_files(), count as usize + 32);
        if limit < needed {
            return Err(Failure::Usage(format!(
                "only {limit} files may be open; raise `ulimit -Hn` to {needed} or more"
            )));
        }
        runner.run_copies(&options.command, client.share_until_stopped(count)).await
    } else {
        let mut campaign = client.campaign_until_stopped();
        let exit = runner.take_turns(&options.command, &mut campaign).await;
        campaign.close().await;
        exit
    };
    drop(log);
    let exit = exit?;
    // Shells and service managers tell these from an exit with the same status.
    if let Exit::Signal(signal @ (SIGHUP | SIGINT | SIGTERM)) = exit {
        signals::suffer(signal);
    }
    Ok(exit.status().into())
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
        campaign: &mut Campaign,
    ) -> Result<Exit, Failure> {
        loop {
            // Started ahead, so that it adds nothing to a handover.
            let (id, keeper) = self.spawn_keeper(command)?;
            let mut won = std::pin::pin!(campaign.won());
            let guard = loop {
                tokio::select! {
                    biased;
                    received = self.next_signal() => {
                        if let Some(exit) = self.standing_by(received?) {
                            return Ok(exit);
                        }
                    }
                    guard = &mut won => break guard?,
                }
            };
            if let Some(exit) = Turn::take(self, &guard, id, keeper).await {
                return Ok(exit);
            }
        }
    }

    fn spawn_keeper(
        &self,
        command: &[OsString],
    ) -> io::Result<(i32, AsyncFd<Channel<Order, Report>>)> {
        let (id, keeper) = keeper::spawn(command, self.signals.get_ref())?;
        self.family.borrow_mut().watch(id);
        Ok((id, os::readable(keeper)?))
    }

    /// The next one that is meant for the program.
    async fn next_signal(&mut self) -> io::Result<Received> {
        if let Some(relayed) = &mut self.relayed {
            return relayed.recv().await.map_err(io::Error::other);
        }
        loop {
            match self.signals.async_io(Interest::READABLE, Signals::receive).await? {
                Received { signal: SIGCHLD, .. } => drop(self.family.borrow_mut().reap(|_, _| {})),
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
        signal == self.stop_signal || usual && !signals::is_ignored(signal)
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
