//! What nodes say to each other.

use core::{fmt, net::IpAddr, time::Duration};
use std::sync::Arc;

use super::{
    Batch, Claim, Disk, Ending, Epoch, Grant, NodeId, Notice, Now, Profile, Refusal, Release,
    Request, Stage, Stance, Tenure, Time, Voter, named_message::Item,
};

/// A candidate's place in the vote order: the fields compare in turn, and the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The last established epoch that it saw; ZooKeeper's `peerEpoch`.
    pub epoch: Epoch,
    /// Its application's progress.
    pub zxid: i64,
    /// The candidate.
    pub id: NodeId,
}

impl Rank {
    /// The vote of a voter with nobody to vote for. It never elects.
    pub fn abstention(id: NodeId) -> Self {
        Self { epoch: i64::MIN, zxid: i64::MIN, id }
    }

    /// Whether this names no candidate.
    pub fn is_abstention(self) -> bool {
        self.epoch == i64::MIN
    }
}

/// A sender's state in FastLeaderElection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerState {
    /// Still electing.
    Looking,
    /// Settled on another node.
    Following,
    /// Settled on itself.
    Leading,
    /// Settled, without a vote.
    Observing,
}

/// A FastLeaderElection vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification {
    /// The sender's state.
    pub state: ServerState,
    /// The proposed or elected node.
    pub candidate: Rank,
    /// ZooKeeper's `electionEpoch`. The first is 1; round 0 only asks for the receiver's vote.
    pub round: i64,
    /// Sent in format version 0, whose settled epochs cannot be compared with later formats'.
    pub legacy: bool,
}

impl Notification {
    /// A vote in the current format.
    pub fn new(state: ServerState, candidate: Rank, round: i64) -> Self {
        Self { state, candidate, round, legacy: false }
    }

    /// Draws a ZooKeeper server's vote, and counts nowhere.
    pub(super) fn poll(id: NodeId) -> Self {
        Self::new(ServerState::Looking, Rank::abstention(id), 0)
    }

    pub(super) fn is_looking(&self) -> bool {
        self.state == ServerState::Looking
    }
}

/// The first message in each direction of an electd connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The ensemble's name.
    pub ensemble: String,
    /// The sender's voter ids, ascending.
    pub voters: Vec<NodeId>,
    /// The sender.
    pub sender: Arc<Profile>,
    /// The id that the sender meant to reach.
    pub receiver: NodeId,
    /// Drawn at random when the sender's process started.
    pub incarnation: u64,
    /// The sender's lease setting.
    pub lease: Duration,
    /// The sender's number for this connection.
    pub serial: u64,
    /// The sender's wall clock, if its release tells it.
    pub wall: Option<i64>,
    /// What the sender understands.
    pub understands: Abilities,
    /// `None` from a release that knows only one list.
    pub stance: Option<Stance>,
}

/// What a release understands besides the ensemble's election. An older one understands none of it,
/// and is sent none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    /// Named elections.
    pub names: bool,
}

/// Why a node may not win.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is a witness or an observer.
    Never,
    /// It is shutting down.
    ShuttingDown,
    /// Its application fails the health check.
    Unwell,
    /// Its application holds no open, beating campaign.
    NoCampaign,
    /// It lacks live links to a majority of the voters.
    NoMajority,
    /// An operator has cordoned it.
    Cordoned,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Never => "never a candidate",
            Self::ShuttingDown => "shutting down",
            Self::Unwell => "its application fails the health check",
            Self::NoCampaign => "its application is not campaigning",
            Self::NoMajority => "not linked to a majority of the voters",
            Self::Cordoned => "cordoned",
        })
    }
}

/// A node's standing as a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The epoch of its rank.
    pub epoch: Epoch,
    /// Its application's progress.
    pub zxid: i64,
    /// As in [`super::Progress`].
    pub read_in: Epoch,
    /// `None` if it is eligible.
    pub obstacle: Option<Obstacle>,
    /// Whether it is a voter that is past its start-up wait, and has a state file.
    pub granting: bool,
    /// Whether it is a voter that has yet to answer those that hold names.
    pub is_catching_up: bool,
    /// A bad one delays new epochs.
    pub disk: Disk,
}

impl Standing {
    pub(super) fn eligible_rank(self, id: NodeId) -> Option<Rank> {
        self.obstacle.is_none().then_some(Rank { epoch: self.epoch, zxid: self.zxid, id })
    }
}

/// The last ping that the sender received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo {
    /// That ping's stamp.
    pub stamp: Time,
    /// How long ago it arrived.
    pub held: Duration,
}

/// A voter's word on the leader that it follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The leadership.
    pub tenure: Tenure,
    /// The leader.
    pub profile: Arc<Profile>,
    /// Time since its last claim.
    pub silence: Duration,
}

/// What a ping says of the ensemble's election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's standing.
    pub standing: Standing,
    /// The highest epoch that the sender has accepted or seen established.
    pub accepted: Epoch,
    /// The leader that the sender is, or follows at first hand.
    pub leader: Option<Sighting>,
    /// On a voter: the highest named epoch that it lets a guest with a limited certificate claim.
    pub allowance: Epoch,
    /// On a voter whose state file has a shorter lease than its setting: that lease (rule N1).
    pub stored_lease: Option<Duration>,
    /// On a voter: which lists its grants name.
    pub stage: Stage,
    /// On a voter that is past its start-up wait and knows it: the highest named epoch that it may have granted.
    pub named_epoch: Option<Epoch>,
    /// The sender is a guest that leads nothing and claims nothing.
    pub is_resting: bool,
    /// Why the last leadership ended, for a while after it has. It goes ahead of the release.
    pub ended: Option<Arc<Ending>>,
}

/// Sent every beat on every link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ping {
    /// The sender's clock, to be echoed.
    pub stamp: Time,
    /// `None` until the sender has received a ping.
    pub echo: Option<Echo>,
    /// The sender's view of the ensemble's election.
    pub status: Status,
    /// Where the sender reaches other voters.
    pub addresses: Arc<[(NodeId, IpAddr)]>,
    /// The sender's wall clock, if its release tells it.
    pub wall: Option<i64>,
}

/// Who should lead after a forced handover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Successor {
    /// Whoever wins the election.
    Any,
    /// A name or id as typed, not yet looked up.
    Named(String),
    /// A node that was found eligible.
    Checked(NodeId),
}

/// Asks the leader of `epoch` to hand over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepDown {
    /// The leadership to end.
    pub epoch: Epoch,
    /// Who should lead next.
    pub successor: Successor,
    /// Who asks, for a person to read.
    pub by: String,
}

impl Successor {
    pub(super) fn id(&self) -> Option<NodeId> {
        if let Self::Checked(id) = self { Some(*id) } else { None }
    }
}

/// Why a named successor cannot lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decline {
    /// No member has that name or id.
    Unknown,
    /// Several members have that name.
    Ambiguous,
    /// It is not linked, or may not win.
    Ineligible,
    /// The election is a shard, which its group places.
    Shard,
}

/// The answer to a [`StepDown`] that changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declined {
    /// The successor as typed.
    pub successor: String,
    /// The kind of reason.
    pub cause: Decline,
    /// The reason, for a person to read.
    pub detail: String,
}

/// One frame's content. Only `Vote` is ZooKeeper's; the rest travel in the extension envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's type says what it is")]
pub enum Message {
    Vote(Notification),
    Hello(Box<Hello>),
    Ping(Ping),
    Claim(Claim),
    Grant(Grant),
    Refusal(Refusal),
    Release(Release),
    StepDown(StepDown),
    Declined(Declined),
    /// The sender refuses this connection, for the given reason.
    Goodbye(String),
    Requests(Batch<Request>),
    Notices(Batch<Notice>),
    /// From a voter to a guest: another voter has this address now.
    Moved(Voter),
}

impl Message {
    /// Whether every number that the receiver might adopt leaves room to count up from it.
    pub(super) fn is_believable(&self, now: Now) -> bool {
        let named = match self {
            Self::Ping(ping) => Some(ping.status.allowance).max(ping.status.named_epoch),
            Self::Requests(batch) => batch.items.iter().map(Item::epoch).max(),
            Self::Notices(batch) => batch.items.iter().map(Item::epoch).max(),
            _ => None,
        };
        self.highest_counter() <= now.horizon() && named <= Some(now.named_horizon())
    }

    fn highest_counter(&self) -> i64 {
        match self {
            Self::Vote(vote) => vote.round.max(vote.candidate.epoch),
            Self::Ping(Ping { status, .. }) => {
                let led = status.leader.as_ref().map_or(0, |leader| leader.tenure.epoch);
                status.accepted.max(status.standing.epoch).max(led)
            }
            Self::Claim(claim) => claim.epoch,
            Self::Refusal(refusal) => refusal.accepted,
            Self::Release(release) => release.tenure.epoch,
            _ => 0,
        }
    }
}

impl Status {
    /// Says nothing, for a guest that may know nothing of the ensemble's election.
    pub(super) fn blank(&self) -> Self {
        let standing = Standing {
            epoch: 0,
            zxid: 0,
            read_in: 0,
            obstacle: Some(Obstacle::Never),
            ..self.standing
        };
        Self {
            standing,
            accepted: 0,
            leader: None,
            allowance: 0,
            stored_lease: self.stored_lease,
            ended: None,
            stage: self.stage,
            named_epoch: None,
            is_resting: self.is_resting,
        }
    }
}
