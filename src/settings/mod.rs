//! The settings of `electd serve`, checked once into types (docs/settings.md).

mod reference;
mod sources;
mod values;
mod voters;
mod zoo_cfg;

use std::{fmt, path::PathBuf, time::Duration};

use tracing::Level;

pub use reference::{SETTINGS, Setting};
pub use sources::Sources;
use values::Values;
pub(crate) use values::duration;
pub use voters::Voter;
pub(crate) use voters::as_guest_id;

pub(crate) use crate::protocol::{GROUP_SHARDS, shard_of};

use crate::{
    kubernetes::Label,
    listener::Address,
    peer::Endpoint,
    probe::Probe,
    protocol::{Candidacy, Epoch, LEASE_RANGE, Profile},
    text::printable,
    tls,
};

/// Everything that is wrong with a start, so that one attempt shows it all.
#[derive(Clone, Debug, Default)]
pub struct Mistakes(Vec<String>);

impl Mistakes {
    fn add(&mut self, key: &str, problem: impl fmt::Display) {
        self.0.push(printable(&format!("{key}: {problem}")));
    }

    pub(crate) fn check<T>(
        &mut self,
        key: &str,
        outcome: Result<T, impl fmt::Display>,
    ) -> Option<T> {
        outcome.map_err(|problem| self.add(key, problem)).ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot start:\n  {}", self.0.join("\n  "))
    }
}

/// Settings that cannot be used.
#[derive(Clone, Debug)]
pub struct Invalid {
    /// What is wrong with them.
    pub mistakes: Mistakes,
    /// Where they would listen, as far as that could be read.
    pub(crate) listeners: Vec<(&'static str, Address)>,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Logging {
    pub json: bool,
    pub level: Level,
}

/// Settings that are known to make sense together.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) election: String,
    pub(crate) ensemble: String,
    /// This node.
    pub me: Profile,
    /// By ascending id.
    pub voters: Vec<Voter>,
    /// Empty unless the voters are changing.
    pub previous_voters: Vec<Voter>,
    /// Where a guest without `voters` asks for them.
    pub(crate) entrance: Option<Endpoint>,
    pub(crate) may_leave_machine: bool,
    pub(crate) zookeeper: bool,
    /// Set on a voter, and only there.
    pub(crate) peer_listen: Option<Address>,
    /// A guest only looks whether it has a state file there.
    pub(crate) data_dir: PathBuf,
    pub(crate) grpc: Address,
    pub(crate) grpc_public: Option<Address>,
    pub(crate) grpc_public_tls: bool,
    pub(crate) http: Option<Address>,
    /// The lease setting.
    pub lease: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) leave_timeout: Duration,
    pub(crate) epoch_floor: Epoch,
    pub(crate) candidate: Candidacy,
    pub(crate) zxid: i64,
    pub(crate) app_health_url: Option<Probe>,
    pub(crate) leader_label: Option<Label>,
    pub(crate) tls: Option<tls::Files>,
    pub(crate) logging: Logging,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads and checks every setting.
    pub fn load(sources: &Sources) -> Result<Self, Invalid> {
        let (mut mistakes, mut warnings) = (Mistakes::default(), Vec::new());
        let given = sources.merge(&mut mistakes, &mut warnings);
        let values = &mut Values { given, mistakes };

        let election = values.get("election", values::name);
        let ensemble = values.get("ensemble", values::name).or(election.clone());
        let named = election.as_deref().filter(|_| election != ensemble);
        let zookeeper = values.has("zoo_cfg");
        if zookeeper && named.is_some() {
            values.mistakes.add(
                "ensemble",
                "cannot differ from election with zoo_cfg: ZooKeeper's servers have one election",
            );
        }
        let entrance = values.given.get("voters").filter(|_| !zookeeper).and_then(voters::entrance);
        let mut voters = if entrance.is_some() { Some(Vec::new()) } else { voter_list(values) };
        let previous_voters = previous_list(values, voters.as_deref());
        let either = voters.as_ref().map(|voters| voters::either(voters, &previous_voters));
        let me = identity(values, either.as_deref(), zookeeper, named);
        // The server that this node stands beside is its application.
        for beside in voters.iter_mut().flatten().filter(|voter| voter.is_beside) {
            beside.profile.address = me.as_ref().map(|me| me.address.clone()).unwrap_or_default();
        }
        let own = either
            .iter()
            .flatten()
            .find(|voter| me.as_ref().is_some_and(|me| me.id == voter.profile.id));
        let peer_listen = peer_listen(values, own);
        let data_dir = values.get("data_dir", values::path);
        let data_dir = data_dir.or(me.as_ref().map(|me| format!("electd-{}.data", me.id).into()));
        let dialled = either.iter().flatten().flat_map(|voter| &voter.endpoints).chain(&entrance);
        let (tls, may_leave_machine) =
            security(values, ensemble.as_deref(), dialled, peer_listen.as_ref());

        let grpc = values.get("grpc", |text| match text.parse::<Address>()? {
            address if address.is_local() => Ok(address),
            _ => Err(format!("{text} would let others force elections; use loopback or unix:PATH, and grpc_public for them")),
        });
        let grpc_public = values.get("grpc_public", values::address_or_off).flatten();
        let grpc_public_tls = values.get("grpc_public_tls", values::boolean).unwrap_or_default();
        if grpc_public_tls && !values.has("tls_cert") {
            values.mistakes.add("grpc_public_tls", "needs tls_cert, tls_key and tls_ca");
        }
        let http = values.get("http", values::address_or_off).flatten();

        let lease = values.get("lease", |text| duration(text, LEASE_RANGE));
        let [drain_timeout, leave_timeout] = ["drain_timeout", "leave_timeout"].map(|key| {
            values.get(key, |text| duration(text, Duration::ZERO..=Duration::from_secs(24 * 3600)))
        });
        let epoch_floor = values.get("epoch_floor", values::epoch_floor).unwrap_or(0);
        let candidate = candidacy(values, zookeeper);
        let zxid = values.get("zxid", values::number);
        let app_health_url = values.get("app_health_url", |text| Ok(text.parse()?));
        let leader_label = values.get("leader_label", str::parse);
        let logging = logging(values);

        if voters.as_ref().is_some_and(|voters| voters.len() == 2) {
            warnings.push("two voters survive no failure; add a third, which can be a witness (candidate=never)".to_owned());
        }
        if zookeeper && own.is_some() {
            warnings.push("this node votes but acknowledges no writes, so it does not belong in a production ensemble".to_owned());
        }
        let listeners = [
            ("peer_listen", peer_listen.clone()),
            ("grpc", grpc.clone()),
            ("grpc_public", grpc_public.clone()),
            ("http", http.clone()),
        ];
        let complete = || {
            Some(Self {
                election: election?,
                ensemble: ensemble?,
                me: me?,
                voters: voters?,
                previous_voters,
                entrance,
                may_leave_machine,
                zookeeper,
                peer_listen,
                data_dir: data_dir?,
                grpc: grpc?,
                grpc_public,
                grpc_public_tls,
                http,
                lease: lease?,
                drain_timeout: drain_timeout?,
                leave_timeout: leave_timeout?,
                epoch_floor,
                candidate: candidate?,
                zxid: zxid?,
                app_health_url,
                leader_label,
                tls,
                logging: logging?,
                warnings,
            })
        };
        let settings = complete().filter(|_| values.mistakes.is_empty());
        let listeners = listeners.into_iter().filter_map(|(key, address)| Some((key, address?)));
        settings.ok_or_else(|| Invalid {
            mistakes: values.mistakes.clone(),
            listeners: listeners.collect(),
        })
    }
}

fn voter_list(values: &mut Values) -> Option<Vec<Voter>> {
    let problem = match (values.given.get("voters"), values.has("zoo_cfg")) {
        (Some(list), false) => return values.mistakes.check("voters", voters::parse(list)),
        (None, true) => return values.get("zoo_cfg", |path| zoo_cfg::read(path.as_ref())),
        (Some(_), true) => "cannot be set together with zoo_cfg",
        // They may well be in the file.
        (None, false) if values.mistakes.0.iter().any(|mistake| mistake.starts_with("config:")) => {
            return None;
        }
        (None, false) => "is required, as in --voters 1=host:3888,2=host:3888,3=host:3888",
    };
    values.mistakes.add("voters", problem);
    None
}

fn previous_list(values: &mut Values, voters: Option<&[Voter]>) -> Vec<Voter> {
    let Some(given) = values.given.get("previous_voters") else { return Vec::new() };
    let ids = |voters: &[Voter]| voters.iter().map(|voter| voter.profile.id).collect::<Vec<_>>();
    let list = voters::parse(given).and_then(|previous| match voters {
        _ if values.has("zoo_cfg") => Err("cannot be set together with zoo_cfg".to_owned()),
        Some([]) => Err("needs a `voters` with ids; a guest needs no previous_voters".to_owned()),
        // Lists are compared by their ids, so a new address is no change.
        Some(voters) if ids(voters) == ids(&previous) => Ok(Vec::new()),
        Some(voters) => voters::distinct(&voters::either(voters, &previous)).map(|()| previous),
        None => Ok(previous),
    });
    values.mistakes.check("previous_voters", list).unwrap_or_default()
}

/// `named` is the node's own election, if that is not the ensemble's.
fn identity(
    values: &mut Values,
    voters: Option<&[Voter]>,
    zookeeper: bool,
    named: Option<&str>,
) -> Option<Profile> {
    let name = if values.has("name") {
        values.get("name", values::name)
    } else {
        values
            .mistakes
            .check("name", values::name(&rustix::system::uname().nodename().to_string_lossy()))
    };
    let address = values.get("address", values::name).unwrap_or_default();
    let id = match values.get("id", values::id) {
        Some(id) => id,
        None if values.has("id") => return None,
        // A sidecar has the host name of the ZooKeeper server beside it, and must not take its id.
        None if zookeeper => voters::guest_id(name.as_ref()?, None),
        None => values.mistakes.check("id", voters::id_for(name.as_ref()?, named, voters?))?,
    };
    let ids = || voters.into_iter().flatten().map(|voter| voter.profile.id);
    if zookeeper && !ids().any(|server| server == id) && ids().any(|server| server > id) {
        values
            .mistakes
            .add("id", "an observer's must be above every server's, or ZooKeeper hangs up on it");
    }
    Some(Profile { id, name: name?, address })
}

fn peer_listen(values: &mut Values, own: Option<&Voter>) -> Option<Address> {
    let given = values.get("peer_listen", |text| match text.parse()? {
        Address::Unix(_) => Err("must be a TCP address".to_owned()),
        address => Ok(address),
    });
    let endpoint = &own?.endpoints[0];
    // A name may not resolve yet, and behind a mesh it is not the address to bind anyway.
    let derived = || endpoint.to_string().parse().unwrap_or(Address::Everywhere(endpoint.port));
    if values.has("peer_listen") { given } else { Some(derived()) }
}

/// Also gives whether peers may be beyond loopback.
fn security<'a>(
    values: &mut Values,
    ensemble: Option<&str>,
    endpoints: impl Iterator<Item = &'a Endpoint>,
    listen: Option<&Address>,
) -> (Option<tls::Files>, bool) {
    const KEYS: [&str; 3] = ["tls_cert", "tls_key", "tls_ca"];
    let allow_plaintext = values.get("allow_plaintext", values::boolean);
    if KEYS.iter().any(|key| values.has(key)) {
        for key in KEYS.iter().filter(|key| !values.given.contains_key(**key)) {
            values.mistakes.add(key, "is missing; TLS needs all of tls_cert, tls_key and tls_ca");
        }
        let key = if values.has("ensemble") { "ensemble" } else { "election" };
        values.mistakes.check(key, ensemble.map(tls::server_name).transpose());
        let [cert, key, ca] = KEYS.map(|key| values.get(key, values::path));
        return ((|| Some(tls::Files { cert: cert?, key: key?, ca: ca? }))(), true);
    }
    let dialled = endpoints.filter(|endpoint| !endpoint.is_this_machine()).map(ToString::to_string);
    let mut exposed =
        dialled.chain(listen.filter(|address| !address.is_local()).map(ToString::to_string));
    if let (Some(address), Some(false)) = (exposed.next(), allow_plaintext) {
        let problem = format!(
            "{address} is beyond loopback, and without TLS whoever reaches a peer port can lead. Either set tls_cert, \
             tls_key and tls_ca (`electd certs` makes them), or, on a network that you trust, set allow_plaintext"
        );
        values.mistakes.add("allow_plaintext", problem);
    }
    (None, allow_plaintext == Some(true))
}

fn candidacy(values: &mut Values, zookeeper: bool) -> Option<Candidacy> {
    let choices = [
        ("always", Candidacy::Always),
        ("campaign", Candidacy::Campaign),
        ("never", Candidacy::Never),
    ];
    match values.get("candidate", |text| values::one_of(text, &choices))? {
        Candidacy::Campaign if zookeeper => {
            values.mistakes.add(
                "candidate",
                "cannot be campaign with zoo_cfg: electd never leads ZooKeeper servers",
            );
            None
        }
        _ if zookeeper => Some(Candidacy::Never),
        candidacy => Some(candidacy),
    }
}

fn logging(values: &mut Values) -> Option<Logging> {
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("debug", Level::DEBUG),
    ];
    let json =
        values.get("log_format", |text| values::one_of(text, &[("text", false), ("json", true)]));
    let level = values.get("log_level", |text| values::one_of(text, &levels));
    Some(Logging { json: json?, level: level? })
}
