//! Job control. The program has a process group of its own, so `run` lends it the terminal, and
//! stops when it stops, as a shell expects of a job.

use std::{
    fs::File,
    io::{self, IsTerminal},
};

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::os::signals;

/// The controlling terminal. It can hang up at any moment, after which every call on it fails and
/// there is nothing to mend.
#[derive(Debug)]
pub(super) struct Terminal {
    file: File,
    /// Whether the program gets it whenever `run` has it. In a pipeline or a script, others may need it,
    /// so there the program gets it only once it has tried to use it.
    wanted: bool,
    modes: Option<Termios>,
}

impl Terminal {
    pub fn open() -> Option<Self> {
        let is_whole_job = getpgrp() == Pid::this() && io::stdout().is_terminal();
        let wanted = is_whole_job && tcgetpgrp(io::stdin()).is_ok();
        Some(Self { file: File::open("/dev/tty").ok()?, wanted, modes: None })
    }

    pub fn has_hung_up(&self) -> bool {
        tcgetpgrp(&self.file).is_err()
    }

    fn is_ours(&self) -> bool {
        // A group outside this PID namespace shows as 0, and could not be given it back.
        getpgrp().as_raw() != 0 && tcgetpgrp(&self.file) == Ok(getpgrp())
    }

    /// Notes the modes before a program starts, and says whether it should take the terminal.
    pub fn prepare(&mut self) -> bool {
        self.modes = tcgetattr(&self.file).ok().filter(|_| self.is_ours());
        self.wanted && self.is_ours() && io::stdin().is_terminal()
    }

    /// Returns whether `group` got it.
    pub fn lend(&mut self, group: i32, is_needed: bool) -> bool {
        self.wanted |= is_needed;
        self.wanted && self.is_ours() && tcsetpgrp(&self.file, Pid::from_raw(group)).is_ok()
    }

    /// Returns whether it was with `group`, or with another that is gone. A shell keeps it.
    pub fn take_back(&self, group: Option<i32>) -> bool {
        let holder = tcgetpgrp(&self.file).map_or(0, Pid::as_raw);
        let is_gone = || signals::send(-holder, 0).is_err_and(|e| e.kind() != DENIED);
        holder != 0
            && (Some(holder) == group || is_gone())
            && tcsetpgrp(&self.file, getpgrp()).is_ok()
    }

    /// A program that was killed may have left it raw, where Ctrl-C would not end a standby.
    pub fn restore_modes(&self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_ours()) {
            tcsetattr(&self.file, OptionalActions::Now, modes).ok();
        }
    }
}

const DENIED: io::ErrorKind = io::ErrorKind::PermissionDenied;
