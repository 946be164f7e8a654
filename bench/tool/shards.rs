//! The members of a group of shards, whose drains are instant.

use std::sync::{Arc, Mutex};

use electd::client::{Client, Guard};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use super::Outcome;

struct Tally {
    count: u32,
    total: u32,
    held: Vec<u32>,
}

/// One shard of one member, until it is dropped.
struct Work(Arc<Mutex<Tally>>, usize);

impl Work {
    fn start(tally: Arc<Mutex<Tally>>, member: usize) -> Self {
        let work = Self(tally, member);
        work.add(1);
        work
    }

    fn add(&self, change: i32) {
        let Tally { count, total, held } =
            &mut *self.0.lock().expect("nothing panics under this lock");
        (*total, held[self.1]) =
            (total.wrapping_add_signed(change), held[self.1].wrapping_add_signed(change));
        let working = held.iter().filter(|held| **held > 0);
        if total == count
            && working
                .clone()
                .max()
                .zip(working.clone().min())
                .is_some_and(|(most, least)| most - least <= 1)
        {
            println!("EVEN {}", working.count());
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.add(-1);
    }
}

pub async fn share(count: u32, endpoints: &[String]) -> Outcome {
    let tally = Arc::new(Mutex::new(Tally { count, total: 0, held: vec![0; endpoints.len()] }));
    let (mut members, mut join) = (JoinSet::new(), signal(SignalKind::user_defined1())?);
    for (member, endpoint) in endpoints.iter().enumerate() {
        let (client, tally) = (Client::new(endpoint)?, tally.clone());
        if member + 1 == endpoints.len() {
            join.recv().await;
        }
        let work = move |_, guard: Arc<Guard>| {
            let work = Work::start(tally.clone(), member);
            async move {
                guard.stop_requested().await;
                drop(work);
            }
        };
        members.spawn(
            async move { client.shards("bench", count, std::future::pending(), work).await },
        );
    }
    while let Some(outcome) = members.join_next().await {
        outcome??;
    }
    Ok(())
}
