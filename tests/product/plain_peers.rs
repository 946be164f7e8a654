//! Scripted peers that speak only ZooKeeper's protocol. Numbers are those of ZooKeeper's own bugs;
//! the scenarios that need a real network are in `faults`.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use electd::protocol::{
    Message, Notification,
    ServerState::{Following, Leading, Looking},
};
use tokio::{net::TcpListener, task::JoinSet};

use crate::harness::{
    Cluster,
    peer::{Peer, vote},
    throughout, until,
};

/// A settled server: it answers each LOOKING frame with whatever it is set to say.
#[derive(Clone)]
struct Server(Arc<Mutex<Option<Notification>>>);

impl Server {
    /// `replay` is sent first on each connection, as ZooKeeper does with its last frame.
    async fn listen(address: &str, replay: Option<Notification>, says: Notification) -> Self {
        let (listener, server) =
            (TcpListener::bind(address).await.unwrap(), Self(Arc::new(Mutex::new(Some(says)))));
        let shared = server.clone();
        tokio::spawn(async move {
            loop {
                let (mut peer, _) = Peer::accept(&listener).await;
                if let Some(stale) = replay {
                    peer.send(Message::Vote(stale)).await;
                }
                while let Some(message) = peer.next().await {
                    let reply = *shared.0.lock().unwrap();
                    if let (Message::Vote(Notification { state: Looking, .. }), Some(reply)) =
                        (message, reply)
                    {
                        peer.send(Message::Vote(reply)).await;
                    }
                }
            }
        });
        server
    }

    fn say(&self, vote: Option<Notification>) {
        *self.0.lock().unwrap() = vote;
    }
}

/// Voter 1 of three, alone, and a scripted voter 3 that has dialled it.
async fn voter_and_peer(own_address: Option<&str>) -> (Cluster, Peer) {
    let mut cluster = Cluster::new(3, 0);
    cluster[1].start();
    let peer = Peer::dial(&cluster[1].peer, 3, own_address).await;
    (cluster, peer)
}

async fn expect_echo(peer: &mut Peer, sent: Notification) {
    peer.vote_where(|vote| (vote.candidate, vote.round) == (sent.candidate, sent.round)).await;
}

async fn assert_no_leader(cluster: &Cluster, id: i64) {
    throughout(Duration::from_millis(1_500), async || {
        assert_eq!(cluster[id].state().await.leader, None)
    })
    .await;
}

#[tokio::test]
async fn old_handshakes_and_layouts_are_understood() {
    for (own_address, length) in
        [(None, 28), (None, 36), (Some("127.0.0.1:1"), 40), (Some("127.0.0.1:1|[::1]:1"), 40)]
    {
        let (_cluster, mut peer) = voter_and_peer(own_address).await;
        let sent = vote(Looking, 3, 5 << 32 | 7, 4, 5);
        peer.send_old(sent, length).await;
        expect_echo(&mut peer, sent).await;
    }
}

#[tokio::test]
async fn a_laggard_is_answered_and_an_unanswered_vote_is_sent_again() {
    let (_cluster, mut peer) = voter_and_peer(None).await;
    let sent = vote(Looking, 3, 1, 9, 1);
    for message in [sent, vote(Looking, 3, 1, 2, 1)] {
        peer.send(Message::Vote(message)).await;
        expect_echo(&mut peer, sent).await;
    }
    until("the vote to be sent again", async || {
        let heard = peer.vote_where(|_| true).await;
        peer.send(Message::Vote(sent)).await;
        heard == sent
    })
    .await;
}

#[tokio::test]
async fn an_electd_majority_answers_outsiders_and_only_abstains_towards_a_plain_voter() {
    let mut cluster = Cluster::new(3, 0);
    (1..=2).for_each(|id| cluster[id].start());
    let (leader, epoch) = cluster.agreed_above(0).await;
    for outsider in [1_000, i64::MAX] {
        let mut peer = Peer::dial(&cluster[2].peer, outsider, Some("0.0.0.0:1")).await;
        peer.send(Message::Vote(vote(Looking, i64::MIN, i64::MIN, 0, i64::MIN))).await;
        let answer = peer.vote_where(|vote| vote.state == Leading).await;
        assert_eq!((answer.candidate.id, answer.candidate.epoch), (leader, epoch));
    }
    let mut voter = Peer::dial(&cluster[2].peer, 3, None).await;
    for round in [1, i64::MAX, 7] {
        voter.send(Message::Vote(vote(Looking, 3, i64::MAX, round, 99))).await;
    }
    assert!(voter.vote_where(|vote| vote.round == 7).await.candidate.is_abstention());

    // Nor does a plain connection displace a live link.
    let mut impostor = Peer::dial(&cluster[1].peer, 2, None).await;
    impostor.send(Message::Vote(vote(Looking, 2, 0, 50, 0))).await;
    impostor.closed().await;
    cluster.assert_stays((leader, epoch), 1).await;
    assert_eq!(cluster[1].client().reelect(None, None).await.unwrap().epoch, epoch + 1);
}

#[tokio::test]
async fn an_observer_believes_no_replay_no_looking_reply_and_no_silent_server() {
    let mut cluster = Cluster::new(3, 1);
    let mut servers = Vec::new();
    for id in 1..=3 {
        let replay = vote(if id == 3 { Leading } else { Following }, 3, 0, 1, 1);
        servers
            .push(Server::listen(&cluster[id].peer, Some(replay), vote(Looking, 3, 0, 2, 1)).await);
    }
    servers.iter().for_each(|server| server.say(None));
    cluster[4].set("candidate", "never").start();
    assert_no_leader(&cluster, 4).await;
    servers.iter().for_each(|server| server.say(Some(vote(Looking, 3, 0, 2, 1))));
    assert_no_leader(&cluster, 4).await;

    servers[0].say(Some(vote(Following, 2, 0, 2, 2)));
    servers[1].say(Some(vote(Leading, 2, 0, 2, 2)));
    assert_eq!(cluster[4].leader_above(0).await, (2, 2));
    servers[2].say(Some(vote(Following, 2, 0, 2, 2)));
    servers[1].say(None);
    cluster[4].state_where("no leader", |state| state.leader.is_none()).await;
}

#[tokio::test]
async fn zookeeper_2186_2836_3296_noise_and_stalled_handshakes_keep_no_real_peer_out() {
    let mut cluster = Cluster::new(3, 0);
    cluster[1].start();
    let absurd =
        [&(-65536_i64).to_be_bytes()[..], &3_i64.to_be_bytes(), &i32::MAX.to_be_bytes()].concat();
    for noise in [&absurd[..], b"\xff\xfe garbage", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut peer = Peer::connect(&cluster[1].peer).await;
        peer.write(noise).await;
        peer.closed().await;
    }
    let mut stalled = Vec::new();
    for _ in 0..300 {
        stalled.push(Peer::connect(&cluster[1].peer).await);
    }
    let (mut peer, sent) = (Peer::dial(&cluster[1].peer, 3, None).await, vote(Looking, 3, 0, 1, 0));
    peer.send(Message::Vote(sent)).await;
    expect_echo(&mut peer, sent).await;
    assert_eq!(cluster[1].metric(r#"electd_refusals_total{reason="malformed"}"#).await, 3.0);
    stalled.last_mut().unwrap().closed().await;
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn zookeeper_2836_the_listener_survives_accept_errors() {
    let mut cluster = Cluster::new(2, 0);
    cluster[1].start();
    // gRPC may answer before the election's thread has opened the descriptors that it starts with.
    cluster[1].state_where("the first dial", |state| state.reason.contains("refused")).await;
    let limit = |count: u32| {
        crate::harness::network::shell(&format!(
            "prlimit --pid {} --nofile={count}:",
            cluster[1].process().id()
        ))
    };
    limit(3);
    let _waiting = Peer::connect(&cluster[1].peer).await;
    cluster[1].process().logs("cannot accept").await;
    limit(1_000);
    let mut peer = Peer::dial(&cluster[1].peer, 2, None).await;
    assert!(matches!(peer.next().await, Some(Message::Hello(_))));
}

#[tokio::test]
async fn zookeeper_3769_2988_bad_frames_and_votes_for_strangers_are_skipped() {
    let (_cluster, mut peer) = voter_and_peer(None).await;
    let sent = vote(Looking, 3, 1, 3, 1);
    for length in [12, 30] {
        peer.send_old(sent, length).await;
    }
    let overrun =
        [&44_i32.to_be_bytes()[..], &[0; 36], &2_i32.to_be_bytes(), &1_000_i32.to_be_bytes()]
            .concat();
    peer.write(&overrun).await;
    for ignored in
        [vote(Looking, 77, 9, 3, 9), vote(Looking, 1, 9, 3, 9), vote(Looking, 2, -1, 3, 9)]
    {
        peer.send(Message::Vote(ignored)).await;
    }
    peer.send(Message::Vote(sent)).await;
    assert_eq!(peer.vote_where(|vote| !vote.candidate.is_abstention()).await, sent);
}

#[tokio::test]
async fn zookeeper_2164_a_smaller_id_is_called_back_at_its_configured_address() {
    let mut cluster = Cluster::new(3, 0);
    // Redials come every twelve seconds, and the first has failed.
    cluster[3].set("lease", "60s").start();
    cluster[3]
        .state_where("the first dial", |state| state.reason.matches("refused").count() == 2)
        .await;
    let listener = TcpListener::bind(&cluster[1].peer).await.unwrap();
    drop(Peer::dial(&cluster[3].peer, 1, Some("0.0.0.0:9")).await);
    let (mut peer, handshake) =
        tokio::time::timeout(Duration::from_secs(8), Peer::accept(&listener)).await.unwrap();
    assert_eq!((handshake.id, handshake.address), (3, Some(cluster[3].peer.clone())));
    let sent = vote(Looking, 1, 0, 1, 0);
    peer.send(Message::Vote(sent)).await;
    expect_echo(&mut peer, sent).await;
}

#[tokio::test]
async fn zookeeper_481_a_vote_lost_with_its_connection_arrives_on_the_next() {
    let (cluster, mut other) = voter_and_peer(None).await;
    let sent = vote(Looking, 3, 1, 5, 1);
    other.send(Message::Vote(sent)).await;
    expect_echo(&mut other, sent).await;
    for _ in 0..2 {
        let mut peer = Peer::dial(&cluster[1].peer, 2, None).await;
        peer.send(Message::Vote(vote(Looking, 2, 0, 5, 0))).await;
        expect_echo(&mut peer, sent).await;
    }
}

#[tokio::test]
async fn zookeeper_975_a_returning_peer_is_sent_no_old_votes() {
    let (cluster, mut other) = voter_and_peer(None).await;
    for round in 1..=20 {
        other.send(Message::Vote(vote(Looking, 3, 0, round, 0))).await;
        expect_echo(&mut other, vote(Looking, 3, 0, round, 0)).await;
    }
    let mut returning = Peer::dial(&cluster[1].peer, 2, None).await;
    returning.send(Message::Vote(vote(Looking, 2, 9, 1, 9))).await;
    assert_eq!(returning.vote_where(|vote| vote.round > 0).await, vote(Looking, 3, 0, 20, 0));
}

#[tokio::test]
async fn zookeeper_880_thousands_of_connections_leave_nothing_behind() {
    let (cluster, _) = voter_and_peer(None).await;
    cluster[1].ready().await;
    let before = cluster[1].process().descriptors();
    for _ in 0..3_000 {
        let mut peer = Peer::dial(&cluster[1].peer, 3, None).await;
        peer.send(Message::Vote(vote(Looking, 3, 0, 1, 0))).await;
        peer.next().await.unwrap();
    }
    until("the sockets to close", async || cluster[1].process().descriptors() <= before + 2).await;
}

#[tokio::test]
async fn zookeeper_1732_1818_a_late_voter_joins_although_zxids_and_rounds_differ() {
    let mut cluster = Cluster::new(3, 0);
    let follower = Server::listen(&cluster[1].peer, None, vote(Following, 2, 7, 3, 4)).await;
    Server::listen(&cluster[2].peer, None, vote(Leading, 2, 9, 8, 5)).await;
    cluster[3].start();
    assert_no_leader(&cluster, 3).await;
    follower.say(Some(vote(Following, 2, 7, 3, 5)));
    assert_eq!(cluster[3].leader_above(0).await, (2, 5));
}

#[tokio::test]
async fn zookeeper_1514_a_restarted_leader_does_not_resume_on_its_followers_word() {
    let mut cluster = Cluster::new(3, 0);
    for id in 1..=2 {
        Server::listen(&cluster[id].peer, None, vote(Following, 3, 0, 1, 1)).await;
    }
    cluster[3].start();
    cluster[3].linked_to(2, true).await;
    assert_no_leader(&cluster, 3).await;
}

#[tokio::test]
async fn zookeeper_1419_with_equal_zxids_the_epoch_decides_in_any_order() {
    for order in [[2, 3, 4, 5], [5, 4, 3, 2], [4, 2, 5, 3]] {
        let mut cluster = Cluster::new(5, 0);
        cluster[1].start();
        let mut peers = JoinSet::new();
        for id in order {
            let mut peer = Peer::dial(&cluster[1].peer, id, None).await;
            peer.send(Message::Vote(vote(Looking, id, 0, 1, 10 - id))).await;
            peers.spawn(async move {
                expect_echo(&mut peer, vote(Looking, 2, 0, 1, 8)).await;
                peer
            });
        }
        let _linked = peers.join_all().await;
        assert_eq!(cluster[1].state().await.vote.unwrap().leader_id, 2);
    }
}

#[tokio::test]
async fn a_mesh_proxy_that_accepts_and_closes_is_no_link_and_is_not_hammered() {
    let mut cluster = Cluster::new(2, 0);
    let proxy = TcpListener::bind(&cluster[1].peer).await.unwrap();
    cluster[2].start();
    drop(Peer::accept(&proxy).await);
    let started = std::time::Instant::now();
    for _ in 0..10 {
        drop(Peer::accept(&proxy).await);
        assert_eq!(cluster[2].metric("electd_linked_voters").await, 1.0);
    }
    assert!(started.elapsed() > Duration::from_secs(1));
    cluster[2].process().logs_once("not linked").await;
}
