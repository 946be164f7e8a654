//! Keeps a tripwire on each process group of the program, so that the keeper's death kills them all.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::family::Family;
use crate::os::{children, signals, tripwire::Tripwire};

/// Programs start most of their groups early, so the pauses begin short, and double up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// On a machine with very many processes, looking takes no more than one part in this many.
const REST: u32 = 200;

type Tripwires = Mutex<BTreeMap<i32, Tripwire>>;

/// Dropping it kills every group that it has found, at once.
pub(super) struct Scout(Arc<Tripwires>);

fn lock(tripwires: &Tripwires) -> MutexGuard<'_, BTreeMap<i32, Tripwire>> {
    tripwires.lock().expect("nothing panics under this lock")
}

impl Scout {
    /// Looks from a thread of its own, so that it never holds up a deadline. `trouble` is told of
    /// the first failure. The program's `own` group has a tripwire already.
    pub fn start(
        family: Family,
        own: i32,
        lifeline: Option<Arc<OwnedFd>>,
        trouble: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let scout = Self(Arc::default());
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
                if let Err(error) =
                    groups.and_then(|groups| arm(&tripwires, groups, lifeline.as_deref()))
                    && let Some(trouble) = trouble.take()
                {
                    trouble(error);
                }
                pause = (pause * 2).min(LONGEST_PAUSE.max(started.elapsed() * REST));
            }
        })?;
        Ok(scout)
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        lock(&self.0).clear();
    }
}

fn arm(tripwires: &Tripwires, groups: BTreeSet<i32>, lifeline: Option<&OwnedFd>) -> io::Result<()> {
    let is_gone = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::SRCH);
    let mut tripwires = lock(tripwires);
    tripwires.retain(|group, _| !signals::send(-group, 0).is_err_and(|error| is_gone(&error)));
    for group in groups {
        if let Entry::Vacant(entry) = tripwires.entry(group) {
            match entry.insert(Tripwire::new(lifeline)?).aim(group) {
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
