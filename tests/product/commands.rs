//! `status`, `watch`, `reelect`, `demo`, and the log.

use std::{fs, process::Command};

use electd::proto::ForceReelectionRequest;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Process, assert_contains, electd, output};

#[tokio::test]
async fn status_and_reelect_print_tables_or_json_and_exit_meaningfully() {
    let mut cluster = Cluster::new(3, 0);
    let (code, text) = cluster[1].cli(&["status"]).await;
    assert_eq!(code, 4);
    assert_contains(&text, &["cannot reach electd at 127.0.0.1:", "connection refused"]);
    assert_eq!(cluster[1].cli(&["status", "--endpoint", "nonsense"]).await.0, 2);

    cluster[1].start();
    cluster[1].state().await;
    let (code, text) = cluster[1].cli(&["status"]).await;
    assert_eq!((code, cluster[1].cli(&["reelect"]).await.0), (3, 3));
    assert_contains(&text, &["no leader: linked to 1 of 3 voters", "down"]);

    let (_, epoch) = cluster.start().await;
    // Node 1 started last, and may know the leader only from node 2.
    cluster[1].linked_to(3, true).await;
    cluster[1].sees_eligible(1).await;
    let (code, text) = cluster[1].cli(&["status"]).await;
    assert_eq!(code, 0);
    assert_contains(
        &text,
        &[&format!("node-3 (id 3) leads epoch {epoch}"), "ROUND TRIP", " ms", "follower"],
    );
    let json: Value = serde_json::from_str(&cluster[1].cli(&["status", "--json"]).await.1).unwrap();
    assert_eq!(
        (json["state"]["epoch"].as_i64(), json["members"][2]["linked"].as_bool()),
        (Some(epoch), Some(true))
    );

    let json: Value =
        serde_json::from_str(&cluster[1].cli(&["reelect", "--to", "node-1", "--json"]).await.1)
            .unwrap();
    assert_eq!(json["state"]["is_leader"], true);
    let (code, text) = cluster[1].cli(&["reelect", "--if-epoch", &epoch.to_string()]).await;
    assert_eq!(code, 1);
    assert_contains(&text, &["no longer leads, so nothing was changed"]);
}

#[tokio::test]
async fn an_empty_successor_changes_nothing() {
    let mut cluster = Cluster::new(1, 0);
    let (_, epoch) = cluster.start().await;
    for blank in ["", " "] {
        let (code, text) = cluster[1].cli(&["reelect", "--to", blank]).await;
        assert_eq!(code, 2);
        assert_contains(&text, &["the successor is empty"]);
    }
    let blank = ForceReelectionRequest { successor: " ".to_owned(), ..Default::default() };
    let refusal = cluster[1].client().raw().force_reelection(blank).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    assert_eq!(cluster[1].state().await.epoch, epoch);
}

#[tokio::test]
async fn a_full_standard_error_keeps_the_exit_code() {
    let cluster = Cluster::new(1, 0);
    let full = || fs::File::options().write(true).open("/dev/full").unwrap();
    for (arguments, code) in [
        (&["status", "--endpoint", &cluster[1].flags["grpc"]][..], 4),
        (&["serve"], 2),
        (&["nonsense"], 2),
    ] {
        let status = electd(arguments).stdout(full()).stderr(full()).status().unwrap();
        assert_eq!(status.code(), Some(code));
    }
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_disk_that_is_slower_than_the_lease_is_named_on_every_node() {
    let mut cluster = Cluster::new(1, 1);
    let slow = "--inject=fsync,fdatasync:delay_exit=1500000";
    cluster[1].wrapper =
        ["strace", "-Dfo/dev/null", "--trace=fsync,fdatasync", slow].map(str::to_owned).into();
    (1..=2).for_each(|id| cluster[id].start());
    for (id, reason) in [(1, "this node has a disk that"), (2, "node-1 has a disk that")] {
        cluster[id].state_where("the reason", |state| state.reason.contains(reason)).await;
    }
    cluster[1].process().logs("use a faster one for data_dir").await;
}

#[tokio::test]
#[ignore = "needs the Python package grpcio"]
async fn python_calls_the_unix_socket_with_the_documented_line() {
    let mut cluster = Cluster::new(1, 0);
    let socket = cluster.path("electd.sock").display().to_string();
    cluster.set("grpc", format!("unix:{socket}")).start().await;
    let line =
        include_str!("../../docs/api.md").lines().find(|line| line.starts_with("channel = grpc."));
    let script = format!(
        "import grpc\n{}\nprint(channel.unary_unary('/electd.v1.ElectionService/CurrentVote')(b''))",
        line.unwrap().replace("/run/electd.sock", &socket)
    );
    assert_contains(&output(Command::new("python3").args(["-c", &script])).await.1, &["node-1"]);
}

#[tokio::test]
async fn watch_reconnects_by_itself() {
    let mut cluster = Cluster::new(1, 0);
    let watch = Process::start(&mut electd(["watch", "--endpoint", &cluster[1].flags["grpc"]]));
    watch.logs("unknown: cannot reach").await;
    for _ in 0..2 {
        let (_, epoch) = cluster.start().await;
        watch.logs(&format!("leads epoch {epoch}")).await;
    }
}

#[tokio::test]
async fn a_json_log_has_one_object_for_each_event() {
    let mut cluster = Cluster::new(2, 0);
    cluster.set("log-format", "json").start().await;
    cluster[2].process().logs("\"leading\"").await;
    let log = cluster[2].process().log();
    let lines =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].to_string());
    assert_contains(
        &lines.collect::<String>(),
        &["started", "two voters survive no failure", "linked", "leading"],
    );
}

#[tokio::test]
async fn the_demo_tells_its_story_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let demo = |arguments: &[&str]| {
        let mut command = electd(arguments);
        command.current_dir(&scratch).env("TMPDIR", scratch.path()).env("ELECTD_LEASE", "nonsense");
        command
    };
    let (code, text) = output(&mut demo(&["demo"])).await;
    assert_eq!(code, 0);
    assert_contains(
        &text,
        &["Killing node-3", "node-2 leads epoch", "node-3 follows node-2", "Forcing a handover"],
    );

    let mut kept = Process::start(&mut demo(&["demo", "--keep"]));
    kept.logs("curl").await;
    let endpoint = kept
        .log()
        .lines()
        .find_map(|line| Some(line.split_once("--endpoint ")?.1.to_owned()))
        .unwrap();
    assert_eq!(output(&mut electd(["status", "--endpoint", &endpoint])).await.0, 0);
    kept.signal(Signal::INT);
    assert_eq!(kept.exit_code().await, 0);
    assert_eq!(output(&mut electd(["status", "--endpoint", &endpoint])).await.0, 4);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_works_through_reflection_alone() {
    let mut cluster = Cluster::new(3, 0);
    cluster.start().await;
    for (data, target, expected) in [
        ("", "list", "electd.v1.ElectionService"),
        ("", "describe", "rpc Campaign"),
        ("{}", "electd.v1.ElectionService/CurrentVote", "ROLE_FOLLOWING"),
        (r#"{"keepalive":"0.1s"}"#, "electd.v1.ElectionService/WatchState", "node-3"),
        (r#"{"successor":"node-1"}"#, "electd.v1.ElectionService/ForceReelection", "ROLE_LEADING"),
        (r#"{"service":"leader"}"#, "grpc.health.v1.Health/Check", "\"SERVING\""),
    ] {
        let mut grpcurl = Command::new("grpcurl");
        Process::start(grpcurl.args(["-plaintext", "-d", data, &cluster[1].flags["grpc"], target]))
            .logs(expected)
            .await;
    }
}
