//! Everything at once, for `SOAK_MINUTES`. `BINARY_UNDER_TEST` must name an optimised build.

use std::{
    collections::HashMap,
    fs,
    process::Command,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use electd::client::{Client, Guard};
use rustix::process::Signal;
use tokio::{task::JoinSet, time::sleep};

use super::services::secured;
use crate::harness::{Cluster, Process, Referee, binary, network::Network, until};

const SERVICES: usize = 50;
const NAMES: usize = 2_000;
const SHARDS: u32 = 16;
/// Nodes 1 to 5 may vote. Each service has the next two.
const VOTERS: i64 = 5;
/// These are never restarted by a fault, so that their memory can be followed.
const SPARED: [i64; 2] = [1, VOTERS + 1];

/// The latest hold of each name, as the applications saw it.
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

async fn application(client: Client, service: String, ledger: Shared) {
    let (mut campaigns, group) = (client.campaign_many(), format!("{service}/shards"));
    campaigns.bid(&service).unwrap();
    (0..NAMES).for_each(|index| campaigns.bid(&format!("{service}/name-{index}")).unwrap());
    campaigns.bid_shards(&group, SHARDS).unwrap();
    loop {
        tokio::spawn(hold(ledger.clone(), Arc::new(campaigns.won().await.unwrap())));
    }
}

/// Takes one lock again and again, and notes its epoch twice each time.
fn locker(cluster: &Cluster, id: i64) -> Process {
    let script = r#"while :; do "$0" run --once --endpoint "$1" --election "$2/lock" -- \
        sh -c 'echo $ELECTD_EPOCH; sleep 0.2; echo $ELECTD_EPOCH' >>"$3" & trap "kill $!; exit" TERM; wait; done"#;
    let (flags, log) = (&cluster[id].flags, cluster.path("lock"));
    Process::start(
        Command::new("sh")
            .args(["-c", script, &binary(), &flags["grpc"], &flags["election"]])
            .arg(log),
    )
}

async fn all_are_held(ledger: &Shared) {
    let all = SERVICES * (1 + NAMES + SHARDS as usize);
    until("every name to have a holder", async || {
        sleep(Duration::from_millis(200)).await;
        let ledger = ledger.lock().unwrap();
        assert!(ledger.violations.is_empty(), "{:#?}", ledger.violations);
        ledger.holds.values().filter(|(_, guard)| is_valid(guard)).count() == all
    })
    .await;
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
async fn fault(cluster: &mut Cluster, network: &Network, voters: i64) -> &'static str {
    let (lease, nodes) = (
        humantime::parse_duration(&cluster[1].flags["lease"]).unwrap(),
        cluster.nodes.len() as i64,
    );
    let mut victims = Vec::from_iter((0..3).map(|_| fastrand::i64(VOTERS + 1..=nodes)));
    let mut all = Vec::from_iter(1..=voters);
    fastrand::shuffle(&mut all);
    // Now and then that is a majority, and every name is elected anew.
    victims.extend(&all[..if fastrand::u8(..12) == 0 { all.len() / 2 + 1 } else { 1 }]);
    let (kind, length) = (
        fastrand::choice(["kill", "freeze", "partition"]).unwrap(),
        lease.mul_f64(fastrand::f64() * 2.0),
    );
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
async fn at_scale_nothing_overlaps_and_memory_stays_flat() {
    let minutes = std::env::var("SOAK_MINUTES").map_or(0.5, |text| text.parse().unwrap());
    let services = Vec::from_iter((0..SERVICES * 2).map(|place| format!("service-{}", place / 2)));
    let elections =
        Vec::from_iter(["infra"; 2].into_iter().chain(services.iter().map(|name| &**name)));
    let mut cluster = secured(&elections).await;
    let network = Network::around(&mut cluster, VOTERS);
    // A hundred nodes and their applications share the machine.
    cluster.set("lease", "3s").list_voters(3);
    let (ledger, mut applications) = (Shared::default(), JoinSet::new());
    for node in &mut cluster.nodes {
        if node.id > VOTERS {
            node.set("candidate", "campaign");
            applications.spawn(application(
                node.client(),
                node.flags["election"].clone(),
                ledger.clone(),
            ));
        }
        node.start();
    }
    let referee =
        Referee::watch_nodes(&cluster.nodes[..VOTERS as usize], Duration::from_millis(20));
    let lockers = [VOTERS + 3, VOTERS + 4].map(|id| locker(&cluster, id));
    all_are_held(&ledger).await;

    let (began, length) = (Instant::now(), Duration::from_secs_f64(minutes * 60.0));
    let (mut faults, mut memory) = (HashMap::<_, usize>::new(), Vec::new());
    for (old, new, until) in [(3, 5, length / 8), (5, 3, length)] {
        change_voters(&mut cluster, old, new).await;
        memory.clear();
        while memory.len() < 2 || began.elapsed() < until {
            *faults.entry(fault(&mut cluster, &network, new).await).or_default() += 1;
            all_are_held(&ledger).await;
            memory.push(SPARED.map(|id| cluster[id].process().resident_kibibytes() / 1024));
        }
    }
    for mut locker in lockers {
        locker.signal(Signal::TERM);
        locker.exit_code().await;
    }
    referee.finish();
    assert!(applications.try_join_next().is_none(), "an application has failed");
    let log = fs::read_to_string(cluster.path("lock")).unwrap();
    let mut turns = Vec::from_iter(log.lines().map(|epoch| epoch.parse::<i64>().unwrap()));
    assert!(turns.is_sorted() && turns.len() > 10, "{turns:?}");
    turns.dedup();

    let (early, late) = memory.split_at(memory.len() / 2);
    let most = |samples: &[[usize; 2]]| {
        [0, 1].map(|node| samples.iter().map(|sample| sample[node]).max().unwrap())
    };
    let (early, late, wins) = (most(early), most(late), ledger.lock().unwrap().wins);
    println!("{faults:?}; {wins} wins and {} locks in {:.0?}", turns.len(), began.elapsed());
    println!(
        "MiB of a voter and a sidecar: at most {early:?} in the first half, {late:?} in the second\n{memory:?}"
    );
    // A short run has not yet met its largest burst.
    assert!(minutes < 10.0 || (0..2).all(|node| late[node] <= early[node] * 11 / 10 + 1));
}
