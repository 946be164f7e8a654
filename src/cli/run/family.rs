//! This process's descendants. It adopts their orphans, so none can slip away by starting a group
//! or a session of its own, as `timeout` and daemons do.

use std::{io, time::Duration};

use rustix::{
    io::Errno,
    process::{self, WaitOptions, WaitStatus},
};

use crate::{
    clock,
    os::{
        children::{self, Process},
        signals::{self, SIGKILL},
    },
    text::root_cause,
};

/// A killed process that is still there after this long is stuck.
const DYING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) struct Family {
    /// Children that a shell left to this process by `exec`. They are not the program's.
    inherited: Vec<i32>,
}

/// Why the family is not gone yet.
pub(super) struct Survivors {
    /// Set if waiting is unlikely to help.
    pub trouble: Option<String>,
    pub retry_after: Duration,
}

impl Family {
    /// Fails if descendants cannot be listed.
    pub fn found() -> io::Result<Self> {
        children::adopt_orphans()?;
        let own = children::list()?.into_iter().filter(is_child);
        Ok(Self { inherited: own.map(|child| child.id).collect() })
    }

    /// For a process that was started without children.
    pub fn empty() -> io::Result<Self> {
        children::adopt_orphans().map(|()| Self { inherited: Vec::new() })
    }

    /// Collects every child that has ended, as PID 1 must. `changed` also hears of those that stop
    /// or continue. Returns whether any child is left.
    pub fn reap(&mut self, mut changed: impl FnMut(i32, WaitStatus)) -> bool {
        loop {
            match process::wait(
                WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED,
            ) {
                Ok(Some((id, status))) => {
                    if status.exited() || status.signaled() {
                        self.inherited.retain(|inherited| *inherited != id.as_raw_pid());
                    }
                    changed(id.as_raw_pid(), status);
                }
                last => return !matches!(last, Err(Errno::CHILD)),
            }
        }
    }

    /// Parents come before their children.
    pub fn members(&self) -> io::Result<Vec<Process>> {
        let mut all = children::list()?;
        all.sort_by_key(|process| process.parent);
        let own = |process: &&Process| is_child(process) && !self.inherited.contains(&process.id);
        let (mut found, mut next): (Vec<_>, _) = (all.iter().filter(own).copied().collect(), 0);
        while let Some(parent) = found.get(next).map(|parent| parent.id) {
            let first = all.partition_point(|process| process.parent < parent);
            found.extend(all[first..].iter().take_while(|process| process.parent == parent));
            next += 1;
        }
        Ok(found)
    }

    /// Kills every member. Call it again until it succeeds, with the time of the first call.
    pub fn kill(&mut self, since: Duration) -> Result<(), Survivors> {
        if !self.reap(|_, _| {}) {
            return Ok(());
        }
        let waited = clock::uptime().saturating_sub(since);
        let trouble = match self.members() {
            Ok(members) if members.is_empty() && !self.inherited.is_empty() => return Ok(()),
            Ok(members) => {
                let refusals: Vec<_> = members.iter().filter_map(kill).collect();
                let stuck = || match members.first() {
                    Some(member) => format!("process {} does not die", member.id),
                    None => "a process does not die, and /proc hides it".to_owned(),
                };
                refusals.into_iter().next().or_else(|| (waited > DYING).then(stuck))
            }
            Err(error) => Some(format!("cannot list processes in /proc: {}", root_cause(&error))),
        };
        let retry_after = (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(100));
        Err(Survivors { trouble, retry_after })
    }
}

pub(super) fn is_child(process: &Process) -> bool {
    process.parent == std::process::id() as i32
}

/// Gives the reason if a living process could not be signalled.
fn kill(process: &Process) -> Option<String> {
    // A zombie's other threads may still be running.
    signal(process.id, SIGKILL).err().filter(|_| !process.is_zombie)
}

/// A process that has just ended needs no signal.
pub(super) fn signal(target: i32, signal: signals::Number) -> Result<(), String> {
    match signals::send(target, signal) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => Err(format!(
            "cannot signal process {}: {}; another user's process needs CAP_KILL",
            target.abs(),
            root_cause(&error)
        )),
        _ => Ok(()),
    }
}
