//! `electd run`: runs an unmodified program only while this node holds a campaign.

mod program;
mod watchdog;

use std::{ffi::OsString, io, process::ExitCode, time::Duration};

use clap::Args;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::{Stream, StreamExt, StreamMap};

pub use watchdog::watch;

use self::{program::Program, watchdog::Watchdog};
use super::{Failure, Target, serve::start_logging};
use crate::{
    client::{Campaign, Guard},
    os,
    settings::Logging,
    text,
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

fn signals() -> io::Result<impl Stream<Item = Signal> + Unpin> {
    let mut all = StreamMap::new();
    for number in ENDING.into_iter().chain(PASSED_ON).chain([Signal::CHILD]) {
        let stream = signal(SignalKind::from_raw(number.as_raw()))?;
        all.insert(
            number.as_raw(),
            tokio_stream::wrappers::SignalStream::new(stream).map(move |()| number),
        );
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
        let watchdog = Watchdog::start()?;
        let guard = loop {
            tokio::select! {
                guard = campaign.won() => break guard?,
                Some(signal) = signals.next() => {
                    program::reap(None);
                    if ENDING.contains(&signal) {
                        return Ok(ExitCode::SUCCESS);
                    }
                }
            }
        };
        if let Some(code) = turn(command, &guard, watchdog, signals).await? {
            return Ok(code.into());
        }
    }
}

/// Runs the program under one epoch, and returns only when all of its processes are gone. Gives the
/// status to exit with, or `None` to campaign again.
async fn turn(
    command: &[OsString],
    guard: &Guard,
    mut watchdog: Watchdog,
    signals: &mut (impl Stream<Item = Signal> + Unpin),
) -> Result<Option<u8>, Failure> {
    let (epoch, mut deadlines) = (guard.epoch(), guard.last_moments());
    if !deadlines.next().await.is_some_and(|deadline| watchdog.extend(deadline))
        || !guard.is_valid()
    {
        return Ok(None);
    }
    let mut program = match Program::start(command, epoch, &watchdog) {
        Ok(program) => program,
        Err(error) => {
            let name = text::printable(&command[0].to_string_lossy());
            tracing::error!(
                program = name,
                error = text::root_cause(&error),
                "cannot start the program"
            );
            return Ok(Some(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    tracing::info!(epoch, "leading: started the program");
    // Whether its end was asked for by the election, and by a signal.
    let (mut deposed, mut ending, mut killed) = (false, false, false);
    let status = loop {
        if program.has_exited() && !deposed && !ending && !killed {
            deposed = !guard.is_valid() || watchdog.has_fired();
            killed = true;
            program.signal(Signal::KILL);
        }
        if let Some(status) = program.is_gone() {
            break status;
        }
        tokio::select! {
            biased;
            () = guard.lost(), if !killed => {
                program.signal(Signal::KILL);
                (deposed, killed) = (true, true);
                tracing::warn!(epoch, "the grant is running out: killed the program");
            }
            Some(deadline) = deadlines.next(), if !killed => {
                if !watchdog.extend(deadline) {
                    program.signal(Signal::KILL);
                    (deposed, killed) = (true, true);
                }
            }
            () = guard.stop_requested(), if !deposed && !ending && !killed => {
                program.signal(Signal::TERM);
                deposed = true;
                tracing::info!(epoch, "handing over: asked the program to stop");
            }
            Some(signal) = signals.next() => {
                ending |= ENDING.contains(&signal);
                if signal != Signal::CHILD {
                    program.signal(signal);
                }
            }
            // Where orphans cannot be adopted, their end sends no signal.
            () = tokio::time::sleep(Duration::from_millis(10)), if program.has_exited() => {}
        }
    };
    watchdog.dismiss();
    tracing::info!(epoch, status, "the program has ended");
    Ok((ending || !deposed).then_some(status))
}
