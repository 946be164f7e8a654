//! A program behaves under `run` as it does without.

use std::process::Command;

use rustix::process::Signal;

use super::{PLAIN, alone, is_running, run, run_with, working};
use crate::harness::{Process, assert_contains, binary, output};

#[tokio::test]
async fn signals_reach_the_program_alone_and_its_leftovers_after_it() {
    let cluster = alone();
    // The master stops its job in its own way, a moment after it is told to.
    let master = r#"
        for signal in HUP USR1 USR2 ALRM TTIN 37; do trap "echo got $signal" $signal; done
        trap 'sleep 0.3; kill -0 $! && echo the job outlived SIGTERM; exit' TERM
        sleep 100 & echo "working 0 $!"
        while :; do wait; done"#;
    let mut direct = run(&cluster[1], master);
    let (_, job) = working(&direct, 0).await;
    for name in ["HUP", "USR1", "USR2", "ALRM", "TTIN", "37"] {
        output(Command::new("sh").args(["-c", &format!("kill -{name} {}", direct.id())])).await;
        direct.logs(&format!("got {name}\n")).await;
        assert!(is_running(job), "{name}");
    }
    direct.signal(Signal::TERM);
    direct.exit_code().await;

    let mut wrapped = run_with(&cluster[1], &["sh", "-c", r#"sh -c "$0"; true"#, master]);
    let (_, second_job) = working(&wrapped, 0).await;
    wrapped.signal(Signal::TERM);
    wrapped.exit_code().await;
    for (run, job) in [(direct, job), (wrapped, second_job)] {
        assert_contains(&run.log(), &["the job outlived SIGTERM"]);
        assert!(!is_running(job) && !run.log().contains("killed"));
    }
}

#[tokio::test]
async fn the_stop_signal_hands_over_and_ends_a_standby() {
    let cluster = alone();
    let script =
        r#"trap 'echo graceful; exit' WINCH; echo "working 0 $$"; while :; do sleep 0.05; done"#;
    let start = || run_with(&cluster[1], &["--stop-signal", "sigwinch", "sh", "-c", script]);
    let mut leading = start();
    working(&leading, 0).await;
    cluster[1].client().reelect(None, None).await.unwrap();
    working(&leading, 1).await;

    let mut waiting = start();
    waiting.logs("another campaign is open").await;
    for (run, code) in [(&mut waiting, 128 + Signal::WINCH.as_raw()), (&mut leading, 0)] {
        run.signal(Signal::WINCH);
        assert_eq!(run.exit_code().await, code);
    }
    assert_eq!(leading.log().matches("graceful").count(), 2);
    assert_eq!(cluster[1].cli(&["run", "--stop-signal=NONE", "true"]).await.0, 2);
}

#[tokio::test]
async fn a_signal_that_the_program_survives_does_not_end_run_at_a_later_handover() {
    let mut cluster = alone();
    cluster[1].set("drain-timeout", "0s").start();
    let script = r#"trap 'echo threads' QUIT; echo "working 0 $$"; while :; do sleep 0.05; done"#;
    let mut command = Command::new("env");
    command.args(["--default-signal", &binary(), "run", "--endpoint", &cluster[1].flags["grpc"]]);
    let java = Process::start(command.args(["sh", "-c", script]));
    working(&java, 0).await;
    java.signal(Signal::QUIT);
    java.logs("threads\n").await;
    cluster[1].client().reelect(None, None).await.unwrap();
    working(&java, 1).await;
}

#[tokio::test]
async fn the_program_inherits_what_it_would_without_run() {
    let cluster = alone();
    let wrapper = [binary(), "run".to_owned(), format!("--endpoint={}", cluster[1].flags["grpc"])];
    let set_up = r#"umask 027; ulimit -Sn 300; exec 7</dev/null; echo typed | exec env "$@""#;
    for signals in
        [&["--default-signal"][..], &["--ignore-signal=HUP,INT,PIPE,CHLD", "--block-signal=USR1"]]
    {
        for program in [
            // The first 32 signals; the C library keeps the next for itself.
            &["grep", "-oP", r"^(SigBlk|SigIgn):\s.{8}\K.*|^Umask.*", "/proc/self/status"][..],
            &["sh", "-c", r"find /proc/self/fd/ ! -lname 'socket:*' -printf '%f\n'"],
            // One socket more: the lifeline.
            &[
                "sh",
                "-c",
                "echo $(($(ls -l /proc/self/fd | grep -c socket:) ${ELECTD_EPOCH:+- 1}))",
            ],
            &["sh", "-c", "ulimit -n; cat; env | grep -v ^ELECTD_EPOCH= | sort"],
        ] {
            let stdout = |wrapper: &[String]| {
                let mut command = Command::new("sh");
                command.args(["-c", set_up, "sh"]).args(signals).args(wrapper).args(program);
                String::from_utf8(command.output().unwrap().stdout).unwrap()
            };
            assert!(!stdout(&[]).is_empty());
            assert_eq!(stdout(&wrapper), stdout(&[]));
        }
    }
}

#[tokio::test]
async fn sockets_from_systemd_are_addressed_to_the_program() {
    let cluster = alone();
    let script = format!(
        r#"LISTEN_PID=$$ exec "$0" run --endpoint {} -- sh -c 'test $LISTEN_PID = $$'"#,
        cluster[1].flags["grpc"]
    );
    assert_eq!(output(Command::new("sh").args(["-c", &script, &binary()])).await.0, 0);
}

#[tokio::test]
async fn run_ends_by_the_signal_that_ended_the_program() {
    let cluster = alone();
    let mut leading = run(&cluster[1], PLAIN);
    working(&leading, 0).await;
    leading.signal(Signal::TERM);
    assert_eq!(leading.exit_code().await, -Signal::TERM.as_raw());
}
