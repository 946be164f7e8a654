//! Groups of shards, through the Rust client and through `electd run`.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
};

use electd::{
    client::{Guard, Shard},
    protocol::{GROUP_SHARDS, NodeId, plan},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::sync::oneshot;
use tonic::Code;

use super::{shared, start};
use crate::harness::{
    Cluster, Process, assert_contains, binary, code, electd, eventually, soon, until,
};

/// What all members make of one view: each sheds its excess, and then takes what it is dealt.
fn settle(members: &[NodeId], before: &[Option<NodeId>]) -> Vec<Option<NodeId>> {
    let mut shed = before.to_vec();
    shed.iter_mut().for_each(|owner| _ = owner.take_if(|id| !members.contains(id)));
    for id in members {
        // One member after another, as slow drains would have it.
        let quota = plan(members, &shed, *id).quota;
        shed.iter_mut()
            .filter(|owner| **owner == Some(*id))
            .skip(quota)
            .for_each(|owner| *owner = None);
    }
    let mut after = shed.clone();
    for id in members {
        for shard in plan(members, &shed, *id).dealt {
            assert_eq!(after[shard as usize].replace(*id), None, "a shard is dealt twice");
        }
    }
    after
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(64), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn shares_differ_by_one_at_most_and_no_shard_moves_that_need_not(
        members in prop::collection::btree_set(0..12_i64, 1..10),
        before in vec(prop::option::weighted(0.9, 0..12_i64), 1..100),
    ) {
        let members = Vec::from_iter(members);
        let after = settle(&members, &before);
        let held = |owners: &[Option<NodeId>], id: &NodeId| owners.iter().filter(|owner| **owner == Some(*id)).count();
        let (share, remainder) = (before.len() / members.len(), before.len() % members.len());
        prop_assert!(after.iter().all(Option::is_some));
        prop_assert!(members.iter().all(|id| [share, share + 1].contains(&held(&after, id))));
        let above = members.iter().filter(|id| held(&before, id) > share).count();
        let most_kept = members.iter().map(|id| held(&before, id).min(share)).sum::<usize>() + above.min(remainder);
        prop_assert_eq!(before.iter().zip(&after).filter(|(before, after)| before == after).count(), most_kept);
        prop_assert_eq!(settle(&members, &after), after);
    }
}

#[tokio::test]
async fn tasks_share_the_shards_evenly_and_routers_see_their_owners() {
    let mut cluster = shared(&["orders"; 3]);
    (4..=6).for_each(|id| _ = cluster[id].set("address", format!("app-{id}:80")));
    let (cluster, working) = (start(cluster).await, Arc::new(Mutex::new(BTreeMap::new())));
    let join = |id: i64| {
        let (client, working, (leave, left)) =
            (cluster[id].client(), working.clone(), oneshot::channel::<()>());
        let work = move |shard: Shard, guard: Arc<Guard>| {
            let working = working.clone();
            async move {
                assert_eq!(
                    (shard.count, working.lock().unwrap().insert(shard.index, id)),
                    (16, None)
                );
                guard.stop_requested().await;
                working.lock().unwrap().remove(&shard.index);
            }
        };
        (
            tokio::spawn(async move {
                client.shards("orders", 16, async { drop(left.await) }, work).await
            }),
            leave,
        )
    };
    let shares = async |expected: [usize; 3]| {
        let held = |id| working.lock().unwrap().values().filter(|owner| **owner == id).count();
        until("even shares", async || [4, 5, 6].map(held) == expected).await;
    };
    let first = join(4);
    shares([16, 0, 0]).await;
    let _others = [join(5), join(6)];
    shares([6, 5, 5]).await;

    until("the list", async || {
        cluster[1].cli(&["list"]).await.1.contains("orders: 16 shards; each has an owner")
    })
    .await;
    // Each node hears of the last moves in its own time.
    for id in 2..=5 {
        until("the owners", async || {
            let (_, list) = cluster[id].cli(&["list", "orders/"]).await;
            list.contains("each has an owner") && list.contains("node-4  6      app-4:80  0-5")
        })
        .await;
    }
    let (status, body) = cluster[3].get("/elections?prefix=orders/").await;
    let listed: Value =
        serde_json::from_str(body.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
    assert_eq!((status, listed["leaderships"].as_array().unwrap().len()), (200, 16));
    assert_eq!(listed["leaderships"][0]["leader"]["address"], "app-4:80");
    assert_eq!(
        code(cluster[5].client().election("orders/0").unwrap().reelect(None, None).await),
        Code::FailedPrecondition
    );
    until("16 shards, and none without an owner", async || {
        cluster[4].metric("electd_shards").await == 16.0
            && cluster[4].metric("electd_shards_unowned").await == 0.0
    })
    .await;

    drop(first.1);
    soon(first.0).await.unwrap().unwrap();
    shares([0, 8, 8]).await;
}

#[tokio::test]
async fn a_count_of_0_or_past_the_limit_is_refused() {
    let cluster = start(shared(&[])).await;
    let join = async |count| {
        cluster[1].client().shards("orders", count, std::future::pending(), async |_, _| {}).await
    };
    assert_contains(&soon(join(0)).await.unwrap_err().to_string(), &["at least one shard"]);
    assert_contains(
        &soon(join(GROUP_SHARDS + 1)).await.unwrap_err().to_string(),
        &["from 1 to 16384 shards"],
    );
    for count in ["0", "16385"] {
        let (code, text) = cluster[1].cli(&["run", "--shards", count, "true"]).await;
        assert!(code == 2 && text.contains("1..=16384"), "{text}");
    }
}

fn run(cluster: &Cluster, id: i64, count: usize, words: &[&str]) -> Process {
    let mut command = electd(["run", "--shards", &count.to_string(), "--"]);
    Process::start(
        command
            .args(words)
            .env("ELECTD_ENDPOINT", &cluster[id].flags["grpc"])
            .current_dir(cluster.path("")),
    )
}

#[tokio::test]
async fn a_copy_that_exits_or_loses_its_keeper_is_started_again_and_the_others_go_on() {
    let cluster = start(shared(&["orders"])).await;
    let script = r#"echo "copy $ELECTD_SHARD/$ELECTD_SHARDS $ELECTD_EPOCH $PPID $$"; [ $ELECTD_SHARD = 0 ] && [ ! -e enough ] && exit 3
        setsid sleep 100 & echo "child $ELECTD_SHARD $!"; wait"#;
    let mut run = run(&cluster, 4, 3, &["sh", "-c", script]);
    let lines = |run: &Process, start: &str| -> Vec<Vec<i64>> {
        let numbers = |line: &str| {
            Some(
                line.strip_prefix(start)?
                    .split_whitespace()
                    .map(|word| word.parse().unwrap())
                    .collect(),
            )
        };
        run.log().lines().filter_map(numbers).collect()
    };
    until("four starts", async || lines(&run, "copy 0/3").len() >= 4).await;
    assert!(lines(&run, "copy 0/3").is_sorted_by(|earlier, later| earlier[0] < later[0]));
    for pause in ["pause=100ms", "pause=200ms", "pause=400ms"] {
        run.logs(pause).await;
    }
    // A copy that exits with 3 just as SIGTERM comes would give `run` that status.
    fs::write(cluster.path("enough"), "").unwrap();
    for child in ["child 0 ", "child 1 ", "child 2 "] {
        run.logs(child).await;
    }

    let is_alive = |id: i64| fs::exists(format!("/proc/{id}")).unwrap();
    let (keeper, child) = (lines(&run, "copy 1/3")[0][1], lines(&run, "child 1")[0][0]);
    kill_process(Pid::from_raw(keeper as i32).unwrap(), Signal::KILL).unwrap();
    until("its next start", async || lines(&run, "copy 1/3").len() == 2).await;
    let other = lines(&run, "child 2");
    assert!(!is_alive(child) && other.len() == 1 && is_alive(other[0][0]));

    run.signal(Signal::TERM);
    assert_eq!(run.exit_code().await, -15);
    assert!(!is_alive(other[0][0]));
}

#[tokio::test]
async fn run_takes_no_shards_that_it_cannot_start_and_hands_its_limit_on_files_on() {
    let cluster = start(shared(&["orders"])).await;
    assert_eq!(run(&cluster, 4, 4, &["no-such-program"]).exit_code().await, 127);
    let script = r#"ulimit -Sn 22; exec "$0" run --shards 16 -- sh -c 'echo "limit $(ulimit -Sn)"; exec sleep 100'"#;
    let mut command = std::process::Command::new("sh");
    let run = Process::start(
        command.args(["-c", script, &binary()]).env("ELECTD_ENDPOINT", &cluster[4].flags["grpc"]),
    );
    until("every copy", async || run.log().matches("limit 22\n").count() == 16).await;
}

#[tokio::test]
async fn a_shard_that_is_withdrawn_by_its_own_name_stays_with_its_group() {
    let cluster = start(shared(&["orders"])).await;
    let mut campaigns = cluster[4].client().campaign_many();
    campaigns.bid_shards("orders", 1).unwrap();
    let guard = soon(campaigns.won()).await.unwrap();
    campaigns.withdraw(guard.election());
    drop(guard);
    assert_eq!(soon(campaigns.won()).await.unwrap().shard(), Some(Shard { index: 0, count: 1 }));
}

/// The lines that examples/shard-worker.sh has written for each shard: epoch, name, what, time.
fn store(cluster: &Cluster, count: usize) -> Vec<Vec<Vec<String>>> {
    let log = |shard| fs::read_to_string(cluster.path(&format!("{shard}.log"))).unwrap_or_default();
    (0..count)
        .map(|shard| {
            log(shard).lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect()
        })
        .collect()
}

/// Waits until those workers, and no others, are at work on even shares.
async fn even_shares(cluster: &Cluster, count: usize, names: &[String]) {
    eventually("even shares", async || {
        let last: Vec<_> =
            store(cluster, count).into_iter().filter_map(|mut lines| lines.pop()).collect();
        let held = names
            .iter()
            .map(|name| last.iter().filter(|line| line[1] == *name && line[2] != "stops").count());
        let share = count / names.len();
        (held.clone().sum::<usize>() == count
            && held.clone().all(|held| held == share || held == share + 1))
        .then_some(())
    })
    .await;
}

fn worker(cluster: &Cluster, id: i64, count: usize, name: &str) -> Process {
    run(
        cluster,
        id,
        count,
        &[concat!(env!("CARGO_MANIFEST_DIR"), "/examples/shard-worker.sh"), ".", name],
    )
}

#[tokio::test]
#[ignore = "needs flock, and starts hundreds of processes"]
async fn a_flood_of_workers_rolls_out_with_one_at_work_on_each_shard() {
    let mut cluster = start(shared(&["orders"; 5])).await;
    let mut names: Vec<_> = (4..=8).map(|id| format!("old-{id}")).collect();
    let mut runs: Vec<_> =
        (4..=8).zip(&names).map(|(id, name)| worker(&cluster, id, 64, name)).collect();
    even_shares(&cluster, 64, &names).await;
    let before: Vec<_> = store(&cluster, 64).iter().map(Vec::len).collect();
    for (place, id) in (4..=8).enumerate() {
        runs[place].signal(Signal::TERM);
        assert_eq!((runs[place].exit_code().await, cluster[id].terminate().await), (0, 0));
        names[place] = format!("new-{id}");
        cluster[id].start();
        runs[place] = worker(&cluster, id, 64, &names[place]);
        even_shares(&cluster, 64, &names).await;
    }
    let mut gaps = Vec::new();
    for (lines, before) in store(&cluster, 64).iter().zip(before) {
        for pair in lines[before - 1..].windows(2) {
            let (last, next) = (&pair[0], &pair[1]);
            assert!(
                last[..2] == next[..2]
                    || last[0] < next[0] && (&*last[2], &*next[2]) == ("stops", "starts"),
                "{pair:?}"
            );
            gaps.extend((last[0] != next[0]).then(|| {
                (next[3].parse::<f64>().unwrap() - last[3].parse::<f64>().unwrap()) * 1e3
            }));
        }
    }
    gaps.sort_by(f64::total_cmp);
    println!(
        "{} moves; gaps in ms: median {:.0}, worst {:.0}",
        gaps.len(),
        gaps[gaps.len() / 2],
        gaps[gaps.len() - 1]
    );
    assert!(gaps.len() >= 64 && gaps[gaps.len() - 1] < 900.0, "a shard waited for a lease");
}

#[tokio::test]
#[ignore = "needs flock"]
async fn the_example_s_store_rejects_no_write_while_replicas_are_added_killed_and_frozen() {
    let mut cluster = start(shared(&["orders"; 4])).await;
    let names: Vec<_> = (4..=7).map(|id| id.to_string()).collect();
    let mut runs = Vec::new();
    for (id, name) in (4..).zip(&names) {
        runs.push(worker(&cluster, id, 12, name));
        even_shares(&cluster, 12, &names[..runs.len()]).await;
    }
    for (sidecar, signal) in
        [(false, Signal::STOP), (true, Signal::STOP), (false, Signal::KILL), (true, Signal::KILL)]
    {
        let victim = if sidecar { cluster[7].process() } else { &runs[3] };
        victim.signal(signal);
        even_shares(&cluster, 12, &names[..3]).await;
        match (sidecar, signal) {
            (_, Signal::STOP) => victim.signal(Signal::CONT),
            (true, _) => cluster[7].start(),
            (false, _) => runs[3] = worker(&cluster, 7, 12, "7"),
        }
        even_shares(&cluster, 12, &names).await;
    }
    for lines in store(&cluster, 12) {
        assert!(lines.iter().all(|line| line[2] != "rejected"), "{lines:?}");
        assert!(
            lines.windows(2).all(|pair| pair[0][0] < pair[1][0] || pair[0][..2] == pair[1][..2]),
            "{lines:?}"
        );
    }
}
