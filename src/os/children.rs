//! Starting, finding and collecting child processes.

use std::{
    ffi::{CString, OsStr},
    fs, io,
    os::unix::process::CommandExt,
    process::Command,
};

use nix::{
    errno::Errno,
    libc,
    unistd::{ForkResult, fork},
};
use rustix::{
    process,
    thread::{CapabilitySet, capabilities},
};

/// Still this very program after an upgrade has replaced its file.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// Makes orphaned descendants this process's children, so that none can slip away.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Whether a child could become a user that this process may not signal.
pub fn can_slip_out_of_reach() -> io::Result<bool> {
    let own = capabilities(None)?.effective;
    Ok(own.contains(CapabilitySet::SETUID) && !own.contains(CapabilitySet::KILL))
}

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    pub group: i32,
    pub is_zombie: bool,
}

/// Every process that `/proc` shows. The time that this takes does not grow with a program's
/// threads, as it would with the kernel's lists of children, which not every kernel has.
pub fn list() -> io::Result<Vec<Process>> {
    if fs::read_link("/proc/self")? != OsStr::new(&std::process::id().to_string()) {
        return Err(io::Error::other("it shows another PID namespace"));
    }
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let Some(id) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        match fs::read(format!("/proc/{id}/stat")) {
            Ok(line) => found.extend(parse(id, &String::from_utf8_lossy(&line))),
            // It has just ended, or belongs to a user who is hidden from this one.
            Err(error) if error.raw_os_error().is_some_and(is_out_of_sight) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

/// The process groups of this process's descendants, without a look at any other process. It fails
/// if one of them ends meanwhile, and on a kernel without `CONFIG_PROC_CHILDREN`.
pub fn descendants_groups() -> io::Result<Vec<i32>> {
    let (mut parents, mut groups) = (vec![std::process::id() as i32], Vec::new());
    while let Some(parent) = parents.pop() {
        for thread in fs::read_dir(format!("/proc/{parent}/task"))? {
            let children = fs::read_to_string(thread?.path().join("children"))?;
            for child in children.split_whitespace().filter_map(|id| id.parse().ok()) {
                groups
                    .push(nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(child)))?.as_raw());
                parents.push(child);
            }
        }
    }
    Ok(groups)
}

fn is_out_of_sight(error: i32) -> bool {
    matches!(error, libc::ENOENT | libc::ESRCH | libc::EACCES | libc::EPERM)
}

fn parse(id: i32, line: &str) -> Option<Process> {
    // The name before it may hold anything, brackets too.
    let mut fields = line.rsplit_once(") ")?.1.split(' ');
    let is_zombie = fields.next()? == "Z";
    let mut number = || fields.next()?.parse().ok();
    Some(Process { id, parent: number()?, group: number()?, is_zombie })
}

/// Sets variables for the command; `None` stands for its own process id. The command must have
/// none set in the usual way, and this process no other thread when it starts the command.
#[expect(unsafe_code, reason = "the id is known only between fork and exec")]
pub fn set_variables(command: &mut Command, variables: Vec<(&'static str, Option<String>)>) {
    let set = move || {
        variables.iter().try_for_each(|(name, value)| {
            let value = value.clone().unwrap_or_else(|| std::process::id().to_string());
            let (name, value) = (CString::new(*name)?, CString::new(value)?);
            // SAFETY: both are valid strings, which the call copies.
            Errno::result(unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) })?;
            Ok(())
        })
    };
    // SAFETY: `set` allocates, which is sound since no other thread can hold a lock at the fork.
    unsafe { command.pre_exec(set) };
}

/// Starts the command, and gives its id. `Command::spawn` would wait until the child has had its turn
/// on the CPU, which under a tight limit can outlast a grant. If it cannot start, the child calls
/// `failed`, which must take no lock, and exits with 0.
#[expect(unsafe_code, reason = "the standard library always waits")]
pub fn start_without_waiting(
    command: &mut Command,
    failed: impl FnOnce(io::Error),
) -> io::Result<i32> {
    // SAFETY: the child allocates, which the C library allows after a fork. Its one lock is for
    // reading the environment, which no thread writes.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child.as_raw()),
        ForkResult::Child => {
            failed(command.exec());
            // SAFETY: it runs nothing that belongs to the parent.
            unsafe { libc::_exit(0) }
        }
    }
}

/// Has the child call `tell` with its id, and go on only if that succeeds. This process must have
/// no other thread when it starts the command.
#[expect(unsafe_code, reason = "it must be told between fork and exec")]
pub fn tell_id(
    command: &mut Command,
    tell: impl Fn(i32) -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: `tell` may allocate, since no other thread can hold a lock at the fork.
    unsafe { command.pre_exec(move || tell(std::process::id() as i32)) };
}

/// Makes the command's process group the foreground one of the terminal on standard input.
#[expect(unsafe_code, reason = "it must be done between fork and exec")]
pub fn start_in_foreground(command: &mut Command) {
    let take = || {
        // A terminal that has just hung up is no reason not to start.
        rustix::termios::tcsetpgrp(rustix::stdio::stdin(), process::getpid()).ok();
        Ok(())
    };
    // SAFETY: `take` makes plain system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(take) };
}
