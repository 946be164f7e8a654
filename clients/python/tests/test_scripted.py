"""Campaigns and calls against a node that says what the test wants."""

import gc
import logging
import unittest
from queue import SimpleQueue
from threading import Event

import electd
from electd import _messages
from support import PATIENCE, Call, Lifeline, ScriptedNode, eventually, in_background


def setUpModule() -> None:
    logging.getLogger("electd").addHandler(logging.NullHandler())


class Campaigns(unittest.TestCase):
    def setUp(self) -> None:
        self.node = ScriptedNode(self)
        self.client = self.node.client(lifeline=True)

    def win(self, name: str, **fields: object) -> tuple[electd.Campaign, electd.Guard, Call]:
        campaign = self.client.campaign(name)
        entering, call = in_background(campaign.__enter__), self.node.call()
        call.grant(name, 1, 60, **fields)
        return campaign, entering.result(PATIENCE), call

    def test_it_bids_only_while_somebody_waits(self) -> None:
        _, _, call = self.win("other")
        with self.assertRaisesRegex(TimeoutError, "did not win 'a' within 0.05 s"):
            self.client.campaign("a", timeout=0.05).__enter__()
        call.until("the withdrawal", lambda: any("a" in each.withdrawn for each in call.requests))
        call.answer(granted=[{"election": "a", "epoch": 1}])
        call.until("a grant that crossed it is given back", lambda: call.stopped() == [("a", 1)])
        self.assertFalse(call.bids("a"))

    def test_a_name_waits_for_work_that_has_lost_it_but_not_left(self) -> None:
        campaign, guard, call = self.win("a")
        second = in_background(self.client.campaign("a").__enter__)
        eventually("the second waits", lambda: "a" in self.client._engine._turns.waiting)
        call.answer(revoked=[{"election": "a", "epoch": 1}])
        call.until("the bid is withdrawn", lambda: not call.bids("a"))
        call.answer(granted=[{"election": "a", "epoch": 2}])
        call.settle()
        self.assertEqual((second.done(), guard.stop_requested, call.stopped()), (False, True, []))
        campaign.__exit__()
        self.assertEqual(second.result(PATIENCE).epoch, 2)
        self.assertFalse(guard.valid)

    def test_a_shard_waits_for_its_earlier_work(self) -> None:
        epochs: SimpleQueue[int] = SimpleQueue()
        may_leave = Event()

        def work(_: electd.Shard, guard: electd.Guard) -> None:
            epochs.put(guard.epoch)
            may_leave.wait(PATIENCE)

        in_background(lambda: self.client.shards("g", 2, work))
        call = self.node.call()
        strays = [{"election": name, "epoch": 1, "shards": 2} for name in ("g/2", "g/x", "h/0")]
        call.until("it joins", lambda: call.bids("g"))
        call.answer(granted=[*strays, {"election": "g/0", "epoch": 1, "shards": 2}])
        self.assertEqual(epochs.get(timeout=PATIENCE), 1)
        call.until("the strays are given back", lambda: len(call.stopped()) == 3)
        call.end()
        call = self.node.call(1)
        call.until("it joins again", lambda: call.bids("g"))
        call.answer(granted=[{"election": "g/0", "epoch": 2, "shards": 2}])
        call.settle()
        self.assertTrue(epochs.empty())
        may_leave.set()
        self.assertEqual(epochs.get(timeout=PATIENCE), 2)

    def test_a_refusal_ends_only_its_own_campaign(self) -> None:
        _, guard, call = self.win("a")
        refused = in_background(self.client.campaign("b").__enter__)
        call.until("the bid", lambda: call.bids("b"))
        call.answer(refused=[{"election": "b", "code": 7, "reason": "not yours"}])
        with self.assertRaisesRegex(electd.Refused, "b: not yours") as caught:
            refused.result(PATIENCE)
        self.assertEqual((caught.exception.code, guard.valid), ("PERMISSION_DENIED", True))

    def test_the_lifeline_stays_open_until_the_last_block_is_left(self) -> None:
        lifeline = Lifeline(self)
        first, guard, call = self.win("a", lifeline=lifeline.offer)
        lifeline.accept()
        second, _, _ = self.win("b")
        call.answer(stop_requested=[{"election": "b", "epoch": 1}], drain_timeout={"nanos": 1})
        call.end()
        eventually("the work is asked to stop", lambda: guard.stop_requested)
        first.__exit__()
        self.client.close()
        gc.collect()
        self.assertFalse(lifeline.is_closed())
        second.__exit__()
        self.assertTrue(lifeline.is_closed())

    def test_a_lifeline_that_is_out_of_reach_costs_no_grant(self) -> None:
        with self.assertLogs("electd"):
            _, guard, _ = self.win("a", lifeline={"socket": "too long" * 20})
        self.assertTrue(guard.valid)

    def test_a_silent_node_is_left_for_a_new_call(self) -> None:
        entering = in_background(self.client.campaign("a").__enter__)
        self.node.call(1).grant("a", 1)
        self.assertTrue(entering.result(PATIENCE).valid)


class OldNodes(unittest.TestCase):
    def test_nothing_is_believed_or_changed(self) -> None:
        node = ScriptedNode(
            self,
            is_old=True,
            CurrentVote=_messages.CurrentVoteResponse(state={"epoch": 1}),
            ForceReelection=_messages.ForceReelectionResponse(),
            ReportProgress=_messages.ReportProgressResponse(),
        )
        client = node.client()
        for call in (
            lambda: client.state("a"),
            lambda: client.reelect("a"),
            lambda: client.report_progress("a", 1),
            lambda: client.campaign("a", timeout=PATIENCE).__enter__(),
            lambda: client.campaign(timeout=PATIENCE).__enter__(),
            lambda: client.shards("g", 2, print),
            lambda: next(client.watch_prefix("a")),
        ):
            self.assertRaisesRegex(electd.Refused, "too old", call)
        self.assertEqual(set(node.asked), {"CurrentVote"})
        self.assertEqual(client.state().epoch, 1)
