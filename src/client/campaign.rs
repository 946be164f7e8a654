//! The application's side of `Campaign`: heartbeats out, grants in, and `stopped_epoch` when done.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{
    Client, Error, Guard, PATIENCE, StopCause,
    guard::{Term, Terms},
    heartbeats::{Heartbeats, RETRY},
    lifeline::Lifeline,
};
use crate::{
    clock,
    proto::{CampaignRequest, CampaignResponse},
};

type Waiter = oneshot::Sender<Result<Guard, Error>>;

/// This application's candidacy. It can win only while [`Campaign::won`] is being awaited, so it
/// never holds a leadership that no work would use. It reconnects by itself.
#[derive(Debug)]
pub struct Campaign {
    waiters: mpsc::UnboundedSender<Waiter>,
    task: JoinHandle<()>,
}

impl Client {
    /// Starts to campaign. The node must run on this machine, and for its own election have
    /// `candidate = campaign`.
    ///
    /// ```no_run
    /// # async fn write_batch(_: i64) {}
    /// # async fn example() -> Result<(), electd::client::Error> {
    /// let mut campaign = electd::client::Client::new("127.0.0.1:4041")?.campaign();
    /// loop {
    ///     let guard = campaign.won().await?;
    ///     let work = async {
    ///         loop {
    ///             write_batch(guard.epoch()).await;
    ///         }
    ///     };
    ///     tokio::select! {
    ///         _ = guard.run(work) => {}
    ///         () = guard.stop_requested() => {}
    ///     }
    /// }
    /// # }
    /// ```
    pub fn campaign(&self) -> Campaign {
        self.start_campaign(false)
    }

    /// A campaign that lets go only when its guard is dropped, for an owner that ends the work in
    /// time where it can, and knows when it could not.
    pub(crate) fn campaign_until_stopped(&self) -> Campaign {
        self.start_campaign(true)
    }

    fn start_campaign(&self, enforces_drain: bool) -> Campaign {
        let (sender, waiters) = mpsc::unbounded_channel();
        let client = self.clone();
        let campaigner =
            Campaigner { client, enforces_drain, waiter: None, held: None, offered: 0, spent: 0 };
        Campaign { waiters: sender, task: tokio::spawn(campaigner.run(waiters)) }
    }
}

impl Campaign {
    /// Waits until this application holds an epoch. Fails only if the node refuses the campaign.
    pub async fn won(&mut self) -> Result<Guard, Error> {
        loop {
            let (waiter, outcome) = oneshot::channel();
            self.waiters.send(waiter).ok();
            match outcome.await {
                Ok(Ok(guard)) if !guard.is_valid() => {}
                Ok(outcome) => return outcome,
                Err(_) => {
                    return Err(Error::Setup("the campaign's runtime has shut down".to_owned()));
                }
            }
        }
    }

    /// Ends the campaign. Drop its guard first, and call this before the process exits, or the next
    /// application has to wait for the last grant to run out.
    pub async fn close(self) {
        drop(self.waiters);
        tokio::time::timeout(Duration::from_secs(1), self.task).await.ok();
    }
}

struct Campaigner {
    client: Client,
    enforces_drain: bool,
    waiter: Option<Waiter>,
    held: Option<(i64, watch::Sender<Term>)>,
    /// The last epoch that was granted, whether or not anyone took it.
    offered: i64,
    /// The last epoch that was stopped or lapsed. Its grants are ignored from then on.
    spent: i64,
}

struct Call {
    requests: mpsc::UnboundedSender<CampaignRequest>,
    /// What every request says.
    request: CampaignRequest,
    heartbeats: Heartbeats,
    lifeline: Lifeline,
    /// Shared with the last guard.
    cause: Arc<OnceLock<&'static str>>,
}

impl Call {
    fn send(&mut self, stopped_epoch: i64) {
        let (sequence, cause) =
            (self.heartbeats.next(), self.cause.get().map_or("", |cause| cause).to_owned());
        self.requests
            .send(CampaignRequest { sequence, stopped_epoch, cause, ..self.request.clone() })
            .ok();
    }
}

impl Campaigner {
    fn is_awaited(&self) -> bool {
        self.waiter.as_ref().is_some_and(|waiter| !waiter.is_closed())
    }

    async fn run(mut self, mut waiters: mpsc::UnboundedReceiver<Waiter>) {
        let mut warned = false;
        loop {
            while !self.is_awaited() {
                let Some(waiter) = waiters.recv().await else { return };
                self.waiter = Some(waiter);
            }
            let outcome = self.call(&mut waiters, &mut warned).await;
            // No grant can follow on another call, so the work must wind up.
            if let Some((_, term)) = &self.held {
                term.send_modify(|term| term.request_stop(StopCause::NodeGone));
            }
            match outcome {
                Ok(()) => return,
                Err(error) if error.is_final() => {
                    self.waiter.take().map(|waiter| waiter.send(Err(error)));
                }
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    tracing::warn!(%error, "not campaigning; retrying")
                }
                Err(_) => {}
            }
            self.work_ended().await;
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Waits until the guard is dropped or its grant has ended, and marks the epoch as spent.
    async fn work_ended(&mut self) {
        if let Some((epoch, term)) = &self.held {
            let ends = term.borrow().ends;
            tokio::select! {
                () = term.closed() => {}
                () = clock::sleep_until(ends), if !self.enforces_drain => {}
            }
            (self.spent, self.held) = (*epoch, None);
        }
    }

    /// Returns `Ok` when the application has closed the campaign.
    async fn call(
        &mut self,
        waiters: &mut mpsc::UnboundedReceiver<Waiter>,
        warned: &mut bool,
    ) -> Result<(), Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let request = CampaignRequest {
            enforces_drain: self.enforces_drain,
            election: self.client.election.to_string(),
            ..Default::default()
        };
        let mut call = Call {
            requests,
            request,
            heartbeats: Heartbeats::default(),
            lifeline: None,
            cause: Arc::default(),
        };
        // Answers that other calls leave unread would use up a shared connection's window.
        let client = self.client.on_new_connection();
        let mut raw = client.raw();
        let opened = client.within(PATIENCE, raw.campaign(UnboundedReceiverStream::new(outgoing)));
        let mut answers: Streaming<CampaignResponse> = opened.await?.into_inner();
        call.send(self.spent);
        loop {
            let (holding, awaited) = (self.held.is_some(), self.is_awaited());
            tokio::select! {
                biased;
                () = self.work_ended(), if holding => {
                    call.request.withdraws = waiters.is_closed();
                    call.send(self.spent);
                }
                waiter = waiters.recv(), if !holding => match waiter {
                    Some(waiter) => self.waiter = Some(waiter),
                    None => break,
                },
                () = clock::sleep_until(call.heartbeats.next_due()), if holding || awaited => call.send(self.spent),
                answer = answers.message() => {
                    let answer = answer.map_err(|status| client.error(status))?;
                    let mut answer = answer.ok_or_else(|| client.unreachable("the node is shutting down".to_owned()))?;
                    client.check_repeated(&answer.election)?;
                    *warned = false;
                    client.attach(answer.lifeline.take(), &mut call.lifeline).await;
                    self.answered(answer, &mut call);
                }
            }
        }
        // A grant may cross the withdrawal, so that is answered before the call ends.
        if !std::mem::replace(&mut call.request.withdraws, true) {
            call.send(self.spent);
        }
        while call.heartbeats.unanswered() > 0
            && let Ok(Some(answer)) = answers.message().await
        {
            self.answered(answer, &mut call);
        }
        if self.offered != self.spent {
            call.send(self.offered);
        }
        // The node has read all that was sent once it ends the call in turn.
        drop(call.requests);
        while let Ok(Some(_)) = answers.message().await {}
        Ok(())
    }

    fn answered(&mut self, answer: CampaignResponse, call: &mut Call) {
        let granted = call.heartbeats.answered(
            answer.sequence,
            answer.valid_for,
            answer.heartbeat_interval,
            answer.drain_timeout,
        );
        self.offered = if answer.epoch == 0 { self.offered } else { answer.epoch };
        match &self.held {
            Some((epoch, term)) => term.send_modify(|term| {
                if answer.epoch != *epoch {
                    term.request_stop(StopCause::NoGrants);
                } else if answer.stop_requested {
                    term.request_stop(StopCause::Handover);
                }
                if answer.epoch == *epoch {
                    term.extend(&granted);
                }
            }),
            None if answer.epoch == 0 || answer.epoch == self.spent => {}
            None if answer.stop_requested => {
                self.spent = answer.epoch;
                call.send(self.spent);
            }
            // Too short to start on; the next heartbeat's will be longer.
            None if clock::uptime() >= granted.warning() => {}
            None => {
                let (sender, term) = watch::channel(granted);
                call.cause = Arc::default();
                let guard = Ok(Guard {
                    cause: Some(call.cause.clone()),
                    election: answer.election.into(),
                    epoch: answer.epoch,
                    shard: None,
                    terms: Terms { own: term, shared: None },
                    orders: None,
                    lifeline: call.lifeline.clone(),
                });
                if self.waiter.take().is_some_and(|waiter| waiter.send(guard).is_ok()) {
                    self.held = Some((answer.epoch, sender));
                }
            }
        }
    }
}
