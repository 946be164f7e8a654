//! A state file that cannot be trusted is refused, with the way out, and left untouched.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use electd::{
    protocol::{Declared, Filed, Profile, Stage, Stored, Tenure, Voter},
    store::{
        Opener, Store,
        format::{self, Owner},
    },
};

use crate::harness::{Cluster, assert_contains, free_address, output};

/// A file in format version 1. Every later release must open it.
const VERSION_1: &[u8] = include_bytes!("data/state-version-1");

const STORED: Stored = Stored {
    lease: Duration::from_millis(1_500),
    accepted: 1_800_000_000_002,
    established: 1_800_000_000_001,
    pending: Some(Tenure { id: 3, incarnation: 0xfeed, epoch: 1_800_000_000_002 }),
    ceiling: 0,
    stage: Stage::InForce,
};

fn owner() -> Owner {
    let voters = Filed { list: (1..=3).collect(), change: None };
    Owner { ensemble: "web".to_owned(), voters, id: 2 }
}

fn opener(
    voters: impl IntoIterator<Item = i64>,
    previous: impl IntoIterator<Item = i64>,
) -> Opener {
    let voter =
        |id| Voter { profile: Arc::new(Profile { id, ..Profile::default() }), endpoint: "".into() };
    let declared = Declared {
        voters: voters.into_iter().map(voter).collect(),
        previous: previous.into_iter().map(voter).collect(),
    };
    Opener { ensemble: "web".to_owned(), declared: Arc::new(declared), id: 2 }
}

#[track_caller]
fn assert_refused(directory: &Path, bytes: &[u8], owner: Opener, parts: &[&str]) {
    let path = directory.join("state");
    fs::write(&path, bytes).unwrap();
    let message = Store::open(directory, owner).unwrap_err().to_string();
    assert_contains(&message, &[&[path.to_str().unwrap()], parts].concat());
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn format_version_1_opens_whole() {
    assert_eq!(format::decode(VERSION_1), Ok((owner(), STORED)));
}

#[test]
fn the_ceiling_is_written_under_version_2() {
    let stored = Stored { ceiling: 1_800_000_000_050_000, ..STORED };
    let bytes = format::encode(&owner(), &stored);
    assert_eq!((bytes[11], format::decode(&bytes)), (2, Ok((owner(), stored))));
}

#[test]
fn what_is_written_is_read_back_even_at_the_limits() {
    let directory = tempfile::tempdir().unwrap();
    let largest = Opener {
        ensemble: "e".repeat(253),
        id: i64::MAX,
        ..opener(i64::MAX - 14..=i64::MAX, 1..=15)
    };
    let pending = Some(Tenure { id: i64::MIN, incarnation: u64::MAX, epoch: i64::MAX });
    let extreme = Stored {
        lease: Duration::from_secs(60),
        accepted: i64::MAX,
        established: i64::MAX,
        pending,
        ceiling: i64::MAX,
        stage: Stage::Committed,
    };
    let mut last = None;
    for stored in [STORED, extreme, STORED] {
        let (mut store, found) = Store::open(directory.path(), largest.clone()).unwrap();
        assert_eq!(found, last.replace(stored));
        store.write(&stored).unwrap();
        // A child that another test is starting holds a copy of the lock until it executes.
        drop(store);
        fs::remove_file(directory.path().join("lock")).unwrap();
    }
}

#[test]
fn every_truncation_and_every_flipped_byte_is_refused() {
    for at in 0..VERSION_1.len() {
        let mut flipped = VERSION_1.to_vec();
        flipped[at] ^= 1 << (at % 8);
        for bytes in [&VERSION_1[..at], &flipped] {
            assert_refused(
                tempfile::tempdir().unwrap().path(),
                bytes,
                opener(1..=3, []),
                &["delete it", "epoch_floor"],
            );
        }
    }
}

#[test]
fn a_file_of_a_newer_release_or_another_owner_is_refused() {
    let mut newer = VERSION_1.to_vec();
    newer[11] = 3;
    for (bytes, owner, parts) in [
        (&newer[..], opener(1..=3, []), ["format version 3", "newer electd"]),
        (
            VERSION_1,
            Opener { ensemble: "db".to_owned(), ..opener(1..=3, []) },
            ["ensemble \"web\", not \"db\"", "another data_dir"],
        ),
        (VERSION_1, opener(1..=2, []), ["[1, 2, 3], not [1, 2]", "previous_voters"]),
        (VERSION_1, Opener { id: 1, ..opener(1..=3, []) }, ["voter 2, not 1", "another data_dir"]),
    ] {
        assert_refused(tempfile::tempdir().unwrap().path(), bytes, owner, &parts);
    }
}

#[test]
fn a_change_of_voters_can_be_given_up_only_before_it_is_committed() {
    let (back, on, hasty, aside) =
        (opener(1..=3, []), opener(1..=5, 1..=3), opener(1..=5, []), opener(2..=4, 1..=3));
    for (stage, expected) in [
        (
            Stage::Proposed,
            [
                "InForce",
                "Proposed",
                "put the old one in `previous_voters`",
                "Proposed",
                "not [1, 2]",
            ],
        ),
        (Stage::Joining, ["does not know", "Joining", "does not know", "Joining", "does not know"]),
        (
            Stage::Committed,
            [
                "finish that change",
                "Committed",
                "keep `previous_voters`",
                "finish that change",
                "finish that change",
            ],
        ),
        (
            Stage::InForce,
            ["[1, 2, 3, 4, 5], not [1, 2, 3]", "InForce", "InForce", "not [2, 3, 4]", "Proposed"],
        ),
    ] {
        for (settings, expected) in
            [&back, &on, &hasty, &aside, &opener(1..=2, 1..=5)].into_iter().zip(expected)
        {
            let directory = tempfile::tempdir().unwrap();
            Store::open(directory.path(), on.clone())
                .unwrap()
                .0
                .write(&Stored { stage, ..STORED })
                .unwrap();
            fs::remove_file(directory.path().join("lock")).unwrap();
            let opened = Store::open(directory.path(), settings.clone());
            let outcome = opened.map_or_else(
                |error| error.to_string(),
                |(_, stored)| format!("{:?}", stored.unwrap().stage),
            );
            assert_contains(&outcome, &[expected]);
        }
    }
}

#[tokio::test]
async fn the_binary_refuses_a_locked_or_damaged_file() {
    let mut cluster = Cluster::new(1, 0).unnamed();
    let (_, epoch) = cluster.start().await;
    let path = cluster.path("1/state");
    let elsewhere = [
        "--http=off".to_owned(),
        format!("--grpc={}", free_address()),
        format!("--peer-listen={}", free_address()),
    ];
    let (code, text) = output(cluster[1].command().args(elsewhere)).await;
    assert_eq!(code, 2);
    assert_contains(
        &text,
        &[path.to_str().unwrap(), "locked by another process", "its own data_dir"],
    );

    cluster[1].kill();
    assert!(format::decode(&fs::read(&path).unwrap()).unwrap().1.accepted >= epoch);
    fs::write(&path, "oops").unwrap();
    let (code, text) = output(&mut cluster[1].command()).await;
    assert_eq!((code, fs::read(&path).unwrap()), (2, b"oops".to_vec()));
    assert_contains(&text, &[path.to_str().unwrap(), "is damaged", "delete it"]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_new_voter_leads_although_it_cannot_list_the_parent_of_its_directory() {
    let mut cluster = Cluster::new(1, 0).unnamed();
    fs::create_dir(cluster.path("1")).unwrap();
    fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o111)).unwrap();
    cluster[1].wrapper = ["setpriv", "--bounding-set=-all"].map(String::from).into();
    assert_eq!(cluster.start().await.0, 1);
}
