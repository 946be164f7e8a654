//! One link to another electd node: pings, echoes and liveness.

use core::{net::IpAddr, time::Duration};

use crate::protocol::{Echo, Ping, Status, Time, io::Contact, time::beat};

/// A resting guest pings once in so many beats, and its voters only answer.
const RESTING_BEATS: u32 = 4;

#[derive(Debug)]
pub struct Link {
    pub contact: Contact,
    pub dial_serial: u64,
    pub address: IpAddr,
    /// A lease after the last ping that came back.
    live_until: Time,
    /// A connect alone proves nothing: proxies accept for dead pods.
    live: bool,
    last_ping: Time,
    /// As of that ping.
    beat: Duration,
    next_ping: Time,
    /// What the peer's pings say, if it is a voter.
    pub stored_lease: Option<Duration>,
    /// What the guest's last ping said, at whichever end that is.
    is_resting: bool,
    /// The peer's last stamp on this connection, and when it arrived.
    heard: Option<(Time, Time)>,
    /// Set once an echo has returned.
    pub round_trip: Option<Duration>,
}

impl Link {
    pub fn new(now: Time, contact: Contact, dial_serial: u64, address: IpAddr) -> Self {
        let live_until = now + contact.lease;
        Self {
            beat: beat(contact.lease),
            contact,
            dial_serial,
            address,
            live_until,
            live: false,
            last_ping: now,
            next_ping: now,
            stored_lease: None,
            is_resting: false,
            heard: None,
            round_trip: None,
        }
    }

    /// A link that only changes its connection stays live.
    pub fn succeed(&mut self, old: &Self) {
        (self.live_until, self.live, self.round_trip) = (old.live_until, old.live, old.round_trip);
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Returns whether its liveness has just ended.
    pub fn fall_silent(&mut self, now: Time) -> bool {
        let falls = self.live && now >= self.live_until;
        self.live &= !falls;
        falls
    }

    /// The connection outlasts its liveness, so that a leader that hears nothing can still get its
    /// release out when its lease lapses.
    pub fn closes_at(&self) -> Time {
        self.live_until + beat(self.contact.lease) * 2
    }

    pub fn deadline(&self) -> Time {
        self.next_ping.min(if self.live { self.live_until } else { self.closes_at() })
    }

    /// If the ping has an echo, gives the earliest that it can have been sent, however long it lay
    /// in a buffer.
    pub fn pinged(&mut self, now: Time, ping: &Ping) -> Option<Time> {
        if self.heard.replace((ping.stamp, now)).is_none() {
            // Its link is not live until this comes back.
            self.next_ping = now;
        }
        // A resting guest holds each echo back for some beats longer, which says nothing of its link.
        let is_held_back = !self.contact.is_voter && (self.is_resting || ping.status.is_resting);
        if !self.contact.is_voter {
            self.wake(now, ping.status.is_resting);
            self.is_resting = ping.status.is_resting;
            if self.is_resting {
                // No more often than the beat, however often its standing changes.
                let is_due = now >= self.last_ping + self.beat;
                self.ping_by(if is_due { now } else { now.next_beat(self.beat) });
            }
        }
        let Echo { stamp, held } = ping.echo.filter(|echo| echo.stamp <= now)?;
        let sent = (stamp + held).min(now);
        let rest = beat(self.contact.lease) * if is_held_back { RESTING_BEATS - 1 } else { 0 };
        self.live_until = self.live_until.max(sent.min(stamp + rest) + self.contact.lease);
        self.live = now < self.live_until;
        self.round_trip = Some(now.since(sent));
        Some(sent)
    }

    /// A guest that has come to claim needs a fresh echo, since its grants count from that.
    pub fn wake(&mut self, now: Time, guest_is_resting: bool) {
        if self.is_resting && !guest_is_resting {
            self.ping_by(now);
        }
    }

    pub fn ping_by(&mut self, time: Time) {
        self.next_ping = self.next_ping.min(time);
    }

    pub fn is_ping_due(&self, now: Time) -> bool {
        now >= self.next_ping
    }

    /// Gives the echo for a ping that is sent now. Pings follow the shortest lease that either end has stored.
    pub fn ping(&mut self, now: Time, own: &Status) -> Option<Echo> {
        if self.contact.is_voter {
            self.is_resting = own.is_resting;
        }
        let shortest = own.stored_lease.into_iter().chain(self.stored_lease).min();
        let beat = beat(self.contact.lease_within(shortest));
        (self.last_ping, self.beat) = (now, beat);
        self.next_ping = match (self.is_resting, self.contact.is_voter) {
            (false, _) => now.next_beat(beat),
            (true, true) => now.next_beat(beat * RESTING_BEATS),
            // In case its next ping is lost.
            (true, false) => (now + beat * (RESTING_BEATS + 1)).next_beat(beat),
        };
        self.heard.map(|(stamp, at)| Echo { stamp, held: now.since(at) })
    }
}
