//! A child process whose output can be read, and which ends with its test.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{eventually, until};

/// `BINARY_UNDER_TEST` puts another build in this one's place, to see that a test can fail.
pub fn binary() -> String {
    std::env::var("BINARY_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_electd").to_owned())
}

/// The binary under test.
pub fn electd<S: AsRef<std::ffi::OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    let mut command = without_settings(&binary());
    command.args(arguments);
    command
}

/// A command that takes none of electd's settings from the environment.
pub fn without_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("ELECTD_")) {
        command.env_remove(name);
    }
    command
}

/// Runs a command to its end. Gives its exit code, and both of its outputs together.
pub async fn output(command: &mut Command) -> (i32, String) {
    let mut process = Process::start(command);
    (process.exit_code().await, process.log())
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
    description: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (log, description) = (NamedTempFile::new().unwrap(), format!("{command:?}"));
        let file = || fs::File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{description}: {error}")),
            log,
            description,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub async fn logs(&self, text: &str) {
        until(&format!("the log line {text:?}"), async || self.log().contains(text)).await;
    }

    /// A line may reach the log after what it tells of has shown elsewhere, so this waits for it too.
    pub async fn logs_once(&self, text: &str) {
        self.logs(text).await;
        assert_eq!(self.log().matches(text).count(), 1, "{text}");
    }

    /// Minus the signal, if one ended it.
    pub async fn exit_code(&mut self) -> i32 {
        let status =
            eventually("the process to exit", async || self.child.try_wait().unwrap()).await;
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    pub fn resident_kibibytes(&self) -> usize {
        self.kibibytes("VmRSS")
    }

    pub fn peak_kibibytes(&self) -> usize {
        self.kibibytes("VmHWM")
    }

    fn kibibytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.description,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
