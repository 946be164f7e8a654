//! Keeps one gRPC connection from costing more than its calls do.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::listener::{Stream, Ticket};

#[derive(Debug)]
struct Calls {
    ticket: Ticket,
    open: usize,
    ever: bool,
}

/// Protects a connection from eviction while it has a call under way.
#[derive(Debug)]
pub struct Activity(Mutex<Calls>);

/// One call, until it is dropped.
#[derive(Debug)]
pub struct Call(Arc<Activity>);

impl Activity {
    pub fn new(ticket: Ticket) -> Self {
        Self(Mutex::new(Calls { ticket, open: 0, ever: false }))
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn has_called(&self) -> bool {
        self.calls().ever
    }

    pub fn call(self: &Arc<Self>) -> Call {
        let mut calls = self.calls();
        (calls.open, calls.ever) = (calls.open + 1, true);
        if calls.open == 1 {
            calls.ticket.keep(true);
        }
        Call(self.clone())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut calls = self.0.calls();
        calls.open -= 1;
        if calls.open == 0 {
            calls.ticket.keep(false);
        }
    }
}

/// Reads nothing while a write is blocked. HTTP/2 would go on taking requests from a client that
/// reads no answers, and queue those without end.
pub struct Paced {
    stream: Stream,
    blocked: bool,
}

impl Paced {
    pub fn new(stream: Stream) -> Self {
        Self { stream, blocked: false }
    }

    fn note<T>(&mut self, context: &Context<'_>, outcome: Poll<T>) -> Poll<T> {
        if std::mem::replace(&mut self.blocked, outcome.is_pending()) && !self.blocked {
            // One task both reads and writes, and its last read registered no waker.
            context.waker().wake_by_ref();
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
        if self.blocked {
            Poll::Pending
        } else {
            Pin::new(&mut self.stream).poll_read(context, buffer)
        }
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
        let outcome = Pin::new(&mut self.stream).poll_flush(context);
        self.note(context, outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
