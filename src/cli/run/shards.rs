//! `electd run --shards`: one copy of the program for each shard held, each with a keeper of its own.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    rc::Rc,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Semaphore, broadcast},
    task::{JoinSet, LocalSet},
    time::timeout,
};
use tracing::Instrument;

use super::{
    Failure, Runner,
    backoff::Backoff,
    channel::Exit,
    turn::{Outcome, Turn},
};
use crate::{
    client::{Campaigns, Guard},
    os::signals::{Received, SIGQUIT},
    text::root_cause,
};

/// How a copy ended, unless the election asked for that, and how long it had run.
type Ending = Option<(Exit, Duration)>;

impl Runner {
    /// Returns once a signal has asked for the end, and every copy has gone.
    pub(super) async fn run_copies(
        &mut self,
        command: &[OsString],
        mut campaigns: Campaigns,
    ) -> Result<Exit, Failure> {
        let exit =
            LocalSet::new().run_until(self.supervise_copies(command.into(), &mut campaigns)).await;
        campaigns.close().await;
        exit
    }

    async fn supervise_copies(
        &mut self,
        command: Rc<[OsString]>,
        campaigns: &mut Campaigns,
    ) -> Result<Exit, Failure> {
        let (signals, mut copies) = (broadcast::Sender::<Received>::new(64), JoinSet::new());
        let mut pauses = BTreeMap::<u32, (Backoff, Duration)>::new();
        // With little CPU, many starts at once would starve the heartbeats. All copies would then be
        // killed, and started at once again.
        let starts =
            Arc::new(Semaphore::new(thread::available_parallelism().map_or(1, usize::from)));
        // Once it is ending: the way to exit if no copy has one, and the first bad exit of a copy.
        let (mut ending, mut worst) = (None, None);
        while ending.is_none() || !copies.is_empty() {
            if ending.is_some() {
                starts.close();
            }
            tokio::select! {
                biased;
                Ok(mut received) = self.next_signal() => {
                    // Many programs carry on after SIGQUIT: Java prints its threads.
                    let is_for_copies = received.signal == SIGQUIT && self.launcher.stop_signal != SIGQUIT && !copies.is_empty();
                    if let Some(exit) = self.standing_by(received).filter(|_| !is_for_copies) {
                        ending.get_or_insert(Ok(exit));
                        campaigns.leave();
                        // Just as the handover sends it, since a second signal could cut a drain short.
                        received = Received { signal: self.launcher.stop_signal, from_terminal: false };
                    }
                    signals.send(received).ok();
                }
                Some(Ok((shard, ended, guard))) = copies.join_next() => {
                    let (ended, before): (Ending, _) = (ended, pauses.remove(&shard));
                    let Some((exit, ran)) = ended else { continue };
                    if !self.has_started.get() {
                        // Or it would keep its shards from replicas that can work on them.
                        ending.get_or_insert(Ok(exit));
                        campaigns.leave();
                    } else if ending.is_some() {
                        worst = worst.filter(|worst: &Exit| worst.status() != 0).or(Some(exit));
                    } else {
                        let mut backoff = before.map_or(Backoff::RESTART, |(backoff, _)| backoff);
                        let pause = backoff.next(ran);
                        pauses.insert(shard, (backoff, pause));
                    }
                    // Only now, so that the pause is known before the shard comes back.
                    drop::<Guard>(guard);
                }
                won = campaigns.won(), if ending.is_none() => match won {
                    Ok(guard) => {
                        let shard = guard.shard().map_or(0, |shard| shard.index);
                        let runner = self.for_copy(signals.subscribe());
                        let (command, pause) = (command.clone(), pauses.get(&shard).map(|(_, pause)| *pause));
                        let starts = starts.clone();
                        let copy = async move { (shard, runner.run_copy(&command, &guard, pause, starts).await, guard) };
                        copies.spawn_local(copy.instrument(tracing::info_span!("copy", shard)));
                    }
                    Err(error) => {
                        ending = Some(Err(error.into()));
                        campaigns.leave();
                    }
                },
            }
        }
        ending.expect("the loop ends only with it").map(|exit| worst.unwrap_or(exit))
    }

    fn for_copy(&self, relayed: broadcast::Receiver<Received>) -> Self {
        let (launcher, health, has_started) =
            (self.launcher.clone(), self.health.clone(), self.has_started.clone());
        Self {
            launcher,
            health,
            has_started,
            relayed: Some(relayed),
            starting: None,
            terminal: None,
            ..*self
        }
    }

    async fn run_copy(
        mut self,
        command: &[OsString],
        guard: &Guard,
        pause: Option<Duration>,
        starts: Arc<Semaphore>,
    ) -> Ending {
        if let Some(pause) = pause {
            tracing::warn!(
                ?pause,
                "the program ended by itself, or was not well; starting it again after a pause"
            );
            if timeout(pause, guard.stop_requested()).await.is_ok() {
                return None;
            }
        }
        self.starting = tokio::select! {
            biased;
            () = guard.stop_requested() => return None,
            place = starts.acquire_owned() => Some(place.ok()?),
        };
        // What was sent meanwhile was meant for running copies.
        self.relayed = self.relayed.map(|relayed| relayed.resubscribe());
        let started = Instant::now();
        match self.launcher.spawn(command, |_| {}) {
            Ok(keeper) => {
                let Outcome { exit, is_final, well_for } =
                    Turn::take(&mut self, guard, keeper).await;
                Some((exit, well_for.or(is_final.then(|| started.elapsed()))?))
            }
            Err(error) => {
                tracing::error!(error = root_cause(&error), "cannot run the program");
                Some((Exit::Code(126), started.elapsed()))
            }
        }
    }
}
