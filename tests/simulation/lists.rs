//! What a host's settings and its state file say of the voters.

use std::sync::Arc;

use crate::protocol::{Declared, Filed, NodeId, Profile, Stage, Stored, Voter};

use crate::world::World;

pub fn profile(id: NodeId) -> Arc<Profile> {
    Arc::new(Profile { id, name: format!("node-{id}"), address: String::new() })
}

impl World {
    /// A host's settings.
    pub fn declared(&self, id: NodeId) -> Arc<Declared> {
        let all = self.hosts.iter().filter(|host| host.voter).map(|host| host.id).collect();
        let voter =
            |id: &NodeId| Voter { profile: profile(*id), endpoint: format!("node-{id}").into() };
        let host = self.host(id);
        let [voters, previous] = [host.voters.as_ref().unwrap_or(&all), &host.previous_voters]
            .map(|ids| ids.iter().map(voter).collect());
        Arc::new(Declared { voters, previous })
    }

    /// A write has reached the disk.
    pub fn land(&mut self, id: NodeId, declared: &Declared, stored: Stored) {
        let (host, filed) = (self.host_mut(id), Filed::new(declared, stored.stage));
        let has_finished = host.filed.as_ref() != Some(&filed) && stored.stage == Stage::InForce;
        (host.file, host.filed) = (Some(stored), Some(filed.clone()));
        if stored.stage != Stage::Joining {
            host.pledged = Some(filed);
        }
        if has_finished && declared.previous_list().is_some_and(|old| old == self.in_force) {
            self.in_force = declared.list();
            self.note(format!("{id} puts {:?} in force", self.in_force));
        }
    }
}
