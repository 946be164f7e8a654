//! Floods and limits.

use std::time::Duration;

use electd::{
    client::Client,
    proto::{ForceReelectionRequest, WatchStateRequest},
    protocol::Message,
};
use rustix::process::Signal;
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet};
use tonic::Code;

use crate::harness::{
    Cluster, Process, allow_many_files, assert_contains, electd, free_address, http2,
    peer::{self, Peer},
    soon, until,
};

const FLOOD: usize = 5_000;

/// Opens connections, and leaves each silent, stuck in a handshake, or full of noise.
async fn flood(address: &str) -> Vec<TcpStream> {
    let (mut random, mut streams) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 0..FLOOD {
        let mut stream = soon(TcpStream::connect(address)).await.unwrap();
        let bytes = match number % 4 {
            0 => Vec::new(),
            1 => b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            2 => [&(1_000 + number as i64).to_be_bytes()[..], &500_000_i32.to_be_bytes()].concat(),
            _ => std::iter::repeat_with(|| random.u8(..)).take(300).collect(),
        };
        stream.write_all(&bytes).await.ok();
        // Those that the node has closed need not use up this process's descriptors.
        streams.push(stream);
        if number % 500 == 0 {
            streams.retain(|stream| !matches!(stream.try_read(&mut [0; 4096]), Ok(0)));
        }
    }
    streams
}

#[tokio::test]
#[ignore = "needs 20,000 file descriptors, and the machine to itself"]
async fn a_flood_on_every_port_costs_neither_the_epoch_nor_a_voter_nor_memory() {
    allow_many_files();
    let (mut cluster, public) = (Cluster::new(3, 0), free_address());
    cluster[3].set("grpc-public", &public).wrapper =
        ["prlimit", "--nofile=1024", "--data=268435456"].map(str::to_owned).into();
    let leader = cluster.start().await;
    assert_eq!(leader.0, 3);
    let idle = cluster[3].process().descriptors();

    let mut plateau = Vec::new();
    for _ in 0..3 {
        let (client, mut queries) = (Client::new(&public).unwrap(), JoinSet::new());
        let mut opening = JoinSet::new();
        for _ in 0..1_000 {
            let request = WatchStateRequest {
                keepalive: Duration::from_millis(50).try_into().ok(),
                ..Default::default()
            };
            let mut raw = client.raw();
            opening.spawn(async move { raw.watch_state(request).await.unwrap() });
        }
        let stalled = opening.join_all().await;
        let asker = Client::new(&public).unwrap();
        asker.state().await.unwrap();
        for _ in 0..32 {
            let asker = asker.clone();
            queries.spawn(async move {
                for _ in 0..20_000 {
                    asker.state().await.unwrap();
                }
            });
        }
        let node = &cluster[3];
        let held = tokio::join!(
            flood(&node.peer),
            flood(&node.flags["grpc"]),
            flood(&node.flags["http"]),
            flood(&public)
        );
        assert!(cluster[3].process().descriptors() < 1024);

        // With voter 2 away, the lease depends on the restarted voter's new link.
        cluster[1].start();
        cluster[3].linked_to(1, true).await;
        cluster[1].leader_above(0).await;
        cluster[2].kill();
        cluster.assert_stays(leader, 2).await;
        assert_eq!(cluster[3].get("/livez").await.0, 200);
        cluster[2].start();
        cluster[2].ready().await;

        while let Some(outcome) = queries.try_join_next() {
            outcome.unwrap();
        }
        drop((held, stalled, queries, client, asker));
        until("the connections to close", async || cluster[3].process().descriptors() <= idle + 2)
            .await;
        plateau.push(cluster[3].process().resident_kibibytes());
    }
    assert!(plateau[2] < plateau[1] + plateau[1] / 5, "memory keeps growing: {plateau:?}");
    assert!(
        cluster[3].metric(r#"electd_connections_dropped_total{listener="peer_listen"}"#).await
            > 0.0
    );
    assert!(cluster[3].process().log().lines().count() < 100, "the flood reached the log");
}

#[tokio::test]
#[ignore = "needs 20,000 file descriptors"]
async fn a_voter_admits_two_thousand_guests() {
    allow_many_files();
    let (mut cluster, lease) = (Cluster::new(1, 0).unnamed(), Duration::from_secs(60));
    cluster[1].set("lease", "60s").start();
    let mut guests = Vec::new();
    for id in 100..=2_100 {
        let mut guest = Peer::dial(&cluster[1].peer, id, None).await;
        guest.send(peer::hello("default", id, "guest", lease)).await;
        while !matches!(guest.next().await.unwrap(), Message::Ping(_) | Message::Goodbye(_)) {}
        guests.push(guest);
    }
    guests.pop().unwrap().closed().await;
    cluster[1].process().logs("the limit of 2000 guests").await;
    until("the list", async || cluster[1].client().members().await.unwrap().len() == 2_001).await;
}

#[tokio::test]
async fn past_a_limit_the_refusal_is_clear_and_the_local_listener_is_unaffected() {
    let (mut cluster, public) = (Cluster::new(1, 0), free_address());
    cluster[1].set("grpc-public", &public);
    cluster.start().await;
    let (mut raw, mut watchers) = (Client::new(&public).unwrap().raw(), Vec::new());
    let refusal = loop {
        match soon(raw.watch_state(WatchStateRequest::default())).await {
            Ok(mut watcher) => {
                watcher.get_mut().message().await.unwrap();
                watchers.push(watcher);
            }
            Err(status) => break status,
        }
    };
    assert_eq!((watchers.len(), refusal.code()), (16_384, Code::ResourceExhausted));
    assert_contains(refusal.message(), &["16384 watchers"]);
    cluster[1].client().raw().watch_state(WatchStateRequest::default()).await.unwrap();

    let large = ForceReelectionRequest { successor: "x".repeat(20_000), ..Default::default() };
    assert_eq!(
        cluster[1].client().raw().force_reelection(large).await.unwrap_err().code(),
        Code::OutOfRange
    );
}

#[tokio::test]
async fn a_client_that_asks_without_reading_costs_bounded_memory() {
    for (path, window) in [("/x", 65_535_u32), ("/electd.v1.ElectionService/CurrentVote", 0)] {
        let mut cluster = Cluster::new(1, 0);
        cluster.start().await;
        let mut stream = http2::connect(&cluster[1].flags["grpc"], window).await;
        for batch in 0..500 {
            let ids = (0..1_000).map(|number| 1 + 2 * (batch * 1_000 + number));
            let calls: Vec<_> = ids.flat_map(|id| http2::call(id, path)).collect();
            if !matches!(
                tokio::time::timeout(Duration::from_secs(1), stream.write_all(&calls)).await,
                Ok(Ok(()))
            ) {
                break;
            }
        }
        let resident = cluster[1].process().resident_kibibytes();
        assert!(resident < 150_000, "{path}: {resident} KiB");
    }
}

#[tokio::test]
async fn a_guest_past_the_limit_is_told_so() {
    let mut cluster = Cluster::new(1, 45);
    cluster.set("candidate", "never").set("http", "off");
    // That leaves room for 43 guests.
    cluster[1].wrapper = ["sh", "-c", "ulimit -n 562; exec \"$@\"", "sh"].map(str::to_owned).into();
    for id in 1..=45 {
        cluster[id].start();
        if id <= 44 {
            cluster[1].linked_to(id, true).await;
        }
    }
    cluster[45]
        .state_where("the reason", |state| state.reason.contains("the limit of 43 guests"))
        .await;
}

#[tokio::test]
async fn a_watcher_that_has_vanished_is_reaped() {
    let mut cluster = Cluster::new(1, 0);
    cluster.start().await;
    let watcher = Process::start(&mut electd(["watch", "--endpoint", &cluster[1].flags["grpc"]]));
    watcher.logs("leads").await;
    watcher.signal(Signal::STOP);
    assert_eq!(cluster[1].metric("electd_watchers").await, 1.0);
    until("the watcher to be reaped", async || cluster[1].metric("electd_watchers").await == 0.0)
        .await;
}
