//! The benchmark's clients of electd, where Python would be the bottleneck.

mod delay;
mod guests;
mod names;
mod shards;

use std::{
    error::Error,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use clap::Parser;
use electd::{
    client::{Client, Update},
    proto::WatchStateRequest,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
};
use tokio_stream::StreamExt;

type Outcome = Result<(), Box<dyn Error>>;

#[derive(Parser)]
enum Tool {
    /// Print WON, and resign on SIGINT
    Contend { endpoint: String },
    /// Print how many milliseconds each of 20 handovers took to reach the last watcher
    FanOut { endpoint: String, watchers: usize, connections: usize },
    /// Force this many handovers
    HandOver { endpoint: String, count: usize },
    /// Be so many guests. Print ALL KNOW with each epoch that has reached the last of them
    Guests { count: usize, voters: Vec<SocketAddr> },
    /// Pass connections on, each way after so many microseconds
    Delay { listen: SocketAddr, target: SocketAddr, microseconds: u64 },
    #[command(flatten)]
    Names(names::Driver),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    match Tool::parse() {
        Tool::Names(driver) => driver.run().await,
        Tool::Guests { count, voters } => guests::host(count, voters).await,
        Tool::Delay { listen, target, microseconds } => {
            delay::serve(listen, target, Duration::from_micros(microseconds))
        }
        Tool::Contend { endpoint } => contend(Client::new(&endpoint)?).await,
        Tool::FanOut { endpoint, watchers, connections } => {
            fan_out(&endpoint, watchers, connections).await
        }
        Tool::HandOver { endpoint, count } => {
            let client = Client::new(&endpoint)?;
            let led = |update: &Update| matches!(update, Update::State(state) if state.epoch > 0);
            client.watch().filter(led).next().await;
            for _ in 0..count {
                client.reelect(None, None).await?;
            }
            Ok(())
        }
    }
}

async fn contend(client: Client) -> Outcome {
    let (mut interrupt, mut campaign) = (signal(SignalKind::interrupt())?, client.campaign());
    let guard = campaign.won().await?;
    println!("WON");
    interrupt.recv().await;
    drop(guard);
    campaign.close().await;
    Ok(())
}

async fn fan_out(endpoint: &str, watchers: usize, connections: usize) -> Outcome {
    electd::os::allow_many_files();
    let clients = (0..connections).map(|_| Client::new(endpoint)).collect::<Result<Vec<_>, _>>()?;
    let (told, all_told) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    for client in clients.iter().cycle().take(watchers) {
        let mut stream = client.raw().watch_state(WatchStateRequest::default()).await?.into_inner();
        let (told, all_told) = (told.clone(), all_told.clone());
        tokio::spawn(async move {
            let mut known = 0;
            while let Ok(Some(message)) = stream.message().await {
                let epoch = message.state.map_or(0, |state| state.epoch);
                if epoch > known && (told.fetch_add(1, Ordering::Relaxed) + 1) % watchers == 0 {
                    all_told.notify_one();
                }
                known = known.max(epoch);
            }
        });
    }
    all_told.notified().await;
    println!("watching");
    let (operator, mut times) = (Client::new(endpoint)?, Vec::new());
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let started = Instant::now();
        let reached = async {
            all_told.notified().await;
            started.elapsed()
        };
        let (handover, took) = tokio::join!(operator.reelect(None, None), reached);
        handover?;
        times.push(took.as_secs_f64() * 1e3);
    }
    println!("{times:?}");
    std::future::pending().await
}
