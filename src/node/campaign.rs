//! One campaign's way to the actor and back.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::sync::{oneshot, watch};
use tokio_stream::{Stream, StreamExt};

use super::{Handle, actor::Command};
use crate::protocol::{Answer, CampaignError, Change, Heartbeat, Input, NODE_NAMES, StreamId};

/// How many changes the actor takes in one step.
const CHUNK: usize = 512;
/// A few need not wait for the actor.
const FEW: usize = 8;

#[derive(Debug, Default)]
struct Unread {
    answers: VecDeque<Result<Answer, CampaignError>>,
    changes: usize,
    is_over: bool,
}

/// The actor's end. Dropping it ends the call.
#[derive(Debug)]
pub(super) struct Answers(watch::Sender<Unread>);

impl Answers {
    /// Only an answer without changes gives way to a newer one.
    pub fn push(&self, answer: Result<Answer, CampaignError>) {
        self.0.send_modify(|unread| {
            unread.answers.pop_back_if(|last| last.as_ref().is_ok_and(|last| last.changes() == 0));
            unread.changes += answer.as_ref().map_or(0, Answer::changes);
            unread.answers.push_back(answer);
        });
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.0.send_modify(|unread| unread.is_over = true);
    }
}

impl Handle {
    pub async fn lifeline_closed(&self, stream: StreamId) {
        self.send(Input::LifelineClosed(stream)).await;
    }

    /// Campaigns for as long as `requests` and the returned answers both last.
    pub fn campaign<S: Stream<Item = (Heartbeat, Vec<Change>)> + Send + 'static>(
        &self,
        requests: S,
    ) -> (StreamId, impl Stream<Item = Result<Answer, CampaignError>> + use<S>) {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        let (stream, node) = (STREAMS.fetch_add(1, Ordering::Relaxed), self.clone());
        let (unread, mut filled) = watch::channel(Unread::default());
        let (answers, mut emptied) = (Answers(unread.clone()), filled.clone());
        let (reading, dropped) = oneshot::channel::<()>();
        // A task of its own, so that the actor hears of the end however the call is dropped.
        tokio::spawn(async move {
            node.commands.send(Command::OpenCampaign(stream, answers)).await.ok();
            let forward = async {
                let mut requests = std::pin::pin!(requests);
                while let Some((heartbeat, changes)) = requests.next().await {
                    let (mut changes, mut heartbeat) = (changes.into_iter(), Some(heartbeat));
                    while heartbeat.is_some() || changes.len() > 0 {
                        let chunk: Vec<_> = changes.by_ref().take(CHUNK).collect();
                        let is_many = chunk.len() > FEW;
                        node.send(match heartbeat.take() {
                            Some(heartbeat) => Input::Heartbeat(stream, heartbeat, chunk),
                            None => Input::Changes(stream, chunk),
                        })
                        .await;
                        if is_many {
                            node.caught_up().await;
                        }
                    }
                    // An application that reads no answers is not heard either.
                    emptied.wait_for(|unread| unread.changes < NODE_NAMES * 4).await.ok();
                }
            };
            tokio::select! {
                biased;
                () = forward => {}
                _ = dropped => {}
            }
            node.send(Input::CampaignClosed(stream)).await;
        });
        let answers = async_stream::stream! {
            let _reading = reading;
            while filled.wait_for(|unread| unread.is_over || !unread.answers.is_empty()).await.is_ok() {
                let mut next = None;
                unread.send_if_modified(|unread| {
                    next = unread.answers.pop_front();
                    let changes = next.iter().flatten().map(Answer::changes).sum::<usize>();
                    unread.changes -= changes;
                    changes > 0
                });
                let Some(answer) = next else { break };
                yield answer;
            }
        };
        (stream, answers)
    }
}
