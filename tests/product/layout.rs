//! The imports follow the arrows of docs/architecture.md.

use std::{collections::BTreeSet, fs, path::Path};

const LEAVES: [&str; 10] =
    ["transport", "probe", "proto", "tls", "listener", "limits", "clock", "text", "sync", "os"];

/// What each module may import besides the leaves.
const ARROWS: [(&str, &[&str]); 10] = [
    ("cli", &["daemon", "client", "settings", "kubernetes"]),
    ("daemon", &["settings", "api", "peer", "store", "kubernetes", "node", "protocol"]),
    ("settings", &["peer", "kubernetes", "protocol"]),
    ("api", &["node", "protocol"]),
    ("peer", &["node", "wire", "protocol"]),
    ("store", &["node", "wire", "protocol"]),
    ("kubernetes", &["node"]),
    ("node", &["protocol"]),
    ("wire", &["protocol"]),
    ("client", &[]),
];

fn read(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

fn source(module: &str) -> String {
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module))
}

/// The first name after each `crate::`, and each name at the top level of a `crate::{...}`.
fn imports(module: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for rest in source(module).split("crate::").skip(1) {
        let (mut depth, mut expecting) = (0, true);
        for token in rest.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            let (word, end) = token.split_at(token.len() - 1);
            if !word.is_empty() && std::mem::take(&mut expecting) {
                found.insert(word.to_owned());
            }
            depth += i32::from(end == "{") - i32::from(end == "}");
            expecting |= depth == 1 && end == ",";
            if depth == 0 {
                break;
            }
        }
    }
    found.remove(module);
    found
}

#[test]
fn no_import_runs_against_an_arrow() {
    assert!(imports("peer").contains("wire"), "the scan itself is broken");
    for (module, allowed) in ARROWS.into_iter().chain(LEAVES.map(|leaf| (leaf, &[][..]))) {
        for import in imports(module) {
            assert!(
                allowed.contains(&&*import) || LEAVES.contains(&&*import),
                "{module} imports {import}"
            );
        }
    }
}

#[test]
fn the_protocol_is_pure() {
    assert_eq!(imports("protocol"), BTreeSet::new());
    for impure in [
        "tokio",
        "Instant",
        "SystemTime",
        "std::net",
        "std::fs",
        "std::thread",
        "HashMap",
        "rand::",
    ] {
        assert!(!source("protocol").contains(impure), "the protocol uses {impure}");
    }
}

/// What each room of `protocol` may import, besides the words that they all share.
const ROOMS: [(&str, &[&str]); 8] = [
    ("names", &["lease"]),
    ("node", &["fle", "names", "zookeeper", "campaign", "mesh", "lease", "voters"]),
    ("fle", &["lease"]),
    ("zookeeper", &["fle"]),
    ("campaign", &[]),
    ("mesh", &["voters"]),
    ("lease", &["voters"]),
    ("voters", &[]),
];

#[test]
fn no_room_of_the_protocol_reaches_against_an_arrow() {
    assert!(source("protocol/node").contains("mesh::"), "the scan itself is broken");
    for (room, allowed) in ROOMS {
        let source = source(&format!("protocol/{room}"));
        for (other, _) in
            ROOMS.iter().filter(|(other, _)| *other != room && !allowed.contains(other))
        {
            assert!(!source.contains(&format!("{other}::")), "{room} imports {other}");
        }
        // Everything else asks `Voters::suffice`.
        assert!(
            ["voters", "node"].contains(&room) || !source.contains("majority()"),
            "{room} counts voters"
        );
    }
}
