//! The check of a program's health, which runs only while the program does.

use std::{ffi::OsString, future::pending, process::Stdio, time::Duration};

use clap::Args;
use tokio::time::{Instant, timeout_at};
use tokio_stream::{Stream, StreamExt};

use super::{
    Failure,
    hook::{self, Hook, Variables},
    kept::Launcher,
    positive_duration,
};
use crate::probe::{self, Pace, Probe};

#[derive(Debug, Args)]
#[command(next_help_heading = "The program's health")]
#[group(id = "health")]
pub(super) struct Options {
    /// The program is well while this http:// or tcp:// URL answers
    #[arg(long, value_name = "URL", conflicts_with = "health_command")]
    health_url: Option<String>,
    /// Or while this shell command exits with 0
    #[arg(long, value_name = "COMMAND")]
    health_command: Option<String>,
    /// Or while this program does, run without a shell. Repeat the flag for each argument
    #[arg(long, value_name = "WORD", allow_hyphen_values = true, conflicts_with_all = ["health_url", "health_command"])]
    health_exec: Vec<OsString>,
    /// How often a program that is well is checked [default: 500ms for a URL, else 1s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    health_interval: Option<Duration>,
    /// How many failures in a row make it unwell
    #[arg(long, value_name = "COUNT", default_value_t = probe::FAILURES_TO_FALL, value_parser = clap::value_parser!(u32).range(1..))]
    health_failures: u32,
    /// How long one check may take
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = positive_duration)]
    health_timeout: Duration,
}

#[derive(Clone)]
enum Check {
    Url(Probe),
    Command(Vec<OsString>),
}

#[derive(Clone)]
pub(super) struct Health {
    check: Option<Check>,
    pace: Pace,
    timeout: Duration,
}

/// Why a program is not well, and for how long it had been.
pub(super) struct Illness {
    pub problem: String,
    pub well_for: Duration,
}

impl Options {
    pub fn parse(self) -> Result<Health, Failure> {
        // Not left to clap, whose message would repeat a password.
        let url = self.health_url.map(|url| url.trim().parse().map(Check::Url)).transpose();
        let url = url.map_err(|problem| Failure::Usage(format!("--health-url: {problem}")))?;
        let words = self.health_command.as_deref().map_or(self.health_exec, hook::shell);
        let check = url.or((!words.is_empty()).then_some(Check::Command(words)));
        let usual = match check {
            Some(Check::Url(_)) => probe::INTERVAL,
            Some(Check::Command(_)) => probe::INTERVAL * 2,
            None => Duration::from_secs(24 * 3600),
        };
        let while_well = self.health_interval.unwrap_or(usual);
        let pace =
            Pace { while_well, otherwise: usual.min(while_well), failures: self.health_failures };
        Ok(Health { check, pace, timeout: self.health_timeout })
    }
}

impl Health {
    /// The first verdict, and then each change. Without a check, the program is always well.
    pub fn verdicts<'a>(
        &'a self,
        launcher: &'a Launcher,
        variables: &'a Variables,
    ) -> impl Stream<Item = Result<(), String>> + Unpin {
        probe::verdicts(self.pace, move || async move {
            match &self.check {
                None => Ok(()),
                Some(Check::Url(url)) => url.check(self.timeout).await,
                Some(Check::Command(command)) => {
                    let hook = Hook { command, variables, timeout: self.timeout, guard: None };
                    hook.run(launcher, Stdio::null(), pending()).await
                }
            }
        })
    }

    /// Resolves when a program that has just started falls ill, or is not well within `start`.
    pub async fn illness(
        &self,
        start: Duration,
        launcher: &Launcher,
        variables: Variables,
    ) -> Illness {
        let (mut verdicts, give_up) = (self.verdicts(launcher, &variables), Instant::now() + start);
        let mut first = "no check has ended".to_owned();
        loop {
            match timeout_at(give_up, verdicts.next()).await {
                Ok(Some(Err(problem))) => first = problem,
                Ok(_) => break,
                Err(_) => {
                    let problem =
                        format!("it was not well within {start:?} of its start; at first: {first}");
                    return Illness { problem, well_for: Duration::ZERO };
                }
            }
        }
        let since = Instant::now();
        let problem = verdicts.next().await.and_then(Result::err).unwrap_or_default();
        Illness { problem, well_for: since.elapsed() }
    }
}
