//! With little CPU, starting a process can take longer than a grant lasts.

use std::{process::Command, time::Duration};

use rustix::process::Signal;

use super::{PLAIN, alone_with, working};
use crate::harness::{Cluster, Node, Process, binary, eventually, throughout, until};

/// Its lease is below the delays, and above any stall of the machine.
fn patient() -> Cluster {
    alone_with(&[("lease", "3s")])
}

/// `run` on one core. Those system calls return late, in it and in all that it starts.
fn slowed(node: &Node, calls: &str, milliseconds: u32, words: &[&str]) -> Process {
    let core = rustix::thread::sched_getcpu().to_string();
    let mut command = Command::new("strace");
    let traced = calls.split(':').next().unwrap();
    command.args(["-DDfqq", "--output=/dev/null", &format!("--trace={traced}")]);
    command.arg(format!("--inject={calls}:delay_exit={milliseconds}ms"));
    command.args(["taskset", "-c", &core, &binary(), "run", "--endpoint", &node.flags["grpc"]]);
    Process::start(command.args(words))
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_health_check_that_is_slow_to_start_costs_no_grant() {
    let cluster = patient();
    let checked = cluster.path("checked");
    let check = format!("--health-command=touch {}", checked.display());
    // Only a check has its input and output replaced.
    let words = [&*check, "--health-timeout=30s", "sh", "-c", PLAIN];
    let run = slowed(&cluster[1], "/^dup[23]", 2_000, &words);
    let (epoch, _) = working(&run, 0).await;
    until("a check", async || checked.exists()).await;
    assert_eq!(cluster[1].state().await.epoch, epoch, "{}", run.log());
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_program_that_finishes_before_its_keeper_can_tell_of_it_is_not_run_again() {
    let cluster = patient();
    let mut run = slowed(&cluster[1], "clone", 4_000, &["sh", "-c", "echo working; exit 7"]);
    assert_eq!(run.exit_code().await, 7);
    assert_eq!(run.log().matches("working").count(), 1);
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_keeper_that_is_slow_to_start_goes_by_the_latest_grant() {
    let cluster = patient();
    let run = slowed(&cluster[1], "timer_create", 4_000, &["sh", "-c", PLAIN]);
    working(&run, 0).await;
    assert_eq!(run.log().matches("starting the program").count(), 1, "{}", run.log());
}

#[tokio::test]
#[ignore = "needs strace"]
async fn copies_start_one_after_another() {
    let cluster = patient();
    let words = ["--election=group", "--shards=16", "sh", "-c", PLAIN];
    let run = slowed(&cluster[1], "timer_create", 300, &words);
    let begun = eventually("the first copy", async || {
        Some(run.log().split_once("working")?.0.matches("starting the program").count())
    })
    .await;
    assert!(begun < 8, "{}", run.log());
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_copy_that_ends_before_its_keeper_can_tell_of_it_counts_as_started() {
    let cluster = patient();
    let words = ["--election=group", "--shards=1", "sh", "-c", "exit 7"];
    // Each process's first alone, since `run` starts a keeper for each attempt.
    let run = slowed(&cluster[1], "clone:when=1", 4_000, &words);
    run.logs("starting it again after a pause").await;
}

#[tokio::test]
#[ignore = "needs strace"]
async fn copies_that_wait_their_turn_do_not_start_after_sigterm() {
    let cluster = patient();
    let script = "trap 'echo ending; exit' TERM; echo working; sleep 100 & wait";
    let words = ["--election=group", "--shards=16", "sh", "-c", script];
    let run = slowed(&cluster[1], "timer_create", 200, &words);
    run.logs("working").await;
    // Or the node would ask for each shard back at once.
    cluster[1].process().signal(Signal::STOP);
    run.signal(Signal::TERM);
    run.logs("ending").await;
    throughout(Duration::from_secs(1), async || {
        // The line of a copy that began just before the signal may come late.
        let log = run.log();
        assert!(log.split_once("ending").unwrap().1.matches("starting the").count() < 2, "{log}");
    })
    .await;
}
