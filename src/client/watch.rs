//! A watch that reconnects, and says so when it no longer knows.

use std::time::Duration;

use tokio_stream::Stream;

use super::{Client, Error, PATIENCE};
use crate::proto::{State, WatchStateRequest};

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
        let client = self.clone();
        Box::pin(async_stream::stream! {
            let request = WatchStateRequest { keepalive: KEEPALIVE.try_into().ok() };
            let mut told_unknown = false;
            loop {
                let mut last = None;
                let error = match client.within(PATIENCE, client.raw().watch_state(request)).await {
                    Err(error) => error,
                    Ok(mut response) => loop {
                        match client.within(SILENCE, response.get_mut().message()).await {
                            Ok(Some(message)) if message.state == last => {}
                            Ok(Some(message)) => {
                                (last, told_unknown) = (message.state, false);
                                yield Update::State(Box::new(last.clone().unwrap_or_default()));
                            }
                            Ok(None) => break client.unreachable("the stream ended".to_owned()),
                            Err(error) => break error,
                        }
                    },
                };
                if !std::mem::replace(&mut told_unknown, true) {
                    yield Update::Unknown(error);
                }
                tokio::time::sleep(RETRY).await;
            }
        })
    }
}
