//! Wrong wall clocks, and `epoch_floor`.

use std::{fs, time::Duration};

use crate::harness::{
    Cluster,
    peer::{self, Peer},
};

const YEAR: i64 = 365 * 86_400_000;
const AHEAD: &str = "electd_epoch_ahead_seconds";

fn wall() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Those of named elections count microseconds.
fn epoch_at(wall: i64) -> i64 {
    wall * if crate::harness::is_named() { 1_000 } else { 1 }
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn one_voters_wrong_clock_does_not_lift_the_epochs() {
    let mut cluster = Cluster::new(3, 0);
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let preload = format!("LD_PRELOAD={library}");
    cluster[1].wrapper = ["env", &preload, "FAKETIME=+365d", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
        .map(str::to_owned)
        .into();
    // Alone and without a state file, then with one, then after losing it.
    cluster[1].start();
    cluster[1].ready().await;
    (2..=3).for_each(|id| cluster[id].start());
    let mut epoch = cluster.agreed_above(0).await.1;
    for wipe in [false, false, true] {
        cluster[1].ready().await;
        epoch = cluster[2].client().reelect(Some("2"), Some(epoch)).await.unwrap().epoch;
        assert!(epoch < epoch_at(wall() + 60_000), "epoch {epoch} is ahead of the clocks");
        cluster[1].process().logs("wall clock disagrees").await;
        cluster[1].kill();
        if wipe {
            fs::remove_dir_all(cluster.path("1")).unwrap();
        }
        cluster[1].start();
    }
    cluster[1].ready().await;
    assert!(
        cluster[2].client().reelect(None, None).await.unwrap().epoch < epoch_at(wall() + 60_000)
    );
}

#[tokio::test]
async fn epoch_floor_lifts_the_epochs_and_being_far_ahead_is_reported() {
    let (mut cluster, floor) = (Cluster::new(3, 0), epoch_at(wall() + YEAR));
    cluster.start().await;
    assert!(cluster[2].metric(AHEAD).await < 1.0);
    // A named election hears of it only from a voter of its majority.
    for id in 1..=1 + i64::from(crate::harness::is_named()) {
        cluster[id].set("epoch-floor", floor).start();
        cluster[id].ready().await;
    }
    assert!(cluster[1].client().reelect(None, None).await.unwrap().epoch > floor);
    cluster[2].process().logs("epochs are far ahead of this node's wall clock").await;
    assert!(cluster[2].metric(AHEAD).await > 364.0 * 86_400.0);
}

#[tokio::test]
async fn an_observer_that_outlives_every_state_file_keeps_the_epochs_rising() {
    let mut cluster = Cluster::new(3, 2).unnamed();
    [1, 2, 3, 5].into_iter().for_each(|id| _ = cluster[id].set("candidate", "never"));
    (1..=3).for_each(|id| _ = cluster[id].set("epoch-floor", wall() + YEAR));
    let (_, epoch) = cluster.start().await;
    (1..=4).for_each(|id| cluster[id].kill());
    for id in 1..=3 {
        fs::remove_dir_all(cluster.path(&id.to_string())).unwrap();
        cluster[id].flags.remove("epoch-floor");
    }
    (1..=4).for_each(|id| cluster[id].start());
    assert_eq!(cluster.agreed_above(epoch).await.0, 4);
}

#[tokio::test]
async fn a_guests_long_lease_does_not_stretch_a_fresh_voters_wait() {
    let mut cluster = Cluster::new(1, 0).unnamed();
    cluster[1].start();
    let mut guest = Peer::dial(&cluster[1].peer, 9, None).await;
    guest.send(peer::hello("default", 9, "patient", Duration::from_secs(60))).await;
    cluster[1].leader_above(0).await;
}
