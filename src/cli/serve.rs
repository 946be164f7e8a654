//! `electd serve`: a flag for each setting, the log, and the daemon.

use std::{collections::BTreeMap, env, process::ExitCode};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::Failure;
use crate::{
    daemon::{Daemon, all_mistakes, block_on, termination},
    settings::{Logging, SETTINGS, Settings, Sources},
};

/// The flags as typed. `settings` checks them, together with the variables and the file.
#[derive(Debug)]
pub struct Flags(BTreeMap<String, String>);

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = SETTINGS.iter().filter_map(|setting| {
            let values: Vec<_> = matches.get_many::<String>(setting.key)?.cloned().collect();
            Some((setting.key.to_owned(), values.join(",")))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let flags = SETTINGS.iter().map(|setting| {
            let help = match setting.default {
                "" => setting.help.to_owned(),
                default => format!("{} [default: {default}]", setting.help),
            };
            let flag =
                Arg::new(setting.key).long(setting.key.replace('_', "-")).value_name(setting.value);
            let flag = flag.help(help).allow_negative_numbers(true);
            match setting.value {
                "BOOLEAN" => flag.num_args(0..=1).default_missing_value("true"),
                // Keeping only the last would make each node a majority of one.
                "LIST" => flag.action(ArgAction::Append),
                _ => flag,
            }
        });
        command.args(flags).args_override_self(true).after_help(
            "Each flag is also a variable (ELECTD_DATA_DIR) and a key in the file (data_dir), in that order of precedence.",
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Logs to standard error from a thread of its own, so that a stalled reader stalls no election.
/// `node_level` is for all but the command's own lines.
pub fn start_logging(logging: Logging, node_level: Level) -> WorkerGuard {
    let (writer, flush) = NonBlockingBuilder::default()
        .buffered_lines_limit(4096)
        .thread_name("log")
        .finish(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = if logging.json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry()
        .with(lines)
        .with(
            Targets::new()
                .with_target("electd", node_level)
                .with_target("electd::cli", logging.level),
        )
        .init();
    flush
}

pub fn serve(Flags(flags): Flags) -> Result<ExitCode, Failure> {
    let variables = env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let settings =
        Settings::load(&Sources { flags, variables: variables.collect() }).map_err(all_mistakes)?;
    let _flush = start_logging(settings.logging, settings.logging.level);
    let daemon = Daemon::prepare(settings)?;
    block_on(async { daemon.run(termination()?).await })??;
    Ok(ExitCode::SUCCESS)
}
