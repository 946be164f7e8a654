//! The candidate's side of the lease: claims, and the time that a majority's grants add up to.

use core::{cmp::Reverse, time::Duration};

use super::{Claim, Grant, LEASE_RANGE, NodeId, Tenure, Time, time::beat};

#[derive(Clone, Copy, Debug)]
struct Granted {
    voter: NodeId,
    until: Time,
    duration: Duration,
}

/// One tenure, from its first claim. Once it has expired it is dropped, and never resumed.
#[derive(Debug)]
pub(super) struct Claimant {
    pub tenure: Tenure,

    lease: Duration,
    started: Time,
    last_claim: Time,
    urgent: bool,
    /// Each voter's best grant, latest end first.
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

    /// The end of the lease, once a majority has granted one.
    pub fn leads_until(&self) -> Option<Time> {
        self.leads_until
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
        let established = self.leads_until.is_some();
        Some(Claim { epoch: self.tenure.epoch, sequence: now, established })
    }

    pub fn granted(&mut self, now: Time, voter: NodeId, grant: Grant, majority: usize) {
        let ours = (self.started..=self.last_claim).contains(&grant.sequence);
        if grant.tenure != self.tenure || !ours {
            return;
        }
        // The promise began after the claim was sent, on a clock that may run 1% faster.
        let duration = grant.duration.min(self.lease);
        let until = grant.sequence + (duration - duration / 100);
        match self.grants.iter_mut().find(|granted| granted.voter == voter) {
            Some(granted) => {
                *granted = Granted { voter, until: until.max(granted.until), duration }
            }
            None => self.grants.push(Granted { voter, until, duration }),
        }
        self.grants.sort_by_key(|granted| Reverse(granted.until));
        if let Some(last) = self.grants.get(majority - 1).filter(|granted| granted.until > now) {
            // The first established claim goes out at once.
            self.urgent |= self.leads_until.is_none();
            self.leads_until = Some(last.until);
        }
    }
}
