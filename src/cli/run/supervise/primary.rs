//! One leadership: the check that no replica is further, `--promote`, and `--demote` or a kill.

use tokio::time::{Instant, sleep};

use super::{ASK_AGAIN, READING, Supervisor, UNREAD, variables};
use crate::{client::Guard, probe::FAILURES_TO_FALL, proto::Member, text::printable};

fn may_be_further(other: &Member, own: i64) -> bool {
    other.zxid > own || own == 0 && other.read_in == UNREAD
}

impl Supervisor<'_> {
    /// Returns only once the program is no primary. Gives the problem, if that is the program's fault.
    pub(super) async fn lead(&mut self, guard: &Guard) -> Result<(), String> {
        let (replica, epoch) = (self.replica, guard.epoch());
        let must_stop = async || {
            tokio::select! {
                () = guard.stop_requested() => {}
                () = replica.until(|facts| facts.is_over() || !facts.is_well) => {}
            }
        };
        if self.hooks.progress.is_some() && !self.is_furthest(guard, &must_stop).await? {
            return Ok(());
        }
        let variables = variables(epoch, &self.facts().me.unwrap_or_default());
        let ended = || replica.until(|facts| facts.has_ended);
        let reign = async {
            replica.until(|facts| facts.is_bound || facts.has_ended).await;
            if self.facts().has_ended {
                return (Ok(()), false);
            }
            // A failed `--promote` may still take effect, even after a `--demote`, so the program is killed.
            if let Err(problem) =
                self.run_hook(&self.hooks.promote, &variables, Some(guard), ended()).await
            {
                tracing::warn!(epoch, problem, "--promote failed");
                return (Err("the program was not promoted".to_owned()), false);
            }
            tracing::info!(epoch, "promoted the program");
            let served = self.serve(&must_stop).await;
            let facts = self.facts();
            if facts.has_ended || !facts.is_well || served.is_err() {
                guard.blame_work(facts.has_ended);
            }
            if facts.has_ended {
                return (Ok(()), false);
            }
            let demoted = self.run_hook(&self.hooks.demote, &variables, Some(guard), ended()).await;
            (
                served,
                demoted
                    .inspect_err(|problem| tracing::warn!(epoch, problem, "--demote failed"))
                    .is_ok(),
            )
        };
        let (served, is_demoted) = tokio::select! { biased; never = replica.bind(guard) => never, outcome = reign => outcome };
        if is_demoted {
            replica.unbind();
            tracing::info!(epoch, "demoted the program");
            // Its last writes are in this reading, so the next winner sees whether it has them.
            if served.is_ok() {
                self.read_progress(async {
                    tokio::select! { () = guard.lost() => {} () = ended() => {} }
                })
                .await;
            }
        } else {
            replica.kill().await;
        }
        served
    }

    async fn serve(&mut self, must_stop: impl AsyncFn()) -> Result<(), String> {
        while self.failed_readings < FAILURES_TO_FALL {
            tokio::select! {
                biased;
                () = must_stop() => return Ok(()),
                () = sleep(READING) => self.read_progress(must_stop()).await,
            }
        }
        Err("the program's progress cannot be read".to_owned())
    }

    /// The election compared readings of different ages. Now that the last primary has stopped,
    /// every replica reads again, and the winner hands over if another is further.
    async fn is_furthest(
        &mut self,
        guard: &Guard,
        must_stop: impl AsyncFn(),
    ) -> Result<bool, String> {
        // This node's watch may hear of the epoch only after its campaign has.
        self.replica.learn(|facts| facts.epoch = guard.epoch());
        let Some(own) = self.read_afresh(&must_stop).await? else { return Ok(false) };
        let others = tokio::select! {
            biased;
            () = must_stop() => return Ok(false),
            others = self.other_replicas(guard.epoch(), own) => others?,
        };
        if !others.iter().any(|other| may_be_further(other, own)) {
            return Ok(true);
        }
        // It may still have been applying what it had received.
        let Some(own) = self.read_afresh(&must_stop).await? else { return Ok(false) };
        let further = others.into_iter().filter(|other| may_be_further(other, own));
        let Some(Member { node: Some(best), zxid, eligible, .. }) =
            further.max_by_key(|other| (other.eligible, other.zxid))
        else {
            return Ok(true);
        };
        let name = printable(&best.name);
        if !eligible && own > 0 {
            tracing::warn!(own, name, zxid, "another replica was further, but cannot lead");
            return Ok(true);
        } else if !eligible {
            return Err(format!("this replica is empty, and {name} may not be"));
        }
        tracing::info!(own, name, zxid, "another replica is further: handing over to it");
        let successor = best.id.to_string();
        tokio::select! {
            () = must_stop() => Ok(false),
            outcome = self.client.reelect(Some(&successor), Some(guard.epoch())) => {
                outcome.map(|_| false).map_err(|error| format!("cannot hand over to {name}: {error}"))
            }
        }
    }

    /// Waits, for `--settle` at most, until each candidate has a reading from `epoch`, and each that
    /// may be further is a candidate.
    async fn other_replicas(&self, epoch: i64, own: i64) -> Result<Vec<Member>, String> {
        let (give_up, me) = (Instant::now() + self.hooks.settle, self.facts().me);
        let is_awaited = |other: &Member| match other.eligible {
            true => other.read_in < epoch,
            false => may_be_further(other, own),
        };
        loop {
            let members = self.client.members().await;
            let mut others =
                members.map_err(|error| format!("cannot compare the replicas: {error}"))?;
            others.retain(|other| other.linked && other.read_in != 0 && other.node != me);
            if !others.iter().any(is_awaited) || Instant::now() >= give_up {
                return Ok(others);
            }
            sleep(ASK_AGAIN).await;
        }
    }

    /// `None` if the leadership is to end.
    async fn read_afresh(&mut self, must_stop: impl AsyncFn()) -> Result<Option<i64>, String> {
        (self.progress, self.failed_readings) = (None, 0);
        self.read_progress(must_stop()).await;
        match self.failed_readings {
            0 => Ok(self.progress),
            _ => Err("the program's progress cannot be read".to_owned()),
        }
    }
}
