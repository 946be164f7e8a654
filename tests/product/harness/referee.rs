//! Asks every node continuously, and checks that nobody answers "leader" after a later epoch was seen.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::task::JoinSet;

use super::{Cluster, Node};

#[derive(Default)]
struct Record {
    /// Each epoch that any node named, with its leader.
    leaders: BTreeMap<i64, i64>,
    claims: usize,
    violations: Vec<String>,
}

pub struct Referee {
    record: Arc<Mutex<Record>>,
    _askers: JoinSet<()>,
}

impl Referee {
    pub fn watch(cluster: &Cluster) -> Self {
        Self::watch_nodes(&cluster.nodes, Duration::from_millis(1))
    }

    pub fn watch_nodes(nodes: &[Node], pause: Duration) -> Self {
        let (record, mut askers) = (Arc::new(Mutex::new(Record::default())), JoinSet::new());
        for node in nodes {
            let (client, record) = (node.client(), record.clone());
            askers.spawn(async move {
                loop {
                    let seen =
                        record.lock().unwrap().leaders.keys().next_back().copied().unwrap_or(0);
                    if let Ok(state) = client.state().await
                        && let Some(leader) = &state.leader
                    {
                        let mut record = record.lock().unwrap();
                        record.claims += usize::from(state.is_leader);
                        let shared =
                            *record.leaders.entry(state.epoch).or_insert(leader.id) != leader.id;
                        if shared || state.is_leader && state.epoch < seen {
                            record
                                .violations
                                .push(format!("after epoch {seen} was seen: {state:?}"));
                        }
                    }
                    tokio::time::sleep(pause).await;
                }
            });
        }
        Self { record, _askers: askers }
    }

    #[track_caller]
    pub fn finish(self) {
        let record = self.record.lock().unwrap();
        assert!(record.violations.is_empty(), "{:#?}", record.violations);
        assert!(record.claims > 0, "the referee never heard from a leader");
    }
}
