"""The deadline's rules, on a clock that the test sets."""

import unittest
from typing import Any

from electd import _messages
from electd._holds import Hold
from electd._stream import Stream

A, B = {"election": "a", "epoch": 5}, {"election": "b", "epoch": 6}


class Rules(unittest.TestCase):
    """Each grant is for 10 s, with heartbeats every second. `a` and `b` are granted at 0."""

    def setUp(self) -> None:
        self.changed: list[Hold] = []
        self.stream = Stream(self.changed.append)
        self.send(0)
        self.a, self.b = self.answer(0.5, 1, granted=[A, B])

    def send(self, now: float) -> list[tuple[str, int]]:
        self.stream.expire(now)
        request = self.stream.next_request(now, lambda _: 0)
        return [(hold.election, hold.epoch) for hold in request.stopped]

    def answer(self, now: float, sequence: int, **fields: Any) -> list[Hold]:
        usual: dict[str, Any] = {"valid_for": {"seconds": 10}, "heartbeat_interval": {"seconds": 1}}
        answer = _messages.CampaignManyResponse(sequence=sequence, **usual | fields)
        return self.stream.answered(answer, now)

    def test_a_grant_counts_from_the_request_less_a_margin(self) -> None:
        self.assertEqual(self.a.deadline(), 9)
        self.send(1)
        self.send(2)
        self.answer(6, 2)
        self.assertEqual(self.a.deadline(), 10)
        self.assertEqual(self.changed, [], "a mere extension wakes nobody")

    def test_repeated_reordered_and_unknown_answers_extend_nothing(self) -> None:
        self.send(1)
        self.send(2)
        self.answer(2, 3)
        self.send(3)
        self.answer(4, 3)
        for sequence in 0, 1, 2, 5, 2**64 - 1:
            self.answer(4, sequence, valid_for={"seconds": 99}, heartbeat_interval={"nanos": 1})
        self.assertEqual(self.a.deadline(), 11)

    def test_a_grant_in_an_unknown_answer_is_not_for_work(self) -> None:
        [hold] = self.answer(1, 7, granted=[{"election": "c", "epoch": 1}])
        self.assertTrue(hold.is_asked)

    def test_an_answer_after_the_deadline_revives_nothing(self) -> None:
        self.send(5)
        [later] = self.answer(9, 2, granted=[A, {"election": "c", "epoch": 1}])
        self.assertEqual((self.a.deadline(), self.a.is_lost), (9, True))
        self.assertEqual((later.election, later.deadline()), ("c", 14))

    def test_a_lapse_is_reported_only_when_the_work_has_left_or_the_grant_has_ended(self) -> None:
        self.assertEqual(self.send(9.5), [])
        self.stream.release(self.a)
        self.assertEqual(self.send(9.9), [("a", 5)])
        self.assertEqual(self.send(10), [("b", 6)])

    def test_a_revoked_hold_keeps_the_deadline_that_it_had(self) -> None:
        self.send(1)
        self.answer(1, 2, revoked=[A])
        self.assertEqual((self.a.deadline(), self.a.is_asked), (9, True))
        self.assertEqual((self.b.deadline(), self.b.is_asked), (10, False))
        self.assertEqual(self.send(2), [])

    def test_a_drain_counts_from_the_first_request_to_stop(self) -> None:
        for now in 1, 2:
            self.answer(now, 1, stop_requested=[A], drain_timeout={"seconds": 3})
        self.assertEqual(self.stream.next_expiry(), 4)
        self.assertEqual(self.send(4), [])
        self.assertEqual((self.a.is_lost, self.b.is_asked), (True, False))

    def test_a_drain_also_ends_a_hold_that_is_revoked_with_it(self) -> None:
        self.answer(1, 1, stop_requested=[A], revoked=[A], drain_timeout={"seconds": 3})
        self.assertEqual(self.a.deadline(), 4)

    def test_work_is_asked_to_stop_with_three_heartbeats_left(self) -> None:
        self.assertEqual(self.stream.next_expiry(), 7)
        self.send(7)
        self.answer(7, 2)
        self.assertEqual((self.a.is_asked, self.a.is_lost), (True, False))

    def test_an_epoch_that_does_not_rise_is_ignored(self) -> None:
        self.stream.release(self.a)
        self.assertEqual(self.answer(1, 1, granted=[A, B, {"election": "a", "epoch": 4}]), [])

    def test_changes_are_paced(self) -> None:
        for index in range(5000):
            self.stream.tell_bid(str(index))
        sizes = []
        while self.stream.request_due() <= 0.5:
            sizes.append(len(self.stream.next_request(0.5, lambda _: 0).bids))
        self.assertEqual(sizes, [512] * 4)
