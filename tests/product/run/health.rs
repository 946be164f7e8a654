//! The check of a program's health under `run`.

use std::{fs, net::TcpListener};

use super::{PLAIN, alone, is_running, run_with, working};
use crate::{
    applications::campaigning,
    harness::{Cluster, assert_contains, free_address, soon, until},
};

#[tokio::test]
async fn only_a_running_program_is_checked_and_an_ill_one_gives_way() {
    let cluster = campaigning();
    let path = |name: &str| cluster.path(name).display().to_string();
    let check =
        |node: &str| format!("echo $ELECTD_EPOCH >>{}; test ! -e {}", path(node), path("ill"));
    let first = run_with(&cluster[1], &["--health-command", &check("first"), "sh", "-c", PLAIN]);
    let (epoch, program) = working(&first, 0).await;
    let standby = run_with(&cluster[2], &["--health-command", &check("second"), "sh", "-c", PLAIN]);
    cluster[1].sees_eligible(2).await;
    until("two checks", async || {
        fs::read_to_string(path("first"))
            .is_ok_and(|checks| checks.starts_with(&format!("{epoch}\n{epoch}\n")))
    })
    .await;
    assert!(!fs::exists(path("second")).unwrap());

    fs::write(path("ill"), "").unwrap();
    working(&standby, 0).await;
    assert!(!is_running(program));
    first.logs("it exited with 1").await;
    first.logs("pause=1s").await;
    cluster[3].process().logs(r#"cause="unwell""#).await;
}

#[tokio::test]
async fn a_program_has_time_to_start_and_is_tried_again_after_longer_pauses() {
    let (cluster, address) = (alone(), free_address());
    let url = format!("TCP://{address}");
    let run =
        run_with(&cluster[1], &["--health-url", &url, "--health-start=200ms", "sh", "-c", PLAIN]);
    run.logs("not well within 200ms of its start").await;
    run.logs("pause=2s").await;
    drop(run);

    let patient = run_with(&cluster[1], &["--health-url", &url, "--once", "sh", "-c", PLAIN]);
    let (_, program) = working(&patient, 0).await;
    cluster.assert_stays(cluster.agreed_above(0).await, 3).await;
    let listener = tokio::net::TcpListener::bind(&address).await.unwrap();
    listener.accept().await.unwrap();
    assert!(is_running(program));
    drop(listener);
    patient.logs(r#"problem="connection refused""#).await;
    assert_eq!({ patient }.exit_code().await, -15);
}

#[tokio::test]
async fn a_check_that_hangs_fails_and_leaves_nothing_behind() {
    let cluster = alone();
    let ids = cluster.path("ids");
    let check = format!("setsid sleep 100 & echo $! >>{}; wait", ids.display());
    let mut run = run_with(
        &cluster[1],
        &[
            "--once",
            "--health-command",
            &check,
            "--health-timeout=500ms",
            "--health-start=3s",
            "sh",
            "-c",
            PLAIN,
        ],
    );
    run.logs("it did not end within 500ms").await;
    run.exit_code().await;
    let ids = fs::read_to_string(ids).unwrap();
    until("the checks to go", async || !ids.lines().any(|id| is_running(id.parse().unwrap())))
        .await;
}

#[tokio::test]
async fn an_ill_copy_of_a_shard_is_started_again_and_the_others_go_on() {
    let cluster = alone();
    let words = [
        "--election=orders",
        "--shards=2",
        "--health-command",
        "test $ELECTD_SHARD = 0",
        "--health-start=2s",
    ];
    let run = run_with(
        &cluster[1],
        &[&words[..], &["sh", "-c", "echo copy $ELECTD_SHARD; exec sleep 100"]].concat(),
    );
    until("a new copy", async || run.log().matches("copy 1\n").count() >= 2).await;
    run.logs_once("copy 0\n").await;
}

#[tokio::test]
async fn a_node_s_own_check_takes_a_tcp_address() {
    let (mut cluster, address) = (Cluster::new(1, 0), free_address());
    cluster[1].set("app-health-url", format!("tcp://{address}")).start();
    cluster[1].process().logs("connection refused").await;
    let _listener = TcpListener::bind(address).unwrap();
    cluster[1].leader_above(0).await;
}

#[tokio::test]
async fn a_probe_s_pace_and_patience_carry_over_and_its_command_needs_no_shell() {
    let cluster = alone();
    let count = cluster.path("count").display().to_string();
    let script = r#"--health-exec=echo >>"$0"; test $(wc -l <"$0") = 1"#;
    let (file, pace) =
        (format!("--health-exec={count}"), ["--health-interval=20ms", "--health-failures=7"]);
    let check = ["--once", "--health-exec=sh", "--health-exec", "-c", script, &file];
    let mut run = run_with(&cluster[1], &[&check[..], &pace, &["sh", "-c", PLAIN]].concat());
    run.logs("the program is not well").await;
    run.exit_code().await;
    assert_eq!(fs::read_to_string(count).unwrap().lines().count(), 8);
}

#[tokio::test]
async fn an_ipv4_address_may_stand_in_brackets() {
    let (cluster, listener) =
        (alone(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("--health-url=http://[127.0.0.1]:{}/", listener.local_addr().unwrap().port());
    let _run = run_with(&cluster[1], &[&url, "sh", "-c", PLAIN]);
    let (mut stream, mut request) =
        (soon(listener.accept()).await.unwrap().0, Vec::with_capacity(512));
    tokio::io::AsyncReadExt::read_buf(&mut stream, &mut request).await.unwrap();
    assert_contains(&String::from_utf8_lossy(&request), &["Host: 127.0.0.1:"]);
}
