//! Against Debian's ZooKeeper, with `standaloneEnabled` on and off.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use electd::{client::Update, proto::Role};
use rustix::process::Signal;
use tokio_stream::StreamExt;

use crate::harness::{
    Cluster, Process, assert_contains, code, eventually, free_address, soon, throughout,
};

const JAR: &str = "/usr/share/java/zookeeper.jar";
const WON: &str = "LEADING - LEADER ELECTION TOOK";

/// Three servers' worth of `zoo.cfg`, and a fourth node to observe them.
fn ensemble(standalone: bool) -> Cluster {
    assert!(fs::exists(JAR).unwrap(), "install Debian's zookeeper package");
    let mut cluster = Cluster::new(3, 1);
    let port = |address: &str| address.split_once(':').unwrap().1.to_owned();
    let servers: Vec<_> = (1..=3)
        .map(|id| {
            format!(
                "server.{id}={}:{};{}\n",
                free_address(),
                port(&cluster[id].peer),
                free_address()
            )
        })
        .collect();
    for id in 1..=4 {
        let data = cluster.path(&format!("zookeeper-{id}"));
        fs::create_dir(&data).unwrap();
        fs::write(data.join("myid"), id.min(3).to_string()).unwrap();
        let common = format!(
            "tickTime=2000\ninitLimit=60\nsyncLimit=2\nadmin.enableServer=false\nstandaloneEnabled={standalone}"
        );
        fs::write(
            data.join("zoo.cfg"),
            format!("{common}\ndataDir={}\n{}", data.display(), servers.concat()),
        )
        .unwrap();
        cluster[id].set("zoo-cfg", data.join("zoo.cfg").display()).flags.remove("voters");
    }
    cluster[4].set("candidate", "never").flags.remove("id");
    cluster
}

fn java(cluster: &Cluster, id: i64) -> Process {
    let mut command = Command::new("java");
    command.args([
        "-Xmx64m",
        "-XX:TieredStopAtLevel=1",
        "-Dzookeeper.jmx.log4j.disable=true",
        "-cp",
    ]);
    command.args([
        &format!("{JAR}:/usr/share/java/slf4j-simple.jar"),
        "org.apache.zookeeper.server.quorum.QuorumPeerMain",
    ]);
    Process::start(command.arg(&cluster[id].flags["zoo-cfg"]))
}

/// The server that has won and serves, by its own log.
async fn serving(servers: &[Process]) -> i64 {
    let serves = |server: &Process| server.log().contains("changed: leading - broadcast");
    eventually("ZooKeeper to serve", async || servers.iter().position(serves)).await as i64 + 1
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn an_observer_follows_an_ensemble_and_costs_it_no_log_line() {
    for standalone in [true, false] {
        let mut cluster = ensemble(standalone);
        // As a sidecar of server 1 finds it in the official image.
        let shared = cluster[4].flags["zoo-cfg"].clone();
        let own =
            fs::read_to_string(&shared).unwrap().replace("server.1=127.0.0.1", "server.1=0.0.0.0");
        fs::write(shared, own).unwrap();
        cluster[4].start();
        let servers = [1, 2, 3].map(|id| java(&cluster, id));
        let first = serving(&servers).await;
        assert_eq!(cluster[4].leader_above(0).await, (first, 1));
        assert_eq!(cluster[4].state().await.role(), Role::Observing);
        assert_contains(
            &cluster[4].cli(&["status"]).await.1,
            &["leads epoch 1", "a ZooKeeper server"],
        );
        assert_eq!(
            code(cluster[4].client().reelect(None, None).await),
            tonic::Code::FailedPrecondition
        );

        for (id, server) in (1..).zip(&servers) {
            server.logs(" - broadcast").await;
            cluster[4].linked_to(id, true).await;
        }
        let logs = || servers.each_ref().map(Process::log);
        let quiet = eventually("start-up to end", async || {
            let before = logs();
            tokio::time::sleep(Duration::from_millis(500)).await;
            (logs() == before).then_some(before)
        })
        .await;
        throughout(Duration::from_secs(3), async || assert_eq!(cluster[4].state().await.epoch, 1))
            .await;
        assert_eq!(logs(), quiet);

        // The followers of a frozen leader go on naming it for seconds.
        let mut updates = cluster[4].client().watch();
        servers[first as usize - 1].signal(if standalone { Signal::KILL } else { Signal::STOP });
        cluster[4]
            .state_where("no leader", |state| {
                state.leader.as_ref().is_none_or(|leader| leader.id != first)
            })
            .await;
        let others = || (1..).zip(&servers).filter(|(id, _)| *id != first);
        assert!(standalone || others().all(|(_, server)| !server.log().contains(WON)));
        let decided = async {
            let (id, _) = eventually("a decision", async || {
                others().find(|(_, server)| server.log().contains(WON))
            })
            .await;
            (id, Instant::now())
        };
        let followed = soon(async {
            loop {
                if let Some(Update::State(state)) = updates.next().await
                    && let Some(leader) = state.leader.filter(|leader| leader.id != first)
                {
                    break (leader.id, Instant::now());
                }
            }
        });
        let ((second, decided), (named, followed)) = tokio::join!(decided, followed);
        println!(
            "followed {:?} after ZooKeeper's decision",
            followed.saturating_duration_since(decided)
        );
        assert_eq!((named, cluster[4].leader_above(1).await), (second, (second, 2)));
        if !standalone {
            servers[first as usize - 1].signal(Signal::CONT);
            throughout(Duration::from_secs(2), async || {
                assert_eq!(cluster[4].state().await.leader.unwrap().id, second)
            })
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn one_server_and_one_electd_voter_elect_the_server() {
    for (standalone, electd, by_list) in
        [(true, 1, false), (true, 3, true), (false, 1, true), (false, 3, false)]
    {
        let mut cluster = ensemble(standalone);
        if by_list {
            cluster.list_voters(3);
            cluster[electd].flags.remove("zoo-cfg");
        }
        cluster[electd].set("zxid", 1_000_000).start();
        let server = java(&cluster, 2);
        server.logs(WON).await;
        let state = cluster[electd].state_where("the leader", |state| state.leader.is_some()).await;
        assert_eq!((state.role(), state.leader.unwrap().id, state.epoch), (Role::Following, 2, 0));
        let log = server.log();
        let epochs: Vec<_> =
            log.split("n.peerEpoch:").skip(1).map(|rest| rest.split(',').next().unwrap()).collect();
        assert!(
            !epochs.is_empty()
                && epochs.iter().all(|epoch| ["0x0", "0x8000000000000000"].contains(epoch)),
            "{epochs:?}"
        );
        assert!(!log.contains("ERROR"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_late_voter_joins_a_settled_ensemble() {
    for (standalone, electd, others) in [(true, 1, [2, 3]), (false, 3, [1, 2])] {
        let mut cluster = ensemble(standalone);
        let servers = others.map(|id| java(&cluster, id));
        let leader = others[serving(&servers).await as usize - 1];
        cluster[electd].start();
        assert_eq!(cluster[electd].leader_above(0).await, (leader, 1));
        throughout(Duration::from_secs(3), async || {
            assert_eq!(cluster[electd].state().await.epoch, 1)
        })
        .await;
        assert_eq!(
            servers.iter().map(|server| server.log().matches(WON).count()).sum::<usize>(),
            1
        );
    }
}
