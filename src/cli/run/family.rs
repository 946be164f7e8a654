//! This process's descendants. It adopts their orphans, so none can slip away by starting a group
//! or a session of its own, as `timeout` and daemons do.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self, WaitOptions, WaitStatus},
};

use super::channel::Exit;
use crate::{
    clock,
    os::{
        children::{self, Process},
        signals::{self, SIGCONT, SIGKILL},
    },
    text::root_cause,
};

/// A killed process that is still there after this long is stuck.
const DYING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub(super) struct Family {
    /// Children that are not the program's: those that a shell left to this process by `exec`, and
    /// the keepers of other shards.
    inherited: BTreeSet<i32>,
    /// Processes whose end matters, and how each ended once it has been reaped.
    watched: BTreeMap<i32, Option<Exit>>,
    /// The last list of all processes, and until when it will do.
    recent: (Vec<Process>, Duration),
}

/// Why processes are not gone yet.
pub(super) struct Survivors {
    /// Set if waiting is unlikely to help.
    pub trouble: Option<String>,
    pub retry_after: Duration,
}

impl Family {
    /// Fails if descendants cannot be listed.
    pub fn found() -> io::Result<Self> {
        children::adopt_orphans()?;
        let own = children::list()?.into_iter().filter(is_child);
        Ok(Self { inherited: own.map(|child| child.id).collect(), ..Self::default() })
    }

    /// For a process that was started without children.
    pub fn empty() -> io::Result<Self> {
        children::adopt_orphans().map(|()| Self::default())
    }

    pub fn watch(&mut self, id: i32) {
        self.watched.insert(id, None);
    }

    pub fn forget(&mut self, id: i32) {
        self.watched.remove(&id);
    }

    /// While `keeper` lives, only [`Self::kill_under`] it touches what it has started.
    pub fn spare(&mut self, keeper: i32) {
        self.inherited.insert(keeper);
    }

    pub fn exit_of(&self, id: i32) -> Option<Exit> {
        *self.watched.get(&id)?
    }

    /// Collects every child that has ended, as PID 1 must. `changed` also hears of those that stop
    /// or continue. Returns whether any child is left.
    pub fn reap(&mut self, mut changed: impl FnMut(i32, WaitStatus)) -> bool {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        loop {
            let (id, status) = match process::wait(options) {
                Ok(Some((id, status))) => (id.as_raw_pid(), status),
                last => return !matches!(last, Err(Errno::CHILD)),
            };
            if let Some(exit) = Exit::of(status) {
                self.inherited.remove(&id);
                self.watched.entry(id).and_modify(|ended| _ = ended.get_or_insert(exit));
            }
            changed(id, status);
        }
    }

    pub fn members(&self) -> io::Result<Vec<Process>> {
        Ok(self.among(children::list()?, std::process::id() as i32))
    }

    /// The process groups that hold nothing but members. One could also join a shell's.
    pub fn groups(&self) -> io::Result<BTreeSet<i32>> {
        let all = children::list()?;
        let members = self.among(all.clone(), std::process::id() as i32);
        let ids: BTreeSet<_> = members.iter().map(|member| member.id).collect();
        let mut groups: BTreeSet<_> = members.iter().map(|member| member.group).collect();
        for stranger in all.iter().filter(|process| !ids.contains(&process.id)) {
            groups.remove(&stranger.group);
        }
        // That stands for a group outside this PID namespace.
        groups.remove(&0);
        Ok(groups)
    }

    /// The descendants of `root`. Parents come before their children.
    fn among(&self, mut all: Vec<Process>, root: i32) -> Vec<Process> {
        all.retain(|process| process.id != root && !self.inherited.contains(&process.id));
        all.sort_by_key(|process| process.parent);
        let children = |parent: i32| {
            let first = all.partition_point(|process| process.parent < parent);
            all[first..].iter().copied().take_while(move |process| process.parent == parent)
        };
        let (mut found, mut next): (Vec<_>, _) = (children(root).collect(), 0);
        while let Some(parent) = found.get(next).map(|parent| parent.id) {
            found.extend(children(parent));
            next += 1;
        }
        found
    }

    /// Kills every member. Call it again until it succeeds, with the time of the first call.
    pub fn kill(&mut self, since: Duration) -> Result<(), Survivors> {
        if !self.reap(|_, _| {}) {
            return Ok(());
        }
        match self.members() {
            Ok(members) if members.is_empty() && !self.inherited.is_empty() => Ok(()),
            members => Err(kill_all(members, since)),
        }
    }

    /// Many copies may be killed at once. They share a list, so that heartbeats still get their turn.
    fn recent_list(&mut self) -> io::Result<Vec<Process>> {
        let now = clock::uptime();
        if now >= self.recent.1 {
            let all = children::list()?;
            self.recent = (all, now + (clock::uptime() - now) * 2);
        }
        Ok(self.recent.0.clone())
    }

    /// The same for what `keeper` has started. While that lives, this process's other children are
    /// somebody else's orphans.
    pub fn kill_under(&mut self, keeper: i32, since: Duration) -> Result<(), Survivors> {
        self.reap(|_, _| {});
        match self.exit_of(keeper) {
            Some(Exit::Code(0)) => Ok(()),
            Some(_) => self.kill(since),
            None => {
                // It may be frozen, and it ends only when the last of them has.
                signal(keeper, SIGCONT).ok();
                Err(kill_all(self.recent_list().map(|all| self.among(all, keeper)), since))
            }
        }
    }
}

fn kill_all(members: io::Result<Vec<Process>>, since: Duration) -> Survivors {
    let waited = clock::uptime().saturating_sub(since);
    let trouble = match members {
        Ok(members) => {
            let refusals: Vec<_> = members.iter().filter_map(kill).collect();
            let stuck = || match members.first() {
                Some(member) => format!("process {} does not die", member.id),
                None => "a process does not die, and /proc hides it".to_owned(),
            };
            refusals.into_iter().next().or_else(|| (waited > DYING).then(stuck))
        }
        Err(error) => Some(format!("cannot list processes in /proc: {}", root_cause(&error))),
    };
    let retry_after = (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(100));
    Survivors { trouble, retry_after }
}

pub(super) fn is_child(process: &Process) -> bool {
    process.parent == std::process::id() as i32
}

/// Gives the reason if a living process could not be signalled.
fn kill(process: &Process) -> Option<String> {
    // A zombie's other threads may still be running.
    signal(process.id, SIGKILL).err().filter(|_| !process.is_zombie)
}

/// A process that has just ended needs no signal.
pub(super) fn signal(target: i32, signal: signals::Number) -> Result<(), String> {
    match signals::send(target, signal) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => Err(format!(
            "cannot signal process {}: {}; another user's process needs CAP_KILL",
            target.abs(),
            root_cause(&error)
        )),
        _ => Ok(()),
    }
}
