//! The application's side of `CampaignMany`.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{
    Client, Error, Guard, PATIENCE, StopCause,
    alarm::Alarm,
    checked_name,
    guard::{Shard, Term, Terms},
    heartbeats::{Heartbeats, RETRY},
    lifeline::Lifeline,
};
use crate::{
    clock,
    proto::{Bid, CampaignManyRequest, CampaignManyResponse, Hold},
    text,
};

/// So many changes in a request, and so many requests under way, keep no heartbeat waiting long.
const CHANGES: usize = 512;
const WINDOW: usize = 4;

type Name = Arc<str>;

fn shard_index(election: &str) -> Option<u32> {
    election.rsplit_once('/')?.1.parse().ok()
}

#[derive(Debug)]
pub(super) enum Order {
    /// With its progress and its count of shards; `None` withdraws it.
    Bid(Name, Option<(i64, u32)>),
    Stopped(Name, i64),
    Close,
}

/// This application's bids for any number of elections. It reconnects by itself.
#[derive(Debug)]
pub struct Campaigns {
    orders: mpsc::UnboundedSender<Order>,
    outcomes: mpsc::UnboundedReceiver<Result<Guard, Error>>,
    task: JoinHandle<()>,
}

impl Client {
    /// Starts to campaign, so far for nothing. The node must run on this machine.
    ///
    /// ```no_run
    /// # async fn serve(_: &str, _: i64) {}
    /// # async fn example() -> Result<(), electd::client::Error> {
    /// let mut campaigns = electd::client::Client::new("127.0.0.1:4041")?.campaign_many();
    /// for tenant in ["tenants/acme", "tenants/zenith"] {
    ///     campaigns.bid(tenant)?;
    /// }
    /// loop {
    ///     let guard = campaigns.won().await?;
    ///     tokio::spawn(async move {
    ///         tokio::select! {
    ///             _ = guard.run(serve(guard.election(), guard.epoch())) => {}
    ///             () = guard.stop_requested() => {}
    ///         }
    ///     });
    /// }
    /// # }
    /// ```
    pub fn campaign_many(&self) -> Campaigns {
        self.start_campaigns(false)
    }

    /// A share of the group that this client's election names. As [`Self::campaign_until_stopped`],
    /// it lets go only when a guard is dropped.
    pub(crate) fn share_until_stopped(&self, count: u32) -> Campaigns {
        let campaigns = self.start_campaigns(true);
        campaigns.orders.send(Order::Bid(self.election.clone(), Some((0, count)))).ok();
        campaigns
    }

    fn start_campaigns(&self, enforces_drain: bool) -> Campaigns {
        let ((orders, given), (told, outcomes)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let bidder = Bidder {
            client: self.clone(),
            orders: orders.clone(),
            outcomes: told,
            bids: HashMap::new(),
            unsent: VecDeque::new(),
            holds: HashMap::new(),
            term: None,
            alarm: Alarm::default(),
            is_closing: false,
            enforces_drain,
        };
        Campaigns { orders, outcomes, task: tokio::spawn(bidder.run(given)) }
    }
}

impl Campaigns {
    /// Bids for an election. The bid stands until it is withdrawn, also after its guard is dropped.
    pub fn bid(&self, election: &str) -> Result<(), Error> {
        self.bid_with_progress(election, 0)
    }

    /// The same, with how up to date the application is. Repeating it sets the progress.
    pub fn bid_with_progress(&self, election: &str, zxid: i64) -> Result<(), Error> {
        self.orders.send(Order::Bid(checked_name("election", election)?, Some((zxid, 0)))).ok();
        Ok(())
    }

    /// Bids for a fair share of the elections `group/0` to `group/(count - 1)`.
    pub fn bid_shards(&self, group: &str, count: u32) -> Result<(), Error> {
        let group = checked_name("group", group)?;
        if count == 0 {
            return Err(Error::Setup("a group needs at least one shard".to_owned()));
        }
        self.orders.send(Order::Bid(group, Some((0, count)))).ok();
        Ok(())
    }

    /// Takes back the bid for an election or a group. Its guards are asked to stop.
    pub fn withdraw(&self, election: &str) {
        self.orders.send(Order::Bid(election.into(), None)).ok();
    }

    /// Waits for the next election that this application holds. An error names a bid that was
    /// refused, or says that the node takes none; any other bids and holds go on.
    pub async fn won(&mut self) -> Result<Guard, Error> {
        loop {
            match self.outcomes.recv().await {
                Some(Ok(guard)) if !guard.is_valid() => {}
                Some(outcome) => return outcome,
                None => return Err(Error::Setup("the campaign has ended".to_owned())),
            }
        }
    }

    /// Ends the campaign. Drop its guards first, and call this before the process exits, or the next
    /// applications have to wait for the last grant to run out.
    pub async fn close(mut self) {
        self.leave();
        tokio::time::timeout(PATIENCE, &mut self.task).await.ok();
    }

    /// Withdraws every bid, and so asks every guard to stop. They are extended while they drain.
    pub fn leave(&mut self) {
        self.outcomes.close();
        while self.outcomes.try_recv().is_ok() {}
        self.orders.send(Order::Close).ok();
    }
}

impl Drop for Campaigns {
    fn drop(&mut self) {
        self.leave();
    }
}

struct Bidder {
    client: Client,
    orders: mpsc::UnboundedSender<Order>,
    outcomes: mpsc::UnboundedSender<Result<Guard, Error>>,
    bids: HashMap<Name, (i64, u32)>,
    /// Names whose bid has changed, and holds that have stopped.
    unsent: VecDeque<(Name, Option<i64>)>,
    /// The guards that are being extended, and the term that they share.
    holds: HashMap<Name, (i64, watch::Sender<Term>)>,
    term: Option<watch::Sender<Term>>,
    alarm: Alarm,
    is_closing: bool,
    enforces_drain: bool,
}

impl Bidder {
    async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut warned = false;
        while !self.is_closing {
            let outcome = self.call(&mut orders, &mut warned).await;
            // No grant can follow on another call, so the work must wind up.
            self.term
                .take()
                .inspect(|term| term.send_modify(|term| term.request_stop(StopCause::NodeGone)));
            self.holds.clear();
            match outcome {
                Ok(()) => return,
                Err(error) if error.is_final() => return drop(self.outcomes.send(Err(error))),
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    tracing::warn!(%error, "not campaigning; retrying")
                }
                Err(_) => {}
            }
            tokio::time::sleep(RETRY).await;
            std::iter::from_fn(|| orders.try_recv().ok()).for_each(|order| self.take(order));
            self.unsent = self.bids.keys().map(|name| (name.clone(), None)).collect();
        }
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Bid(name, bid) => {
                match bid {
                    Some(bid) => self.bids.insert(name.clone(), bid),
                    None => self.bids.remove(&name),
                };
                self.unsent.push_back((name, None));
            }
            Order::Stopped(name, epoch) => {
                if self.holds.get(&name).is_some_and(|(held, _)| *held == epoch) {
                    self.holds.remove(&name);
                }
                self.unsent.push_back((name, Some(epoch)));
            }
            Order::Close => {
                // Withdrawn first, or what has stopped would be won again.
                self.bids.drain().for_each(|(name, _)| self.unsent.push_front((name, None)));
                self.is_closing = true;
            }
        }
    }

    fn next_request(&mut self, sequence: u64) -> CampaignManyRequest {
        let mut request = CampaignManyRequest {
            sequence,
            enforces_drain: self.enforces_drain,
            ..Default::default()
        };
        for (name, stopped) in self.unsent.drain(..self.unsent.len().min(CHANGES)) {
            let election = name.to_string();
            match (stopped, self.bids.get(&name)) {
                (Some(epoch), _) => request.stopped.push(Hold { election, epoch, shards: 0 }),
                (None, Some(&(zxid, shards))) => request.bids.push(Bid { election, zxid, shards }),
                (None, None) => request.withdrawn.push(election),
            }
        }
        request
    }

    /// Returns `Ok` when the application has closed the campaign, and its last guard is gone.
    async fn call(
        &mut self,
        orders: &mut mpsc::UnboundedReceiver<Order>,
        warned: &mut bool,
    ) -> Result<(), Error> {
        let ((requests, outgoing), client) =
            (mpsc::unbounded_channel(), self.client.on_new_connection());
        let (mut raw, mut heartbeats) = (client.raw(), Heartbeats::default());
        let opened =
            client.within(PATIENCE, raw.campaign_many(UnboundedReceiverStream::new(outgoing)));
        let (mut answers, mut given, mut lifeline) = (opened.await?.into_inner(), Vec::new(), None);
        // A grant may cross the last withdrawal, so that is answered before the call ends.
        while !(self.is_closing
            && self.holds.is_empty()
            && self.unsent.is_empty()
            && heartbeats.unanswered() == 0)
        {
            self.end_lapsed().await;
            if clock::uptime() >= heartbeats.next_due()
                || !self.unsent.is_empty() && heartbeats.unanswered() < WINDOW
            {
                requests.send(self.next_request(heartbeats.next())).ok();
                continue;
            }
            tokio::select! {
                biased;
                answer = answers.message() => {
                    let answer = answer.map_err(|status| client.error(status))?;
                    let mut answer = answer.ok_or_else(|| client.unreachable("the node is shutting down".to_owned()))?;
                    *warned = false;
                    client.attach(answer.lifeline.take(), &mut lifeline).await;
                    self.answered(answer, &mut heartbeats, &lifeline);
                }
                _ = orders.recv_many(&mut given, usize::MAX) => given.drain(..).for_each(|order| self.take(order)),
                () = clock::sleep_until(heartbeats.next_due()) => {}
            }
        }
        Ok(())
    }

    /// The node cannot know that the guards' own timer has ended them, and would go on extending them.
    async fn end_lapsed(&mut self) {
        let Some(term) = self.term.take_if(|term| clock::uptime() >= term.borrow().deadline())
        else {
            return;
        };
        if self.enforces_drain {
            return self.holds.clear();
        }
        let ends = term.borrow().ends;
        if !self.holds.is_empty() {
            clock::sleep_until(ends).await;
        }
        self.unsent.extend(self.holds.drain().map(|(name, (epoch, _))| (name, Some(epoch))));
    }

    fn answered(
        &mut self,
        answer: CampaignManyResponse,
        heartbeats: &mut Heartbeats,
        lifeline: &Lifeline,
    ) {
        let granted = heartbeats.answered(
            answer.sequence,
            answer.valid_for,
            answer.heartbeat_interval,
            answer.drain_timeout,
        );
        let last = self.term.as_ref().map_or(granted, |term| *term.borrow());
        let own =
            |hold: &Hold| self.holds.get(&*hold.election).filter(|(epoch, _)| *epoch == hold.epoch);
        for (_, term) in answer.stop_requested.iter().filter_map(own) {
            term.send_modify(|term| term.request_stop(StopCause::Handover));
        }
        for (_, term) in answer.revoked.iter().filter_map(own) {
            term.send_modify(|term| {
                (term.ends, term.margin) = (last.ends, last.margin);
                term.request_stop(StopCause::NoGrants);
            });
        }
        let revoked: Vec<_> = answer.revoked.iter().filter(|hold| own(hold).is_some()).collect();
        revoked.into_iter().for_each(|hold| drop(self.holds.remove(&*hold.election)));
        // With no guard left, a new term begins: the old one may have lapsed, and is then never extended.
        let shared = match self.term.take().filter(|_| !self.holds.is_empty()) {
            Some(shared) => self.term.insert(shared),
            None => self.term.insert(watch::Sender::new(granted)),
        };
        // An extension wakes no guard. Only `run` has to pass each one on.
        shared.send_if_modified(|term| {
            term.extend(&granted);
            self.enforces_drain
        });
        if self.holds.len() > 1 && clock::uptime() < shared.borrow().warning() {
            self.alarm.set(shared);
        }
        for Hold { election, epoch, shards } in answer.granted {
            let index = shard_index(&election).filter(|_| shards > 0);
            let shard = index.map(|index| Shard { index, count: shards });
            let ((sender, own), election) =
                (watch::channel(Term { ends: Duration::MAX, ..granted }), Name::from(election));
            let is_wanted = shard.is_some() || self.bids.contains_key(&election);
            self.holds.insert(election.clone(), (epoch, sender));
            let terms = Terms { own, shared: Some(shared.subscribe()) };
            let guard = Guard {
                election,
                epoch,
                shard,
                terms,
                orders: Some(self.orders.clone()),
                lifeline: lifeline.clone(),
                cause: None,
            };
            if is_wanted {
                self.outcomes.send(Ok(guard)).ok();
            } else {
                // A bid that was repeated may stand although the first was refused.
                self.unsent.push_back((guard.election.clone(), None));
            }
        }
        for refusal in answer.refused {
            let message = text::printable(&format!("{}: {}", refusal.election, refusal.reason));
            // The node bids for a shard again by itself.
            if self.bids.remove(&*refusal.election).is_none()
                && shard_index(&refusal.election).is_some()
            {
                tracing::warn!(error = message, "a shard was refused");
                continue;
            }
            self.outcomes.send(Err(Error::Refused { code: refusal.code.into(), message })).ok();
        }
    }
}
