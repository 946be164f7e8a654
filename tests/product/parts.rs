//! Parts whose cases the real binary cannot be put through.

use std::sync::atomic::AtomicI64;

use electd::{
    clock::steady_from,
    limits::{Budget, GRPC_CONNECTIONS, GUESTS},
    protocol::{Message, Notification, Rank, SendQueue, ServerState},
};
use rustix::time::ClockId;

#[test]
fn the_steady_clock_ignores_slewing_counts_suspends_and_never_goes_back() {
    let longest = AtomicI64::new(i64::MIN);
    // NTP slows both slewed clocks by a twelfth. `pause` passes after the first reading.
    let at = |awake: i64, suspended: i64, pause: i64| {
        let read = |clock| match clock {
            ClockId::Boottime => awake * 11 / 12 + suspended,
            ClockId::Monotonic => (awake + pause) * 11 / 12,
            _ => awake + pause,
        };
        steady_from(read, &longest).as_nanos()
    };
    assert_eq!([at(1_200, 0, 0), at(2_400, 0, 0)], [1_200, 2_400]);
    assert_eq!(at(2_400, 5_000, 0), 7_400);
    assert_eq!(at(2_400, 5_000, 1_200), 8_600);
}

#[test]
fn the_listeners_together_stay_within_the_descriptors() {
    for descriptors in [512, 1_024, 4_096, 20_000, 1 << 20] {
        let budget = Budget::share(descriptors, 3, true).unwrap();
        assert!(
            budget.peer + budget.http + budget.grpc + budget.lifelines + budget.grpc_public + 100
                < descriptors
        );
        assert!(budget.guests > 0 && budget.peer_handshakes > 0);
    }
    let ample = Budget::share(1 << 20, 3, true).unwrap();
    assert_eq!((ample.guests, ample.grpc_public), (GUESTS, GRPC_CONNECTIONS));
    assert!(Budget::share(100, 3, false).unwrap_err().contains("ulimit"));
}

#[test]
fn a_stalled_peer_gets_the_newest_vote_and_then_is_given_up() {
    let vote =
        |round| Message::Vote(Notification::new(ServerState::Looking, Rank::abstention(1), round));
    let mut queue = SendQueue::default();
    assert!((1..=10_000).all(|round| queue.push(vote(round))));
    assert_eq!([queue.pop(), queue.pop()], [Some(vote(10_000)), None]);
    assert!(!(0..=SendQueue::LIMIT).all(|_| queue.push(Message::Goodbye(String::new()))));
}
