//! The check of a program's health, which runs only while the program does.

use std::{future::pending, process::Stdio, time::Duration};

use clap::Args;
use tokio::time::{Instant, timeout_at};
use tokio_stream::{Stream, StreamExt};

use super::{
    Failure,
    hook::{Hook, Variables},
    kept::Launcher,
    positive_duration,
};
use crate::probe::{self, Probe};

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
    /// How long one check may take
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = positive_duration)]
    health_timeout: Duration,
}

#[derive(Clone)]
enum Check {
    Url(Probe),
    Command(String),
}

#[derive(Clone)]
pub(super) struct Health {
    check: Option<Check>,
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
        Ok(Health {
            check: url.or(self.health_command.map(Check::Command)),
            timeout: self.health_timeout,
        })
    }
}

impl Health {
    /// The first verdict, and then each change. Without a check, the program is always well.
    pub fn verdicts<'a>(
        &'a self,
        launcher: &'a Launcher,
        variables: &'a Variables,
    ) -> impl Stream<Item = Result<(), String>> + Unpin {
        let interval = match self.check {
            Some(Check::Url(_)) => probe::INTERVAL,
            Some(Check::Command(_)) => probe::INTERVAL * 2,
            None => Duration::from_secs(24 * 3600),
        };
        probe::verdicts(interval, move || async move {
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
