//! HTTP answers, probes, gRPC health and metrics.

use std::{collections::BTreeSet, io::Write};

use rustix::process::Signal;
use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::harness::{Cluster, Node, http, soon, until};

async fn health(node: &Node) -> HealthClient<Channel> {
    HealthClient::new(
        Channel::from_shared(format!("http://{}", node.flags["grpc"]))
            .unwrap()
            .connect()
            .await
            .unwrap(),
    )
}

fn service(name: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: name.to_owned() }
}

#[tokio::test]
async fn the_plain_answers_follow_the_leader() {
    let mut cluster = Cluster::new(3, 0);
    cluster[1].start();
    assert_eq!(cluster[1].get("/").await, (200, r#"{"name":""}"#.to_owned()));
    assert_eq!((cluster[1].get("/livez").await.0, cluster[1].get("/readyz").await.0), (200, 503));
    let (_, epoch) = cluster.start().await;
    assert_eq!(cluster[1].get("/").await, (200, r#"{"name":"node-3"}"#.to_owned()));
    for (id, method, status) in [
        (3, "GET", 200),
        (3, "HEAD", 200),
        (3, "OPTIONS", 200),
        (3, "POST", 405),
        (1, "GET", 503),
        (1, "HEAD", 503),
        (1, "OPTIONS", 503),
    ] {
        assert_eq!(
            http(&cluster[id].flags["http"], method, "/leader").await.unwrap().0,
            status,
            "{method} on {id}"
        );
    }
    let state: Value = serde_json::from_str(&cluster[1].get("/state").await.1).unwrap();
    assert_eq!(
        (&state["role"], &state["is_leader"], &state["epoch"]),
        (&json!("following"), &json!(false), &json!(epoch))
    );

    cluster[3].process().signal(Signal::STOP);
    cluster[1].leader_above(epoch).await;
    cluster[3].process().signal(Signal::CONT);
    assert_eq!(cluster[3].get("/leader").await.0, 503);
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_gets_its_answer() {
    let mut cluster = Cluster::new(1, 0);
    cluster.start().await;
    for path in ["/leader", "/livez"].repeat(100) {
        let mut stream = std::net::TcpStream::connect(&cluster[1].flags["http"]).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(std::io::read_to_string(stream).unwrap().contains(" 200 OK"));
    }
}

#[tokio::test]
async fn readiness_comes_without_peers_and_does_not_depend_on_a_leader() {
    let mut cluster = Cluster::new(3, 0);
    cluster[1].start();
    cluster[1].ready().await;
    let leader = cluster.start().await.0;
    cluster[1].ready().await;
    cluster[leader].kill();
    cluster[2].kill();
    cluster[1].state_where("no leader", |state| state.leader.is_none()).await;
    assert_eq!(cluster[1].get("/readyz").await.0, 200);
}

#[tokio::test]
async fn grpc_health_says_the_same() {
    let mut cluster = Cluster::new(3, 0);
    cluster.start().await;
    cluster[1].ready().await;
    let mut client = health(&cluster[1]).await;
    assert_eq!(client.check(service("")).await.unwrap().get_ref().status(), ServingStatus::Serving);
    assert_eq!(client.check(service("nothing")).await.unwrap_err().code(), tonic::Code::NotFound);
    let mut leads = client.watch(service("leader")).await.unwrap().into_inner();
    assert_eq!(soon(leads.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
    cluster[1].client().reelect(Some("1"), None).await.unwrap();
    assert_eq!(soon(leads.message()).await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert_eq!(cluster[1].terminate().await, 0);
}

async fn series(node: &Node) -> BTreeSet<String> {
    let (_, text) = node.get("/metrics").await;
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
        .collect()
}

#[tokio::test]
async fn every_series_exists_from_the_start_and_moves() {
    let mut cluster = Cluster::new(3, 1);
    cluster[4].set("candidate", "never");
    cluster[3].start();
    let at_start = series(&cluster[3]).await;
    assert_eq!(cluster[3].metric("electd_has_leader").await, 0.0);
    [1, 2, 4].into_iter().for_each(|id| cluster[id].start());
    let (_, epoch) = cluster.agreed_above(0).await;

    let node = &cluster[3];
    let stream =
        node.client().raw().watch_state(electd::proto::WatchStateRequest::default()).await.unwrap();
    node.client().reelect(Some("nobody"), None).await.unwrap_err();
    // The leader needs only one other voter, and counters move after the state does.
    for (series, value) in [
        ("electd_is_leader", 1.0),
        ("electd_epoch", epoch as f64),
        ("electd_leader_changes_total", 1.0),
        ("electd_election_seconds_count", 1.0),
        ("electd_linked_voters", 3.0),
        ("electd_linked_guests", 1.0),
        ("electd_watchers", 1.0),
        (r#"electd_rpcs_total{method="ForceReelection",outcome="error"}"#, 1.0),
        (r#"electd_rpc_seconds_count{method="WatchState"}"#, 1.0),
    ] {
        until(&format!("{series} to be {value}"), async || node.metric(series).await == value)
            .await;
    }
    assert!(node.metric("electd_lease_headroom_seconds").await > 0.0);
    let round_trip = r#"electd_round_trip_seconds{voter="1"}"#;
    until("a round trip", async || node.metric(round_trip).await > 0.0).await;
    assert_eq!(series(node).await, at_start);
    drop(stream);
    until("the watcher to go", async || node.metric("electd_watchers").await == 0.0).await;
}

#[tokio::test]
async fn the_docs_alerts_and_dashboard_name_exactly_the_metrics_that_exist() {
    let mut cluster = Cluster::new(1, 0);
    cluster[1].start();
    let family = |name: &str| {
        ["_bucket", "_count", "_sum"]
            .iter()
            .fold(name, |name, end| name.trim_end_matches(end))
            .to_owned()
    };
    let named = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words
            .filter(|word| word.starts_with("electd_") && *word != "electd_election")
            .map(family)
            .collect()
    };
    let existing = named(&Vec::from_iter(series(&cluster[1]).await).join(" "));
    let file = |path: &str| {
        named(&std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap())
    };
    assert_eq!(file("docs/monitoring.md"), existing);
    for path in ["deploy/helm/electd/files/alerts.yaml", "deploy/helm/electd/files/dashboard.json"]
    {
        let used = file(path);
        assert!(
            !used.is_empty() && used.is_subset(&existing),
            "{path}: {:?}",
            used.difference(&existing)
        );
    }
}
