//! This process's descendants. It adopts their orphans, so none can slip away by starting a group
//! or a session of its own, as `timeout` and daemons do.

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::os;

pub(super) struct Reaped {
    /// Of the wanted child, as a shell would give it, if that was among them.
    pub status: Option<u8>,
    pub children_left: bool,
}

/// Collects every child that has ended, as PID 1 must.
pub(super) fn reap(wanted: Option<Pid>) -> Reaped {
    let mut found = None;
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((id, status))) if Some(id) == wanted => {
                found =
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            }
            Ok(Some(_)) => {}
            last => {
                return Reaped {
                    status: found.map(|status| status as u8),
                    children_left: last.is_ok(),
                };
            }
        }
    }
}

/// Signals each descendant once: those in `group` all at the same instant, the others one by one.
pub(super) fn signal(group: Option<Pid>, signal: Signal) {
    let mut others = os::descendants();
    others.retain(|id| group.is_none() || process::getpgid(Some(*id)).ok() != group);
    if let Some(group) = group {
        process::kill_process_group(group, signal).ok();
    }
    for id in others {
        process::kill_process(id, signal).ok();
    }
}
