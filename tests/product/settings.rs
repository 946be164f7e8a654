//! Settings from flags, variables, files and `zoo.cfg`.

use std::{fs, net::TcpListener, time::Duration};

use electd::settings::{SETTINGS, Settings, Sources};

use crate::harness::{Cluster, assert_contains, binary, electd, output};

const VOTERS: (&str, &str) = ("voters", "1=127.0.0.1:1001,2=127.0.0.1:1002,3=[::1]:1003");

fn load(flags: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings, String> {
    let map = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    };
    Settings::load(&Sources { flags: map(flags), variables: map(variables) })
        .map_err(|invalid| invalid.mistakes.to_string())
}

fn from_file(
    key: &str,
    name: &str,
    content: impl AsRef<[u8]>,
    flags: &[(&str, &str)],
) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    fs::write(&path, content).unwrap();
    fs::write(
        directory.path().join("dynamic.cfg"),
        "server.7=localhost:1:2:participant;3\nversion=100000000\n",
    )
    .unwrap();
    load(&[flags, &[(key, path.to_str().unwrap())]].concat(), &[])
}

#[test]
fn a_flag_beats_a_variable_beats_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("electd.toml");
    fs::write(&path, "lease = '2s'\nname = 'file'\naddress = 'file'\n").unwrap();
    let variables = [
        ("ELECTD_CONFIG", path.to_str().unwrap()),
        ("ELECTD_NAME", "variable"),
        ("ELECTD_ADDRESS", "007"),
        ("ELECTD_LEASE", ""),
    ];
    let settings = load(&[VOTERS, ("name", "flag")], &variables).unwrap();
    assert_eq!(
        (settings.lease, &*settings.me.name, &*settings.me.address),
        (Duration::from_secs(2), "flag", "007")
    );
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = load(
        &[VOTERS, ("id", "2"), ("lease", "500ms"), ("candidate", "never"), ("http", "off")],
        &[],
    )
    .unwrap();
    for (name, content) in [
        ("a.toml", format!("voters = '{}'\nid = 2\nlease = '500ms'\ncandidate = 'never'\nhttp = false", VOTERS.1)),
        ("A.TOML", "\u{feff}# note\r\nVoters = ['3=[::1]:1003', ' 2 = 127.0.0.1:1002 ', '1=127.0.0.1:1001,']\r\n\r\nID = '2'\r\nlease = ' 500 MS '\r\ncandidate = 'Never'\r\nhttp = 'OFF'\r\n".to_owned()),
        ("a.yml", "\u{feff}---\r\nvoters:\r\n  - 1=127.0.0.1:1001\r\n  - 2=127.0.0.1:1002\r\n  - 3=[::1]:1003\r\nid: 2\r\nlease: 0.5s\r\ncandidate: never\r\nhttp: off\r\ndata-dir:\r\n".to_owned()),
    ] {
        assert_eq!(from_file("config", name, content, &[]).as_ref(), Ok(&clean), "{name}");
    }
}

#[test]
fn what_is_ambiguous_in_a_file_is_refused_by_name() {
    for (name, content, message) in [
        ("a.yaml", "name: 007", "name: was read as 7, not as text"),
        ("a.yaml", "id: 1.6", "id: \"1.6\" is not an id"),
        ("a.yaml", "lease: 500", "lease: \"500\" has no unit"),
        ("a.yaml", "lease: 1s\nLease: 2s", "lease: stands twice"),
        ("a.yaml", "lease: 1s\nlease: 2s", "duplicated key"),
        ("a.toml", "[tls]\ncert = 'x'", "tls: is not a setting"),
        ("a.toml", "id = 1\nlease = 1s", "line 2"),
        ("a.ini", "", "must end in .toml, .yaml or .yml"),
    ] {
        assert_contains(&from_file("config", name, content, &[VOTERS]).unwrap_err(), &[message]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_the_only_mistake() {
    assert!(
        !from_file("config", "a.toml", "voters = oops", &[]).unwrap_err().contains("is required")
    );
}

#[test]
fn each_wrong_value_is_named() {
    for (key, value, message) in [
        ("voters", "1=localhost:1,1=localhost:2", "duplicate id 1"),
        ("voters", "1=localhost:1,2=LOCALHOST:1", "duplicate address"),
        ("voters", "1=::1:3888", "IPv6 takes brackets"),
        ("voters", "1=localhost", "is not host:port"),
        ("voters", "1=0.0.0.0:1", "cannot be dialled"),
        ("lease", "5ms", "not between 100ms and 1m"),
        ("grpc", "0.0.0.0:4041", "grpc_public"),
        ("grpc_public_tls", "true", "needs tls_cert"),
        ("candidate", "sometimes", "always, campaign, never"),
        ("epoch_floor", "9007199254740992", "above the limit"),
        ("zxid", "-1", "zero or more"),
        ("name", "a\u{1b}[2Jb", "\"a\\u{1b}[2Jb\" holds a control character"),
        ("app_health_url", "localhost:80", "http://"),
        ("leader_label", "a b=c", "not a Kubernetes label"),
        ("leader_label", "Example.com/a=c", "in lower case"),
        ("leader_label", "a_b/a=c", "in lower case"),
        ("leader_label", "a..b/a=c", "in lower case"),
        ("leader_label", "a/b/c=d", "1 to 63 letters"),
        ("leave_timeout", "25h", "leave_timeout"),
    ] {
        assert_contains(
            &load(&[VOTERS, (key, value)], &[]).unwrap_err(),
            &[&format!("  {key}: "), message],
        );
    }
}

#[tokio::test]
async fn one_message_names_every_mistake_of_a_start() {
    let (cluster, taken) = (Cluster::new(1, 0), TcpListener::bind("127.0.0.1:0").unwrap());
    fs::write(cluster.path("a.toml"), "leese = '1s'\ndrain_timeout = 5").unwrap();
    let busy = taken.local_addr().unwrap();
    let mut command = electd([
        "serve",
        "--voters=1=localhost:1",
        "--voters=1=localhost:2",
        &format!("--http={busy}"),
        "--config",
    ]);
    let (code, text) = output(command.arg(cluster.path("a.toml"))).await;
    assert_eq!(code, 2);
    let in_use = format!("http: cannot listen on {busy}: address already in use");
    assert_contains(
        &text,
        &[
            "leese: is not a setting",
            "voters: duplicate id 1",
            "drain_timeout: \"5\" has no unit",
            &in_use,
        ],
    );

    let (code, text) =
        output(cluster[1].command().args([format!("--http={busy}"), format!("--grpc={busy}")]))
            .await;
    assert_eq!(code, 2);
    assert_contains(&text, &[&in_use, "grpc: cannot listen"]);
}

#[test]
fn variables_that_kubernetes_injects_do_no_harm() {
    let injected = [
        ("ELECTD_PORT", "tcp://192.0.2.1:4042"),
        ("ELECTD_PORT_4042_TCP_ADDR", "192.0.2.1"),
        ("ELECTD_SERVICE_HOST", "192.0.2.1"),
        ("ELECTD_SERVICE_PORT_GRPC", "4042"),
        ("ELECTD_GRPC_PORT", "tcp://192.0.2.1:4042"),
    ];
    assert_eq!(load(&[VOTERS], &injected), load(&[VOTERS], &[]));
    assert_eq!(
        load(&[VOTERS], &[("ELECTD_LEESE", "1s")]).unwrap().warnings,
        ["ELECTD_LEESE is not a setting, and is ignored"]
    );
}

#[test]
fn a_node_without_an_id_is_the_voter_of_its_name_or_a_guest() {
    let voters =
        ("voters", "1=web-0.web.ns.svc:3888,2=web-1.web.ns.svc:3888,3=web-10.web.ns.svc:3888");
    let id =
        |name| load(&[voters, ("name", name), ("allow_plaintext", "true")], &[]).unwrap().me.id;
    assert_eq!((id("web-1"), id("WEB-10.example")), (2, 3));
    assert!((1 << 32..1 << 53).contains(&id("web-3")) && id("web-3") != id("web-4"));
    assert_eq!(id("web-3"), id("web-3"));
}

#[test]
fn raw_tcp_beyond_loopback_needs_consent() {
    for flags in [
        &[("voters", "1=web-0.web:3888")][..],
        &[VOTERS, ("id", "1"), ("peer_listen", "0.0.0.0:1001")],
    ] {
        assert_contains(
            &load(flags, &[]).unwrap_err(),
            &["beyond loopback", "electd certs", "allow_plaintext"],
        );
        load(flags, &[("ELECTD_ALLOW_PLAINTEXT", "true")]).unwrap();
    }
    assert_contains(
        &load(&[VOTERS, ("tls_cert", "a")], &[]).unwrap_err(),
        &["tls_key: is missing", "tls_ca: is missing"],
    );
}

fn servers(content: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let settings =
        from_file("zoo_cfg", "zoo.cfg", content, &[("allow_plaintext", "true"), ("name", "zk-0")])?;
    assert!(settings.me.id > 1 << 32, "it must never take a server's id");
    Ok(settings
        .voters
        .iter()
        .map(|voter| {
            format!("{} {} {}", voter.profile.id, voter.profile.name, voter.profile.address)
        })
        .collect())
}

#[test]
fn zoo_cfg_as_people_have_it() {
    let content = "\u{feff}server.3 = [2001:db8::3]:2888:3888:PARTICIPANT;2181  \r\n# caf\u{e9}\r\n\r\ntickTime=2000\r\n! other\r\n\
        server.1: zk-0.zk:2888:3888;0.0.0.0:2181\r\n  server.2=192.0.2.2:2888:3888|[2001:db8::2]:2888:3888:participant;192.0.2.9:2181\r\n\
        server.9=zk-9:2888:3888:observer\r\n4lw.commands.whitelist=*\r\n";
    assert_eq!(
        servers(content).unwrap(),
        [
            "1 zk-0 zk-0.zk:2181",
            "2 192.0.2.2:3888 192.0.2.9:2181",
            "3 [2001:db8::3]:3888 [2001:db8::3]:2181"
        ]
    );
    assert_eq!(servers(b"# caf\xe9\nserver.1=zk\\:1\\:2").unwrap(), ["1 zk "]);
    assert_eq!(servers("dynamicConfigFile=dynamic.cfg\n").unwrap(), ["7 localhost:2 localhost:3"]);
}

#[test]
fn zoo_cfg_from_one_servers_point_of_view_hands_out_no_local_address() {
    let official = "server.1=0.0.0.0:2888:3888;2181\nserver.2=zk-2:2888:3888;2181\nsslQuorum=false";
    assert_eq!(servers(official).unwrap(), ["1 server-1 ", "2 zk-2 zk-2:2181"]);
    let strimzi = "server.1=zk-1:2888:3888:participant;127.0.0.1:12181\n\
        server.2=0.0.0.0:2888:3888:participant;127.0.0.1:12181";
    assert_eq!(servers(strimzi).unwrap(), ["1 zk-1 ", "2 server-2 "]);
    let flags = [("allow_plaintext", "true"), ("address", "zk-1.example:2181")];
    let settings = from_file("zoo_cfg", "zoo.cfg", official, &flags).unwrap();
    assert_eq!(settings.voters[0].profile.address, "zk-1.example:2181");
}

#[tokio::test]
async fn a_file_that_would_exhaust_its_parser_is_refused_at_once() {
    let cluster = Cluster::new(1, 0);
    let aliases = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    for (name, content, message) in [
        ("a.yaml", format!("a0: &a0 x\n{}", aliases.collect::<String>()), "aliases"),
        (
            "a.yaml",
            format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(100_000)),
            "aliases",
        ),
        ("a.yaml", format!("voters:\n  {}x", "- ".repeat(30_000)), "nested"),
        ("a.yaml", format!("voters: {}", "[".repeat(30_000)), "config: "),
        ("a.toml", format!("voters = {}", "[".repeat(30_000)), "config: "),
        ("a.toml", format!("{}a = 1", "a.".repeat(30_000)), "config: "),
        ("a.toml", "#".repeat(2_000_000), "larger than 1024 KiB"),
    ] {
        fs::write(cluster.path(name), content).unwrap();
        let mut command = std::process::Command::new("prlimit");
        command.args(["--data=500000000", &binary(), "serve", "--config"]).arg(cluster.path(name));
        let (code, text) = output(&mut command).await;
        assert_eq!(code, 2, "{text}");
        assert_contains(&text, &[message]);
    }
}

#[test]
fn zoo_cfg_that_cannot_be_followed_is_refused_by_name() {
    for (content, message) in [
        ("server.1=a:1:2\ngroup.1=1", "line 2: group.1: groups and weights are not supported"),
        ("weight.1=2", "weight.1: groups and weights"),
        ("server.1=a:2888", "is not host:port:port"),
        ("server.1=a:1:2:learner", "is not host:port:port"),
        ("server.1=a:1:2\nserver.1=b:1:2", "duplicate id 1"),
        (
            "server.1=a:1:2\nsslQuorum = TRUE",
            "line 2: sslQuorum: the servers want ZooKeeper's quorum TLS",
        ),
        ("quorum.auth.enableSasl=true", "the servers want SASL"),
        ("tickTime=2000", "names no voter"),
        ("dynamicConfigFile=missing", "missing: no such file"),
    ] {
        assert_contains(&servers(content).unwrap_err(), &["zoo_cfg: ", message]);
    }
}

#[test]
fn the_reference_lists_each_setting_with_its_default() {
    let rows = include_str!("../../docs/settings.md").lines().filter_map(|line| {
        let cells: Vec<_> = line.strip_prefix("| `")?.split('|').map(str::trim).collect();
        let default =
            cells[1].strip_prefix('`').and_then(|cell| cell.strip_suffix('`')).unwrap_or_default();
        Some((cells[0].trim_end_matches('`'), default))
    });
    let code: Vec<_> = SETTINGS.iter().map(|setting| (setting.key, setting.default)).collect();
    assert_eq!(rows.collect::<Vec<_>>(), code);
}
