//! Kills that the kernel carries out by itself, when no process of ours is left to.
#![expect(unsafe_code, reason = "F_SETOWN and F_SETSIG have no safe interface")]

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{SigEvent, SigevNotify, Signal},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};

use super::descriptors;

/// From `asm-generic/fcntl.h`.
const F_SETSIG: i32 = 10;

fn control(descriptor: RawFd, command: i32, argument: i32) -> io::Result<()> {
    // SAFETY: each command used here takes an integer.
    Ok(Errno::result(unsafe { libc::fcntl(descriptor, command, argument) }).map(drop)?)
}

/// Kills a process group when it is dropped, or when this process ends in any way.
///
/// It is a socket pair whose ends both ask for SIGKILL in place of SIGIO. Whichever closes first sets off
/// the other, so the group needs no descriptor, and cannot disarm it by closing one.
#[derive(Debug)]
pub struct Tripwire([OwnedFd; 2]);

impl Tripwire {
    /// Aimed at nothing yet. It keeps `held` open until it has gone off: the kernel closes a dead
    /// process's descriptors in no promised order, but signals before it empties a socket.
    pub fn new(held: Option<&OwnedFd>) -> io::Result<Self> {
        let tripwire = Self(descriptors::wrap(held)?.into());
        for end in tripwire.ends() {
            control(end, F_SETSIG, libc::SIGKILL)?;
            control(end, libc::F_SETFL, libc::O_ASYNC)?;
        }
        Ok(tripwire)
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }

    pub fn aim(&self, group: i32) -> io::Result<()> {
        aim(self.ends(), group)
    }

    /// Drops it without a kill.
    pub fn disarm(self) -> io::Result<()> {
        self.ends().into_iter().try_for_each(|end| control(end, libc::F_SETFL, 0))
    }

    /// Puts the command in a new group, and aims at that before any of its code runs.
    pub fn aim_at(&self, command: &mut Command) {
        let ends = self.ends();
        // SAFETY: `aim` makes plain system calls, and neither allocates nor locks.
        unsafe { command.process_group(0).pre_exec(move || aim(ends, std::process::id() as i32)) };
    }
}

fn aim(ends: [RawFd; 2], group: i32) -> io::Result<()> {
    ends.into_iter().try_for_each(|end| control(end, libc::F_SETOWN, -group))
}

/// Kills this process at a set time, also while it is stopped. Dropping it disarms it.
#[derive(Debug)]
pub struct Fuse(Timer);

impl Fuse {
    pub fn new() -> io::Result<Self> {
        let kill = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
        Ok(Self(Timer::new(ClockId::CLOCK_BOOTTIME, SigEvent::new(kill))?))
    }

    /// `time` is on [`crate::clock::uptime`].
    pub fn set(&mut self, time: Duration) -> io::Result<()> {
        Ok(self.0.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?)
    }
}
