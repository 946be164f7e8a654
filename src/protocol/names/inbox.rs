//! Takes what arrives on the links to the part of `names` that it is for.

use std::collections::BTreeMap;

use super::{Names, News, Step};
use crate::protocol::{
    Batch, Connection, Member, Message, Note, Notice, Output, Rare, Request, Time,
    io::{Contact, Report},
};

impl Names {
    /// `link` is the connection's link and whether that is live, if it still has one.
    pub fn hear(
        &mut self,
        connection: Connection,
        report: Report,
        link: Option<(&Contact, bool)>,
        step: &mut Step,
    ) {
        let now = step.now.monotonic;
        match (report, link) {
            (Report::Linked(contact), _) if contact.understands.names && contact.is_voter => {
                self.bidder.uplinks.add(contact, Time::default(), step.config);
            }
            (Report::Pinged { echoed, status, .. }, Some((contact, is_live))) => {
                self.registry
                    .iter_mut()
                    .for_each(|registry| registry.pinged(connection, now + contact.lease, is_live));
                let Some(uplink) = self.bidder.uplinks.on(connection) else { return };
                uplink.lease = contact.lease_within(status.stored_lease);
                let (session, lease) = (uplink.number, uplink.lease);
                if let Some(grantor) = step.grantor {
                    grantor.ceiling().keep_up_with(step.now, status.allowance);
                }
                let is_relabelled = self.relabel(session, connection.peer, step);
                if let Some(sent) = echoed {
                    self.bidder.uplinks.backings.echoed(session, sent, lease);
                }
                if echoed.is_some() || is_relabelled {
                    self.reconsider(is_relabelled, step);
                }
            }
            (Report::Silent, _) => {
                self.registry.iter_mut().for_each(|registry| registry.fell_silent(connection))
            }
            (Report::Unlinked | Report::Superseded, _) => {
                self.registry.iter_mut().for_each(|registry| registry.unlinked(connection));
                self.lists.remove(&connection);
                if self.bidder.uplinks.remove(connection) {
                    self.reconsider(true, step);
                }
            }
            (Report::Received(Message::Requests(batch)), Some((contact, is_live))) => {
                if let (Some(registry), Some(mut step)) = (&mut self.registry, step.as_voter()) {
                    registry.receive(contact, is_live, now + contact.lease, batch, &mut step);
                }
            }
            (Report::Received(Message::Notices(batch)), _) => self.receive(connection, batch, step),
            _ => {}
        }
    }

    pub(super) fn receive(
        &mut self,
        connection: Connection,
        batch: Batch<Notice>,
        step: &mut Step,
    ) {
        let Some(uplink) = self.bidder.uplinks.on(connection) else { return };
        uplink.took(step.now.monotonic, &batch);
        let (session, now, lease) = (uplink.number, step.now.monotonic, step.config.lease);
        for notice in batch.items {
            let (bidder, config) = (&mut self.bidder, step.config);
            match notice {
                Notice::Opened { carries, floor } => {
                    bidder.note_floor(floor);
                    if !carries.is_empty() {
                        step.outputs.note(Rare::SessionCarried);
                    }
                    if let Some(uplink) = bidder.uplinks.opened(connection, &carries) {
                        self.follower
                            .topics()
                            .for_each(|topic| uplink.pipe.push(Request::Subscribe(topic)));
                        self.shards.joins().for_each(|join| uplink.pipe.push(join));
                    }
                    self.reconsider(false, step);
                }
                Notice::CaughtUp => bidder.uplinks.settle(connection),
                Notice::Vote { name, accepted, granted } => {
                    // A granted epoch is this node's own, and says nothing of the floor.
                    bidder.note_floor(if granted { 0 } else { accepted });
                    bidder.change(&name, step, |c, step| {
                        c.voted(&name, session, accepted, granted, step)
                    });
                }
                Notice::Unvote(name) => bidder.change(&name, step, |candidacy, step| {
                    candidacy.unvoted(session, step.uplinks);
                    candidacy.give_up_try(&name, step);
                }),
                Notice::Grant { name, epoch } => {
                    bidder.change(&name, step, |c, step| c.granted(&name, session, epoch, step));
                }
                Notice::Refusal { name, epoch, accepted } => {
                    bidder.change(&name, step, |c, step| c.refused(&name, epoch, accepted, step));
                }
                Notice::Owner(name, owner) => {
                    bidder.change(&name, step, |candidacy, _| candidacy.note_owner(&owner));
                    self.follower.told(session, &name, owner, bidder, config, step.outputs);
                }
                Notice::Synced(topic) => {
                    self.follower.synced(session, &topic, &bidder.uplinks, config, step.outputs);
                    self.shards.reconsider();
                }
                Notice::MembersFollow(group) => self.shards.told(session, &group, BTreeMap::clear),
                Notice::Member { group, id, shards } => self.shards.told(session, &group, |list| {
                    if shards > 0 {
                        list.insert(id, shards)
                    } else {
                        list.remove(&id)
                    };
                }),
                Notice::Appointed(name) => {
                    bidder.change(&name, step, |c, _| c.appoint(now + lease))
                }
                Notice::StepDown(name, request) => _ = self.end_hold(&name, &request, step),
                Notice::Ended(name, ending) => {
                    step.outputs.push(Output::Note(name, Note::Heard(ending)))
                }
                Notice::Declined(name, declined) => {
                    step.outputs.push(Output::Declined(name, declined))
                }
                Notice::Bidder { profile, bid, shards, .. } => self
                    .lists
                    .entry(connection)
                    .or_default()
                    .push(Member { shards, ..Member::bidding(profile, bid) }),
                Notice::Listed(name) => self.news.push_back(News::Bidders(
                    name,
                    self.lists.remove(&connection).unwrap_or_default(),
                )),
                Notice::Denied(name, denial)
                    if bidder.get(&name).is_none_or(|c| !c.is_holding()) =>
                {
                    self.news.push_back(News::Denied(name, denial));
                }
                Notice::Denied(..) => {}
            }
        }
    }
}
