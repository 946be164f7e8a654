//! What goes into the state machine, and what comes out.

use core::{net::IpAddr, time::Duration};
use std::{collections::VecDeque, sync::Arc};

use super::{
    Abilities, Answer, CampaignError, Change, Declined, Heartbeat, Leader, Member, Message, Name,
    NodeId, Note, Notification, Profile, Progress, Stage, Status, StepDown, Stored, StreamId, Time,
    Topic, Voter, config::LEASE_RANGE,
};

/// One TCP connection whose handshake is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    /// Rises with each connection of this process.
    pub serial: u64,
    /// The id that was dialled, or that the handshake gave.
    pub peer: NodeId,
    /// Whether this node dialled it.
    pub dialled: bool,
}

impl Connection {
    /// A ZooKeeper server with a smaller id only wants to be called back, and hangs up.
    pub(super) fn may_ask_for_call_back(self, me: NodeId) -> bool {
        !self.dialled && self.peer <= me
    }
}

/// Why a connection is refused. A closed set, so that it can label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The peer belongs to another ensemble.
    Election,
    /// The peer names other voters.
    Voters,
    /// One end is not the node that the other meant to reach.
    WrongNode,
    /// Another process with that id still answers.
    Duplicate,
    /// A limit was reached.
    Limit,
    /// The peer's bytes or values make no sense.
    Malformed,
    /// The TLS handshake or the certificate failed.
    Tls,
    /// The peer refused this node, for a reason of its own.
    ByPeer,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 8] = [
        Self::Election,
        Self::Voters,
        Self::WrongNode,
        Self::Duplicate,
        Self::Limit,
        Self::Malformed,
        Self::Tls,
        Self::ByPeer,
    ];

    /// Its name in logs and metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Election => "election",
            Self::Voters => "voters",
            Self::WrongNode => "wrong_node",
            Self::Duplicate => "duplicate",
            Self::Limit => "limit",
            Self::Malformed => "malformed",
            Self::Tls => "tls",
            Self::ByPeer => "by_peer",
        }
    }
}

/// Why a dial or a connection ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// For a person to read.
    pub reason: String,
    /// Set if one end turned the other down, as opposed to being out of reach.
    pub refusal: Option<Cause>,
}

impl Failure {
    /// The peer could not be reached, or went away.
    pub fn lost(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), refusal: None }
    }

    /// One end turned the other down.
    pub fn refused(cause: Cause, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), refusal: Some(cause) }
    }
}

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Input {
    /// Only time has passed.
    Tick,
    /// A connection is ready for frames. The address is its far end, and the name is the service
    /// that its certificate is limited to.
    Opened(Connection, IpAddr, Option<Name>),
    /// A message arrived.
    Received(Connection, Message),
    /// A connection ended by itself.
    Closed(Connection, Failure),
    /// An [`Output::Dial`] came to nothing.
    DialFailed(NodeId, Failure),
    /// The last [`Output::Store`] is on disk.
    Stored,
    /// The last [`Output::Store`] failed, and may or may not be on disk.
    StoreFailed,
    /// An application reported its progress in an election.
    Progress(Name, Progress),
    /// The application's health changed.
    Well(bool),
    /// End a leadership. It may be lost on the way, and repeating it is harmless.
    StepDown(Name, StepDown),
    /// Give [`Output::Leader`] for each election of a topic, until it is unsubscribed.
    Subscribe(Topic),
    /// No reader wants it any more.
    Unsubscribe(Topic),
    /// Give [`Output::Members`]. The question may be lost on the way.
    ListMembers(Name),
    /// The application opened a campaign.
    CampaignOpened(StreamId),
    /// The application sent a heartbeat, and said this with it.
    Heartbeat(StreamId, Heartbeat, Vec<Change>),
    /// The rest of what it said, where that is too much for one step.
    Changes(StreamId, Vec<Change>),
    /// The campaign's stream ended, in whatever way.
    CampaignClosed(StreamId),
    /// The application's end of its lifeline has closed: all work of that stream has stopped.
    LifelineClosed(StreamId),
    /// Whether it is to hand over all that it leads, and win nothing.
    Cordon(bool),
    /// A shutdown will follow, unless the node is uncordoned.
    Leaving,
    /// The process is about to exit: hand over, and win no more.
    ShutDown,
}

/// Something that the driver must do, in order.
#[derive(Clone, Debug)]
pub enum Output {
    /// Look this voter up and connect to it. If it is configured by name, try the address too.
    Dial(Voter, Option<IpAddr>),
    /// Send a message. It is lost only if the connection ends.
    Send(Connection, Message),
    /// Close a connection, after what was sent on it.
    Close(Connection),
    /// Write the state file, then give [`Input::Stored`] or [`Input::StoreFailed`].
    Store(Stored),
    /// Answer a campaign.
    Answer(StreamId, Answer),
    /// End a campaign's stream with an error.
    EndCampaign(StreamId, CampaignError),
    /// For the [`super::History`].
    Note(Name, Note),
    /// Tell whoever asked for that successor.
    Declined(Name, Declined),
    /// The leader of an election that is followed has changed. It holds until [`Node::shown_until`].
    ///
    /// [`Node::shown_until`]: super::Node::shown_until
    Leader(Name, Option<Leader>),
    /// Whether the leaders given for a topic are all that a majority of the voters know of.
    Complete(Topic, bool),
    /// The voters and an election's bidders.
    Members(Name, Vec<Member>),
    /// Keep where the other voters are, for the next start.
    Remember(Arc<[(NodeId, IpAddr)]>),
    /// Tell the operator.
    Event(Event),
    /// The shutdown is done: close every connection, and end the process.
    Exit,
}

/// Something that an operator cares about.
#[derive(Clone, Debug)]
pub enum Event {
    /// A link came up.
    Linked(Arc<Profile>),
    /// A guest's link has ended, which is how every lock ends.
    GuestGone(Arc<Profile>, String),
    /// A voter was lost, or cannot be reached. Said once, not for each attempt.
    Unlinked(Arc<Profile>, String),
    /// A connection was refused. Said for each attempt.
    Refused(NodeId, Cause, String),
    /// This voter's wall clock is ahead of the others' by so many milliseconds, and was not used.
    ClockOutvoted(i64),
    /// Writes of the state file have come to take over half a lease.
    SlowDisk,
    /// This voter's state file has reached that stage of a change of voters.
    Reached(Stage),
    /// The change is over, and has made this voter a guest.
    Retired,
    /// This voter is shutting down, but the others have no majority without it.
    Staying,
    /// For the `debug` log.
    Rare(Rare),
}

/// Declares [`Rare`] from one list, so that no branch can be left out of [`Rare::ALL`].
macro_rules! rare {
    ($($name:ident: $words:literal,)*) => {
        /// A branch that a calm ensemble seldom takes. The simulator fails if it never reaches one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rare {
            $(#[doc = $words] $name,)*
        }

        impl Rare {
            /// Every branch.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// What happened.
            pub fn words(self) -> &'static str {
                match self {
                    $(Self::$name => $words,)*
                }
            }
        }
    };
}

rare! {
    ConnectionSwapped: "a link moved to another connection",
    ProcessReplaced: "a new process took over a silent one's link",
    SecondProcessRefused: "a new process was refused while the old one still counted as live",
    ClaimRefused: "a claim was refused, since its epoch was too low",
    ClaimMetPromise: "a claim waits for a promise to another",
    ClaimMetStartUpWait: "a claim waits for the start-up wait",
    ClaimMetPendingRival: "a leader's claim waits, since the state file names a pending rival",
    GrantedWhileStarting: "a leader's claim was granted during the start-up wait",
    FloorGuessed: "epochs were raised to a clock that no majority vouches for",
    ClaimTimedOut: "a claim got no majority in time",
    ClaimOutvoted: "a claim was released, since the vote turned to another",
    ClaimOvertaken: "a claim was released, since a rival leads",
    LeaseLapsed: "the lease ran out",
    LapseSeenByReaders: "a lease was renewed, but ran out for readers before that was published",
    LeaderFellSilent: "the leader was silent for a lease",
    ClaimAfterRelease: "a claim was ignored, since its tenure was already released",
    SuccessorFailed: "the appointed successor did not take over",
    LeaderOutdated: "a peer has seen a later epoch than the leader's",
    VoteOrphaned: "a round was opened, since the voter that proposed the candidate is gone",
    DecisionUnanswered: "a round was opened, since the last decision produced no leader",
    GrantsLapsed: "an application's grants ran out",
    BackingHeldOthersBack: "holds that were no longer renewed were revoked, so that others could be",
    NamedClaimRefused: "a claim on a name was refused, since its epoch was too low",
    NamedClaimMetCeiling: "a claim on a name waits for the disk or the clock",
    NamedClaimOutvoted: "a claim on a name was released, since the vote turned to another",
    HoldLapsed: "the lease on a name ran out",
    SessionRanOut: "a session with names ran out",
    SessionCarried: "a new session keeps an earlier one alive while it catches up",
    LeftBeforeSuccessor: "the shutdown did not wait any longer for a successor",
}

/// Who should hear a ping before their beat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Audience {
    Nobody,
    Voters,
    All,
}

/// The far end of a link.
#[derive(Clone, Debug)]
pub(super) struct Contact {
    pub connection: Connection,
    pub profile: Arc<Profile>,
    pub incarnation: u64,
    /// The smaller of the two nodes' settings.
    pub lease: Duration,
    pub understands: Abilities,
    pub is_voter: bool,
    /// Set if its certificate covers only this service's names. It is then not trusted.
    pub service: Option<Name>,
}

impl Contact {
    /// The link's lease, or one end's stored lease if that is less. No true one is below [`LEASE_RANGE`].
    pub fn lease_within(&self, stored: Option<Duration>) -> Duration {
        stored.map_or(self.lease, |stored| stored.max(*LEASE_RANGE.start()).min(self.lease))
    }
}

/// What `mesh` tells the other rooms about a connection.
#[derive(Debug)]
pub(super) enum Report {
    /// A voter's hello was read, whatever became of it.
    Greeted {
        lease: Duration,
        names_other_voters: bool,
    },
    /// The connection is now the link to its peer, in place of any other.
    Linked(Contact),
    /// A peer's wall clock shows this.
    Clock(i64),
    /// `sent` is the earliest that the ping can have left, if it carries an echo.
    Pinged {
        status: Status,
        is_live: bool,
        sent: Option<Time>,
        /// When this node sent what the echo answers.
        echoed: Option<Time>,
    },
    Received(Message),
    /// Its echoes have stopped.
    Silent,
    Unlinked,
    /// Another connection is taking its place.
    Superseded,
    /// The connection speaks only ZooKeeper's protocol, and began with this vote.
    ZooKeeperLinked(Notification),
    ZooKeeperVoted(Notification),
    ZooKeeperUnlinked,
}

/// The queue of outputs that every part of the state machine appends to.
#[derive(Debug, Default)]
pub(super) struct Outputs(VecDeque<Output>);

impl Outputs {
    pub fn push(&mut self, output: Output) {
        self.0.push_back(output);
    }

    pub fn send(&mut self, connection: Connection, message: Message) {
        self.push(Output::Send(connection, message));
    }

    pub fn note(&mut self, rare: Rare) {
        self.push(Output::Event(Event::Rare(rare)));
    }

    pub fn append(&mut self, later: &mut Self) {
        self.0.append(&mut later.0);
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.0.pop_front()
    }
}
