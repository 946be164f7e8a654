//! `electd certs`.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::Args;

use super::{Failure, about};
use crate::{
    daemon::block_on,
    kubernetes::secret,
    text,
    tls::{
        self,
        issue::{self, Pair},
    },
};

#[derive(Debug, Args)]
pub struct Options {
    /// The election whose nodes may use the certificate [default: the ensemble's]
    #[arg(long, value_name = "NAME", env = "ELECTD_ELECTION")]
    election: Option<String>,
    /// The voters' name. If it is not the election's, the certificate is a guest's, which may use
    /// only the elections NAME and NAME/...
    #[arg(long, value_name = "NAME", env = "ELECTD_ENSEMBLE")]
    ensemble: Option<String>,
    /// Where to write ca.crt, ca.key, tls.crt and tls.key
    #[arg(long, value_name = "DIRECTORY", default_value = "electd-certs")]
    out: PathBuf,
    /// Sign with the ca.crt and ca.key in this directory, and make no new CA. With -, they are in a
    /// Kubernetes Secret on standard input, as JSON
    #[arg(long, value_name = "DIRECTORY")]
    ca: Option<PathBuf>,
    /// How long the certificates last
    #[arg(long, default_value_t = 3650, value_parser = clap::value_parser!(u64).range(1..=36_500))]
    days: u64,
    /// A further name for the certificate to carry, such as a Service's. May be repeated
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host: Vec<String>,
    /// Throw a new CA's key away, so that nothing can sign a second certificate
    #[arg(long, conflicts_with = "ca")]
    discard_ca_key: bool,
    /// Print a Kubernetes Secret of this name, and write no files
    #[arg(long, value_name = "NAME", conflicts_with = "out", value_parser = secret::parse_name)]
    secret: Option<String>,
    /// In a pod: create that Secret in its namespace, unless it is there
    #[arg(long, requires = "secret")]
    create: bool,
}

type Files = Vec<(&'static str, String)>;

fn host_name(text: &str) -> Result<String, String> {
    tls::server_name(text.trim()).map(|_| text.trim().to_owned())
}

fn read_authority(place: &Path) -> Result<Pair, Failure> {
    if place != "-" {
        let read = |path: PathBuf| text::read_file(&path).map_err(about(&path));
        return Ok(Pair {
            certificate: read(place.join("ca.crt"))?,
            key: read(place.join("ca.key"))?,
        });
    }
    let manifest = text::read(io::stdin()).map_err(about("standard input".as_ref()))?;
    let manifest = serde_json::from_str(&manifest).map_err(|error| {
        Failure::Usage(format!(
            "standard input is not a Secret as `kubectl get secret NAME -o json` prints it: {error}"
        ))
    })?;
    let read = |file| {
        secret::file(&manifest, file).ok_or_else(|| {
            Failure::Usage(format!("the Secret has no {file}; the chart keeps a CA only with layout=voters, and only if it has made that CA"))
        })
    };
    Ok(Pair { certificate: read("ca.crt")?, key: read("ca.key")? })
}

pub(super) fn issue(options: &Options) -> Result<ExitCode, Failure> {
    let ensemble = options.ensemble.as_deref().or(options.election.as_deref()).unwrap_or("default");
    let (name, settings) =
        match options.election.as_deref().filter(|election| *election != ensemble) {
            Some(service) => (
                tls::guest_name(service, ensemble),
                format!("ensemble={ensemble} and election={service}"),
            ),
            None => (ensemble.to_owned(), format!("election={ensemble}")),
        };
    tls::server_name(ensemble).and(tls::server_name(&name)).map_err(Failure::Usage)?;
    // Wider than `Standing::of`, since other TLS clients also take a wildcard or a final dot.
    let is_standing = |host: &&String| {
        let [host, ensemble] =
            [host, ensemble].map(|name| name.trim_end_matches('.').to_lowercase());
        host == ensemble || host.ends_with(&tls::guest_name("", &ensemble))
    };
    if let Some(host) = options.host.iter().find(is_standing).filter(|_| name != ensemble) {
        return Err(Failure::Usage(format!(
            "--host {host} would give this guest another's rights"
        )));
    }
    if name != ensemble && options.ca.is_none() {
        return Err(Failure::Usage(
            "a guest's certificate must come from the voters' CA; give its directory as --ca"
                .to_owned(),
        ));
    }
    let lifetime = Duration::from_secs(options.days * 24 * 3600);
    let failed = |error| {
        Failure::Failed(format!(
            "cannot sign with that CA: {error}; ca.key must be an unencrypted PKCS #8 key, as `openssl pkey` writes, \
         of ECDSA on P-256 or P-384, Ed25519, or RSA of 2,048 to 4,096 bits"
        ))
    };
    let authority = match &options.ca {
        Some(place) => read_authority(place)?,
        None => issue::authority(lifetime).map_err(failed)?,
    };
    let names = [std::slice::from_ref(&name), &options.host].concat();
    let member = issue::member(&authority, names, lifetime).map_err(failed)?;

    let mut files = vec![
        ("ca.crt", authority.certificate),
        ("tls.crt", member.certificate),
        ("tls.key", member.key),
    ];
    if options.ca.is_none() && !options.discard_ca_key {
        files.push(("ca.key", authority.key));
    }
    let manifest = |secret| secret::manifest(secret, &name, &files);
    match &options.secret {
        Some(name) if options.create => {
            let is_new = block_on(secret::create(manifest(name)))?;
            let is_new = is_new.map_err(|error| {
                Failure::Failed(format!("cannot create the Secret {name}: {error}"))
            })?;
            writeln!(
                io::stdout(),
                "The Secret {name} {}.",
                if is_new { "was created" } else { "is there already" }
            )?;
        }
        Some(name) => writeln!(io::stdout(), "{:#}", manifest(name))?,
        None => write(files, options, &settings)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write(files: Files, options: &Options, settings: &str) -> Result<(), Failure> {
    if let Some(path) = files
        .iter()
        .map(|(name, _)| options.out.join(name))
        .find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Failure::Failed(format!(
            "{} exists, so nothing was written; choose another --out",
            path.display()
        )));
    }
    fs::create_dir_all(&options.out).map_err(about(&options.out))?;
    for (name, pem) in files {
        let (path, mode) =
            (options.out.join(name), if name.ends_with(".key") { 0o600 } else { 0o644 });
        let file = File::options().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(pem.as_bytes())).map_err(about(&path))?;
    }
    let out = text::printable(&options.out.to_string_lossy());
    writeln!(
        io::stdout(),
        "Wrote {out}. Give each node tls.crt, tls.key and ca.crt, and keep the CA's key away from them.\n\
         Start each with {settings}, and with tls_cert, tls_key and tls_ca set to those files."
    )?;
    Ok(())
}
