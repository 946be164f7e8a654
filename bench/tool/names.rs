//! The application in the benchmark of many names. Those of the peers take the same commands.

use std::time::{Duration, Instant};

use clap::Subcommand;
use electd::client::{Campaigns, Client, Error};
use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;

#[derive(Subcommand)]
pub enum Driver {
    /// Win free names one after another, and print the milliseconds of each
    Win { endpoint: String, prefix: String, count: usize },
    /// Print BIDDING, bid for so many names, and print HOLDING with the seconds that it took
    Hold { endpoint: String, prefix: String, count: usize },
    /// Pass a name back and forth, and print the milliseconds from each resignation to the next win
    Pass { first: String, second: String, name: String, count: usize },
    /// Print WINNING, win free names until SIGINT, and print the milliseconds of the longest wait
    KeepWinning { endpoint: String, prefix: String },
    /// Be each endpoint's member of a group, the last from SIGUSR1 on. Print EVEN with
    /// the number of members at work, whenever shares have become even
    Shards { count: u32, endpoints: Vec<String> },
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// One that has its connection, and has won before.
async fn connected(endpoint: &str, prefix: &str) -> Result<Campaigns, Error> {
    let (mut campaigns, name) = (Client::new(endpoint)?.campaign_many(), format!("{prefix}-warm"));
    campaigns.bid(&name)?;
    let guard = campaigns.won().await?;
    campaigns.withdraw(&name);
    drop(guard);
    Ok(campaigns)
}

impl Driver {
    pub async fn run(self) -> Outcome {
        let mut guards = Vec::new();
        match self {
            Self::Win { endpoint, prefix, count } => {
                let (mut campaigns, mut times) = (connected(&endpoint, &prefix).await?, Vec::new());
                for index in 0..count {
                    let started = Instant::now();
                    campaigns.bid(&format!("{prefix}/{index}"))?;
                    guards.push(campaigns.won().await?);
                    times.push(milliseconds(started));
                }
                println!("{times:?}");
            }
            Self::Hold { endpoint, prefix, count } => {
                let mut campaigns = connected(&endpoint, &prefix).await?;
                println!("BIDDING");
                let started = Instant::now();
                (0..count).try_for_each(|index| campaigns.bid(&format!("{prefix}/{index}")))?;
                while guards.len() < count {
                    guards.push(campaigns.won().await?);
                }
                println!("HOLDING {}", started.elapsed().as_secs_f64());
                assert!(guards.iter().all(|guard| guard.is_valid()), "a name was lost");
                campaigns.won().await?;
                return Err("a name was lost, and won again".into());
            }
            Self::Pass { first, second, name, count } => {
                let mut both = [connected(&first, &name).await?, connected(&second, &name).await?];
                both[0].bid(&name)?;
                let (mut guard, mut times) = (both[0].won().await?, Vec::new());
                both[1].bid(&name)?;
                for turn in 1..=count {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    let started = Instant::now();
                    drop(guard);
                    guard = both[turn % 2].won().await?;
                    times.push(milliseconds(started));
                }
                println!("{times:?}");
            }
            Self::Shards { count, endpoints } => super::shards::share(count, &endpoints).await?,
            Self::KeepWinning { endpoint, prefix } => {
                let (mut campaigns, mut longest) = (connected(&endpoint, &prefix).await?, 0.0);
                let mut interrupt = signal(SignalKind::interrupt())?;
                println!("WINNING");
                loop {
                    let started = Instant::now();
                    campaigns.bid(&format!("{prefix}/{}", guards.len()))?;
                    guards.push(campaigns.won().await?);
                    longest = milliseconds(started).max(longest);
                    if tokio::time::timeout(Duration::from_millis(2), interrupt.recv())
                        .await
                        .is_ok()
                    {
                        break println!("{longest}");
                    }
                }
            }
        }
        Ok(())
    }
}
