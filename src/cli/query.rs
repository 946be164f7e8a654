//! The commands that ask a node one thing.

use std::{
    io::{self, Write},
    pin::pin,
    process::ExitCode,
    time::{Instant, SystemTime},
};

use clap::Subcommand;
use serde_json::{Value, json};
use tokio_stream::StreamExt;
use tonic::Code;

use super::{Failure, NO_LEADER, Target, list};
use crate::{
    client::{self, Listing, Update},
    daemon::termination,
    proto::{Change, Leadership, Member, Node, State, VoterChange, duration},
    text::{is_unprintable, printable},
};

#[derive(Debug, Subcommand)]
pub enum Query {
    /// Show the leader and the members, or why there is no leader
    Status(Target),
    /// Print each change, and reconnect when needed
    Watch(Target),
    /// Show the elections that have a leader
    List {
        /// Only those whose names begin so
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
        /// Go on to print each change, and reconnect when needed
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        target: Target,
    },
    /// End the present leadership, and wait for the next
    Reelect {
        /// The name or id of the node that should lead next
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
        /// Act only if this epoch still leads
        #[arg(long, value_name = "EPOCH", value_parser = clap::value_parser!(i64).range(1..))]
        if_epoch: Option<i64>,
        #[command(flatten)]
        target: Target,
    },
    /// Show the last changes of leader, and why each happened
    History(Target),
    /// Have the node hand over all that it leads, and win nothing until it is uncordoned or restarted
    Cordon {
        /// It is about to be stopped, which voters with a leave_timeout take into account
        #[arg(long)]
        leaving: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Let a cordoned node win again
    Uncordon(Target),
    /// Tell the node how up to date its application is; the next election prefers the furthest
    Progress {
        /// A log offset, a sequence number, or a fixed priority
        #[arg(allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
        number: i64,
        #[command(flatten)]
        target: Target,
    },
}

pub fn print(target: &Target, json: Value, text: String) -> io::Result<()> {
    if !target.json {
        return writeln!(io::stdout(), "{text}");
    }
    // JSON itself escapes only some of the characters that can drive a terminal.
    let escape = |c: char| {
        if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }
    };
    writeln!(io::stdout(), "{}", json.to_string().chars().map(escape).collect::<String>())
}

impl Query {
    pub(super) async fn ask(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Status(target) => {
                let client = target.client()?;
                let (state, roster) = tokio::try_join!(client.state(), client.roster())?;
                let (members, change) = (roster.members, roster.voter_change);
                let changing = change.as_ref().map(voter_change).unwrap_or_default();
                let text = format!("{}\n{changing}\n{}", headline(&state), table(&state, &members));
                print(
                    &target,
                    json!({ "state": state, "members": members, "voter_change": change }),
                    text,
                )?;
                return Ok(if state.leader.is_some() { 0 } else { NO_LEADER }.into());
            }
            Self::Watch(target) => {
                let mut updates = target.client()?.watch();
                // As PID 1 of a container, it would otherwise ignore these.
                let mut ended = pin!(termination()?);
                while let Some(update) =
                    tokio::select! { update = updates.next() => update, () = &mut ended => None }
                {
                    let (json, text) = match update {
                        Update::State(state) => (json!({ "state": state }), headline(&state)),
                        Update::Unknown(why) if is_mistake(&why) => return Err(why.into()),
                        Update::Unknown(why) => (
                            json!({ "state": null, "error": why.to_string() }),
                            format!("unknown: {why}"),
                        ),
                    };
                    print(&target, json, stamped(&text))?;
                }
            }
            Self::List { prefix, watch: false, target } => list::list(&target, &prefix).await?,
            Self::List { prefix, watch: true, target } => {
                let (mut listings, mut ended) =
                    (target.client()?.watch_elections(&prefix), pin!(termination()?));
                while let Some(listing) =
                    tokio::select! { listing = listings.next() => listing, () = &mut ended => None }
                {
                    let (json, text) = match listing {
                        Listing::Changed(change) => {
                            (json!({ "leadership": change }), describe(&change))
                        }
                        Listing::Complete => (json!({ "complete": true }), "up to date".to_owned()),
                        Listing::Reset => (json!({ "reset": true }), "starting over".to_owned()),
                        Listing::Unknown(why) if is_mistake(&why) => return Err(why.into()),
                        Listing::Unknown(why) => {
                            (json!({ "error": why.to_string() }), format!("unknown: {why}"))
                        }
                    };
                    print(&target, json, stamped(&text))?;
                }
            }
            Self::Reelect { to, if_epoch, target } => {
                let started = Instant::now();
                let state = target.client()?.reelect(to.as_deref(), if_epoch).await?;
                let text = format!("{}, after {:.1?}", headline(&state), started.elapsed());
                print(&target, json!({ "state": state }), text)?;
            }
            Self::History(target) => {
                let changes = target.client()?.history().await?;
                print(&target, json!({ "changes": changes }), history(&changes))?;
            }
            Self::Cordon { leaving, target } => {
                let client = target.client()?;
                if leaving { client.cordon_to_leave().await } else { client.cordon(true).await }?;
                let text = "cordoned: this node leads nothing, and goes on voting";
                print(&target, json!({ "cordoned": true }), text.to_owned())?;
            }
            Self::Uncordon(target) => {
                target.client()?.cordon(false).await?;
                print(&target, json!({ "cordoned": false }), "uncordoned".to_owned())?;
            }
            Self::Progress { number, target } => {
                target.client()?.report_progress(number).await?;
                print(&target, json!({ "zxid": number }), format!("progress is {number}"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether asking again could not help.
fn is_mistake(error: &client::Error) -> bool {
    matches!(
        error,
        client::Error::Refused {
            code: Code::InvalidArgument | Code::PermissionDenied | Code::Unimplemented,
            ..
        }
    )
}

fn stamped(text: &str) -> String {
    format!("{} {text}", humantime::format_rfc3339_millis(SystemTime::now()))
}

fn describe(Leadership { election, leader, epoch }: &Leadership) -> String {
    printable(&match leader {
        Some(leader) => {
            format!("{election}: {} (id {}) leads epoch {epoch}", leader.name, leader.id)
        }
        None => format!("{election}: no leader"),
    })
}

fn headline(state: &State) -> String {
    printable(&match &state.leader {
        Some(leader) => format!("{} (id {}) leads epoch {}", leader.name, leader.id, state.epoch),
        None => format!("no leader: {}", state.reason),
    })
}

fn voter_change(
    VoterChange { voters, previous_voters, stage, waiting_for }: &VoterChange,
) -> String {
    let next = match &**waiting_for {
        "" => "previous_voters can be removed once every voter says so".to_owned(),
        awaited => format!("waiting for {awaited}"),
    };
    printable(&format!(
        "changing the voters from {previous_voters:?} to {voters:?}: {stage}; {next}"
    )) + "\n"
}

fn history(changes: &[Change]) -> String {
    if changes.is_empty() {
        return "this node has seen no leader of that election; a voter sees them all".to_owned();
    }
    let row = |change: &Change| {
        let Leadership { leader, epoch, .. } = change.leadership.clone().unwrap_or_default();
        [
            change.time.map(|time| time.to_string()).unwrap_or_default(),
            leader.as_ref().map_or("(none yet)".to_owned(), |leader| printable(&leader.name)),
            leader.map_or("-".to_owned(), |_| epoch.to_string()),
            (duration(change.gap).filter(|gap| !gap.is_zero()))
                .map_or("-".to_owned(), |gap| format!("{gap:.1?}")),
            printable(&change.cause),
            printable(&change.detail),
        ]
    };
    columns(["TIME", "LEADER", "EPOCH", "GAP", "THE ONE BEFORE", "DETAIL"], changes.iter().map(row))
}

pub fn table(state: &State, members: &[Member]) -> String {
    let id = |node: &Option<Node>| node.as_ref().map(|node| node.id);
    let row = |member: &Member| {
        let node = member.node.clone().unwrap_or_default();
        let (is_self, leads) =
            (id(&member.node) == id(&state.node), id(&member.node) == id(&state.leader));
        let role = match (leads, member.linked, member.eligible) {
            (true, ..) => "leader",
            (_, false, _) => "-",
            (_, _, true) if state.leader.is_none() => "candidate",
            _ if state.leader.is_none() => "looking",
            _ => "follower",
        };
        let link = if is_self {
            "self"
        } else if member.linked {
            "up"
        } else {
            "down"
        };
        [
            node.id.to_string(),
            printable(&node.name),
            if member.voter { "voter" } else { "guest" }.to_owned(),
            role.to_owned(),
            if leads { state.epoch.to_string() } else { "-".to_owned() },
            member.zxid.to_string(),
            link.to_owned(),
            member
                .measured_round_trip()
                .map_or("-".to_owned(), |time| format!("{:.2} ms", time.as_secs_f64() * 1e3)),
            printable(&member.reason),
        ]
    };
    let heading = ["ID", "NAME", "KIND", "ROLE", "EPOCH", "ZXID", "LINK", "ROUND TRIP", "NOTE"];
    columns(heading, members.iter().map(row))
}

pub fn columns<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
