//! A program or a hook under its keeper, as `run` sees it.

use std::{cell::RefCell, ffi::OsString, io, process::Command, rc::Rc, time::Duration};

use tokio::io::{Interest, unix::AsyncFd};

use super::{
    channel::{Channel, Deadline, Order, Report, Start, Why},
    family::Family,
    keeper,
};
use crate::{
    client::Guard,
    clock,
    os::{
        self,
        signals::{Number, Signals},
    },
};

/// What every keeper is started with.
#[derive(Clone)]
pub(super) struct Launcher {
    pub signals: Rc<AsyncFd<Signals>>,
    pub family: Rc<RefCell<Family>>,
    pub stop_signal: Number,
    pub file_limit: Option<u64>,
}

impl Launcher {
    /// The keeper waits for [`Order::Start`]. The program inherits what `prepare` gives it.
    pub fn spawn(
        &self,
        words: &[OsString],
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Kept> {
        let (id, channel) = keeper::spawn(words, self.signals.get_ref(), prepare)?;
        self.family.borrow_mut().watch(id);
        self.family.borrow_mut().spare(id);
        Ok(Kept { id, channel: os::readable(channel)?, family: self.family.clone() })
    }

    /// For a program with no epoch, shard or terminal.
    pub fn plain_start(&self, deadline: Deadline, drain_timeout: Duration) -> Start {
        let Self { stop_signal, file_limit, .. } = *self;
        Start {
            epoch: None,
            shard: None,
            deadline,
            file_limit,
            stop_signal,
            drain_timeout,
            in_foreground: false,
        }
    }
}

/// Dropping it has the keeper kill all that it has started, and does not wait for that.
pub(super) struct Kept {
    id: i32,
    channel: AsyncFd<Channel<Order, Report>>,
    family: Rc<RefCell<Family>>,
}

impl Kept {
    pub fn order(&self, order: Order) {
        self.order_under(order, None);
    }

    /// The keeper gets the guard's lifeline with it.
    pub fn order_under(&self, order: Order, guard: Option<&Guard>) {
        self.channel.get_ref().send_with(order, guard.and_then(|guard| guard.lifeline.as_deref()));
    }

    pub async fn report(&self) -> Report {
        let received = self.channel.async_io(Interest::READABLE, Channel::receive).await;
        received.unwrap_or(Report::Killing(Why::Alone))
    }

    pub fn unread_reports(&self) -> impl Iterator<Item = Report> {
        std::iter::from_fn(|| self.channel.get_ref().receive().ok())
    }

    /// For when none has been heard yet. Unless this gives [`Report::Forked`], no program will start.
    pub fn first_report_or_never(&self) -> Option<Report> {
        self.unread_reports().next().or_else(|| {
            self.cut_off();
            self.unread_reports().next()
        })
    }

    /// Both ends then see the other as gone, and so kill the program.
    pub fn cut_off(&self) {
        self.channel.get_ref().end();
    }

    /// Returns only when every process of the program is gone.
    pub async fn kill(&self) {
        let (since, mut reported) = (clock::uptime(), false);
        let kill = || self.family.borrow_mut().kill_under(self.id, since);
        while let Err(survivors) = kill() {
            if let Some(error) =
                survivors.trouble.filter(|_| !std::mem::replace(&mut reported, true))
            {
                tracing::error!(error, "cannot stop the program; not letting go until it ends");
            }
            tokio::time::sleep(survivors.retry_after).await;
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.family.borrow_mut().forget(self.id);
    }
}
