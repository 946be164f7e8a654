//! `electd run`: runs an unmodified program only while this node holds a campaign.
//!
//! This process campaigns, and a second, the `keeper`, is the program's parent. Each stops the
//! program in time if the other is frozen or killed.

mod family;
mod keeper;

use std::{ffi::OsString, io, process::ExitCode, time::Duration};

use clap::Args;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::{Stream, StreamExt, StreamMap, wrappers::SignalStream};

pub use keeper::{KeeperOptions, keep};

use self::keeper::{Keeper, Order, Outcome};
use super::{Failure, Target, serve::start_logging};
use crate::{
    client::{Campaign, Guard},
    os,
    settings::Logging,
};

/// These are passed on to the program, and end `run` too.
const ENDING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::QUIT];
const PASSED_ON: [Signal; 4] = [Signal::HUP, Signal::USR1, Signal::USR2, Signal::WINCH];

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// The program and its arguments. It finds its epoch in ELECTD_EPOCH
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Catches the signals above, and SIGCHLD.
fn signals() -> io::Result<impl Stream<Item = Signal> + Unpin> {
    let mut all = StreamMap::new();
    for number in ENDING.into_iter().chain(PASSED_ON).chain([Signal::CHILD]) {
        let stream = SignalStream::new(signal(SignalKind::from_raw(number.as_raw()))?);
        all.insert(number.as_raw(), stream.map(move |()| number));
    }
    Ok(all.map(|(_, number)| number))
}

pub(super) async fn run(options: Options) -> Result<ExitCode, Failure> {
    let _flush = start_logging(Logging { json: options.target.json, level: tracing::Level::INFO });
    os::adopt_orphans()?;
    let mut signals = signals()?;
    let mut campaign = options.target.client()?.campaign();
    let outcome = take_turns(&options.command, &mut campaign, &mut signals).await;
    campaign.close().await;
    outcome
}

async fn take_turns(
    command: &[OsString],
    campaign: &mut Campaign,
    signals: &mut (impl Stream<Item = Signal> + Unpin),
) -> Result<ExitCode, Failure> {
    loop {
        // Started ahead, so that it adds nothing to a handover.
        let keeper = Keeper::start(command)?;
        let mut won = std::pin::pin!(campaign.won());
        let guard = loop {
            tokio::select! {
                guard = &mut won => break guard?,
                Some(signal) = signals.next() => {
                    family::reap(None);
                    if ENDING.contains(&signal) {
                        return Ok(ExitCode::SUCCESS);
                    }
                }
            }
        };
        if let Some(status) = turn(&guard, keeper, signals).await {
            return Ok(status.into());
        }
    }
}

/// Runs the program under one epoch, and returns only when all of its processes are gone. Gives the
/// status to exit with, or `None` to campaign again.
async fn turn(
    guard: &Guard,
    mut keeper: Keeper,
    signals: &mut (impl Stream<Item = Signal> + Unpin),
) -> Option<u8> {
    let (epoch, mut deadlines) = (guard.epoch(), guard.deadlines());
    keeper.order(Order::Deadline(deadlines.next().await?));
    keeper.order(Order::Start(epoch));
    tracing::info!(epoch, "leading: starting the program");
    // Whether the election has asked for its end, and whether a signal has.
    let (mut deposed, mut ending) = (false, false);
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = keeper.outcome() => break outcome,
            () = guard.lost() => break None,
            Some(deadline) = deadlines.next() => keeper.order(Order::Deadline(deadline)),
            () = guard.stop_requested(), if !deposed && !ending => {
                deposed = true;
                keeper.order(Order::Signal(Signal::TERM));
                tracing::info!(epoch, "handing over: asked the program to stop");
            }
            Some(signal) = signals.next() => {
                ending |= ENDING.contains(&signal);
                family::reap(None);
                if signal != Signal::CHILD {
                    keeper.order(Order::Signal(signal));
                }
            }
        }
    };
    let status = match outcome {
        Some(Outcome::Exited(status)) => {
            tracing::info!(epoch, status, "the program has ended");
            status
        }
        Some(Outcome::NotStarted(status, error)) => {
            tracing::error!(error, "cannot start the program");
            return Some(status);
        }
        Some(Outcome::TimeUp) | None => {
            drop(keeper);
            while family::reap(None).children_left {
                family::signal(None, Signal::KILL);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            tracing::warn!(epoch, "the grant is running out: killed the program");
            deposed = true;
            128 + Signal::KILL.as_raw() as u8
        }
    };
    (ending || !deposed).then_some(status)
}
