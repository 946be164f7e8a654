//! `electd supervise`: runs a program on every replica, and makes it the primary on the leader.
//!
//! The `replica` is the program's life under its keeper. The `standby` follows each leader and
//! campaigns, and the `primary` promotes and demotes. From before `--promote` until `--demote` has
//! succeeded, the keeper has the grant's deadline, as under `run`.

mod primary;
mod replica;
mod standby;

use std::{
    cell::Cell,
    ffi::OsString,
    process::{ExitCode, Stdio},
    time::Duration,
};

use clap::Args;
use tokio::time::{Instant, sleep};
use tokio_stream::StreamExt;

use self::replica::{Facts, Replica};
use super::{
    Common, Failure, Runner,
    backoff::Backoff,
    channel::Exit,
    duration,
    health::Health,
    hook::{Hook, Variables, shell},
    kept::Launcher,
    positive_duration,
};
use crate::{
    client::{Client, Guard, Update},
    os::signals::SIGKILL,
    proto::Node,
    text::printable,
};

/// How often the progress is read when nothing happens.
const READING: Duration = Duration::from_secs(1);
/// The `read_in` of a replica that has no reading yet.
const UNREAD: i64 = -1;
/// How soon the other replicas' readings are asked for again.
const ASK_AGAIN: Duration = Duration::from_millis(10);
/// A program that ends this soon after its very first start cannot be run at all.
const FALSE_START: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
#[command(
    after_help = "Hooks are shell commands. They find the leader in ELECTD_EPOCH, ELECTD_LEADER_NAME and ELECTD_LEADER_ADDRESS."
)]
pub struct Options {
    #[command(flatten)]
    hooks: Hooks,
    /// The program and its arguments. It must start as a replica, and never as a primary
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
struct Hooks {
    /// Makes the program the primary
    #[arg(long, value_name = "COMMAND", value_parser = hook)]
    promote: String,
    /// Makes it take no more writes. If this fails, the program is killed
    #[arg(long, value_name = "COMMAND", value_parser = hook)]
    demote: String,
    /// Makes it a replica of the leader
    #[arg(long, value_name = "COMMAND", value_parser = hook)]
    follow: String,
    /// Prints how up to date it is, as a number. The furthest replica is promoted
    #[arg(long, value_name = "COMMAND", value_parser = hook)]
    progress: Option<String>,
    /// How long --promote, --demote or --follow may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    hook_timeout: Duration,
    /// How long --progress may take
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = positive_duration)]
    progress_timeout: Duration,
    /// How long a winner waits for the others to read their progress again, at most
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    settle: Duration,
}

/// An unset variable in a script would otherwise make a `--demote` that always succeeds.
fn hook(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it is empty; for a hook that does nothing, give `true`")
    } else {
        Ok(text.to_owned())
    }
}

pub(in crate::cli) async fn supervise(options: Options) -> Result<ExitCode, Failure> {
    let Options { hooks, command, common } = options;
    let work = async |mut runner: Runner, client: Client| {
        let (launcher, health) = (runner.launcher.clone(), runner.health.clone());
        let (mut backoff, mut is_first, has_read) = (Backoff::RESTART, true, Cell::new(false));
        loop {
            let (replica, started) = (Replica::start(&launcher, &command)?, Instant::now());
            let mut supervisor = Supervisor {
                hooks: &hooks,
                launcher: &launcher,
                client: &client,
                replica: &replica,
                progress: None,
                failed_readings: 0,
                has_read: &has_read,
            };
            let (exit, outcome) = tokio::join!(replica.tend(&mut runner), supervisor.play(&health));
            outcome?;
            let is_early = std::mem::take(&mut is_first) && started.elapsed() < FALSE_START;
            // A kill, as after a failed hook, says nothing of the program.
            if replica.facts().is_leaving || is_early && exit != Exit::Signal(SIGKILL) {
                return Ok(exit);
            }
            let pause = backoff.next(started.elapsed());
            tracing::warn!(?pause, "starting the program again, as a replica, after a pause");
            if let Err(exit) = runner.stand_by(sleep(pause)).await? {
                return Ok(exit);
            }
        }
    };
    common.perform(false, work).await
}

/// The roles that one life of the program goes through. It runs one hook at a time.
struct Supervisor<'a> {
    hooks: &'a Hooks,
    launcher: &'a Launcher,
    client: &'a Client,
    replica: &'a Replica,
    /// What the node was last told, unless a reading has failed since.
    progress: Option<i64>,
    /// In a row.
    failed_readings: u32,
    /// In any life of the program. Until then the others must not take it for empty.
    has_read: &'a Cell<bool>,
}

fn variables(epoch: i64, leader: &Node) -> Variables {
    vec![
        ("ELECTD_EPOCH", epoch.to_string()),
        ("ELECTD_LEADER_NAME", leader.name.clone()),
        ("ELECTD_LEADER_ADDRESS", leader.address.clone()),
    ]
}

impl Supervisor<'_> {
    /// Returns when the program has ended, or has been asked to. It is no primary by then.
    async fn play(&mut self, health: &Health) -> Result<(), Failure> {
        let (replica, client, launcher, none) =
            (self.replica, self.client, self.launcher, Variables::new());
        let (mut updates, mut verdicts) = (client.watch(), health.verdicts(launcher, &none));
        let learn = async {
            loop {
                tokio::select! {
                    Some(update) = updates.next() => replica.learn(|facts| match update {
                        Update::State(state) => facts.note_state(*state),
                        Update::Unknown(_) => facts.leader = None,
                    }),
                    Some(verdict) = verdicts.next() => {
                        replica.learn(|facts| facts.is_well = verdict.is_ok());
                        if let Err(problem) = verdict {
                            tracing::warn!(problem, "the program is not well, so this node does not campaign");
                        }
                    }
                }
            }
        };
        let roles = async {
            let (mut backoff, mut pause) = (Backoff::BID, Duration::ZERO);
            while let Some((campaign, guard)) = self.stand_by(pause).await? {
                let began = Instant::now();
                let outcome = self.lead(&guard).await;
                drop(guard);
                campaign.close().await;
                pause = outcome.map_or_else(
                    |problem| {
                        let pause = backoff.next(began.elapsed());
                        tracing::warn!(problem, ?pause, "resigned; not campaigning for a while");
                        pause
                    },
                    |()| Duration::ZERO,
                );
            }
            Ok(())
        };
        let outcome = tokio::select! { outcome = roles => outcome, never = learn => never };
        replica.stop();
        outcome
    }

    async fn run_hook(
        &self,
        command: &str,
        variables: &Variables,
        guard: Option<&Guard>,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let hook =
            Hook { command: &shell(command), variables, timeout: self.hooks.hook_timeout, guard };
        hook.run(self.launcher, Stdio::inherit(), interrupted).await
    }

    /// Reads the progress, and tells the node. An interrupted reading changes nothing.
    async fn read_progress(&mut self, interrupted: impl Future<Output = ()>) {
        let Some(command) = &self.hooks.progress else { return };
        let hook = Hook {
            command: &shell(command),
            variables: &Variables::new(),
            timeout: self.hooks.progress_timeout,
            guard: None,
        };
        let (mut was_interrupted, mut interrupted) = (false, std::pin::pin!(interrupted));
        let read_in = self.facts().epoch.max(1);
        if !self.has_read.get() {
            tokio::select! { _ = self.client.report_reading(0, UNREAD) => {} () = &mut interrupted => return }
        }
        let printed = hook
            .read(self.launcher, async {
                (_, was_interrupted) = (interrupted.as_mut().await, true)
            })
            .await;
        if was_interrupted {
            return;
        }
        let report = async {
            let printed = printed?;
            let number = printed.trim().parse().ok().filter(|number| *number >= 0);
            let number = number.ok_or_else(|| {
                format!(
                    "it printed \"{}\", which is not a whole number from 0",
                    printable(&printed)
                )
            })?;
            self.client.report_reading(number, read_in).await.map_err(|error| error.to_string())?;
            self.has_read.set(true);
            Ok::<_, String>(number)
        };
        let reading = tokio::select! { reading = report => reading, () = interrupted => return };
        self.failed_readings =
            if reading.is_ok() { 0 } else { self.failed_readings.saturating_add(1) };
        // The first often fails, since the program is still starting.
        if let (Err(problem), 2) = (&reading, self.failed_readings) {
            tracing::warn!(problem, "cannot read and report the program's progress");
        }
        self.progress = reading.ok();
    }

    fn facts(&self) -> Facts {
        self.replica.facts()
    }
}
