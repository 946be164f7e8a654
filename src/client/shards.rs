//! One task for each shard held.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::Instant};

use super::{Client, Error, Guard, Shard};

/// Work that ends by itself is started again no sooner than this after its last start.
const PAUSE: Duration = Duration::from_millis(500);

impl Client {
    /// Takes a fair share of the `count` shards of `group`, and runs `work` as a task for each that
    /// it holds. A task should return when its guard asks it to stop, and is cancelled before its
    /// grant ends. Once `leave` resolves, every shard is handed over, and this returns.
    ///
    /// ```no_run
    /// # async fn write_batch(_: u32, _: i64) {}
    /// # async fn example() -> Result<(), electd::client::Error> {
    /// let client = electd::client::Client::new("127.0.0.1:4041")?;
    /// let work = async |shard: electd::client::Shard, guard: std::sync::Arc<electd::client::Guard>| loop {
    ///     tokio::select! {
    ///         () = write_batch(shard.index, guard.epoch()) => {}
    ///         () = guard.stop_requested() => break,
    ///     }
    /// };
    /// client.shards("orders", 64, std::future::pending(), work).await
    /// # }
    /// ```
    pub async fn shards<F: Future<Output = ()> + Send + 'static>(
        &self,
        group: &str,
        count: u32,
        leave: impl Future<Output = ()>,
        work: impl Fn(Shard, Arc<Guard>) -> F,
    ) -> Result<(), Error> {
        let (mut campaigns, mut tasks, mut leave) =
            (self.campaign_many(), JoinSet::new(), pin!(leave));
        campaigns.bid_shards(group, count)?;
        let outcome = loop {
            let guard = tokio::select! {
                () = &mut leave => break Ok(()),
                Some(_) = tasks.join_next() => continue,
                won = campaigns.won() => match won {
                    Ok(guard) => Arc::new(guard),
                    Err(error) => break Err(error),
                },
            };
            let Some(shard) = guard.shard() else { continue };
            let (task, started) = (work(shard, guard.clone()), Instant::now());
            tasks.spawn(async move {
                // On a task of its own, so that the pause follows a panic too.
                let (working, mut alone) = (guard.clone(), JoinSet::new());
                alone.spawn(async move { working.run(task).await });
                alone.join_next().await;
                tokio::time::timeout_at(started + PAUSE, guard.stop_requested()).await.ok();
            });
        };
        campaigns.leave();
        tasks.join_all().await;
        campaigns.close().await;
        outcome
    }
}
