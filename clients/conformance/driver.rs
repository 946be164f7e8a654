//! The Rust client's driver; see README.md.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    process::ExitCode,
    time::{Duration, Instant, SystemTime},
};

use electd::{
    client::{Client, Guard, Listing, TlsOptions, Update},
    proto::State,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::StreamExt;

type Outcome = Result<ExitCode, Box<dyn Error>>;

fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
}

fn say(line: &str) {
    println!("{} {line}", now());
}

fn say_state(state: &State) {
    match &state.leader {
        Some(leader) => say(&format!("leader {} {}", state.epoch, leader.name)),
        None => say("none"),
    }
}

#[derive(Clone)]
struct Worker {
    drain: Duration,
    is_idle: bool,
    terminated: watch::Receiver<bool>,
}

impl Worker {
    async fn terminated(&self) {
        self.terminated.clone().wait_for(|terminated| *terminated).await.ok();
    }

    async fn work(&self, guard: &Guard) {
        let hold = format!("{} {}", guard.election(), guard.epoch());
        // A task that `shards` cancels has stopped too.
        struct Stopped<'a>(&'a str);
        impl Drop for Stopped<'_> {
            fn drop(&mut self) {
                say(&format!("stopped {}", self.0));
            }
        }
        say(&format!("won {hold}"));
        let _stopped = Stopped(&hold);
        let writing = async {
            while let (time, true) = (now(), !self.is_idle && guard.is_valid()) {
                println!("{time} work {hold}");
                sleep(Duration::from_millis(5)).await;
            }
            guard.lost().await;
        };
        let draining = async {
            tokio::select! {
                () = guard.stop_requested() => say(&format!("asked {hold}")),
                () = self.terminated() => {}
            }
            if !self.drain.is_zero() {
                sleep(self.drain).await;
            }
        };
        guard
            .run(async {
                tokio::select! { biased; () = writing => {} () = draining => {} }
            })
            .await;
    }

    /// With a `patience`, it works once.
    async fn lead(&self, client: &Client, name: &str, patience: Option<Duration>) -> Outcome {
        let client = if name.is_empty() { client.clone() } else { client.election(name)? };
        let (mut campaign, started) = (client.campaign(), Instant::now());
        let status = loop {
            let left = patience.map_or(Duration::MAX, |all| all.saturating_sub(started.elapsed()));
            tokio::select! {
                biased;
                () = self.terminated() => break 0,
                won = timeout(left, campaign.won()) => match won {
                    Ok(guard) => self.work(&guard?).await,
                    Err(_) => {
                        say("timeout");
                        break 75;
                    }
                },
            }
            if patience.is_some() {
                break 0;
            }
        };
        campaign.close().await;
        Ok(status.into())
    }

    async fn lead_many(&self, client: &Client, names: impl IntoIterator<Item = String>) -> Outcome {
        let (mut campaigns, mut tasks) = (client.campaign_many(), JoinSet::new());
        for name in names {
            campaigns.bid(&if name.is_empty() { client.state().await?.election } else { name })?;
        }
        loop {
            tokio::select! {
                biased;
                () = self.terminated() => break,
                Some(_) = tasks.join_next() => {}
                guard = campaigns.won() => {
                    let (worker, guard) = (self.clone(), guard?);
                    tasks.spawn(async move { worker.work(&guard).await });
                }
            }
        }
        campaigns.leave();
        tasks.join_all().await;
        campaigns.close().await;
        Ok(ExitCode::SUCCESS)
    }
}

async fn watch(client: Client) {
    let mut updates = client.watch();
    while let Some(update) = updates.next().await {
        match update {
            Update::State(state) => say_state(&state),
            Update::Unknown(_) => say("unknown"),
        }
    }
}

async fn list(client: &Client, prefix: &str) {
    let (mut listings, mut leaders, mut is_complete) =
        (client.watch_elections(prefix), BTreeMap::new(), false);
    while let Some(listing) = listings.next().await {
        match listing {
            Listing::Changed(one) if one.leader.is_some() => {
                leaders.insert(one.election, one.epoch);
            }
            Listing::Changed(one) => _ = leaders.remove(&one.election),
            Listing::Complete => is_complete = true,
            Listing::Reset | Listing::Unknown(_) => {
                (leaders, is_complete) = Default::default();
                if matches!(listing, Listing::Unknown(_)) {
                    say("unknown");
                }
            }
        }
        if is_complete {
            let all = leaders.iter().map(|(name, epoch)| format!(" {name}={epoch}"));
            say(&format!("leaders{}", all.collect::<String>()));
        }
    }
}

fn client() -> Result<Client, Box<dyn Error>> {
    let (endpoint, path) = (env::var("ELECTD_ENDPOINT")?, |name| env::var_os(name).map(Into::into));
    let client = match path("DRIVER_TLS_CA") {
        Some(ca) => {
            let identity = path("DRIVER_TLS_CERT").zip(path("DRIVER_TLS_KEY"));
            let election = env::var("DRIVER_ENSEMBLE")?;
            Client::with_tls(&endpoint, TlsOptions { election, ca, identity })?
        }
        None => Client::new(&endpoint)?,
    };
    let wants_lifeline = env::var("DRIVER_LIFELINE").is_ok_and(|value| value == "1");
    Ok(if wants_lifeline { client.with_lifeline() } else { client })
}

async fn drive(words: &[&str]) -> Outcome {
    let (mut termination, (sender, terminated)) =
        (signal(SignalKind::terminate())?, watch::channel(false));
    tokio::spawn(async move { sender.send(termination.recv().await.is_some()) });
    let drain = env::var("DRIVER_DRAIN_MS").map_or(Ok(0), |drain| drain.parse())?;
    let (worker, client) =
        (Worker { drain: Duration::from_millis(drain), is_idle: false, terminated }, client()?);
    let about =
        |name: &str| if name.is_empty() { Ok(client.clone()) } else { client.election(name) };
    match *words {
        ["lead", name] => return worker.lead(&client, name, None).await,
        ["lead", ref names @ ..] => {
            return worker.lead_many(&client, names.iter().map(ToString::to_string)).await;
        }
        ["lock", name, seconds] => {
            return worker
                .lead(&client, name, Some(Duration::from_secs_f64(seconds.parse()?)))
                .await;
        }
        ["hold", prefix, count] => {
            let names = (0..count.parse::<u32>()?).map(|index| format!("{prefix}/{index}"));
            return Worker { is_idle: true, ..worker }.lead_many(&client, names).await;
        }
        ["shards", group, count] => {
            let work = |_, guard: std::sync::Arc<Guard>| {
                let worker = worker.clone();
                async move { worker.work(&guard).await }
            };
            client.shards(group, count.parse()?, worker.terminated(), work).await?;
        }
        ["watch", name] => {
            tokio::select! { () = watch(about(name)?) => {} () = worker.terminated() => {} }
        }
        ["list", prefix] => {
            tokio::select! { () = list(&client, prefix) => {} () = worker.terminated() => {} }
        }
        ["reelect", name, ref successor @ ..] => {
            say_state(&about(name)?.reelect(successor.first().copied(), None).await?);
        }
        _ => return Err("not a command of the driver".into()),
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let words: Vec<String> = env::args().skip(1).collect();
    drive(&words.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap_or_else(|error| {
        say(&format!("error {error}"));
        ExitCode::FAILURE
    })
}
