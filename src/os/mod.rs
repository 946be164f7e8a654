//! Linux-only calls. Other Unix systems get stand-ins, and have no `electd run`.

#[cfg(target_os = "linux")]
pub mod children;
#[cfg(target_os = "linux")]
pub mod descriptors;
#[cfg(target_os = "linux")]
pub mod signals;
#[cfg(target_os = "linux")]
pub mod tripwire;

pub use imp::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The soft limit on open files; `None` if there is none.
pub fn file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Sets it to what [`file_limit`] once gave.
pub fn limit_files(current: Option<u64>) -> std::io::Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) })?)
}

/// Raises the soft limit on open files to the hard one, and returns it.
pub fn allow_many_files() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    // macOS starts at 256, and refuses its own unlimited hard limit.
    raise(maximum).or_else(|_| raise(Some(10_240))).ok();
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |current| current as usize)
}

#[cfg(target_os = "linux")]
mod imp {
    use std::{
        fs::File,
        io,
        os::{
            fd::{AsFd, AsRawFd},
            unix::{fs::FileExt, process::CommandExt},
        },
        process::Command,
    };

    use rustix::process::{self, Signal};
    use tokio::io::{Interest, unix::AsyncFd};

    /// Has the kernel kill the child when the calling thread ends.
    #[expect(unsafe_code, reason = "it must be set between fork and exec")]
    pub fn die_with_parent(command: &mut Command) {
        let parent = process::getpid();
        let arm = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            match process::getppid() {
                Some(pid) if pid == parent => Ok(()),
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        };
        // SAFETY: `arm` makes two plain system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(arm) };
    }

    /// Lets the runtime wait for a descriptor that `source` owns, and never replaces.
    #[expect(unsafe_code, reason = "tokio cannot see that the descriptor is owned")]
    pub fn readable<T: AsFd + AsRawFd>(source: T) -> io::Result<AsyncFd<T>> {
        // SAFETY: it stays open for as long as `source` lives, which `AsFd` promises.
        Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
    }

    /// Keeps what the kernel holds for a peer that does not read to a few pages.
    pub fn limit_unsent(socket: &socket2::Socket, bytes: u32) -> io::Result<()> {
        socket.set_tcp_notsent_lowat(bytes)
    }

    /// Reads this process's resident memory.
    #[derive(Debug)]
    pub struct Resident(File);

    impl Resident {
        pub fn open() -> io::Result<Self> {
            File::open("/proc/self/statm").map(Self)
        }

        pub fn bytes(&self) -> io::Result<usize> {
            let mut line = [0; 128];
            let length = self.0.read_at(&mut line, 0)?;
            let pages = String::from_utf8_lossy(&line[..length]).split(' ').nth(1).map(str::parse);
            let pages: usize = pages.and_then(Result::ok).ok_or(io::ErrorKind::InvalidData)?;
            Ok(pages * rustix::param::page_size())
        }
    }

    /// Returns freed memory to the system, which glibc would otherwise keep for later.
    pub fn release_free_memory() {
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "only the C library has it")]
        // SAFETY: it takes no pointer, and may be called from any thread.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{io, process::Command};

    pub fn die_with_parent(_: &mut Command) {}

    pub fn limit_unsent(_: &socket2::Socket, _: u32) -> io::Result<()> {
        Ok(())
    }

    #[derive(Debug)]
    pub struct Resident;

    impl Resident {
        pub fn open() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn bytes(&self) -> io::Result<usize> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    pub fn release_free_memory() {}
}
