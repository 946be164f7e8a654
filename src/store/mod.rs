//! A voter's data directory: the lock, the state file, and where it last reached the other voters.

pub mod format;

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{
        self,
        ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported},
        Read, Write,
    },
    net::IpAddr,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use atomic_write_file::AtomicWriteFile;

use self::format::{Owner, Unreadable};
use crate::{
    node::{StoreJob, StorePort},
    protocol::{Declared, Filed, HINT_LIFE, NodeId, Stored},
    text::{self, root_cause},
};

const REMOVE: &str = "to start afresh, delete it, keep the lease no shorter than it was, and set \
                      epoch_floor to the latest epoch, which `electd status` shows on another node";

/// Why a voter does not start on a data directory. The state file is left as it was.
#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
}

/// The voter that opens a data directory.
#[derive(Clone, Debug)]
pub struct Opener {
    /// The ensemble's name.
    pub ensemble: String,
    /// Its settings.
    pub declared: Arc<Declared>,
    /// Its id.
    pub id: NodeId,
}

/// A guest stores nothing, but a state file that makes it a voter binds it all the same (rule V4).
pub(crate) fn check_guest(directory: &Path, opener: &Opener) -> Result<(), Error> {
    let path = directory.join("state");
    let found = text::read_bytes(&path).ok().and_then(|bytes| format::decode(&bytes).ok());
    let own =
        found.filter(|(owner, _)| (&owner.ensemble, owner.id) == (&opener.ensemble, opener.id));
    match own
        .filter(|(owner, _)| owner.voters.binds(opener.id))
        .map(|(owner, _)| owner.voters.stage_under(&opener.declared))
    {
        Some(Err(unfit)) => Err(Error { path, problem: unfit.to_string() }),
        _ => Ok(()),
    }
}

/// The data directory, locked for as long as this lives.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    opener: Opener,
    /// Open while the file is known to be whole.
    file: Option<File>,
    addresses: BTreeMap<NodeId, IpAddr>,
    _lock: File,
}

impl Store {
    /// Creates or opens `directory`, and reads its state if it has any.
    pub fn open(directory: &Path, opener: Opener) -> Result<(Self, Option<Stored>), Error> {
        let path = directory.join("state");
        let refuse = |problem: String| Error { path: path.clone(), problem };
        let unusable = |error: io::Error| {
            refuse(format!(
                "cannot be used: {}; set data_dir to a directory that this user can write",
                root_cause(&error)
            ))
        };
        fs::create_dir_all(directory).map_err(unusable)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(directory.join("lock"))
            .map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse(
                "is locked by another process; stop that one, or give this node its own data_dir"
                    .to_owned(),
            ),
            TryLockError::Error(error) => unusable(error),
        })?;

        let (file, stored) = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
            opened => {
                let (file, mut bytes) = (opened.map_err(unusable)?, Vec::new());
                (&file).take(format::SIZE as u64 + 1).read_to_end(&mut bytes).map_err(unusable)?;
                let stored = check(&bytes, &opener).map_err(refuse)?;
                // A process that was killed in mid-write may have left this in memory only.
                file.sync_all()
                    .and_then(|()| File::open(directory)?.sync_all())
                    .map_err(unusable)?;
                (Some(file), Some(stored))
            }
        };
        // These are only hints, so a file that is old or cannot be read is as good as none.
        let hints = directory.join("addresses");
        let age = fs::metadata(&hints)
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let addresses =
            fs::read(&hints).ok().filter(|_| age.is_some_and(|age| age < HINT_LIFE * 2));
        let addresses =
            addresses.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Ok((Self { directory: directory.to_owned(), opener, file, addresses, _lock: lock }, stored))
    }

    /// Where this voter last reached the others.
    pub fn addresses(&self) -> &BTreeMap<NodeId, IpAddr> {
        &self.addresses
    }

    /// Returns once `stored` is on disk. After a crash the file is either the old or the new one.
    ///
    /// The file is created by a rename, and from then on overwritten in place: a disk writes a
    /// sector whole or not at all, in one flush where a rename needs two, and needs no free space.
    pub fn write(&mut self, stored: &Stored) -> io::Result<()> {
        let Opener { ensemble, declared, id } = self.opener.clone();
        let bytes = format::encode(
            &Owner { ensemble, voters: Filed::new(&declared, stored.stage), id },
            stored,
        );
        // After a failure the kernel may have dropped the page, so the next write starts anew.
        if let Some(file) = self.file.take() {
            file.write_all_at(&bytes, 0)?;
            file.sync_data()?;
            self.file = Some(file);
            return Ok(());
        }
        let path = self.directory.join("state");
        let mut new = AtomicWriteFile::open(&path)?;
        new.write_all(&bytes)?;
        new.commit()?;
        // The directory itself may be new, though hardly in a parent that allows no flush.
        match File::open(self.directory.join("..")).and_then(|parent| parent.sync_all()) {
            Err(error)
                if matches!(
                    error.kind(),
                    PermissionDenied | InvalidInput | ReadOnlyFilesystem | Unsupported
                ) => {}
            flushed => flushed?,
        }
        self.file = Some(File::options().write(true).open(&path)?);
        Ok(())
    }

    /// Serves the actor until it ends. This blocks, so it needs a thread of its own.
    pub(crate) fn serve(mut self, port: StorePort) {
        let mut failing = false;
        while let Some(job) = port.next_job() {
            match job {
                StoreJob::State(stored) => {
                    let started = Instant::now();
                    let outcome = self.write(&stored);
                    port.written(outcome.is_ok(), started.elapsed());
                    let directory = self.directory.display();
                    match (&outcome, std::mem::replace(&mut failing, outcome.is_err())) {
                        (Err(error), false) => {
                            tracing::error!(%directory, %error, "cannot write the state file; this voter grants no new epoch");
                        }
                        (Ok(()), true) => {
                            tracing::info!(%directory, "the state file can be written again")
                        }
                        _ => {}
                    }
                }
                StoreJob::Addresses(addresses) => self.remember(&addresses),
            }
        }
    }

    fn remember(&mut self, addresses: &[(NodeId, IpAddr)]) {
        self.addresses.extend(addresses.iter().copied());
        let json = serde_json::json!(self.addresses).to_string();
        fs::write(self.directory.join("addresses"), json).ok();
    }
}

fn check(bytes: &[u8], owner: &Opener) -> Result<Stored, String> {
    let (found, stored) = format::decode(bytes).map_err(|unreadable| match unreadable {
        Unreadable::Damaged(how) => format!("is damaged: {how}; {REMOVE}"),
        Unreadable::Newer(version) => {
            format!(
                "has format version {version}; run the newer electd that wrote it, or, {REMOVE}"
            )
        }
    })?;
    if found.ensemble != owner.ensemble {
        let (theirs, ours) = (found.ensemble, &owner.ensemble);
        Err(format!(
            "belongs to ensemble \"{theirs}\", not \"{ours}\"; correct `ensemble` or `election`, or use another data_dir"
        ))
    } else if found.id != owner.id {
        Err(format!(
            "belongs to voter {}, not {}; correct `id`, or use another data_dir",
            found.id, owner.id
        ))
    } else {
        let stage = found.voters.stage_under(&owner.declared).map_err(|unfit| unfit.to_string())?;
        Ok(Stored { stage, ..stored })
    }
}
