//! The program's parent. It starts the program once, and ends when the last descendant has.
//!
//! It takes [`Order`]s from `run` over a socket pair, and kills them all when its deadline passes
//! or `run` dies. Last of all it sends an [`Outcome`].

use std::{
    ffi::OsString,
    io::{self, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::{self, process::CommandExt},
    },
    process::{Command, ExitCode},
    time::Duration,
};

use clap::Args;
use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::{self, Pid, Signal},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};
use tokio_stream::StreamExt;

use super::{ENDING, family, signals};
use crate::{clock, os, text};

/// Sent as a letter and a 64-bit number.
#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    /// On the machine's monotonic clock.
    Deadline(Duration),
    /// With the epoch.
    Start(i64),
    Signal(Signal),
}

const ORDER_SIZE: usize = 9;

impl Order {
    fn encode(self) -> Vec<u8> {
        let (letter, number) = match self {
            Self::Deadline(deadline) => (b'd', deadline.as_nanos() as i64),
            Self::Start(epoch) => (b'e', epoch),
            Self::Signal(signal) => (b's', signal.as_raw().into()),
        };
        [&[letter][..], &number.to_be_bytes()].concat()
    }

    fn decode([letter, number @ ..]: [u8; ORDER_SIZE]) -> Option<Self> {
        let number = i64::from_be_bytes(number);
        match letter {
            b'd' => Some(Self::Deadline(Duration::from_nanos(number as u64))),
            b'e' => Some(Self::Start(number)),
            _ => Signal::from_named_raw(number as i32).map(Self::Signal),
        }
    }
}

/// Sent as a letter, the status and any text.
#[derive(Debug)]
pub(super) enum Outcome {
    Exited(u8),
    /// With a shell's status for that, and the reason.
    NotStarted(u8, String),
    /// The keeper killed the program, or did not start it, because its deadline had passed.
    TimeUp,
}

/// `run`'s end. Dropping it makes the keeper kill the program.
pub(super) struct Keeper {
    socket: UnixStream,
    /// The same socket. Orders go out at once, without waiting for the runtime to find it writable.
    orders: unix::net::UnixStream,
    received: Vec<u8>,
}

impl Keeper {
    /// `family::reap` collects the process when it ends.
    pub fn start(program: &[OsString]) -> io::Result<Self> {
        let (orders, theirs) = unix::net::UnixStream::pair()?;
        orders.set_nonblocking(true)?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        let mut command = Command::new(os::own_executable()?);
        command
            .arg0("electd")
            .args(["keeper", &theirs.as_raw_fd().to_string(), "--"])
            .args(program);
        // In a group of its own, so that Ctrl-Z does not freeze both.
        command.process_group(0).spawn()?;
        Ok(Self {
            socket: UnixStream::from_std(orders.try_clone()?)?,
            orders,
            received: Vec::new(),
        })
    }

    pub fn order(&mut self, order: Order) {
        if self.orders.write_all(&order.encode()).is_err() {
            // It is gone or frozen, and can no longer be relied on. This ends `outcome`.
            self.orders.shutdown(std::net::Shutdown::Both).ok();
        }
    }

    /// `None` if the keeper is gone without a word, which leaves the program to `run`.
    pub async fn outcome(&mut self) -> Option<Outcome> {
        while self.socket.read_buf(&mut self.received).await.is_ok_and(|count| count > 0) {}
        match &self.received[..] {
            [b'x', status] => Some(Outcome::Exited(*status)),
            [b'n', status, why @ ..] => {
                Some(Outcome::NotStarted(*status, String::from_utf8_lossy(why).into()))
            }
            [b't'] => Some(Outcome::TimeUp),
            _ => None,
        }
    }
}

#[derive(Debug, Args)]
pub struct KeeperOptions {
    #[arg(value_parser = clap::value_parser!(RawFd).range(3..))]
    socket: RawFd,
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

/// The keeper process.
pub async fn keep(options: KeeperOptions) -> io::Result<ExitCode> {
    #[expect(unsafe_code, reason = "an inherited descriptor has no other way in")]
    // SAFETY: `Keeper::start` left this descriptor open for this process, and nothing else owns it.
    let socket = unsafe { unix::net::UnixStream::from_raw_fd(options.socket) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    os::adopt_orphans()?;
    let report = match supervise(&mut socket, &options.program).await? {
        Outcome::Exited(status) => vec![b'x', status],
        Outcome::NotStarted(status, why) => [&[b'n', status], why.as_bytes()].concat(),
        Outcome::TimeUp => vec![b't'],
    };
    socket.write_all(&report).await.ok();
    socket.shutdown().await.ok();
    Ok(ExitCode::SUCCESS)
}

fn start(words: &[OsString], epoch: i64) -> Result<Pid, Outcome> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("ELECTD_EPOCH", epoch.to_string()).process_group(0);
    os::die_with_parent(&mut command);
    command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        let name = text::printable(&words[0].to_string_lossy());
        Outcome::NotStarted(status, format!("{name}: {}", text::root_cause(&error)))
    })
}

async fn supervise(socket: &mut UnixStream, words: &[OsString]) -> io::Result<Outcome> {
    // Caught and dropped: a service manager signals every process, and `run` passes on its own.
    let mut signals = signals()?;
    let (mut received, mut deadline) = (Vec::new(), Duration::ZERO);
    let (mut group, mut status) = (None, None);
    let (mut draining, mut abandoned, mut time_up) = (false, false, false);
    loop {
        // Short waits, since tokio's timers stand still during a suspend and the deadline does not.
        let nap = Duration::from_millis(if time_up || status.is_some() { 2 } else { 100 });
        let wake = (clock::monotonic() + nap).min(if time_up { Duration::MAX } else { deadline });
        tokio::select! {
            biased;
            count = socket.read_buf(&mut received), if !abandoned => abandoned = !count.is_ok_and(|count| count > 0),
            _ = signals.next() => {}
            () = clock::sleep_until(wake), if group.is_some() => {}
        }
        while let Some(bytes) = received.first_chunk().copied() {
            received.drain(..ORDER_SIZE);
            match Order::decode(bytes) {
                Some(Order::Deadline(later)) => deadline = later,
                Some(Order::Start(_)) if clock::monotonic() >= deadline => {
                    return Ok(Outcome::TimeUp);
                }
                Some(Order::Start(epoch)) => match start(words, epoch) {
                    Ok(id) => group = Some(id),
                    Err(outcome) => return Ok(outcome),
                },
                Some(Order::Signal(signal)) => {
                    draining |= ENDING.contains(&signal);
                    family::signal(group, signal);
                }
                None => {}
            }
        }
        let reaped = family::reap(group);
        status = status.or(reaped.status);
        // Where orphans cannot be adopted, the group is all that is known of them.
        let group_left = group.is_some_and(|group| process::test_kill_process_group(group).is_ok());
        if (group.is_some() || abandoned) && !reaped.children_left && !group_left {
            return Ok(status.filter(|_| !time_up).map_or(Outcome::TimeUp, Outcome::Exited));
        }
        time_up |= group.is_some() && (abandoned || clock::monotonic() >= deadline);
        // A wrapper script dies at once on SIGTERM, while its children still drain.
        if time_up || status.is_some() && !draining {
            family::signal(group.filter(|_| group_left), Signal::KILL);
        }
    }
}
