//! What `run` and its keeper say to each other, and the socket that carries it.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    time::Duration,
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, Shutdown, SocketFlags, SocketType},
    process::WaitStatus,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::hook::Variables;
use crate::os::{descriptors, signals::Number};

/// From `run` to the keeper.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) enum Order {
    /// The lifeline comes with it, if there is one.
    Start(Start),
    /// A program that has run without a deadline gets one, and any lifeline with it.
    Bind(Deadline),
    Extend(Deadline),
    /// Ask the program to stop, and kill it after the drain.
    Stop,
    /// Pass a signal on. If it is `ending`, what the program leaves behind may drain too.
    Signal {
        signal: Number,
        whole_group: bool,
        ending: bool,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Start {
    pub epoch: Option<i64>,
    /// Its index, and the count in use.
    pub shard: Option<(u32, u32)>,
    pub deadline: Deadline,
    /// The limit on open files that `run` started with.
    pub file_limit: Option<u64>,
    pub stop_signal: Number,
    pub drain_timeout: Duration,
    pub in_foreground: bool,
}

impl Start {
    /// What the program and its health check find in their environment.
    pub fn variables(&self) -> Variables {
        let shard = self
            .shard
            .iter()
            .flat_map(|(index, count)| [("ELECTD_SHARD", index), ("ELECTD_SHARDS", count)]);
        let shard = shard.map(|(name, number)| (name, number.to_string()));
        shard.chain(self.epoch.map(|epoch| ("ELECTD_EPOCH", epoch.to_string()))).collect()
    }
}

/// On [`crate::clock::uptime`].
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Deadline {
    /// When the keeper kills the program.
    pub kill_at: Duration,
    /// When the kernel does, if the keeper has not. The grant ends later still.
    pub fuse_at: Duration,
}

impl Deadline {
    /// `margin` is what is left of the grant at `kill_at`.
    pub fn new((kill_at, margin): (Duration, Duration)) -> Self {
        Self { kill_at, fuse_at: kill_at + margin / 2 }
    }

    pub fn never() -> Self {
        Self::new((Duration::from_secs(u32::MAX.into()), Duration::ZERO))
    }
}

/// From the keeper to `run`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) enum Report {
    /// With the program's id, which is also its group's. That process sends this itself, since the
    /// keeper may freeze before it says more. If it cannot, it runs none of the program's code.
    Forked(i32),
    Started,
    /// With a shell's status for that, and the reason.
    NotStarted(u8, String),
    /// It has obeyed [`Order::Bind`].
    Bound,
    /// A signal has stopped the program.
    Suspended(Number),
    Trouble(String),
    /// The program has ended. Other processes of it may be left.
    Ended(Exit),
    /// The last report: no process is left.
    Clear,
    /// The last report: the keeper is killing what is left.
    Killing(Why),
}

/// How a process ends.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub(super) enum Exit {
    Code(u8),
    Signal(Number),
}

impl Exit {
    /// `None` if the process has only stopped or continued.
    pub fn of(status: WaitStatus) -> Option<Self> {
        let code = status.exit_status().map(|code| Self::Code(code as u8));
        code.or(status.terminating_signal().map(Self::Signal))
    }

    /// As a shell shows it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub(super) enum Why {
    GrantEnding,
    DrainOver,
    Suspended,
    /// The program ended unasked.
    LeftBehind,
    /// The other of the two processes is gone.
    Alone,
}

/// One end of a socket pair that keeps messages whole, and never waits.
#[derive(Debug)]
pub(super) struct Channel<Out, In>(OwnedFd, PhantomData<(Out, In)>);

pub(super) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn new(socket: OwnedFd) -> Self {
        Self(socket, PhantomData)
    }

    /// A receiver that is gone or frozen can no longer be relied on, so a failure ends the channel.
    /// What it has already sent can still be received.
    pub fn send(&self, message: Out) {
        self.send_with(message, None);
    }

    pub fn send_with(&self, message: Out, passed: Option<&OwnedFd>) {
        self.try_send(message, passed).unwrap_or_else(|_| self.end());
    }

    pub fn try_send(&self, message: Out, passed: Option<&OwnedFd>) -> io::Result<()> {
        let bytes = serde_json::to_vec(&message).expect("these types have a JSON form");
        Ok(descriptors::send(&self.0, &bytes, passed)?)
    }

    pub fn end(&self) {
        net::shutdown(&self.0, Shutdown::Both).ok();
    }

    /// Fails with `WouldBlock` if nothing is waiting, and otherwise only at the channel's end.
    pub fn receive(&self) -> io::Result<In> {
        Ok(self.receive_with()?.0)
    }

    pub fn receive_with(&self) -> io::Result<(In, Option<OwnedFd>)> {
        let mut bytes = [0; 8192];
        loop {
            match descriptors::receive(&self.0, &mut bytes) {
                // Said once, ahead of the last messages, if the other end left some of ours unread.
                Err(Errno::CONNRESET) => {}
                Err(error) => return Err(error.into()),
                Ok((length, passed)) => {
                    return Ok((serde_json::from_slice(&bytes[..length])?, passed));
                }
            }
        }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
