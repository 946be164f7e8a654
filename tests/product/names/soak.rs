//! Everything at once, for `SOAK_MINUTES`, or 20. `BINARY_UNDER_TEST` must name an optimised build.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use electd::client::{Client, Guard};
use rustix::process::Signal;
use tokio::{sync::oneshot, task::JoinSet, time::sleep};

use super::services::secured;
use crate::harness::{Cluster, Node, Process, Referee, electd, eventually, network::Network};

const SERVICES: usize = 50;
const NAMES: usize = 2_000;
const SHARDS: u32 = 16;
/// Nodes 1 to 5 may vote. Each service has the next two.
const VOTERS: i64 = 5;
/// These are never restarted by a fault, so that their memory can be followed.
const SPARED: [i64; 2] = [1, VOTERS + 1];

/// The latest hold of each name of one service, as its applications saw it. With one ledger for all,
/// counting it on a busy machine would keep them from their heartbeats for over a lease.
#[derive(Default)]
struct Ledger {
    holds: HashMap<String, (i64, Weak<Guard>)>,
    wins: usize,
    violations: Vec<String>,
}

type Shared = Arc<Mutex<Ledger>>;

fn is_valid(guard: &Weak<Guard>) -> bool {
    guard.upgrade().is_some_and(|guard| guard.is_valid())
}

async fn hold(ledger: Shared, guard: Arc<Guard>) {
    // A hold that ran out before this task began did no work.
    if guard.is_valid() {
        let (mut ledger, hold) = (ledger.lock().unwrap(), (guard.epoch(), Arc::downgrade(&guard)));
        ledger.wins += 1;
        if let Some((epoch, last)) = ledger.holds.insert(guard.election().to_owned(), hold)
            && (is_valid(&last) || epoch >= guard.epoch())
        {
            ledger.violations.push(format!(
                "{}: {} after {epoch}",
                guard.election(),
                guard.epoch()
            ));
        }
    }
    tokio::select! { () = guard.stop_requested() => {} () = guard.lost() => {} }
}

/// On a thread of its own, as it would be a process. It ends when the sender is dropped.
fn application(node: &Node, ledger: Shared) -> oneshot::Sender<()> {
    let (endpoint, service) = (node.flags["grpc"].clone(), node.flags["election"].clone());
    let work = async move {
        let mut campaigns = Client::new(&endpoint).unwrap().campaign_many();
        campaigns.bid(&service).unwrap();
        (0..NAMES).for_each(|index| campaigns.bid(&format!("{service}/name-{index}")).unwrap());
        campaigns.bid_shards(&format!("{service}/shards"), SHARDS).unwrap();
        loop {
            tokio::spawn(hold(ledger.clone(), Arc::new(campaigns.won().await.unwrap())));
        }
    };
    let (running, ended) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { () = work => {} _ = ended => {} }
        })
    });
    running
}

/// Takes one lock again and again, and notes its epoch twice each time.
async fn locker(endpoint: String, lock: String, log: PathBuf) {
    let script = r#"echo $ELECTD_EPOCH >>"$0"; sleep 0.2; echo $ELECTD_EPOCH >>"$0""#;
    loop {
        let words =
            ["run", "--once", "--endpoint", &endpoint, "--election", &lock, "sh", "-c", script];
        let mut run = Process::start(electd(words).arg(&log));
        while !run.has_exited() {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn all_are_held(ledgers: &[Shared]) {
    let (all, mut most) = (ledgers.len() * (1 + NAMES + SHARDS as usize), 0);
    let held = |ledger: &Shared| {
        let ledger = ledger.lock().unwrap();
        assert!(ledger.violations.is_empty(), "{:#?}", ledger.violations);
        ledger.holds.values().filter(|(_, guard)| is_valid(guard)).count()
    };
    while most < all {
        most = eventually(&format!("more than {most} of {all} names to be held"), async || {
            sleep(Duration::from_millis(100)).await;
            Some(ledgers.iter().map(held).sum()).filter(|held| *held > most)
        })
        .await;
    }
}

async fn change_voters(cluster: &mut Cluster, old: i64, new: i64) {
    let [voters, previous] = [new, old].map(|count| {
        Vec::from_iter((1..=count).map(|id| format!("{id}={}", cluster[id].peer))).join(",")
    });
    for id in (1..=VOTERS).rev() {
        assert_eq!(cluster[id].terminate().await, 0);
        cluster[id].set("voters", &voters).set("previous-voters", &previous).start();
        cluster[id].serves().await;
    }
    for id in 1..=VOTERS {
        cluster[id].process().logs(r#"stage="finished""#).await;
    }
}

/// One fault of some voters and sidecars, which is mended after up to two leases. Gives its kind.
/// The kinds take turns, so that both halves of a run meet bursts of the same size.
async fn fault(cluster: &mut Cluster, network: &Network, voters: i64, turn: usize) -> &'static str {
    let (lease, nodes) = (
        humantime::parse_duration(&cluster[1].flags["lease"]).unwrap(),
        cluster.nodes.len() as i64,
    );
    let mut victims = Vec::from_iter((0..3).map(|_| fastrand::i64(VOTERS + 1..=nodes)));
    let mut all = Vec::from_iter(1..=voters);
    fastrand::shuffle(&mut all);
    // Now and then that is a majority, and every name is elected anew.
    let (hit, leases) =
        if turn % 8 == 7 { (all.len() / 2 + 1, 2.0) } else { (1, fastrand::f64() * 2.0) };
    victims.extend(&all[..hit]);
    let (kind, length) = (["kill", "freeze", "partition"][turn % 3], lease.mul_f64(leases));
    victims.retain(|id| kind != "kill" || !SPARED.contains(id));
    for id in &victims {
        match kind {
            "kill" => cluster[*id].kill(),
            "freeze" => cluster[*id].process().signal(Signal::STOP),
            _ => network.drop_at(*id, "iif eth0"),
        }
    }
    sleep(length).await;
    for id in &victims {
        match kind {
            "kill" => cluster[*id].start(),
            "freeze" => cluster[*id].process().signal(Signal::CONT),
            _ => drop(network.inside(*id, "nft flush chain inet faults in")),
        }
    }
    for id in &victims {
        cluster[*id].serves().await;
    }
    kind
}

#[tokio::test]
#[ignore = "needs root and an optimised build"]
async fn nothing_overlaps_and_memory_stays_flat() {
    let minutes = std::env::var("SOAK_MINUTES").map_or(20.0, |text| text.parse().unwrap());
    let services = Vec::from_iter((0..SERVICES * 2).map(|place| format!("service-{}", place / 2)));
    let elections =
        Vec::from_iter(["infra"; 2].into_iter().chain(services.iter().map(|name| &**name)));
    let mut cluster = secured(&elections).await;
    let network = Network::around(&mut cluster, VOTERS);
    // A hundred nodes and their applications share the machine.
    cluster.set("lease", "3s").list_voters(3);
    cluster.nodes[VOTERS as usize..]
        .iter_mut()
        .for_each(|node| _ = node.set("candidate", "campaign"));
    cluster.nodes.iter_mut().for_each(Node::start);
    let (mut ledgers, mut applications) = (Vec::new(), Vec::new());
    for group in cluster.nodes[VOTERS as usize..].chunks(10) {
        for pair in group.chunks(2) {
            let ledger = Shared::default();
            applications.extend(pair.iter().map(|node| application(node, ledger.clone())));
            ledgers.push(ledger);
        }
        all_are_held(&ledgers).await;
    }
    let referee =
        Referee::watch_nodes(&cluster.nodes[..VOTERS as usize], Duration::from_millis(20));
    let lockers = JoinSet::from_iter([VOTERS + 3, VOTERS + 4].map(|id| {
        let flags = &cluster[id].flags;
        locker(flags["grpc"].clone(), format!("{}/lock", flags["election"]), cluster.path("lock"))
    }));

    let (began, length) = (Instant::now(), Duration::from_secs_f64(minutes * 60.0));
    let (mut faults, mut memory) = (HashMap::<_, usize>::new(), Vec::new());
    for (old, new, until) in [(3, 5, length / 8), (5, 3, length)] {
        change_voters(&mut cluster, old, new).await;
        memory.clear();
        while memory.len() < 2 || began.elapsed() < until {
            let kind = fault(&mut cluster, &network, new, memory.len()).await;
            *faults.entry(kind).or_default() += 1;
            all_are_held(&ledgers).await;
            memory.push(SPARED.map(|id| cluster[id].process().resident_kibibytes() / 1024));
        }
    }
    drop(lockers);
    referee.finish();
    assert!(!applications.iter().any(oneshot::Sender::is_closed), "an application has failed");
    let log = fs::read_to_string(cluster.path("lock")).unwrap();
    let mut turns = Vec::from_iter(log.lines().map(|epoch| epoch.parse::<i64>().unwrap()));
    assert!(turns.is_sorted() && turns.len() > 10, "{turns:?}");
    turns.dedup();

    let wins: usize = ledgers.iter().map(|ledger| ledger.lock().unwrap().wins).sum();
    println!("{faults:?}; {wins} wins and {} locks in {:.0?}", turns.len(), began.elapsed());
    println!("MiB of a voter and a sidecar: {memory:?}");
    for node in 0..SPARED.len() {
        let (early, late) = memory.split_at(memory.len() / 2);
        let [early, late] = [early, late].map(|half| {
            let mut sizes = Vec::from_iter(half.iter().map(|sample| sample[node]));
            sizes.sort();
            [sizes[sizes.len() / 2], sizes[sizes.len() - 1]]
        });
        println!("the median and the most: {early:?} in the first half, {late:?} in the second");
        // A short run has not yet met its largest burst.
        assert!(minutes < 10.0 || (0..2).all(|which| late[which] <= early[which] * 11 / 10 + 1));
    }
}
