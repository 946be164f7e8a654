//! `run --once`, `--wait` and `--voters`.

use std::fs;

use super::{PLAIN, alone, run_with, working};
use crate::harness::{
    Cluster, Process, assert_contains, electd, free_address, http, output, until,
};

async fn voters() -> Cluster {
    let mut cluster = Cluster::new(3, 0).unnamed();
    cluster.set("election", "infra").start().await;
    cluster
}

fn guest(cluster: &Cluster, words: &[&str]) -> Process {
    let own =
        ["run", "--ensemble=infra", "--election=nightly", "--voters", &cluster[1].flags["voters"]];
    Process::start(electd(own).args(words))
}

#[tokio::test]
async fn jobs_without_a_sidecar_take_turns_under_one_lock() {
    let cluster = voters().await;
    let (held, epochs) = (cluster.path("held"), cluster.path("epochs"));
    let job = format!(
        "mkdir {0} && echo $ELECTD_EPOCH >>{1} && sleep 0.05 && rmdir {0} && exit 7",
        held.display(),
        epochs.display()
    );
    // Minutes, as in every setting. As months it would be refused.
    let words = ["--once", "--wait=20M", "sh", "-c", &job];
    let mut jobs: Vec<_> = (0..8).map(|_| guest(&cluster, &words)).collect();
    for job in &mut jobs {
        assert_eq!(job.exit_code().await, 7);
    }
    let epochs: Vec<i64> =
        fs::read_to_string(epochs).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(epochs.len() == 8 && epochs.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_job_that_does_not_win_in_time_exits_with_75_and_says_why() {
    let mut cluster = voters().await;
    assert_eq!(guest(&cluster, &["--once", "--wait=0s", "true"]).exit_code().await, 0);
    let holder = run_with(&cluster[1], &["--election=nightly", "sh", "-c", PLAIN]);
    let (epoch, _) = working(&holder, 0).await;
    cluster[2].hears_of("nightly", Some(epoch)).await;
    for wait in ["--wait=0s", "--wait=1s"] {
        let words = ["--election=nightly", "--once", wait, "echo", "ran"];
        for mut job in [
            guest(&cluster, &words[1..]),
            run_with(&cluster[1], &words),
            run_with(&cluster[2], &words),
        ] {
            assert_eq!(job.exit_code().await, 75);
            assert!(!job.log().contains("ran\n"));
            if wait == "--wait=0s" {
                assert_contains(&job.log(), &[&format!("node-1 holds it, in epoch {epoch}")]);
            }
        }
    }
    (1..=2).for_each(|id| cluster[id].kill());
    let status = async || cluster[3].cli(&["status", "--election=nightly"]).await.1;
    until("the hold to lapse", async || status().await.contains("no leader")).await;
    let mut job = guest(&cluster, &["--wait=0s", "true"]);
    assert_eq!(job.exit_code().await, 75);
    assert_contains(&job.log(), &["linked to 1 of 3 voters"]);
}

#[tokio::test]
async fn a_job_that_is_stopped_is_not_started_again() {
    let mut cluster = alone();
    for kills_node in [false, true] {
        let mut job = run_with(&cluster[1], &["--once", "sh", "-c", PLAIN]);
        working(&job, 0).await;
        let client = cluster[1].client();
        match kills_node {
            true => cluster[1].start(),
            false => drop(tokio::spawn(async move { client.reelect(None, None).await })),
        }
        assert_eq!(job.exit_code().await, -15);
        assert_eq!(job.log().matches("working").count(), 1);
    }
}

#[tokio::test]
async fn its_own_guest_listens_only_where_it_is_told_to() {
    let (cluster, grpc, probes) = (voters().await, free_address(), free_address());
    let first =
        guest(&cluster, &["--name=first", "--grpc", &grpc, "--http", &probes, "sh", "-c", PLAIN]);
    working(&first, 0).await;
    assert_eq!(http(&probes, "GET", "/leader").await.unwrap().0, 200);
    let second = guest(&cluster, &["--name=second", "sh", "-c", PLAIN]);
    let status = async || cluster[1].cli(&["status", "--election=nightly"]).await.1;
    until("its bid", async || status().await.contains("second")).await;
    assert_eq!(output(&mut electd(["cordon", "--endpoint", &grpc])).await.0, 0);
    working(&second, 0).await;

    let open = fs::read_dir(format!("/proc/{}/fd", second.id())).unwrap();
    let open: Vec<_> = open.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok()).collect();
    // In each table: the column that shows a listener, its value there, and the inode's column.
    for (table, column, listening, inode) in [("tcp", 3, "0A", 9), ("unix", 3, "00010000", 6)] {
        for line in fs::read_to_string(format!("/proc/net/{table}")).unwrap().lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            assert!(
                fields[column] != listening
                    || !open.contains(&format!("socket:[{}]", fields[inode]).into()),
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused() {
    for (words, cause) in [
        (&["--once", "--shards=2"][..], "--shards"),
        (&["--wait=5"], "has no unit; write 5ms or 5s"),
        (&["--wait=2y"], "is not between 0s and 1year"),
        (&["--name=web"], "--voters"),
        (&["--voters=1=192.0.2.1:3888"], "allow_plaintext"),
        (&["--voters=one"], "is not id=host:port"),
        (&["--health-url=tcp://localhost"], "tcp://HOST:PORT"),
        (&["--health-url=ftp://me:secret@localhost"], "http://"),
        (&["--health-timeout=0s"], "above zero"),
    ] {
        let (code, message) = output(electd(["run"]).args(words).arg("true")).await;
        assert!(code == 2 && message.contains(cause) && !message.contains("secret"), "{message}");
    }
}

#[tokio::test]
async fn a_job_that_is_cut_short_does_not_succeed() {
    let cluster = alone();
    let script = r#"trap 'exit 0' TERM; echo "working 0 $$"; while :; do sleep 0.05; done"#;
    let mut job = run_with(&cluster[1], &["--once", "sh", "-c", script]);
    working(&job, 0).await;
    cluster[1].client().cordon(true).await.unwrap();
    assert_eq!(job.exit_code().await, 1);
    assert_contains(&job.log(), &["may not have finished"]);
}
