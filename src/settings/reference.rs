//! The one list of settings, from which the flags, the defaults and the test of the docs all come.

/// A flag, a variable and a key in the file.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// In snake case.
    pub key: &'static str,
    /// What `--help` calls its value.
    pub value: &'static str,
    /// Empty if there is none, or if it depends on other settings.
    pub default: &'static str,
    /// One line for `--help`.
    pub help: &'static str,
}

const fn setting(
    key: &'static str,
    value: &'static str,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting { key, value, default, help }
}

/// Every setting.
#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    setting("config", "FILE", "", "A TOML or YAML file of these settings"),
    setting("election", "NAME", "default", "The name of this node's own election"),
    setting("ensemble", "NAME", "", "The name of the voters, where several elections share them [default: election]"),
    setting("voters", "LIST", "", "The voters, as 1=host:3888,2=host:3888,3=host:3888; on a guest, any one host:port will do"),
    setting("previous_voters", "LIST", "", "While the voters change: the list that they replace"),
    setting("zoo_cfg", "FILE", "", "Take the voters from ZooKeeper's configuration, and never lead"),
    setting("id", "NUMBER", "", "This node's id [default: the voter whose host is its name, else a guest's]"),
    setting("name", "NAME", "", "How others see this node [default: the host name]"),
    setting("address", "TEXT", "", "Where others can reach this node's application"),
    setting("peer_listen", "ADDRESS", "", "Where a voter listens for peers [default: from its entry in the voters]"),
    setting("grpc", "ADDRESS", "127.0.0.1:4041", "Serves every RPC; loopback or unix:PATH only"),
    setting("grpc_public", "ADDRESS", "off", "Serves the reading RPCs to other services"),
    setting("grpc_public_tls", "BOOLEAN", "false", "Use TLS there, and take ForceReelection and Cordon from members"),
    setting("http", "ADDRESS", "127.0.0.1:4040", "Serves probes, metrics and plain answers; or off"),
    setting("data_dir", "DIRECTORY", "", "Where a voter keeps its state [default: electd-<id>.data]"),
    setting("lease", "DURATION", "1s", "How long a lost leader holds up the next; 100ms to 60s"),
    setting("drain_timeout", "DURATION", "10s", "How long a campaigning application may take to stop"),
    setting("leave_timeout", "DURATION", "0s", "How long a voter that is told to stop stays while the others have no majority without it"),
    setting("epoch_floor", "NUMBER", "", "On a voter: grant no new epoch at or below this, for recovery"),
    setting("candidate", "WHEN", "always", "When this node may win: always, campaign or never"),
    setting("zxid", "NUMBER", "0", "The application's progress, or a fixed priority; the highest wins"),
    setting("app_health_url", "URL", "", "This node may lead only while this http:// or tcp:// URL answers well"),
    setting("leader_label", "KEY=VALUE", "", "In Kubernetes, keep this label on the leader's pod"),
    setting("tls_cert", "FILE", "", "This node's certificate, which carries the ensemble's name, or SERVICE.guest.ENSEMBLE"),
    setting("tls_key", "FILE", "", "Its private key"),
    setting("tls_ca", "FILE", "", "The CAs that members' certificates chain to"),
    setting("allow_plaintext", "BOOLEAN", "false", "Allow peers beyond loopback without TLS; whoever reaches them can lead"),
    setting("log_format", "FORMAT", "text", "text or json"),
    setting("log_level", "LEVEL", "info", "error, warn, info or debug"),
];
