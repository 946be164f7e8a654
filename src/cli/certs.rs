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

use super::Failure;
use crate::{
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
    /// Sign with the ca.crt and ca.key in this directory, and make no new CA
    #[arg(long, value_name = "DIRECTORY")]
    ca: Option<PathBuf>,
    /// How long the certificates last
    #[arg(long, default_value_t = 3650, value_parser = clap::value_parser!(u64).range(1..=36_500))]
    days: u64,
}

fn about(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Failed(format!("{}: {}", path.display(), text::root_cause(&error)))
}

pub(super) fn write(options: &Options) -> Result<ExitCode, Failure> {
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
    let read = |path: PathBuf| text::read_file(&path).map_err(about(&path));
    let authority = match &options.ca {
        Some(directory) => Pair {
            certificate: read(directory.join("ca.crt"))?,
            key: read(directory.join("ca.key"))?,
        },
        None => issue::authority(lifetime).map_err(failed)?,
    };
    let member = issue::member(&authority, &name, lifetime).map_err(failed)?;

    let mut files = vec![
        ("ca.crt", authority.certificate),
        ("tls.crt", member.certificate),
        ("tls.key", member.key),
    ];
    if options.ca.is_none() {
        files.push(("ca.key", authority.key));
    }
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
    Ok(ExitCode::SUCCESS)
}
