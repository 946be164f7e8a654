//! Real faults on real processes, under a referee. Most run in network namespaces.

use std::{fs, time::Duration};

use rustix::process::Signal;

use crate::harness::{
    Cluster, Referee, assert_contains,
    network::{Network, ip, shell},
    throughout, until,
};

async fn started(voters: i64, guests: i64) -> (Cluster, Network, Referee, (i64, i64)) {
    let mut cluster = Cluster::new(voters, guests);
    let network = Network::around(&mut cluster, voters);
    let referee = Referee::watch(&cluster);
    let leader = cluster.start().await;
    assert_eq!(leader.0, voters + guests);
    (cluster, network, referee, leader)
}

#[tokio::test]
#[ignore = "needs root"]
async fn silent_and_one_way_loss_replace_the_leader_and_healing_does_not() {
    let (cluster, network, referee, mut leader) = started(3, 0).await;
    for (outgoing, incoming) in [(true, true), (true, false), (false, true)] {
        let (old, epoch) = leader;
        let others: Vec<_> = (1..=3).filter(|id| *id != old).collect();
        for other in &others {
            if outgoing {
                network.block(old, *other);
            }
            if incoming {
                network.block(*other, old);
            }
        }
        leader = cluster[others[0]].leader_above(epoch).await;
        assert!(leader.0 != old && !cluster[old].state().await.is_leader);
        network.heal();
        assert_eq!(cluster.agreed_above(epoch).await, leader);
        cluster.assert_stays(leader, 2).await;
    }
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_bridge_keeps_the_leader_and_a_star_elects_its_centre() {
    let (cluster, network, referee, leader) = started(5, 0).await;
    [(1, 4), (1, 5), (2, 4), (2, 5)].into_iter().for_each(|(a, b)| network.cut(a, b));
    cluster.assert_stays(leader, 4).await;
    assert_eq!(cluster.agreed_above(0).await, leader);

    network.heal();
    (2..=5).for_each(|a| (a + 1..=5).for_each(|b| network.cut(a, b)));
    let centre = cluster.agreed_above(leader.1).await;
    assert_eq!(centre.0, 1);
    network.heal();
    cluster.assert_stays(centre, 3).await;
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn ten_percent_loss_with_delay_is_safe_and_elects() {
    let mut cluster = Cluster::new(3, 0);
    let mut network = Network::around(&mut cluster, 3);
    for id in 1..=3 {
        network.delay(id, 5).await;
        network.drop_at(id, "numgen random mod 10 0");
    }
    let referee = Referee::watch(&cluster);
    let (_, mut epoch) = cluster.start().await;
    until("a round trip that shows the delay", async || {
        let Ok(members) = cluster[1].client().members().await else { return false };
        members
            .iter()
            .filter_map(|member| member.measured_round_trip())
            .any(|time| time > Duration::from_millis(10))
    })
    .await;
    for _ in 0..10 {
        until("a handover", async || cluster[1].client().reelect(None, None).await.is_ok()).await;
        epoch = cluster.agreed_above(epoch).await.1;
        throughout(Duration::from_secs(1), async || drop(cluster[2].state().await)).await;
    }
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn kill_and_freeze_loops() {
    let mut cluster = Cluster::new(3, 2);
    let _network = Network::around(&mut cluster, 3);
    let referee = Referee::watch(&cluster);
    let (mut leader, mut epoch) = cluster.set("lease", "300ms").start().await;
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..30 {
        let bystander = random.i64(1..=5);
        if bystander != leader {
            cluster[bystander].start();
        }
        if random.bool() {
            cluster[leader].start();
        } else {
            cluster[leader].process().signal(Signal::STOP);
            cluster[leader % 5 + 1].leader_above(epoch).await;
            cluster[leader].process().signal(Signal::CONT);
        }
        (leader, epoch) = cluster.agreed_above(epoch).await;
    }
    referee.finish();
}

struct Mount(String);

impl Drop for Mount {
    fn drop(&mut self) {
        shell(&format!("umount --lazy {}", self.0));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_delays_only_a_voters_first_state_file() {
    let mut cluster = Cluster::new(3, 0);
    let disk = cluster.path("disk");
    shell(&format!("mkdir {0}; mount -t tmpfs -o size=64k tmpfs {0}", disk.display()));
    let _mount = Mount(disk.display().to_string());
    let fill = || assert!(fs::write(disk.join("filler"), [0; 100_000]).is_err());
    fill();
    let referee = Referee::watch(&cluster);
    for id in 1..=3 {
        cluster[id].set("data-dir", disk.join(id.to_string()).display()).start();
    }
    // The reason may be about another voter, whose start-up wait ended first.
    for node in &cluster.nodes {
        node.process().logs("cannot write the state file").await;
    }
    let state = cluster[3]
        .state_where("the reason", |state| state.reason.contains("cannot write its state file"))
        .await;
    assert_eq!(state.leader, None);
    assert_eq!(cluster[3].get("/readyz").await.0, 503);

    fs::remove_file(disk.join("filler")).unwrap();
    let leader = cluster.agreed_above(0).await;
    for node in &cluster.nodes {
        node.ready().await;
    }
    fill();
    cluster.assert_stays(leader, 2).await;
    assert!(cluster[1].client().reelect(None, None).await.unwrap().epoch > leader.1);
    cluster[3].process().logs_once("cannot write the state file").await;
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_hanging_look_up_delays_neither_failover_nor_relinking_nor_shutdown() {
    let (mut cluster, network, referee, (_, epoch)) = started(3, 0).await;
    for id in 1..=3 {
        network.drop_at(id, "udp dport 53");
        network.names(id, &[]);
    }
    cluster[3].kill();
    let leader = cluster.agreed_above(epoch).await;
    cluster[3].start();
    assert_eq!(cluster.agreed_above(epoch).await, leader);

    // With nothing remembered, and nobody who can dial it, it can only say why.
    cluster[3].kill();
    fs::remove_dir_all(cluster.path("3")).unwrap();
    network.drop_at(3, "tcp dport 3888");
    cluster[3].start();
    cluster[3]
        .state_where("the reason", |state| state.reason.contains("node-1: the DNS look-up hangs"))
        .await;
    let started = std::time::Instant::now();
    assert_eq!(cluster[3].terminate().await, 0);
    assert!(started.elapsed() < Duration::from_secs(20), "it waited for the resolver");
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn voters_that_return_on_new_addresses_link_although_their_names_give_the_old() {
    let (mut cluster, network, referee, leader) = started(3, 1).await;
    // The leader may have won without voter 1, and is about to depend on it.
    for id in 1..=3 {
        cluster[id].serves().await;
        cluster[4].linked_to(id, true).await;
    }
    for id in [3, 1, 2] {
        cluster[id].kill();
        cluster[4].linked_to(id, false).await;
        network.readdress(id, &ip(id + 100));
        cluster[id].start();
        for other in (1..=4).filter(|other| *other != id) {
            cluster[other].linked_to(id, true).await;
        }
        cluster[id].counts_again().await;
    }
    cluster.assert_stays(leader, 2).await;
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_proxy_that_accepts_for_a_dead_peer_is_no_link() {
    let (mut cluster, network, referee, (_, epoch)) = started(3, 0).await;
    cluster[3].kill();
    let accept = "import socket; s = socket.create_server(('', 3888)); held = [s.accept() for _ in range(900)]";
    let proxy = network.spawn(3, &["python3", "-c", accept]);
    let leader = cluster.agreed_above(epoch).await;
    let reason = async || cluster[1].client().members().await.unwrap().remove(2).reason;
    until("the reason", async || reason().await == "connected, but it says nothing").await;
    cluster.assert_stays(leader, 2).await;
    cluster[1].linked_to(3, false).await;
    drop(proxy);
    cluster[3].start();
    assert_eq!(cluster.agreed_above(epoch).await, leader);
    referee.finish();
}

#[tokio::test]
#[ignore = "needs root"]
async fn zookeeper_1506_3320_3991_each_dial_resolves_anew_and_binding_needs_no_name() {
    let mut cluster = Cluster::new(1, 1);
    let network = Network::around(&mut cluster, 1);
    (1..=2).for_each(|id| network.names(id, &[]));
    (1..=2).for_each(|id| cluster[id].start());
    let state =
        cluster[2].state_where("the reason", |state| state.reason.contains("resolve")).await;
    assert_contains(&state.reason, &["node-1: cannot resolve node-1.test"]);
    for address in [ip(1), ip(101)] {
        network.readdress(1, &address);
        cluster[2].linked_to(1, false).await;
        network.names(2, &[(1, address)]);
        cluster[2].linked_to(1, true).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn zookeeper_3756_1748_hanging_connects_and_dropped_connections_hold_up_nothing() {
    let mut cluster = Cluster::new(3, 0);
    let network = Network::around(&mut cluster, 3);
    network.drop_at(1, "tcp dport 3888");
    (2..=3).for_each(|id| cluster[id].start());
    let (_, epoch) = cluster.agreed_above(0).await;

    // A firewall forgets the one connection between the two, and lets new ones through.
    let connections = network.inside(2, &format!("ss -Htn state established dst {}", ip(3)));
    let ports = connections
        .split_whitespace()
        .filter_map(|word| word.rsplit_once(':'))
        .map(|(_, port)| port);
    let ports: Vec<_> = ports.filter(|port| *port != "3888").collect();
    assert!(!ports.is_empty());
    for (id, side) in [(2, "sport"), (2, "dport"), (3, "sport"), (3, "dport")] {
        network.drop_at(id, &format!("tcp {side} {{ {} }}", ports.join(", ")));
    }
    cluster.agreed_above(epoch).await;
}
