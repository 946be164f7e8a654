//! Takes what `mesh` reports to the rooms that it is for.

use super::Node;
use crate::protocol::{
    Connection, Message, Output, StepDown, Successor, io::Report, member::find_successor, names,
};

impl Node {
    pub(super) fn route_reports(&mut self) {
        let (now, circumstances) = (self.now.monotonic, self.circumstances());
        self.adopt_voters();
        while let Some((connection, report)) = self.mesh.next_report() {
            let is_voter = self.mesh.link_on(connection).is_some_and(|link| link.contact.is_voter);
            if is_voter {
                self.hearing.hear(connection, &report);
            }
            self.in_election(|election, step| election.hear(connection, &report, step));
            let (peer, is_member) =
                (connection.peer, self.election.peers().on(connection).is_some());
            if let (Report::Unlinked, Some(grantor)) = (&report, &mut self.grantor) {
                grantor.note_clock(now, peer, None);
            }
            match (report, &mut self.grantor) {
                (Report::Greeted { lease, names_other_voters: true }, Some(grantor)) => {
                    grantor.note_other_list(now, lease)
                }
                (Report::Greeted { lease, .. }, Some(grantor)) => grantor.note_peer_lease(lease),
                (Report::Clock(wall), Some(grantor)) => grantor.note_clock(now, peer, Some(wall)),
                (Report::Received(Message::StepDown(request)), _) if is_member => {
                    self.step_down(Some(connection), request)
                }
                (Report::Received(Message::Declined(declined)), _) if is_voter => {
                    self.outputs.push(Output::Declined(self.config.ensemble.clone(), declined));
                }
                (Report::ZooKeeperLinked(first), _) => {
                    self.zookeeper.insert(now, &self.config, connection, first)
                }
                (Report::ZooKeeperVoted(vote), _) => {
                    self.zookeeper.received(now, &self.config, peer, vote)
                }
                (Report::ZooKeeperUnlinked, _) => self.zookeeper.remove(peer),
                (report, grantor) => {
                    let link =
                        self.mesh.link_on(connection).map(|link| (&link.contact, link.is_live()));
                    let mut step = names::Step {
                        now: self.now,
                        config: &self.config,
                        grantor,
                        outputs: &mut self.outputs,
                        circumstances,
                    };
                    self.names.hear(connection, report, link, &mut step);
                }
            }
        }
    }

    /// A voter looks the successor up, since only voters know every member.
    pub(super) fn step_down(&mut self, from: Option<Connection>, mut request: StepDown) {
        if let (Successor::Named(name), true) = (&request.successor, self.config.votes())
            && self.survey().leader().is_some_and(|leader| leader.epoch == request.epoch)
        {
            match (find_successor(&self.survey().candidates(name), name), from) {
                (Ok(id), _) => request.successor = Successor::Checked(id),
                (Err(declined), Some(from)) => {
                    return self.outputs.send(from, Message::Declined(declined));
                }
                (Err(declined), None) => {
                    return self
                        .outputs
                        .push(Output::Declined(self.config.ensemble.clone(), declined));
                }
            }
        }
        self.in_election(|election, step| election.step_down(request, from.is_none(), step));
    }
}
