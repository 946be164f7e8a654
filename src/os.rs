//! Every Linux-only call, each with what other Unix systems do instead.

pub use imp::*;

#[cfg(target_os = "linux")]
mod imp {
    use std::{fs, io, os::unix::process::CommandExt, path::PathBuf, process::Command};

    use rustix::{
        process::{self, Pid, Signal},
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

    /// This process's children, theirs, and so on.
    pub fn descendants() -> Vec<Pid> {
        let (mut found, mut next) = (vec![process::getpid()], 0);
        while let Some(parent) = found.get(next) {
            let threads =
                fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
            let lists: String = threads
                .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
                .collect();
            found.extend(lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)));
            next += 1;
        }
        found.split_off(1)
    }

    /// Still this very program after an upgrade has replaced its file.
    pub fn own_executable() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{io, path::PathBuf, process::Command};

    use rustix::{process::Pid, time::ClockId};

    /// On macOS this one runs on during sleep.
    pub const LEASE_CLOCK: ClockId = ClockId::Monotonic;

    pub fn die_with_parent(_: &mut Command) {}

    pub fn descendants() -> Vec<Pid> {
        Vec::new()
    }

    pub fn own_executable() -> io::Result<PathBuf> {
        std::env::current_exe()
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }
}
