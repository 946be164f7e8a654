//! This node's role in the ensemble's election, and the only ways to change it.
//!
//! Whichever way a node leaves `Claiming` or `Leading` for good, its tenure is released.

use super::{
    Step,
    peers::{Known, Peers},
};
use crate::protocol::{
    Ending, Message, NodeId, Release, Tenure, Time, lease::Claimant, offer::Handover,
};

#[derive(Debug)]
pub enum Role {
    /// It knows of no leader at first hand, and the votes decide what comes next.
    Looking,
    /// The last leader named another node as its successor.
    Awaiting { successor: NodeId, until: Time },
    /// It asks the voters for a lease.
    Claiming { claimant: Claimant, basis: Basis },
    /// It holds the lease.
    Leading { claimant: Claimant, handover: Option<Handover> },
    /// `leader`'s last established claim arrived when `heard`.
    Following { leader: Known, heard: Time },
}

/// Why a node claims, and so what ends its claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Votes,
    /// The last leader named it. The votes count again from this time.
    Appointment(Time),
    /// See `Node::claim_on_a_whim`.
    Whim,
}

impl Role {
    pub fn claimant(&self) -> Option<&Claimant> {
        match self {
            Self::Claiming { claimant, .. } | Self::Leading { claimant, .. } => Some(claimant),
            _ => None,
        }
    }

    pub fn claimant_mut(&mut self) -> Option<&mut Claimant> {
        match self {
            Self::Claiming { claimant, .. } | Self::Leading { claimant, .. } => Some(claimant),
            _ => None,
        }
    }

    /// The successor that this node is or waits for, and until when.
    pub fn appointment(&self) -> Option<(NodeId, Time)> {
        match self {
            Self::Awaiting { successor, until } => Some((*successor, *until)),
            Self::Claiming { claimant, basis: Basis::Appointment(until) } => {
                Some((claimant.tenure.id, *until))
            }
            _ => None,
        }
    }

    /// Whether news of another's leadership or appointment changes this role.
    pub fn gives_way(&self) -> bool {
        !matches!(self, Self::Leading { .. } | Self::Claiming { basis: Basis::Whim, .. })
    }

    /// The caller makes sure that no application still works.
    pub fn become_looking(&mut self, successor: Option<NodeId>, peers: &Peers, step: &mut Step) {
        let Some(tenure) = core::mem::replace(self, Self::Looking).claimant().map(|c| c.tenure)
        else {
            return;
        };
        for voter in peers.voters() {
            step.outputs
                .send(voter.contact.connection, Message::Release(Release { tenure, successor }));
        }
        if let Some(grantor) = step.grantor {
            grantor.release(tenure);
        }
    }

    pub fn become_awaiting(
        &mut self,
        successor: NodeId,
        until: Time,
        peers: &Peers,
        step: &mut Step,
    ) {
        self.become_looking(None, peers, step);
        *self = Self::Awaiting { successor, until };
    }

    pub fn become_following(&mut self, leader: Known, peers: &Peers, step: &mut Step) {
        self.become_looking(None, peers, step);
        *self = Self::Following { leader, heard: step.now.monotonic };
    }

    /// An earlier claim is released. If this node was appointed, the voters are told to go on waiting.
    pub fn become_claiming(
        &mut self,
        tenure: Tenure,
        basis: Basis,
        peers: &Peers,
        step: &mut Step,
    ) {
        self.become_looking(
            matches!(basis, Basis::Appointment(_)).then_some(tenure.id),
            peers,
            step,
        );
        *self = Self::Claiming {
            claimant: Claimant::new(step.now.monotonic, tenure, step.config.lease),
            basis,
        };
    }

    /// Gives the tenure, if a majority has just granted its claim.
    pub fn become_leading(&mut self) -> Option<Tenure> {
        match core::mem::replace(self, Self::Looking) {
            Self::Claiming { claimant, .. } if claimant.leads() => {
                let tenure = claimant.tenure;
                *self = Self::Leading { claimant, handover: None };
                Some(tenure)
            }
            unchanged => {
                *self = unchanged;
                None
            }
        }
    }

    /// A claim goes on under another basis. A wait for a successor ends with its appointment.
    pub fn rest_on(&mut self, new: Basis) {
        match self {
            Self::Claiming { basis, .. } => *basis = new,
            Self::Awaiting { .. } => *self = Self::Looking,
            _ => {}
        }
    }

    /// A leader is to let go. Asking again changes only a successor that was left open.
    pub fn begin_handover(
        &mut self,
        successor: Option<NodeId>,
        ending: Ending,
        step: &Step,
    ) -> Option<&mut Handover> {
        let Self::Leading { handover, .. } = self else { return None };
        let drain_until = step.now.monotonic + step.config.drain_timeout;
        let handover =
            handover.get_or_insert(Handover { ending, successor, drain_until, is_hidden: false });
        handover.successor = handover.successor.or(successor);
        Some(handover)
    }
}
