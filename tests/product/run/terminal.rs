//! `run` as a job of an interactive shell.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use rustix::pty::{self, OpenptFlags};

use super::alone;
use crate::harness::{binary, until};

const PROMPT: &str = "prompt> ";

struct Shell {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
}

impl Shell {
    fn open(endpoint: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"]);
        command.env("ELECTD_ENDPOINT", endpoint).env("E", binary()).env("HISTFILE", "");
        command.env("PS1", PROMPT);
        let child =
            command.stdin(terminal()).stdout(terminal()).stderr(terminal()).spawn().unwrap();
        let (mut output, screen) = (keyboard.try_clone().unwrap(), Arc::<Mutex<String>>::default());
        let shared = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        Self { child, keyboard, screen }
    }

    /// Types, and waits for `shown` to appear after that.
    async fn expect(&mut self, typed: &str, shown: &str) {
        let before = self.screen.lock().unwrap().len();
        self.keyboard.write_all(typed.as_bytes()).unwrap();
        until(shown, async || self.screen.lock().unwrap()[before..].contains(shown)).await;
    }

    /// Types Ctrl-C, and waits for the job to end. Until then it could still read what is typed next.
    async fn interrupt(&mut self) {
        let before = self.screen.lock().unwrap().len();
        self.expect("\x03", "^C").await;
        until("the prompt", async || self.screen.lock().unwrap()[before..].contains(PROMPT)).await;
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        super::send(self.child.id(), rustix::process::Signal::HUP);
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("{}", self.screen.lock().unwrap());
        }
    }
}

#[tokio::test]
async fn the_program_reads_the_terminal_and_obeys_its_keys() {
    let cluster = alone();
    let mut shell = Shell::open(&cluster[1].flags["grpc"]);
    let program = r#"sh -c 'echo up$((6*7)); while read -r line; do echo "read:$line"; done'"#;
    // In a pipeline it gets the terminal only once it reads.
    for rest in ["", "| cat"] {
        shell.expect(&format!("$E run -- {program} {rest}\n"), "up42").await;
        shell.expect("one\n", "read:one").await;
        shell.expect("\x1a", "Stopped").await;
        shell.expect("echo back$((6*7))\n", "back42").await;
        // Its grant has run out by the time that another program has had a turn.
        shell.expect("$E run -- sh -c 'echo other$((6*7))'\n", "other42").await;
        shell.expect("fg\n", "up42").await;
        shell.expect("two\n", "read:two").await;
        shell.interrupt().await;
        shell.expect("echo status:$?\n", "status:130").await;
    }
}

#[tokio::test]
async fn ctrl_c_also_ends_the_script_that_called_run() {
    let cluster = alone();
    let mut shell = Shell::open(&cluster[1].flags["grpc"]);
    // The sleeper itself speaks: dash would wait for one that it forked just after the signal.
    let script =
        r#"while :; do $E run -- sh -c "BEFORE; (echo up\$((6*7)); exec sleep 100); true"; done"#;
    for before in ["trap \\\"exit 130\\\" INT", "stty sane"] {
        shell.expect(&format!("sh -c '{}'\n", script.replace("BEFORE", before)), "up42").await;
        shell.interrupt().await;
        shell.expect("echo status:$?\n", "status:130").await;
    }
}

#[tokio::test]
async fn ctrl_c_asks_each_shard_s_copy_to_stop_and_not_its_workers() {
    let cluster = alone();
    let mut shell = Shell::open(&cluster[1].flags["grpc"]);
    // A worker that had the stop signal too would end by that, with 143.
    let program = r#"sh -c 'sleep 100 & trap "sleep 0.2; kill -9 $!" TERM; echo up$((6*7)); wait; wait $!; echo worker:$?'"#;
    shell.expect(&format!("$E run --election group --shards 1 -- {program}\n"), "up42").await;
    shell.expect("\x03", "worker:137").await;
}
