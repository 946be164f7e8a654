//! Readers can cost a node neither its memory nor its leadership.

use std::time::Duration;

use electd::{client::Client, proto::ListMembersRequest};
use rustix::process::Signal;
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet};

use crate::{
    applications::Raw,
    harness::{
        Cluster, allow_many_files, free_address,
        http2::{self, DATA, GOAWAY, HEADERS, RESET},
        peer::{self, Peer},
        soon, throughout, until,
    },
};

const LIST: &str = "/electd.v1.ElectionService/ListMembers";
const VOTE: &str = "/electd.v1.ElectionService/CurrentVote";
/// Half of the chart's limit, in KiB. The other half is for the kernel's sockets.
const MEMORY: usize = 256 * 1024;

/// They never answer, so their links last for a lease.
async fn add_guests(cluster: &Cluster, count: i64, name: &str) -> Vec<Peer> {
    let mut guests = Vec::new();
    for id in 100..100 + count {
        let mut guest = Peer::dial(&cluster[1].peer, id, None).await;
        guest.send(peer::hello("default", id, name, Duration::from_secs(60))).await;
        guests.push(guest);
    }
    let client = cluster[1].client();
    until("the guests", async || {
        client.members().await.is_ok_and(|members| members.len() as i64 > count)
    })
    .await;
    guests
}

/// Makes `count` calls whose answers are never taken, and waits until the last has begun.
async fn leave_unread(address: &str, count: u32) -> TcpStream {
    let mut stream = http2::connect(address, 0).await;
    for batch in (0..count).step_by(500) {
        let calls: Vec<_> =
            (batch..batch + 500).flat_map(|n| http2::call(1 + 2 * n, LIST)).collect();
        stream.write_all(&calls).await.unwrap();
        for _ in 0..500 {
            while http2::next(&mut stream).await.unwrap().0 != HEADERS {}
        }
    }
    stream
}

#[tokio::test]
async fn unread_lists_of_members_share_their_memory() {
    let (mut cluster, public) = (Cluster::new(1, 0).unnamed(), free_address());
    cluster[1].set("grpc-public", &public).set("lease", "60s").start();
    let _guests = add_guests(&cluster, 200, &"n".repeat(60)).await;
    let _unread = leave_unread(&public, 19_000).await;
    let peak = cluster[1].process().peak_kibibytes();
    assert!(peak < MEMORY / 2, "{peak} KiB");
    assert_eq!(Client::new(&public).unwrap().members().await.unwrap().len(), 201);
}

#[tokio::test]
#[ignore = "needs 20,000 file descriptors, and the machine to itself"]
async fn a_flood_of_every_kind_of_reader_at_once_fits_the_charts_memory() {
    allow_many_files();
    let (mut cluster, public) = (Cluster::new(1, 0).unnamed(), free_address());
    cluster[1].set("grpc-public", &public).set("candidate", "campaign").start();
    let mut campaign = cluster[1].client().campaign();
    let guard = soon(campaign.won()).await.unwrap();
    let mut held = Vec::new();
    for address in [&public, &cluster[1].flags["grpc"]] {
        for number in 0..7_000 {
            let mut stream = http2::connect(address, 0).await;
            let unfinished = [&[0, 0, 0, 0x3f, 0][..], &[0; 16_000]].concat();
            let calls = [1, 3, 5].map(|id| match (number + id) % 3 {
                0 => http2::call(id, "/electd.v1.ElectionService/WatchState"),
                1 => http2::call(id, LIST),
                _ => [http2::headers(id, VOTE), http2::frame(DATA, 0, id, &unfinished)].concat(),
            });
            stream.write_all(&calls.concat()).await.ok();
            http2::next(&mut stream).await;
            held.push(stream);
        }
        if *address == public {
            assert!(cluster[1].client().state().await.unwrap().is_leader);
        }
    }
    let peak = cluster[1].process().peak_kibibytes();
    assert!((MEMORY * 3 / 4..MEMORY).contains(&peak), "{peak} KiB");
    assert!(guard.is_valid() && cluster[1].get("/livez").await.0 == 200);
    drop(held);
    until("room again", async || Client::new(&public).unwrap().state().await.is_ok()).await;
}

#[tokio::test]
async fn unread_calls_on_the_local_port_do_not_cost_the_leadership() {
    let mut cluster = Cluster::new(1, 0).unnamed();
    cluster[1].set("candidate", "campaign").set("lease", "4s").start();
    let client = cluster[1].client();
    let mut campaign = client.campaign();
    let guard = soon(campaign.won()).await.unwrap();
    let _guests = add_guests(&cluster, 200, &"n".repeat(253)).await;
    let mut calls = JoinSet::new();
    for _ in 0..1_000 {
        // The answer's stream is kept, and never read.
        let mut grpc = tonic::client::Grpc::new(client.channel());
        calls.spawn(async move {
            grpc.ready().await.unwrap();
            let codec = tonic_prost::ProstCodec::<_, ()>::default();
            let request = tonic::Request::new(ListMembersRequest::default());
            grpc.server_streaming(request, LIST.parse().unwrap(), codec).await
        });
    }
    let _unread = leave_unread(&cluster[1].flags["grpc"], 20_000).await;
    tokio::select! {
        () = guard.stop_requested() => panic!("the work was stopped"),
        () = throughout(Duration::from_secs(5), async || assert!(guard.is_valid())) => {}
    }

    // With the limit of calls reached, a new campaign still gets in.
    drop(guard);
    campaign.close().await;
    soon(cluster[1].client().campaign().won()).await.unwrap();
}

#[tokio::test]
async fn calls_that_are_cancelled_during_a_stall_leave_their_connection_open() {
    let mut cluster = Cluster::new(1, 0);
    cluster.start().await;
    let mut stream = http2::connect(&cluster[1].flags["grpc"], 65_535).await;
    http2::next(&mut stream).await.unwrap();
    cluster[1].process().signal(Signal::STOP);
    let cancelled =
        |id| [http2::call(id, VOTE), http2::frame(RESET, 0, id, &[0, 0, 0, 8])].concat();
    let calls: Vec<_> = (0..300).flat_map(|number| cancelled(1 + 2 * number)).collect();
    stream.write_all(&[calls, http2::call(601, VOTE)].concat()).await.unwrap();
    cluster[1].process().signal(Signal::CONT);
    loop {
        match http2::next(&mut stream).await {
            Some((DATA, 601)) => break,
            None | Some((GOAWAY, _)) => panic!("the connection was ended"),
            Some(_) => {}
        }
    }
}

#[tokio::test]
async fn an_idle_connection_gets_a_goaway_before_it_is_closed() {
    let mut cluster = Cluster::new(1, 0);
    cluster[1].wrapper = ["prlimit", "--nofile=512"].map(str::to_owned).into();
    cluster.start().await;
    // The first is evicted to make room for the others, and the last never calls.
    let mut streams = Vec::new();
    for _ in 0..200 {
        let mut stream = http2::connect(&cluster[1].flags["grpc"], 65_535).await;
        http2::next(&mut stream).await.unwrap();
        streams.push(stream);
    }
    for index in [0, 199] {
        let mut kinds = Vec::new();
        while let Some((kind, _)) = http2::next(&mut streams[index]).await {
            kinds.push(kind);
        }
        assert!(kinds.contains(&GOAWAY), "connection {index} got only {kinds:?}");
    }
}

#[tokio::test]
async fn a_grant_leaves_room_for_a_slewed_clock() {
    let mut cluster = Cluster::new(1, 0);
    cluster[1].set("candidate", "campaign").start();
    let (mut raw, mut longest) = (Raw::open(&cluster[1]).await, Duration::ZERO);
    let mut sequence = 0;
    let mut beat = async || {
        sequence += 1;
        let answer = raw.beat(sequence).await.unwrap();
        longest = longest.max(answer.valid_for.unwrap().try_into().unwrap());
        answer.epoch
    };
    until("a grant", async || beat().await > 0).await;
    throughout(Duration::from_secs(3), async || _ = beat().await).await;
    // On a clock that is a twelfth slow, this is what the lease of one second can cover.
    assert!(!longest.is_zero() && longest < Duration::from_millis(990) * 11 / 12, "{longest:?}");
}
