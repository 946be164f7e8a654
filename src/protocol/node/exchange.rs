//! Between the applications and the elections: wishes go one way, and offers the other.

use core::time::Duration;

use super::Node;
use crate::protocol::{
    CampaignError, Config, Denial, EndCause, Output, Time,
    campaign::Backers,
    fle::{Election, Lead},
    lease::Grantor,
    names::{Names, News},
    offer::{BackingId, ENSEMBLE, Offer, Wish},
};

impl Node {
    /// A node that is unwell, cordoned or shutting down is in no group, and so hands its shards over.
    fn join_groups(&mut self) {
        let is_willing = self.own.well && self.circumstances().absence.is_none();
        let has_changed = core::mem::replace(&mut self.own.takes_shards, is_willing) != is_willing;
        if let Some(mut groups) = self.campaigns.take_shares(has_changed) {
            groups.retain(|_, _| is_willing);
            self.in_names(|names, step| names.join(&groups, step));
        }
    }

    /// Carries wishes to the named elections and their offers back, until neither has any left. So
    /// no application is granted a name that has been released, nor a name released under one.
    pub(super) fn exchange(&mut self) {
        let retry_at = self.now.monotonic + self.config.lease;
        loop {
            self.join_groups();
            while let Some((name, mut wish)) = self.campaigns.next_wish() {
                if wish.cause == EndCause::Rebalanced && !self.own.well {
                    wish.cause = EndCause::Unwell;
                }
                if name != self.config.election {
                    self.in_names(|names, step| names.wish(&name, wish, step));
                }
            }
            if self.config.is_named() {
                let want = Some(self.own_want()).filter(|_| self.own.refused.is_none());
                let wish = Wish { want, ..self.campaigns.wish(&self.config.election) };
                if core::mem::replace(&mut self.own.told, wish) != wish {
                    self.in_names(|names, step| {
                        names.wish(&step.config.election.clone(), wish, step)
                    });
                }
            }
            match self.in_names(Names::next_news) {
                None => return,
                Some(News::Offer(name, offer)) => {
                    if name == self.config.election && offer.is_none() {
                        self.own.since = self.now.wall;
                    }
                    self.campaigns.offer(self.now, &name, offer);
                }
                Some(News::Denied(name, denial)) => {
                    let error = if denial == Denial::Full {
                        CampaignError::VoterFull
                    } else {
                        CampaignError::Forbidden
                    };
                    if name == self.config.election {
                        self.own.refused = Some((error, retry_at));
                    }
                    self.names.refused(&name, retry_at);
                    self.campaigns.refuse(self.now, &name, error);
                }
                Some(News::Deal(name, share)) => {
                    if !self.campaigns.deal(self.now, &name, share) {
                        self.names.refused(&name, retry_at);
                    }
                }
                Some(News::Bidders(name, bidders)) => {
                    self.outputs.push(Output::Members(name, self.survey().with_voters(bidders)))
                }
            }
        }
    }

    pub(super) fn advance_election(&mut self) {
        self.hand_over();
        self.in_election(Election::advance);
        self.offer_lead();
        // An application that had yet to be told of its grant is not waited for.
        if self.hand_over() {
            self.in_election(Election::advance);
            self.offer_lead();
        }
    }

    fn offer_lead(&mut self) {
        let lead = self.election.lead(&self.config);
        let offer = lead.map(|lead| Offer {
            epoch: lead.epoch,
            backing: ENSEMBLE,
            drain_until: lead.drain_until,
        });
        if core::mem::replace(&mut self.offered, offer) != offer {
            self.campaigns.offer(self.now, &self.config.ensemble, offer);
        }
    }

    /// Returns whether it has let go.
    fn hand_over(&mut self) -> bool {
        let wish = self.campaigns.wish(&self.config.ensemble);
        let lets_go = self.election.has_tenure()
            && self.in_election(|election, step| election.prepare_to_let_go(wish, step));
        if lets_go {
            self.ping();
            self.in_election(Election::let_go);
        }
        lets_go
    }

    pub(super) fn answer_campaigns(&mut self) {
        let backers = Elections {
            lead: self.election.lead(&self.config),
            names: &self.names,
            config: &self.config,
            now: self.now.monotonic,
            stored_lease: self.grantor.as_ref().and_then(Grantor::stored_lease),
        };
        self.campaigns.answer(self.now, &backers, &mut self.outputs);
    }
}

struct Elections<'a> {
    lead: Option<Lead>,
    names: &'a Names,
    config: &'a Config,
    now: Time,
    /// A voter's promises to itself last as long as its process, and an application can outlive that.
    stored_lease: Option<Duration>,
}

impl Backers for Elections<'_> {
    fn until(&self, backing: BackingId) -> Time {
        match backing {
            ENSEMBLE => self.lead.map_or(Time::default(), |lead| lead.until),
            _ => {
                let covered = self.stored_lease.map_or(Time::NEVER, |stored| self.now + stored);
                self.names.backed_until(backing).min(covered)
            }
        }
    }

    fn shortest_lease(&self) -> Duration {
        self.names
            .shortest_lease(self.config)
            .min(self.stored_lease.unwrap_or(Duration::MAX))
            .min(self.lead.map_or(Duration::MAX, |lead| lead.shortest_lease))
    }
}
