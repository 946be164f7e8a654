//! Two programs never work at once, whatever becomes of `run` and its keeper.

use std::{fs, process::Command, time::Duration};

use rustix::process::Signal;

use super::{PLAIN, alone, child_of, is_running, run, run_with, send, successor_of, working};
use crate::{
    applications::campaigning,
    harness::{Node, Process, assert_contains, binary, network::shell, output, throughout, until},
};

/// Keeps a failing test from leaving a worker behind.
struct Worker(i32);

impl Drop for Worker {
    fn drop(&mut self) {
        if is_running(self.0) {
            send(self.0 as u32, Signal::KILL);
        }
    }
}

/// For when nobody is left to wait for process `id`. Once it has been sent SIGKILL it runs none of
/// its code, though the kernel closes its descriptors before it is a zombie.
fn successor_of_killed(id: i32, node: &Node) -> Process {
    let rules = "/^State:.[^ZX]/ { alive = 1 } /^ShdPnd:.*[13579bdf]..$/ { alive = 0 }";
    let is_alive = format!("cat /proc/{id}/status | awk '{rules} END {{ exit !alive }}'");
    run(node, &format!("{is_alive} && echo overlap; {PLAIN}"))
}

#[tokio::test]
async fn the_kernel_ends_the_program_when_run_and_its_keeper_both_fail() {
    // The others have left the group by the time of the fault, as under `timeout`.
    let workers = [
        format!("sh -c '{PLAIN}'; true"),
        format!("setsid sh -c 'sleep 1; {PLAIN}'; true"),
        format!(r#"bash -c 'set -m; true | sh -c "$0" & wait' 'sleep 1; {PLAIN}'"#),
    ];
    for (script, signal) in workers.iter().flat_map(|w| [(w, Signal::KILL), (w, Signal::STOP)]) {
        let cluster = campaigning();
        let first = run(&cluster[1], script);
        let worker = Worker(working(&first, 0).await.1);
        let second = successor_of_killed(worker.0, &cluster[2]);
        cluster[1].sees_eligible(2).await;
        let both = [child_of(first.id()), first.id()];
        // So that neither sees the other go.
        both.iter().for_each(|id| send(*id, Signal::STOP));
        both.iter().for_each(|id| send(*id, signal));
        working(&second, 0).await;
        assert!(!second.log().contains("overlap"), "{script} {signal:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python, and the machine to itself"]
async fn a_flood_of_threads_does_not_outlive_the_grant() {
    let mut cluster = campaigning();
    cluster.set("lease", "250ms").nodes.iter_mut().for_each(|node| node.start());
    let writes = cluster.path("writes").display().to_string();
    let threads = "import os, signal, sys, threading, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
threading.stack_size(65536)
for _ in range(10000): threading.Thread(target=time.sleep, args=[100]).start()
print('working 0 0', flush=True)
while True: open(sys.argv[1], 'a').write('first '); time.sleep(0.001)";
    let first = run_with(&cluster[1], &["python3", "-c", threads, &writes]);
    working(&first, 0).await;
    let second = run(&cluster[2], &format!("printf 'second ' >>{writes}; {PLAIN}"));
    cluster[1].sees_eligible(2).await;
    cluster[1].process().signal(Signal::STOP);
    working(&second, 0).await;
    first.logs("killed the program").await;
    let writes = fs::read_to_string(writes).unwrap();
    assert!(writes.starts_with("first") && writes.ends_with("second "), "they overlapped");
    assert_contains(&first.log(), &["grants have stopped coming"]);
    assert!(!first.log().contains("handing over"));
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_refuses_to_start_what_it_could_not_stop() {
    let cluster = alone();
    for (wrapper, cause) in [
        (&["setpriv", "--bounding-set=-all,+setuid,+setgid"][..], "CAP_KILL"),
        (&["unshare", "--pid", "--fork"], "another PID namespace"),
        (
            &["unshare", "--mount", "sh", "-c", "mount -t tmpfs none /proc; exec \"$@\"", "sh"],
            "/proc",
        ),
    ] {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).args([
            &binary(),
            "run",
            "--endpoint",
            &cluster[1].flags["grpc"],
        ]);
        let (code, text) = output(command.args(["echo", "started"])).await;
        assert!(code == 2 && !text.contains("started"), "{text}");
        assert_contains(&text, &[cause]);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_never_lets_go_while_a_process_that_it_cannot_stop_lives() {
    let mut cluster = campaigning();
    cluster[1].set("drain-timeout", "500ms").start();
    // Nothing shows beforehand that a set-user-id file will take the program out of reach.
    let directory = cluster.path("").display().to_string();
    shell(&format!(
        "cd {directory}; chmod 755 .; cp {} electd; install -o 54321 -m 4755 $(command -v perl) perl",
        binary()
    ));
    let script = r#"$< = $>; $| = 1; print "working 0 $$\n"; sleep 100"#;
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid=54320",
        "--regid=54320",
        "--clear-groups",
        "./electd",
        "run",
        "--endpoint",
    ]);
    command.args([&cluster[1].flags["grpc"], "./perl", "-e", script]).current_dir(&directory);
    let mut first = Process::start(&mut command);
    let worker = Worker(working(&first, 0).await.1);
    let second = successor_of(worker.0, &cluster[2]);
    cluster[1].sees_eligible(2).await;
    cluster[2].leader_above(0).await;
    let _handover = tokio::spawn({
        let client = cluster[2].client();
        async move { client.reelect(None, None).await }
    });
    first.logs("ERROR cannot stop the program").await;
    first.signal(Signal::TERM);
    throughout(Duration::from_secs(3), async || {
        assert!(!second.log().contains("working") && !first.has_exited());
    })
    .await;
    drop(worker);
    working(&second, 0).await;
    assert_eq!(first.exit_code().await, -Signal::TERM.as_raw());
}

#[tokio::test]
async fn a_suspended_program_loses_the_leadership_and_still_obeys_sigterm() {
    let cluster = campaigning();
    let first = run(&cluster[1], PLAIN);
    let (_, program) = working(&first, 0).await;
    let mut second = successor_of(program, &cluster[2]);
    cluster[1].sees_eligible(2).await;
    send(program as u32, Signal::STOP);
    let (_, program) = working(&second, 0).await;
    assert!(!second.log().contains("overlap"));

    send(program as u32, Signal::STOP);
    second.logs("is suspended").await;
    second.signal(Signal::TERM);
    assert_eq!(second.exit_code().await, -Signal::TERM.as_raw());
}

#[tokio::test]
async fn drain_timeout_is_the_limit_under_a_long_lease() {
    let mut cluster = alone();
    cluster[1].set("lease", "20s").set("drain-timeout", "300ms").start();
    let stubborn = run(&cluster[1], &format!("trap '' TERM; {PLAIN}"));
    let (epoch, _) = working(&stubborn, 0).await;
    // The last grant reaches at least 15 s ahead.
    let handover = tokio::time::timeout(Duration::from_secs(10), async {
        cluster[1].client().reelect(None, None).await.unwrap();
        working(&stubborn, 1).await.0
    });
    assert!(handover.await.expect("it waited for the grant's end") > epoch);
    stubborn.logs("drain_timeout is over").await;
    assert_contains(&stubborn.log(), &["handing over"]);
}

#[tokio::test]
async fn it_kills_no_child_that_a_shell_left_to_it() {
    let cluster = alone();
    let script = format!(
        r#"sleep 100 & echo "working 0 $!"; exec "$0" run --endpoint {} -- sh -c "$1""#,
        cluster[1].flags["grpc"]
    );
    let outer = Process::start(Command::new("sh").args(["-c", &script, &binary(), PLAIN]));
    let (helper, program) = (Worker(working(&outer, 0).await.1), working(&outer, 1).await.1);
    cluster[1].process().signal(Signal::STOP);
    send(program as u32, Signal::STOP);
    until("the program to go", async || !is_running(program)).await;
    cluster[1].process().signal(Signal::CONT);
    working(&outer, 2).await;
    assert!(is_running(helper.0));
}

#[tokio::test]
async fn it_kills_no_orphan_of_another_process_with_the_programs_leftovers() {
    let (cluster, orphan) = (alone(), "(sleep 0.3; sleep 100 & echo \"working 0 $!\") &");
    let script =
        format!(r#"{orphan} exec "$0" run --endpoint {} -- sh -c "$1""#, cluster[1].flags["grpc"]);
    let mut outer =
        Process::start(Command::new("sh").args(["-c", &script, &binary(), "sleep 100 & sleep 1"]));
    let helper = Worker(working(&outer, 0).await.1);
    assert_eq!(outer.exit_code().await, 0);
    assert!(is_running(helper.0) && outer.log().contains("killed what the program left behind"));
}

#[tokio::test]
async fn a_program_that_finishes_while_run_is_frozen_is_not_run_again() {
    for also_keeper in [false, true] {
        let cluster = alone();
        let go = cluster.path("go");
        let script = format!(
            r#"echo "working 0 $$"; until [ -e {} ]; do sleep 0.01; done; exit 7"#,
            go.display()
        );
        let mut first = run(&cluster[1], &script);
        working(&first, 0).await;
        first.logs("starting the program").await;
        if also_keeper {
            send(child_of(first.id()), Signal::STOP);
        }
        first.signal(Signal::STOP);
        fs::write(go, "").unwrap();
        cluster[1].state_where("the grant's end", |state| state.leader.is_none()).await;
        first.signal(Signal::CONT);
        assert_eq!(first.exit_code().await, 7);
        assert_eq!(first.log().matches("working").count(), 1);
    }
}

#[tokio::test]
async fn a_killed_run_is_replaced_as_soon_as_its_program_is_gone() {
    let cluster = crate::lifeline::patient().await;
    // As daemons do, the second closes what it has inherited.
    let closing = r#"for n in $(ls /proc/$$/fd); do [ $n -gt 2 ] && eval "exec $n>&-"; done"#;
    for (before, with_keeper) in
        [("true", false), ("true", true), (closing, false), (closing, true)]
    {
        let first =
            run_with(&cluster[1], &["bash", "-c", &format!("{before}; sh -c '{PLAIN}'; true")]);
        let worker = Worker(working(&first, 0).await.1);
        let mut second = successor_of_killed(worker.0, &cluster[2]);
        cluster[1].sees_eligible(2).await;
        let victims = [child_of(first.id()), first.id()];
        let (victims, killed) = (&victims[usize::from(!with_keeper)..], std::time::Instant::now());
        victims.iter().for_each(|id| send(*id, Signal::STOP));
        victims.iter().for_each(|id| send(*id, Signal::KILL));
        working(&second, 0).await;
        assert!(killed.elapsed() < Duration::from_secs(5), "it waited for the grant to end");
        assert!(!second.log().contains("overlap"), "{before} {with_keeper}");
        second.signal(Signal::TERM);
        second.exit_code().await;
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_program_that_shuts_down_what_it_inherits_keeps_its_grant() {
    let cluster = alone();
    let tidy = "import contextlib, os, socket, time
for number in range(3, 300):
    with contextlib.suppress(OSError): socket.socket(fileno=os.dup(number)).shutdown(socket.SHUT_RDWR)
print('working', os.environ['ELECTD_EPOCH'], os.getpid(), flush=True)
time.sleep(100)";
    let run = run_with(&cluster[1], &["python3", "-c", tidy]);
    cluster.assert_stays((1, working(&run, 0).await.0), 2).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_user_with_too_many_descriptors_in_sockets_goes_without_the_lifeline() {
    let cluster = alone();
    let start = |limit: u32, words: &[&str]| {
        let mut command = Command::new("prlimit");
        command.args([
            &format!("--nofile={limit}"),
            "setpriv",
            "--bounding-set=-all",
            &binary(),
            "run",
        ]);
        Process::start(
            command
                .args(["--endpoint", &cluster[1].flags["grpc"]])
                .args(words)
                .args(["sh", "-c", PLAIN]),
        )
    };
    let shards = start(200, &["--election=orders", "--shards=30"]);
    working(&shards, 29).await;
    let single = start(40, &[]);
    cluster.assert_stays((1, working(&single, 0).await.0), 1).await;
}
