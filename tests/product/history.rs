//! `cordon`, `progress`, `history` and `completions`.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Node, assert_contains, binary, output, until};

async fn causes(node: &Node) -> Vec<(String, String)> {
    let (code, json) = node.cli(&["history", "--json"]).await;
    assert_eq!(code, 0);
    let changes = serde_json::from_str::<Value>(&json).unwrap()["changes"].take();
    let text = |change: &Value, field: &str| change[field].as_str().unwrap().to_owned();
    changes
        .as_array()
        .unwrap()
        .iter()
        .map(|one| (text(one, "cause"), text(one, "detail")))
        .collect()
}

#[tokio::test]
async fn a_cordoned_node_hands_over_says_why_and_goes_on_voting() {
    let mut cluster = Cluster::new(3, 0);
    let (first, epoch) = cluster.start().await;
    assert_eq!(cluster[first].cli(&["cordon"]).await.0, 0);
    assert!(!cluster[first].state().await.is_leader);
    let (second, epoch) = cluster.agreed_above(epoch).await;
    until("the status to show the cordon", async || {
        cluster[second].cli(&["status"]).await.1.contains("cordoned")
    })
    .await;
    assert_eq!(cluster[first].metric("electd_cordoned").await, 1.0);
    let (code, refusal) = cluster[second].cli(&["reelect", "--to", &first.to_string()]).await;
    assert!(code == 1 && refusal.contains("cordoned"), "{refusal}");

    cluster[second].kill();
    let (third, epoch) = cluster.agreed_above(epoch).await;
    assert_ne!(third, first);
    assert_eq!(cluster[first].cli(&["uncordon"]).await.0, 0);
    assert_eq!(cluster[third].cli(&["cordon"]).await.0, 0);
    assert_eq!(cluster.agreed_above(epoch).await.0, first);
}

#[tokio::test]
async fn the_log_the_metrics_and_the_history_say_why_the_leader_changed() {
    let mut cluster = Cluster::new(3, 3);
    let mut epoch = cluster.start().await.1;
    for (guest, signal) in [(4, Signal::TERM), (5, Signal::KILL), (6, Signal::STOP)] {
        cluster[2].sees_eligible(guest).await;
        let forced = cluster[2].client().reelect(Some(&guest.to_string()), None).await.unwrap();
        assert!(forced.epoch > epoch);
        cluster.agreed_above(forced.epoch - 1).await;
        cluster[guest].process().signal(signal);
        epoch = cluster[1].leader_above(forced.epoch).await.1;
        // A node that has yet to give up a frozen leader would see its connection close.
        for node in cluster.running().filter(|node| node.id != guest) {
            node.leader_above(forced.epoch).await;
        }
        cluster[guest].kill();
        cluster.agreed_above(epoch - 1).await;
    }
    let expected = [
        ("none", "no earlier"),
        ("forced", "on node-2"),
        ("shutdown", "shut down"),
        ("forced", "by local at 127.0.0.1:"),
        ("leader_lost", "killed"),
        ("forced", "on node-2"),
        ("leader_lost", "stopped answering"),
    ];
    for node in cluster.running() {
        // A cause may arrive after the next leader has.
        let mut last = Vec::new();
        until("the expected causes", async || {
            let seen = causes(node).await;
            if seen != last {
                println!("node {}: {seen:?}", node.id);
                last = seen;
            }
            last.len() == expected.len()
                && last.iter().zip(expected).all(|((cause, detail), (expected, part))| {
                    cause == expected && detail.contains(part)
                })
        })
        .await;
    }
    cluster[1].process().logs(r#"cause="leader_lost" detail="its node stopped answering"#).await;
    assert!(cluster[1].metric(r#"electd_leaderships_ended_total{cause="forced"}"#).await >= 1.0);
    assert_contains(&cluster[1].cli(&["history"]).await.1, &["GAP", "node-4", "shutdown"]);
    assert_contains(&cluster[1].cli(&["history", "--election=other"]).await.1, &["seen no leader"]);
}

#[tokio::test]
async fn reported_progress_decides_the_next_election() {
    let mut cluster = Cluster::new(3, 0);
    let (leader, epoch) = cluster.start().await;
    let furthest = if leader == 1 { 2 } else { 1 };
    assert_eq!(cluster[furthest].cli(&["progress", "7"]).await.0, 0);
    assert_eq!(cluster[furthest].cli(&["progress", "-1"]).await.0, 2);
    cluster[leader].kill();
    assert_eq!(cluster.agreed_above(epoch).await.0, furthest);
}

#[tokio::test]
async fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(electd super); COMP_CWORD=1
        _electd electd super electd; echo "${COMPREPLY[@]}""#;
    let completed = output(Command::new("bash").args(["-c", script, &binary()])).await;
    assert_eq!(completed, (0, "supervise\n".to_owned()));
}
