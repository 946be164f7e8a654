//! Who should hold which shards (rules S2 and S3). Each member works this out for itself.

use crate::protocol::NodeId;

/// One member's part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// How many shards it should hold.
    pub quota: usize,
    /// The free shards that it should bid for, ascending.
    pub dealt: Vec<u32>,
}

/// `members` is ascending, and `owners` has each shard's holder. One that is no member keeps its
/// shards until they are free.
pub fn plan(members: &[NodeId], owners: &[Option<NodeId>], me: NodeId) -> Plan {
    let Ok(own) = members.binary_search(&me) else { return Plan::default() };
    let mut held = vec![0; members.len()];
    for place in owners.iter().flatten().filter_map(|owner| members.binary_search(owner).ok()) {
        held[place] += 1;
    }
    let (share, remainder) = (owners.len() / members.len(), owners.len() % members.len());
    let mut quotas = vec![share; members.len()];
    // Only whether a member is above the share counts, and not by how much. That does not change
    // while shards are on their way, so a slow drain moves nobody's quota.
    let (above, others): (Vec<_>, Vec<_>) =
        (0..members.len()).partition(|place| held[*place] > share);
    above.into_iter().chain(others).take(remainder).for_each(|place| quotas[place] += 1);

    let lack = |place: usize| quotas[place].saturating_sub(held[place]);
    let free = (0..).zip(owners).filter(|(_, owner)| owner.is_none()).map(|(shard, _)| shard);
    Plan {
        quota: quotas[own],
        dealt: free.skip((0..own).map(lack).sum()).take(lack(own)).collect(),
    }
}
