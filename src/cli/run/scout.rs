//! Keeps a tripwire on each process group of the program, so that the keeper's death kills them all.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::family::Family;
use crate::{
    os::{children, signals, tripwire::Tripwire},
    sync::lock,
};

/// Programs start most of their groups early, so the pauses begin short, and double up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// On a machine with very many processes, looking takes no more than one part in this many.
const REST: u32 = 200;

struct Tripwires {
    by_group: BTreeMap<i32, Tripwire>,
    /// Each of them holds it.
    lifeline: Option<Arc<OwnedFd>>,
}

/// Dropping it kills every group that it has found, at once.
pub(super) struct Scout(Arc<Mutex<Tripwires>>);

impl Scout {
    /// Looks from a thread of its own, so that it never holds up a deadline. `trouble` is told of
    /// the first failure. The program's `own` group comes with its tripwire.
    pub fn start(
        family: Family,
        (own, tripwire): (i32, Tripwire),
        lifeline: Option<Arc<OwnedFd>>,
        trouble: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let scout =
            Self(Arc::new(Mutex::new(Tripwires { by_group: [(own, tripwire)].into(), lifeline })));
        let (tripwires, mut trouble) = (Arc::downgrade(&scout.0), Some(trouble));
        thread::Builder::new().name("scout".to_owned()).spawn(move || {
            let mut pause = Duration::from_millis(5);
            loop {
                thread::sleep(pause);
                let started = Instant::now();
                // Each shard has a scout, so all processes are listed only if there may be other groups.
                let groups = match children::descendants_groups() {
                    Ok(groups) if groups.iter().all(|group| *group == own) => Ok(BTreeSet::new()),
                    _ => family.groups(),
                };
                let Some(tripwires) = tripwires.upgrade() else { return };
                if let Err(error) = groups.and_then(|groups| arm(&tripwires, groups))
                    && let Some(trouble) = trouble.take()
                {
                    trouble(error);
                }
                pause = (pause * 2).min(LONGEST_PAUSE.max(started.elapsed() * REST));
            }
        })?;
        Ok(scout)
    }

    /// Replaces each tripwire by one that holds this lifeline.
    pub fn hold(&self, lifeline: Option<Arc<OwnedFd>>) -> io::Result<()> {
        let tripwires = &mut *lock(&self.0);
        tripwires.lifeline = lifeline;
        tripwires.by_group.iter_mut().try_for_each(|(group, old)| {
            std::mem::replace(old, aimed(*group, tripwires.lifeline.as_deref())?).disarm()
        })
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        lock(&self.0).by_group.clear();
    }
}

fn is_gone(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::SRCH)
}

fn aimed(group: i32, lifeline: Option<&OwnedFd>) -> io::Result<Tripwire> {
    let tripwire = Tripwire::new(lifeline)?;
    match tripwire.aim(group) {
        Err(error) if !is_gone(&error) => Err(error),
        _ => Ok(tripwire),
    }
}

fn arm(tripwires: &Mutex<Tripwires>, groups: BTreeSet<i32>) -> io::Result<()> {
    let Tripwires { by_group, lifeline } = &mut *lock(tripwires);
    by_group.retain(|group, _| !signals::send(-group, 0).is_err_and(|error| is_gone(&error)));
    for group in groups {
        if let Entry::Vacant(entry) = by_group.entry(group) {
            entry.insert(aimed(group, lifeline.as_deref())?);
        }
    }
    Ok(())
}
