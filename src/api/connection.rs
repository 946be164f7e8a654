//! Keeps one gRPC connection from costing more than its calls do.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tonic::Status;

use super::memory::{Memory, Pressure};
use crate::{limits, listener::Ticket, node::Handle, sync::lock, transport::Stream};

/// After reading this much, a connection lets the others and its own calls have their turn.
const TURN: usize = 4096;

/// What the connections of one listener share. HTTP/2's own limit on calls would make further
/// ones wait in silence.
#[derive(Debug)]
pub struct Allowance {
    calls: Arc<Semaphore>,
    campaigns: Arc<Semaphore>,
    stalls: Arc<Semaphore>,
    memory: Memory,
}

impl Allowance {
    pub fn new(node: Handle, memory: usize) -> Self {
        let [calls, campaigns, stalls] =
            [limits::CALLS, limits::CAMPAIGNS, limits::STALLED_CONNECTIONS]
                .map(|limit| Arc::new(Semaphore::new(limit)));
        Self { calls, campaigns, stalls, memory: Memory::new(node, memory) }
    }
}

#[derive(Debug)]
struct Calls {
    ticket: Ticket,
    open: usize,
    campaigns: usize,
    ever: bool,
}

/// One connection's calls. They protect it from eviction, and a campaign from every limit.
#[derive(Debug)]
pub struct Activity {
    allowance: Arc<Allowance>,
    calls: Mutex<Calls>,
}

/// One call, until it is dropped.
#[derive(Debug)]
pub struct Call {
    activity: Arc<Activity>,
    is_campaign: bool,
    _permit: OwnedSemaphorePermit,
}

impl Activity {
    pub fn new(ticket: Ticket, allowance: Arc<Allowance>) -> Self {
        Self { allowance, calls: Mutex::new(Calls { ticket, open: 0, campaigns: 0, ever: false }) }
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }

    pub fn has_called(&self) -> bool {
        self.calls().ever
    }

    fn is_campaigning(&self) -> bool {
        self.calls().campaigns > 0
    }

    pub fn call(self: &Arc<Self>, is_campaign: bool) -> Result<Call, Status> {
        let Allowance { calls, campaigns, memory, .. } = &*self.allowance;
        let reached = |limit: usize, what: &str| {
            Status::resource_exhausted(format!("the limit of {limit} {what} is reached"))
        };
        let permit = if is_campaign {
            campaigns
                .clone()
                .try_acquire_owned()
                .map_err(|_| reached(limits::CAMPAIGNS, "campaigns at once"))
        } else if memory.pressure() > Pressure::Low {
            Err(reached(memory.limit / limits::MEBIBYTE, "MiB of memory"))
        } else {
            calls.clone().try_acquire_owned().map_err(|_| reached(limits::CALLS, "calls at once"))
        }?;
        let mut calls = self.calls();
        (calls.open, calls.ever) = (calls.open + 1, true);
        calls.campaigns += usize::from(is_campaign);
        if calls.open == 1 {
            calls.ticket.keep(true);
        }
        Ok(Call { activity: self.clone(), is_campaign, _permit: permit })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut calls = self.activity.calls();
        calls.open -= 1;
        calls.campaigns -= usize::from(self.is_campaign);
        if calls.open == 0 {
            calls.ticket.keep(false);
        }
    }
}

/// Reads nothing while a write is blocked: HTTP/2 would go on taking requests from a client that
/// reads no answers, and queue those without end. Fails when the listener has no room left.
pub struct Paced {
    stream: Stream,
    activity: Arc<Activity>,
    /// Set while a write is blocked. A campaign needs no permit.
    stall: Option<Option<OwnedSemaphorePermit>>,
    read_this_turn: usize,
}

impl Paced {
    pub fn new(stream: Stream, activity: Arc<Activity>) -> Self {
        Self { stream, activity, stall: None, read_this_turn: 0 }
    }

    fn note<T>(
        &mut self,
        context: &Context<'_>,
        outcome: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            if self.stall.take().is_some() {
                // One task both reads and writes, and its last read registered no waker.
                context.waker().wake_by_ref();
            }
        } else if self.stall.is_none() {
            let permit = self.activity.allowance.stalls.clone().try_acquire_owned().ok();
            if permit.is_none() && !self.activity.is_campaigning() {
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
            self.stall = Some(permit);
        }
        outcome
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.stall.is_some() {
            return Poll::Pending;
        }
        if self.read_this_turn >= TURN {
            self.read_this_turn = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.stream).poll_read(context, buffer);
        let read = buffer.filled().len() - before;
        self.read_this_turn = if outcome.is_ready() { self.read_this_turn + read } else { 0 };
        let is_full = || self.activity.allowance.memory.pressure() == Pressure::Critical;
        if read > 0 && is_full() && !self.activity.is_campaigning() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        outcome
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note(context, outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
