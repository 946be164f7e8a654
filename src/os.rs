//! Every Linux-only call, each with what other Unix systems do instead.

pub use imp::*;

#[cfg(target_os = "linux")]
mod imp {
    use std::{io, os::unix::process::CommandExt, process::Command};

    use rustix::{
        process::{self, Signal},
        time::ClockId,
    };

    /// Unlike `CLOCK_MONOTONIC`, this one runs on while the machine is suspended.
    pub const LEASE_CLOCK: ClockId = ClockId::Boottime;

    /// Has the kernel kill the child when the calling thread ends.
    #[expect(unsafe_code, reason = "it must be set between fork and exec")]
    pub fn die_with_parent(command: &mut Command) {
        let parent = process::getpid();
        let arm = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            match process::getppid() {
                Some(pid) if pid == parent => Ok(()),
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        };
        // SAFETY: `arm` makes two plain system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(arm) };
    }

    /// Makes orphaned descendants this process's children, so that it learns when they end.
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{io, process::Command};

    use rustix::time::ClockId;

    /// On macOS this one runs on during sleep.
    pub const LEASE_CLOCK: ClockId = ClockId::Monotonic;

    pub fn die_with_parent(_: &mut Command) {}

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }
}
