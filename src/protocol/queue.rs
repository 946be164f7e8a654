//! What waits to be sent on one connection.

use std::collections::VecDeque;

use super::Message;

/// A bounded queue. A newer vote replaces an older one, since only the latest counts (rule 3).
#[derive(Debug, Default)]
pub struct SendQueue(VecDeque<Message>);

impl SendQueue {
    /// A peer that is this many messages behind is given up.
    pub const LIMIT: usize = 1_024;

    /// Returns false past the limit. The newer vote goes to the back, so that it overtakes nothing.
    #[must_use]
    pub fn push(&mut self, message: Message) -> bool {
        // A poll (round 0) is not a vote.
        let is_vote = |message: &Message| matches!(message, Message::Vote(vote) if vote.round > 0);
        if is_vote(&message) {
            self.0.retain(|older| !is_vote(older));
        }
        self.0.push_back(message);
        self.0.len() <= Self::LIMIT
    }

    /// The next message to send.
    pub fn pop(&mut self) -> Option<Message> {
        self.0.pop_front()
    }
}
