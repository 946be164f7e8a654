//! A second process that kills the program's group when its grant ends, or when `run` dies.
//!
//! `run` does so itself, unless it is frozen or killed. The kernel's parent-death signal would cover
//! only the second, and only the program's first process.
//!
//! The two talk over a socket pair. `run` sends orders of nine bytes: a kind, and a number. The
//! watchdog sends one byte before it kills.

use std::{
    env,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use rustix::process::{self, Pid, Signal};

use crate::clock;

const DEADLINE: u8 = b'd';
const GROUP: u8 = b'g';
const DISMISS: u8 = b'x';

fn order(mut socket: &UnixStream, kind: u8, number: u64) -> io::Result<()> {
    let mut bytes = [kind; 9];
    bytes[1..].copy_from_slice(&number.to_be_bytes());
    socket.write_all(&bytes)
}

/// `run`'s end. Dropping it without [`Self::dismiss`] kills the group.
pub(super) struct Watchdog(UnixStream);

impl Watchdog {
    /// `program::reap` collects the process when it ends.
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // In a group of its own, so that Ctrl-C and Ctrl-Z pass it by.
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("watchdog")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self(ours))
    }

    /// False if the watchdog is gone, in which case the program must not run.
    pub fn extend(&mut self, deadline: Duration) -> bool {
        order(&self.0, DEADLINE, deadline.as_nanos() as u64).is_ok()
    }

    /// Has the child announce itself before it executes anything, so that it is never unguarded.
    #[expect(unsafe_code, reason = "it must happen between fork and exec")]
    pub fn guard(&self, command: &mut Command) -> io::Result<()> {
        let socket = self.0.try_clone()?;
        let announce = move || order(&socket, GROUP, std::process::id().into());
        // SAFETY: `announce` makes two plain system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(announce) };
        Ok(())
    }

    /// Whether it has killed the program, or is itself gone.
    pub fn has_fired(&mut self) -> bool {
        !self.0.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The group is gone, and its id may soon be another's.
    pub fn dismiss(self) {
        order(&self.0, DISMISS, 0).ok();
    }
}

/// The watchdog process.
pub fn watch() -> io::Result<ExitCode> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut deadline, mut group) = (Duration::ZERO, None);
    loop {
        // Short waits, since this timer stands still during a suspend and the deadline does not.
        let left = deadline.saturating_sub(clock::monotonic());
        socket.set_read_timeout(
            group.map(|_| left.clamp(Duration::from_micros(1), Duration::from_millis(50))),
        )?;
        let mut bytes = [0; 9];
        match socket.read_exact(&mut bytes).map(|()| bytes) {
            Ok([DEADLINE, number @ ..]) => {
                deadline = Duration::from_nanos(u64::from_be_bytes(number))
            }
            Ok([GROUP, number @ ..]) => group = Pid::from_raw(u64::from_be_bytes(number) as i32),
            Ok(_) => return Ok(ExitCode::SUCCESS),
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && clock::monotonic() < deadline => {}
            Err(_) => break,
        }
    }
    if let Some(group) = group {
        socket.write_all(b"!").ok();
        process::kill_process_group(group, Signal::KILL).ok();
    }
    Ok(ExitCode::SUCCESS)
}
