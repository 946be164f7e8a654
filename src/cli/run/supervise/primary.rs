//! One leadership: the check that no replica is further, `--promote`, and `--demote` or a kill.

use tokio::time::{Instant, sleep, sleep_until};

use super::{READING, Supervisor, Variables, variables};
use crate::{client::Guard, probe::FAILURES_TO_FALL, proto::Member, text::printable};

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
            let served = self.serve(guard, &variables, &must_stop).await;
            if self.facts().has_ended {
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
        } else {
            replica.kill().await;
        }
        served
    }

    async fn serve(
        &mut self,
        guard: &Guard,
        variables: &Variables,
        must_stop: impl AsyncFn(),
    ) -> Result<(), String> {
        let ended = self.replica.until(|facts| facts.has_ended);
        let promoted = self.run_hook(&self.hooks.promote, variables, Some(guard), ended).await;
        promoted.map_err(|problem| format!("--promote failed: {problem}"))?;
        tracing::info!(epoch = guard.epoch(), "promoted the program");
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
        let (began, client, me) = (Instant::now(), self.client, self.facts().me);
        if self.read_afresh(&must_stop).await?.is_none() {
            return Ok(false);
        }
        // The others' readings take about as long as this one did.
        let settled = began + self.hooks.settle.max(began.elapsed() * 3);
        let members = tokio::select! {
            biased;
            () = must_stop() => return Ok(false),
            members = async { sleep_until(settled).await; client.members().await } => members,
        };
        let mut others =
            members.map_err(|error| format!("cannot compare the replicas: {error}"))?;
        others.retain(|other| other.linked && other.node != me);
        if others.iter().all(|other| Some(other.zxid) <= self.progress) {
            return Ok(true);
        }
        // It may still have been applying what it had received.
        let Some(own) = self.read_afresh(&must_stop).await? else { return Ok(false) };
        let further =
            others.into_iter().filter(|other| other.zxid > own && (other.eligible || own == 0));
        let Some(Member { node: Some(best), zxid, eligible, .. }) =
            further.max_by_key(|other| (other.eligible, other.zxid))
        else {
            return Ok(true);
        };
        let name = printable(&best.name);
        if !eligible {
            return Err(format!("this replica is empty, and {name} last had the progress {zxid}"));
        }
        tracing::info!(own, name, zxid, "another replica is further: handing over to it");
        let successor = best.id.to_string();
        tokio::select! {
            () = must_stop() => Ok(false),
            outcome = client.reelect(Some(&successor), Some(guard.epoch())) => {
                outcome.map(|_| false).map_err(|error| format!("cannot hand over to {name}: {error}"))
            }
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
