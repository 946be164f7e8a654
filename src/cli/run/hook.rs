//! A short command. It has a keeper too, so nothing of it outlives its time.

use std::{
    ffi::OsString,
    io::{self, Read},
    pin::pin,
    process::Stdio,
    time::Duration,
};

use tokio_stream::{Stream, StreamExt};

use super::{
    channel::{Deadline, Exit, Order, Report},
    kept::Launcher,
};
use crate::{client::Guard, clock, text::root_cause};

pub(super) type Variables = Vec<(&'static str, String)>;

pub(super) fn shell(command: &str) -> Vec<OsString> {
    ["/bin/sh", "-c", command].map(Into::into).into()
}

pub(super) struct Hook<'a> {
    pub command: &'a [OsString],
    pub variables: &'a Variables,
    pub timeout: Duration,
    /// It is also killed before this grant ends.
    pub guard: Option<&'a Guard>,
}

impl Hook<'_> {
    /// Gives the problem, unless it exits with 0. Returns only when all of its processes are gone,
    /// also if it is `interrupted`.
    pub async fn run(
        &self,
        launcher: &Launcher,
        output: Stdio,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let kept = launcher.spawn(self.command, |command| {
            command.envs(self.variables.iter().cloned()).stdin(Stdio::null()).stdout(output);
        });
        let kept = kept.map_err(|error| root_cause(&error))?;
        let (ends, mut interrupted) = (clock::uptime() + self.timeout, pin!(interrupted));
        let mut deadlines = self.deadlines(ends);
        let first = deadlines.next().await.ok_or("it has no deadline")?;
        kept.order_under(Order::Start(launcher.plain_start(first, Duration::ZERO)), self.guard);
        let (mut outcome, mut kill_at) = (None, first.kill_at);
        loop {
            tokio::select! {
                biased;
                report = kept.report() => match report {
                    Report::Ended(Exit::Code(0)) => outcome = Some(Ok(())),
                    Report::Ended(exit) => outcome = Some(Err(format!("it exited with {}", exit.status()))),
                    Report::NotStarted(_, error) => outcome = Some(Err(error)),
                    Report::Clear => return outcome.unwrap_or(Err("it vanished".to_owned())),
                    Report::Killing(_) => break,
                    _ => {}
                },
                Some(deadline) = deadlines.next() => {
                    kill_at = deadline.kill_at;
                    kept.order(Order::Extend(deadline));
                }
                () = clock::sleep_until(kill_at) => break,
                () = &mut interrupted => break,
            }
        }
        let now = clock::uptime();
        kept.cut_off();
        kept.kill().await;
        outcome.unwrap_or_else(|| {
            Err(match () {
                () if now >= ends => format!("it did not end within {:?}", self.timeout),
                () if now >= kill_at => {
                    "it did not end before the grant or the drain did".to_owned()
                }
                () => "it was interrupted".to_owned(),
            })
        })
    }

    /// The same, and gives the start of what it has printed.
    pub async fn read(
        &self,
        launcher: &Launcher,
        interrupted: impl Future<Output = ()>,
    ) -> Result<String, String> {
        let open = || {
            let (reader, writer) = io::pipe()?;
            // Its keeper may still have the other end open.
            rustix::io::ioctl_fionbio(&reader, true)?;
            io::Result::Ok((reader, writer))
        };
        let ((mut reader, writer), mut bytes) =
            (open().map_err(|error| root_cause(&error))?, [0; 128]);
        self.run(launcher, writer.into(), interrupted).await?;
        let length = reader.read(&mut bytes).unwrap_or(0);
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    fn deadlines(&self, ends: Duration) -> impl Stream<Item = Deadline> + Unpin + use<> {
        let unbound = self.guard.is_none().then_some((ends, self.timeout));
        let mut bound = self.guard.map(Guard::deadlines);
        let bound = Box::pin(async_stream::stream! {
            while let Some(bound) = &mut bound && let Some(next) = bound.next().await {
                yield next;
            }
        });
        let all = tokio_stream::iter(unbound).chain(bound);
        all.map(move |(kill_at, margin)| Deadline::new((kill_at.min(ends), margin)))
    }
}
