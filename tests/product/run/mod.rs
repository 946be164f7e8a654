//! `electd run`.

mod exclusion;
mod health;
mod locks;
mod slow_starts;
mod supervise;
mod terminal;
mod unwrapped;

use std::{fs, process::Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    applications::campaigning,
    harness::{Cluster, Node, Process, assert_contains, binary, electd, eventually, until},
};

/// Announces a grandchild that has left the process group, and ignores SIGTERM as it does itself.
const STUBBORN: &str = r#"trap '' TERM; setsid sleep 100 & echo "working $ELECTD_EPOCH $!"; wait"#;

/// Announces itself, and then waits for a signal.
const PLAIN: &str = r#"echo "working $ELECTD_EPOCH $$"; exec sleep 100"#;

fn run(node: &Node, script: &str) -> Process {
    run_with(node, &["--", "sh", "-c", script])
}

fn run_with(node: &Node, words: &[&str]) -> Process {
    Process::start(electd(["run", "--endpoint", &node.flags["grpc"]]).args(words))
}

/// Says `overlap` if process `id` still runs.
fn successor_of(id: i32, node: &Node) -> Process {
    run(node, &format!("grep -qs ') [^Z] ' /proc/{id}/stat && echo overlap; {PLAIN}"))
}

fn alone() -> Cluster {
    alone_with(&[])
}

fn alone_with(flags: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::new(1, 0);
    flags.iter().for_each(|(flag, value)| _ = cluster[1].set(flag, value));
    cluster[1].set("candidate", "campaign").start();
    cluster
}

/// The epoch and process id that the program announced at its nth start.
async fn working(run: &Process, nth: usize) -> (i64, i32) {
    eventually("the program to start", async || {
        let log = run.log();
        let (epoch, id) = log
            .lines()
            .filter_map(|line| line.strip_prefix("working ")?.split_once(' '))
            .nth(nth)?;
        Some((epoch.parse().unwrap(), id.parse().unwrap()))
    })
    .await
}

fn child_of(id: u32) -> u32 {
    fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap().trim().parse().unwrap()
}

fn send(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
}

fn is_running(id: i32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_handover_waits_for_the_whole_group_to_drain_and_it_campaigns_again() {
    let cluster = campaigning();
    let drained = cluster.path("drained");
    // The shell dies at once; its child takes two leases.
    let script = format!(
        r#"(trap 'sleep 2; touch {0}; exit' TERM; echo "working $ELECTD_EPOCH $$"; while :; do sleep 0.05; done) & wait"#,
        drained.display()
    );
    let first = run(&cluster[1], &script);
    let (epoch, _) = working(&first, 0).await;
    assert_eq!(cluster.agreed_above(0).await, (1, epoch));
    let second = run(&cluster[2], PLAIN);
    until("the handover", async || cluster[1].client().reelect(Some("2"), None).await.is_ok())
        .await;
    assert!(working(&second, 0).await.0 > epoch && drained.exists());

    cluster[2].client().reelect(None, None).await.unwrap();
    assert!(working(&first, 1).await.0 > epoch + 1);
}

#[tokio::test]
async fn the_group_is_gone_before_the_next_starts_whatever_fails() {
    let faults =
        ["sidecar", "run", "keeper"].map(|victim| [(victim, Signal::STOP), (victim, Signal::KILL)]);
    for (victim, signal) in faults.concat() {
        let mut cluster = campaigning();
        cluster[1].set("drain-timeout", "1s").start();
        let first = run(&cluster[1], STUBBORN);
        let (_, grandchild) = working(&first, 0).await;
        let second = successor_of(grandchild, &cluster[2]);
        cluster[1].sees_eligible(2).await;
        let id = match victim {
            "sidecar" => cluster[1].process().id(),
            "run" => first.id(),
            _ => child_of(first.id()),
        };
        send(id, signal);
        working(&second, 0).await;
        assert!(
            !second.log().contains("overlap\n") && !is_running(grandchild),
            "{victim} {signal:?}"
        );

        if signal == Signal::STOP && victim != "keeper" {
            send(id, Signal::CONT);
            drop(second);
            working(&first, 1).await;
        }
    }
}

#[tokio::test]
async fn it_resigns_and_exits_with_the_programs_status() {
    let cluster = campaigning();
    for (script, code) in [("exit 7", 7), ("true", 0), ("kill -9 $$", 137)] {
        assert_eq!(run(&cluster[1], script).exit_code().await, code);
    }
    let mut left_behind = run(&cluster[1], r#"sleep 100 & echo "working 0 $!""#);
    assert_eq!(left_behind.exit_code().await, 0);
    assert!(!is_running(working(&left_behind, 0).await.1));

    let (code, output) = cluster[1].cli(&["run", "--", "/no/such/program"]).await;
    assert_eq!(code, 127);
    assert_contains(&output, &["/no/such/program", "no such file"]);
}

#[tokio::test]
async fn it_forwards_signals_and_ends_on_sigterm() {
    let mut cluster = campaigning();
    let script = r#"trap 'echo got HUP' HUP; trap 'exit 5' TERM; echo "working 0 $$"; while :; do sleep 0.05; done"#;
    let mut leading = run(&cluster[1], script);
    working(&leading, 0).await;
    leading.signal(Signal::HUP);
    leading.logs("got HUP\n").await;

    let mut waiting = run(&cluster[1], script);
    waiting.logs("another campaign is open").await;
    waiting.signal(Signal::HUP);
    waiting.signal(Signal::TERM);
    // A Job that never ran must not be marked complete.
    assert_eq!(waiting.exit_code().await, -Signal::TERM.as_raw());
    // As a service manager does, which signals every process.
    send(child_of(leading.id()), Signal::TERM);
    leading.signal(Signal::TERM);
    assert_eq!(leading.exit_code().await, 5);

    cluster[3].set("candidate", "always").start();
    let (code, output) = cluster[3].cli(&["run", "--", "true"]).await;
    assert_eq!(code, 1);
    assert_contains(&output, &["--candidate campaign"]);
}

#[tokio::test]
async fn it_outlives_an_upgrade_of_its_binary() {
    let cluster = campaigning();
    let installed = cluster.path("electd");
    assert!(Command::new("cp").arg(binary()).arg(&installed).status().unwrap().success());
    let script = r#"echo "working $ELECTD_EPOCH $$"; exec sleep 100"#;
    let run = Process::start(Command::new(&installed).args([
        "run",
        "--endpoint",
        &cluster[1].flags["grpc"],
        "sh",
        "-c",
        script,
    ]));
    working(&run, 0).await;
    fs::remove_file(installed).unwrap();
    cluster[1].client().reelect(None, None).await.unwrap();
    working(&run, 1).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn as_pid_1_it_reaps_orphans_and_obeys_sigterm() {
    let cluster = campaigning();
    let script = r#"(sleep 0.01 & echo $! >"$0"); while [ -e /proc/$(cat "$0") ]; do sleep 0.01; done; echo "working 0 $PPID"; exec sleep 100"#;
    let mut command = Command::new("unshare");
    command.args(["--pid", "--mount-proc", "--kill-child", &binary(), "run", "--endpoint"]);
    let mut outer = Process::start(
        command
            .args([&cluster[1].flags["grpc"], "--", "sh", "-c", script])
            .arg(cluster.path("orphan")),
    );
    working(&outer, 0).await;
    send(child_of(outer.id()), Signal::TERM);
    assert_eq!(outer.exit_code().await, 143);

    let leading = run(&cluster[1], PLAIN);
    working(&leading, 0).await;
    let mut waiting = Process::start(&mut command);
    waiting.logs("another campaign is open").await;
    send(child_of(waiting.id()), Signal::TERM);
    assert_eq!(waiting.exit_code().await, 143);
}

#[tokio::test]
async fn a_program_that_is_handing_over_does_not_get_the_stop_signal_twice() {
    let cluster = alone();
    let script = r#"trap 'echo told' TERM; trap 'echo after' WINCH; echo "working $ELECTD_EPOCH $$"; while :; do sleep 0.02; done"#;
    let mut run = run_with(&cluster[1], &["bash", "-c", script]);
    let (_, program) = working(&run, 0).await;
    let _cordon = Process::start(&mut electd(["cordon", "--endpoint", &cluster[1].flags["grpc"]]));
    run.logs("told\n").await;
    run.signal(Signal::TERM);
    // Signals are taken in the order of their numbers.
    run.signal(Signal::WINCH);
    run.logs("after\n").await;
    assert_eq!(run.log().matches("told\n").count(), 1);

    // Whoever asks again means it.
    run.signal(Signal::TERM);
    until("a second signal", async || run.log().matches("told\n").count() == 2).await;
    send(program as u32, Signal::KILL);
    assert_eq!(run.exit_code().await, 137);
}
