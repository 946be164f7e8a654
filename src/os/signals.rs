//! Takes signals by blocking them. No handler is installed, so a child can be given exactly the
//! dispositions and the mask that this process was started with.
#![expect(unsafe_code, reason = "dispositions and real-time signals have no safe interface")]

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

pub use nix::libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU,
};
use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};

/// A signal's number. The crates' types leave out the real-time ones, which programs do stop on.
pub type Number = i32;

/// These are about this process's own doings, and keep their usual effect.
const OWN: [Signal; 7] = [
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGPIPE,
    Signal::SIGSEGV,
    Signal::SIGSYS,
    Signal::SIGTRAP,
];

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, so what was inherited has to be read earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    note
};

/// `TERM`, `SIGTERM`, `15` or `RTMIN+3`, in either case.
pub fn parse(text: &str) -> Option<Number> {
    let text = text.trim().to_uppercase();
    let name = text.trim_start_matches("SIG");
    let number = match name.strip_prefix("RTMIN") {
        Some("") => libc::SIGRTMIN(),
        Some(offset) => libc::SIGRTMIN() + Number::from(offset.parse::<u8>().ok()?),
        None => name.parse().or(format!("SIG{name}").parse().map(|s: Signal| s as Number)).ok()?,
    };
    (1..=libc::SIGRTMAX()).contains(&number).then_some(number)
}

/// Whether [`Signals`] leaves a signal alone.
pub fn is_own(signal: Number) -> bool {
    OWN.iter().any(|own| *own as Number == signal)
}

pub fn is_ignored(signal: Number) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(signal: Number, ignored: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// To a process, or with a negative id to a group, or with 0 to this process's own group.
pub fn send(target: i32, signal: Number) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    Ok(Errno::result(unsafe { libc::kill(target, signal) }).map(drop)?)
}

/// Lets a signal have its usual effect on this process: ends it, or stops it until it is continued.
/// PID 1 is immune, and so is a process group without a shell to continue it.
pub fn suffer(signal: Number) {
    let Ok(signal) = Signal::try_from(signal) else { return };
    let set = SigSet::from(signal);
    send(std::process::id() as i32, signal as Number).ok();
    set.thread_unblock().and_then(|()| set.thread_block()).expect("the set is valid");
}

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: Number,
    /// It came from the terminal, which signals a whole process group.
    pub from_terminal: bool,
}

#[derive(Debug)]
pub struct Signals {
    queue: SignalFd,
    inherited_mask: SigSet,
    child_was_ignored: bool,
}

impl Signals {
    /// Must be called before any other thread starts, since each inherits its mask.
    pub fn catch() -> io::Result<Self> {
        let mut all = SigSet::all();
        OWN.into_iter().for_each(|signal| all.remove(signal));
        let inherited_mask = all.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While it is ignored, the kernel throws children's statuses away.
        let child_was_ignored = is_ignored(SIGCHLD);
        set_ignored(SIGCHLD, false);
        let queue = SignalFd::with_flags(&all, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { queue, inherited_mask, child_was_ignored })
    }

    /// Fails with `WouldBlock` if none is waiting.
    pub fn receive(&self) -> io::Result<Received> {
        let information = self.queue.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?;
        let from_terminal = information.ssi_code == libc::SI_KERNEL;
        Ok(Received { signal: information.ssi_signo as Number, from_terminal })
    }

    /// Has the command start with the signal settings that this process started with.
    pub fn restore_in(&self, command: &mut Command) {
        let (mask, child_was_ignored) = (self.inherited_mask, self.child_was_ignored);
        let restore = move || {
            set_ignored(libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed));
            set_ignored(SIGCHLD, child_was_ignored);
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: `restore` makes plain system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(restore) };
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl AsRawFd for Signals {
    fn as_raw_fd(&self) -> RawFd {
        self.queue.as_raw_fd()
    }
}
