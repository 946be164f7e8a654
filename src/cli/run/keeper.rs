//! The program's parent. It starts the program once, and ends when the last descendant has.
//!
//! It kills them all when its deadline passes or `run` dies. If it is killed itself, its tripwires
//! kill them; if it is frozen, its fuse kills it.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::process::{CommandExt, parent_id},
    },
    process::{Command, ExitCode},
    sync::Arc,
    thread,
    time::Duration,
};

use clap::Args;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd},
    process::WaitStatus,
};

use super::{
    channel::{self, Channel, Deadline, Exit, Order, Report, Start, Why},
    family::{self, Family},
    scout::Scout,
};
use crate::{
    clock,
    os::{
        self, children, descriptors,
        signals::{Number, SIGCONT, SIGKILL, Signals},
        tripwire::{Fuse, Tripwire},
    },
    text::{printable, root_cause},
};

/// No signal tells of an adoption, so a drain looks for orphans this often.
const ORPHAN_POLL: Duration = Duration::from_millis(50);

/// systemd addresses these to the process that it started, and a program ignores them otherwise.
const ADDRESSED: [&str; 2] = ["LISTEN_PID", "WATCHDOG_PID"];

/// Starts a keeper, which waits for orders, and gives its id. Closing the channel makes it kill the program.
pub(super) fn spawn(
    words: &[OsString],
    signals: &Signals,
    prepare: impl FnOnce(&mut Command),
) -> io::Result<(i32, Channel<Order, Report>)> {
    let (ours, theirs) = channel::pair()?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let mut command = Command::new(children::OWN_EXECUTABLE);
    command.arg0("electd").args(["keeper", &theirs.as_raw_fd().to_string(), "--"]).args(words);
    prepare(&mut command);
    signals.restore_in(&mut command);
    // In a group of its own, so that Ctrl-Z does not freeze both. `Family::reap` collects it.
    let id = children::start_without_waiting(command.process_group(0), |error| {
        let report = Report::NotStarted(126, format!("its keeper: {}", root_cause(&error)));
        Channel::<Report, Order>::new(theirs).send(report);
    })?;
    Ok((id, Channel::new(ours)))
}

#[derive(Debug, Args)]
pub struct Options {
    #[arg(value_parser = clap::value_parser!(RawFd).range(3..))]
    socket: RawFd,
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

/// The keeper process.
pub fn keep(options: &Options) -> io::Result<ExitCode> {
    // Caught and dropped: a service manager signals every process, and `run` passes on its own.
    let signals = Signals::catch()?;
    #[expect(unsafe_code, reason = "an inherited descriptor has no other way in")]
    // SAFETY: `spawn` left this descriptor open for this process, and nothing else owns it.
    let socket = unsafe { OwnedFd::from_raw_fd(options.socket) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    let mut keeper = Keeper {
        run: Arc::new(Channel::new(socket)),
        signals,
        family: Family::empty()?,
        lifeline: None,
        put_back: None,
    };
    let last = keeper.serve(&options.program).unwrap_or_else(|error| {
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        let name = printable(&options.program[0].to_string_lossy());
        Report::NotStarted(status, format!("{name}: {}", root_cause(&error)))
    });
    keeper.run.send(last);
    let since = clock::uptime();
    while let Err(survivors) = keeper.family.kill(since) {
        thread::sleep(survivors.retry_after);
    }
    Ok(ExitCode::SUCCESS)
}

struct Keeper {
    run: Arc<Channel<Report, Order>>,
    signals: Signals,
    family: Family,
    /// Open until the last process has gone, since a program may close its own copy.
    lifeline: Option<Arc<OwnedFd>>,
    /// An order that came before the program had started.
    put_back: Option<Order>,
}

impl Keeper {
    /// Waits for an order or a signal, but no longer than `patience`.
    fn wait(&self, patience: Option<Duration>) -> io::Result<()> {
        let mut sources =
            [PollFd::new(&self.run, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        match poll(&mut sources, patience.and_then(|time| time.try_into().ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        while self.signals.receive().is_ok() {}
        Ok(())
    }

    fn next_order(&mut self) -> Result<Option<Order>, Why> {
        if let Some(order) = self.put_back.take() {
            return Ok(Some(order));
        }
        match self.run.receive_with() {
            Ok((order, lifeline)) => {
                self.lifeline = lifeline.map(Arc::new).or(self.lifeline.take());
                Ok(Some(order))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(_) => Err(Why::Alone),
        }
    }

    /// With the latest deadline, since this process may have taken most of a grant to get here.
    fn await_start(&mut self) -> io::Result<Result<Start, Why>> {
        let mut start: Option<Start> = None;
        loop {
            match (self.next_order(), &mut start) {
                (Err(why), _) => return Ok(Err(why)),
                (Ok(Some(Order::Start(given))), None) => start = Some(given),
                (Ok(Some(_)), None) => {}
                (Ok(None), None) => self.wait(None)?,
                (Ok(Some(Order::Extend(later))), Some(start)) => start.deadline = later,
                (Ok(other), Some(start)) => {
                    self.put_back = other;
                    return Ok(Ok(*start));
                }
            }
        }
    }

    /// Gives the last report. Every group of the program has been killed by then.
    fn serve(&mut self, words: &[OsString]) -> io::Result<Report> {
        // Dropped last, so it is there until the tripwires have gone off.
        let mut fuse = Fuse::new()?;
        let start = match self.await_start()? {
            Ok(start) => start,
            Err(why) => return Ok(Report::Killing(why)),
        };
        if clock::uptime() >= start.deadline.kill_at {
            return Ok(Report::Killing(Why::GrantEnding));
        }
        fuse.set(start.deadline.fuse_at)?;
        let tripwire = Tripwire::new(self.lifeline.as_deref())?;
        // The program's hold on the lifeline, above the numbers that scripts use.
        let wrap = |own: &OwnedFd| fcntl_dupfd_cloexec(descriptors::wrap(Some(own))?.1, 10);
        let inherited = self.lifeline.as_deref().map(wrap).transpose()?;
        os::limit_files(start.file_limit)?;
        let mut program =
            Program::new(self.launch(words, &start, &tripwire, inherited.as_ref())?, start);
        self.run.send(Report::Started);
        // Each group takes two descriptors. The program has the usual limit by now.
        os::allow_many_files();
        let run = self.run.clone();
        let scout = Scout::start(
            self.family.clone(),
            (program.id, tripwire),
            self.lifeline.clone(),
            move |error| {
                let error = root_cause(&error);
                run.send(Report::Trouble(format!("cannot watch the program's groups: {error}")));
            },
        )?;
        let last = self.supervise(&mut program, &mut fuse, &scout);
        // Until it is reaped, its id cannot pass to another process. The tripwire does the same.
        if !program.has_ended {
            family::signal(-program.id, SIGKILL).ok();
        }
        last
    }

    fn launch(
        &self,
        words: &[OsString],
        start: &Start,
        tripwire: &Tripwire,
        inherited: Option<&OwnedFd>,
    ) -> io::Result<i32> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        tripwire.aim_at(&mut command);
        os::die_with_parent(&mut command);
        let is_for_run = |name: &&str| env::var(name) == Ok(parent_id().to_string());
        let addressed = ADDRESSED.into_iter().filter(is_for_run).map(|name| (name, None));
        let own = start.variables().into_iter().map(|(name, value)| (name, Some(value)));
        children::set_variables(&mut command, addressed.chain(own).collect());
        let run = self.run.clone();
        children::tell_id(&mut command, move |id| run.try_send(Report::Forked(id), None));
        if start.in_foreground {
            children::start_in_foreground(&mut command);
        }
        // Last, since taking the terminal needs SIGTTOU blocked.
        self.signals.restore_in(&mut command);
        if let Some(inherited) = inherited {
            fcntl_setfd(inherited, FdFlags::empty())?;
        }
        Ok(command.spawn()?.id() as i32)
    }

    fn supervise(
        &mut self,
        program: &mut Program,
        fuse: &mut Fuse,
        scout: &Scout,
    ) -> io::Result<Report> {
        loop {
            let any_left = self.family.reap(|id, status| {
                if let Some(report) = (id == program.id).then(|| program.changed(status)).flatten()
                {
                    self.run.send(report);
                }
            });
            if !any_left {
                return Ok(Report::Clear);
            }
            let outcome = match self.next_order() {
                Ok(Some(Order::Bind(deadline))) => {
                    (program.offered, program.deadline) = (deadline, deadline);
                    fuse.set(deadline.fuse_at)?;
                    scout.hold(self.lifeline.clone())?;
                    self.run.send(Report::Bound);
                    Ok(())
                }
                Ok(Some(order)) => program.obey(order),
                Ok(None) => program.stop_orphans(&self.family),
                Err(why) => return Ok(Report::Killing(why)),
            };
            outcome.unwrap_or_else(|trouble| self.run.send(Report::Trouble(trouble)));
            let (end, why) = program.end();
            let Some(left) = end.checked_sub(clock::uptime()) else {
                return Ok(Report::Killing(why));
            };
            fuse.set(program.deadline.fuse_at)?;
            self.wait(Some(if program.has_ended { left.min(ORPHAN_POLL) } else { left }))?;
        }
    }
}

struct Program {
    id: i32,
    start: Start,
    /// The latest from `run`.
    offered: Deadline,
    /// The one in force. A suspended program's stands still, as a frozen application's would.
    deadline: Deadline,
    is_suspended: bool,
    has_ended: bool,
    /// Whether its end was asked for.
    is_ending: bool,
    drain_ends: Option<Duration>,
    /// The processes that have had the stop signal.
    told: BTreeSet<i32>,
}

impl Program {
    fn new(id: i32, start: Start) -> Self {
        Self {
            id,
            start,
            offered: start.deadline,
            deadline: start.deadline,
            is_suspended: false,
            has_ended: false,
            is_ending: false,
            drain_ends: None,
            told: BTreeSet::new(),
        }
    }

    fn changed(&mut self, status: WaitStatus) -> Option<Report> {
        if self.has_ended {
            return None;
        }
        self.is_suspended = status.stopped();
        if let Some(signal) = status.stopping_signal() {
            return Some(Report::Suspended(signal));
        }
        self.deadline = self.offered;
        let exit = Exit::of(status)?;
        self.has_ended = true;
        self.begin_drain();
        Some(Report::Ended(exit))
    }

    fn begin_drain(&mut self) {
        self.drain_ends.get_or_insert(clock::uptime() + self.start.drain_timeout);
    }

    fn obey(&mut self, order: Order) -> Result<(), String> {
        match order {
            Order::Start(_) | Order::Bind(_) => Ok(()),
            Order::Extend(deadline) => {
                self.offered = deadline;
                if !self.is_suspended {
                    self.deadline = deadline;
                }
                Ok(())
            }
            Order::Stop => {
                self.begin_drain();
                // `run` may have passed that signal on already. `Turn::pass_on` covers the other order.
                let signal = Some(self.start.stop_signal).filter(|_| !self.told.contains(&self.id));
                signal.map_or(Ok(()), |signal| self.signal(signal, false, true))
            }
            Order::Signal { signal, whole_group, ending } => {
                self.signal(signal, whole_group, ending)
            }
        }
    }

    fn signal(&mut self, signal: Number, whole_group: bool, ending: bool) -> Result<(), String> {
        if self.has_ended {
            return Ok(());
        }
        self.is_ending |= ending;
        if signal == self.start.stop_signal {
            self.told.insert(self.id);
        }
        family::signal(if whole_group { -self.id } else { self.id }, signal)?;
        // A suspended process does nothing about a signal until it is continued.
        if ending && self.is_suspended { family::signal(-self.id, SIGCONT) } else { Ok(()) }
    }

    /// Each process gets the stop signal once its parent is gone, and may then stop its own
    /// children in its own way. A wrapper script dies at once, and so passes the turn to its worker.
    fn stop_orphans(&mut self, family: &Family) -> Result<(), String> {
        if !(self.has_ended && self.is_ending) {
            return Ok(());
        }
        let members = family.members().map_err(|error| root_cause(&error))?;
        let orphans = members.into_iter().filter(family::is_child);
        orphans.filter(|orphan| self.told.insert(orphan.id)).try_for_each(|orphan| {
            family::signal(orphan.id, self.start.stop_signal)?;
            family::signal(orphan.id, SIGCONT)
        })
    }

    /// When all that is left must be killed.
    fn end(&self) -> (Duration, Why) {
        let kill_at = self.deadline.kill_at;
        match self.drain_ends {
            _ if self.has_ended && !self.is_ending => (Duration::ZERO, Why::LeftBehind),
            Some(drain_ends) if drain_ends <= kill_at => (drain_ends, Why::DrainOver),
            _ if self.is_suspended => (kill_at, Why::Suspended),
            _ => (kill_at, Why::GrantEnding),
        }
    }
}
