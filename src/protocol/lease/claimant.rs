//! The candidate's side of the lease: claims, and the time that a majority's grants add up to.

use core::time::Duration;

use super::{Claim, Epoch, Grant, Tenure};
use crate::protocol::{LEASE_RANGE, Label, NodeId, Time, time::beat, voters};

/// Until when a promise of `duration` counts, if it answers what was `sent` then (rule 10).
///
/// The promise began later than that, but on a clock that may run 1% faster.
pub fn counts_until(sent: Time, duration: Duration) -> Time {
    sent + (duration - duration / 100)
}

/// Hands out this process's tenures, never the same one twice: a late grant to the first would
/// count for the second, although the voter has heard of its release.
#[derive(Debug)]
pub struct Tenures(Tenure);

impl Tenures {
    pub fn new(id: NodeId, incarnation: u64) -> Self {
        Self(Tenure { id, incarnation, epoch: 0 })
    }

    pub fn next_above(&mut self, epoch: Epoch) -> Tenure {
        self.0.epoch = self.0.epoch.max(epoch).saturating_add(1);
        self.0
    }
}

#[derive(Debug)]
struct Granted {
    voter: NodeId,
    label: Label,
    until: Time,
    duration: Duration,
}

/// One tenure, from its first claim. Once it has expired it is dropped, and never resumed.
#[derive(Debug)]
pub struct Claimant {
    pub tenure: Tenure,
    lease: Duration,
    started: Time,
    last_claim: Time,
    urgent: bool,
    /// Each voter's best grant.
    grants: Vec<Granted>,
    leads_until: Option<Time>,
}

impl Claimant {
    pub fn new(now: Time, tenure: Tenure, lease: Duration) -> Self {
        Self {
            tenure,
            lease,
            started: now,
            last_claim: now,
            urgent: true,
            grants: Vec::new(),
            leads_until: None,
        }
    }

    /// Whether a majority has granted a lease.
    pub fn leads(&self) -> bool {
        self.leads_until.is_some()
    }

    /// When the lease lapses, or the attempt is given up: by then any earlier promise has ended.
    pub fn expires(&self) -> Time {
        self.leads_until.unwrap_or(self.started + self.lease + beat(self.lease) * 2)
    }

    /// The shortest lease in play, which sets the pace of claims and of the application's heartbeats.
    pub fn shortest_lease(&self, of_links: Duration) -> Duration {
        let shortest = self.grants.iter().map(|grant| grant.duration).fold(of_links, Duration::min);
        shortest.max(*LEASE_RANGE.start())
    }

    /// Claims again without waiting for the beat.
    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    pub fn next_claim_at(&self, shortest_link: Duration) -> Time {
        self.last_claim.next_beat(beat(self.shortest_lease(shortest_link)))
    }

    pub fn next_claim(&mut self, now: Time, shortest_link: Duration) -> Option<Claim> {
        if !self.urgent && now < self.next_claim_at(shortest_link) {
            return None;
        }
        self.urgent = false;
        self.last_claim = now;
        Some(Claim { epoch: self.tenure.epoch, sent: now, established: self.leads() })
    }

    /// `label` is what its voter last said ahead of it, on the same connection.
    pub fn granted(&mut self, now: Time, voter: NodeId, grant: Grant, label: &Label) {
        let ours = (self.started..=self.last_claim).contains(&grant.claim_sent);
        // Another may have led since it lapsed, unknown to this voter.
        if grant.tenure != self.tenure || !ours || now >= self.expires() {
            return;
        }
        let duration = grant.duration.min(self.lease);
        let until = counts_until(grant.claim_sent, duration);
        match self.grants.iter_mut().find(|granted| granted.voter == voter) {
            Some(granted) if granted.label == *label => {
                (granted.until, granted.duration) = (until.max(granted.until), duration)
            }
            Some(granted) => *granted = Granted { voter, label: label.clone(), until, duration },
            None => self.grants.push(Granted { voter, label: label.clone(), until, duration }),
        }
        let ends = self.grants.iter().map(|granted| (granted.voter, &granted.label, granted.until));
        if let Some(until) = voters::until(ends).filter(|until| *until > now) {
            // The first established claim goes out at once.
            self.urgent |= !self.leads();
            self.leads_until = self.leads_until.max(Some(until));
        }
    }
}
