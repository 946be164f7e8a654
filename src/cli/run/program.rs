//! The program of `electd run`, as a process group.

use std::{ffi::OsString, io, os::unix::process::CommandExt, process::Command};

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::Watchdog;
use crate::os;

pub(super) struct Program {
    /// Of its first process, and of its group.
    id: Pid,
    status: Option<u8>,
}

/// Collects every child that has ended, as PID 1 must. Gives the status of `wanted` if it is among
/// them, as a shell would.
pub(super) fn reap(wanted: Option<Pid>) -> Option<u8> {
    let mut found = None;
    while let Ok(Some((id, status))) = process::wait(WaitOptions::NOHANG) {
        if Some(id) == wanted {
            found = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        }
    }
    found.map(|status| status as u8)
}

impl Program {
    pub fn start(words: &[OsString], epoch: i64, watchdog: &Watchdog) -> io::Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("ELECTD_EPOCH", epoch.to_string()).process_group(0);
        os::die_with_parent(&mut command);
        watchdog.guard(&mut command)?;
        Ok(Self { id: Pid::from_child(&command.spawn()?), status: None })
    }

    /// Signals the whole group.
    pub fn signal(&self, signal: Signal) {
        process::kill_process_group(self.id, signal).ok();
    }

    /// Whether its first process has ended.
    pub fn has_exited(&mut self) -> bool {
        self.status = reap(Some(self.id)).or(self.status);
        self.status.is_some()
    }

    /// The first process's status, once no process is left in the group.
    pub fn is_gone(&self) -> Option<u8> {
        self.status
            .filter(|_| process::test_kill_process_group(self.id) == Err(rustix::io::Errno::SRCH))
    }
}
