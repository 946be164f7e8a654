//! Watches that reconnect, and say so when they no longer know.

use std::time::Duration;

use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Response, Status, Streaming};

use super::{Client, Error, PATIENCE};
use crate::{
    proto::{
        Leadership, State, WatchElectionsRequest, WatchElectionsResponse, WatchStateRequest,
        WatchStateResponse,
    },
    text::printable,
};

const KEEPALIVE: Duration = Duration::from_millis(250);
/// Four keep-alives missed.
const SILENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);

/// What a watch reports.
#[derive(Clone, Debug)]
pub enum Update {
    /// The node's state has changed, or is known again.
    State(Box<State>),
    /// The node is gone or silent, so its last state must not be relied on.
    Unknown(Error),
}

/// What a watch of many elections reports.
#[derive(Clone, Debug)]
pub enum Listing {
    /// Forget all earlier leaderships. Those that still hold will follow.
    Reset,
    /// An election has this leader, or no longer has one.
    Changed(Leadership),
    /// The leaderships so far are all that the voters know.
    Complete,
    /// The node is gone or silent. A [`Self::Reset`] follows when it is back.
    Unknown(Error),
}

impl Client {
    /// The node's state, then each change, for ever. A second after the node falls silent, it
    /// reports [`Update::Unknown`] once, and reconnects by itself.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), electd::client::Error> {
    /// use electd::client::{Client, Update};
    /// use tokio_stream::StreamExt;
    ///
    /// let mut updates = Client::new("unix:/nothing/listens/here")?.watch();
    /// match updates.next().await.expect("a watch never ends") {
    ///     Update::State(state) => unreachable!("epoch {}", state.epoch),
    ///     Update::Unknown(why) => assert!(why.to_string().contains("cannot reach electd")),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self) -> impl Stream<Item = Update> + Send + Unpin + use<> {
        let request = WatchStateRequest {
            keepalive: KEEPALIVE.try_into().ok(),
            election: self.election.to_string(),
        };
        let (client, mut last) = (self.clone(), None);
        let check = move |answer: &WatchStateResponse| {
            client.check_repeated(answer.state.as_ref().map_or("", |state| &state.election))
        };
        let answers = self.reconnecting(check, move |client| {
            let request = request.clone();
            async move { client.raw().watch_state(request).await }
        });
        answers.filter_map(move |answer| {
            let state = answer.map(|answer| answer.state.unwrap_or_default());
            let seen = Some(state.as_ref().ok().cloned());
            (std::mem::replace(&mut last, seen) != last)
                .then(|| state.map_or_else(Update::Unknown, |state| Update::State(Box::new(state))))
        })
    }

    /// The leader of each election whose name begins with `prefix`, then each change, for ever.
    pub fn watch_elections(
        &self,
        prefix: &str,
    ) -> impl Stream<Item = Listing> + Send + Unpin + use<> {
        let request = WatchElectionsRequest {
            prefix: prefix.to_owned(),
            keepalive: KEEPALIVE.try_into().ok(),
        };
        let prefix = prefix.to_owned();
        let check = move |answer: &WatchElectionsResponse| match answer
            .leaderships
            .iter()
            .find(|one| !one.election.starts_with(&prefix))
        {
            None => Ok(()),
            Some(stray) => Err(Error::Refused {
                code: Code::Internal,
                message: printable(&format!(
                    "the node answered about \"{}\", which was not asked for",
                    stray.election
                )),
            }),
        };
        let answers = self.reconnecting(check, move |client| {
            let request = request.clone();
            async move { client.raw().watch_elections(request).await }
        });
        Box::pin(async_stream::stream! {
            let (mut is_lost, mut is_complete) = (false, false);
            for await answer in answers {
                match answer {
                    Ok(answer) => {
                        if std::mem::take(&mut is_lost) || answer.reset {
                            is_complete = false;
                            yield Listing::Reset;
                        }
                        for leadership in answer.leaderships {
                            yield Listing::Changed(leadership);
                        }
                        if answer.complete && !std::mem::replace(&mut is_complete, true) {
                            yield Listing::Complete;
                        }
                    }
                    Err(error) if !std::mem::replace(&mut is_lost, true) => yield Listing::Unknown(error),
                    Err(_) => {}
                }
            }
        })
    }

    /// The answers of one call after another, and between them why each ended.
    fn reconnecting<T, C, F, O>(
        &self,
        check: C,
        open: O,
    ) -> impl Stream<Item = Result<T, Error>> + Send + Unpin + use<T, C, F, O>
    where
        T: Send + 'static,
        C: Fn(&T) -> Result<(), Error> + Send + 'static,
        F: Future<Output = Result<Response<Streaming<T>>, Status>> + Send,
        O: Fn(Self) -> F + Send + 'static,
    {
        let mut client = self.clone();
        Box::pin(async_stream::stream! {
            loop {
                let opening = open(client.clone());
                // The first answer may wait for the voters.
                let (opened, mut patience) = (client.within(PATIENCE, opening).await, PATIENCE);
                let error = match opened {
                    Err(error) => error,
                    Ok(mut response) => loop {
                        match client.within(std::mem::replace(&mut patience, SILENCE), response.get_mut().message()).await {
                            Ok(Some(message)) => match check(&message) {
                                Ok(()) => yield Ok(message),
                                Err(error) => break error,
                            },
                            Ok(None) => break client.unreachable("the stream ended".to_owned()),
                            Err(error) => break error,
                        }
                    },
                };
                yield Err(error);
                tokio::time::sleep(RETRY).await;
                // A frozen pod keeps the old one open, and a Service sends a new one to another.
                client = client.on_new_connection();
            }
        })
    }
}
