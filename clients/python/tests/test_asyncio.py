"""Cancellation, in both directions."""

import asyncio
import unittest
from collections.abc import Awaitable, Callable

import electd
from electd.aio import Client, Guard
from support import PATIENCE, Call, ScriptedNode

A = {"election": "a", "epoch": 1}


class Cancellation(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        self.node = ScriptedNode(self)
        self.client = Client(self.node.endpoint)
        self.addCleanup(self.client.stop)

    async def hold(
        self, work: Callable[[Guard], Awaitable[object]], valid_for: float = 60
    ) -> tuple[asyncio.Task[None], Call]:
        won = asyncio.Event()

        async def run() -> None:
            async with self.client.campaign("a") as guard:
                won.set()
                await work(guard)

        task = asyncio.create_task(run())
        call = await asyncio.to_thread(self.node.call)
        await asyncio.to_thread(call.grant, "a", 1, valid_for)
        await asyncio.wait_for(won.wait(), PATIENCE)
        return task, call

    async def test_the_block_is_cancelled_when_grants_stop(self) -> None:
        task, _ = await self.hold(lambda _: asyncio.sleep(PATIENCE), valid_for=1)
        with self.assertRaisesRegex(electd.Lost, "lost 'a' in epoch 1"):
            await task
        self.assertEqual(task.cancelling(), 0)

    async def test_it_resigns_only_after_the_cleanup(self) -> None:
        cleaning, may_leave = asyncio.Event(), asyncio.Event()

        async def work(_: Guard) -> None:
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                cleaning.set()
                await may_leave.wait()

        task, call = await self.hold(work)
        call.answer(stop_requested=[A], drain_timeout={"nanos": 1})
        await cleaning.wait()
        await asyncio.to_thread(call.settle)
        self.assertEqual(call.stopped(), [])
        # Somebody else's cancellation must not be mistaken for the guard's.
        task.cancel()
        await asyncio.wait([task])
        self.assertTrue(task.cancelled())
        await asyncio.to_thread(call.until, "it resigns", call.stopped)

    async def test_a_stop_request_wakes_a_sleep_and_cancels_nothing(self) -> None:
        async def work(guard: Guard) -> None:
            self.assertFalse(await guard.sleep())
            self.assertTrue(guard.valid)

        task, call = await self.hold(work)
        call.answer(stop_requested=[A])
        await asyncio.wait_for(task, PATIENCE)

    async def test_a_cancelled_wait_withdraws_its_bid(self) -> None:
        task = asyncio.create_task(self.client.campaign("a").__aenter__())
        call = await asyncio.to_thread(self.node.call)
        await asyncio.to_thread(call.until, "the bid", lambda: call.bids("a"))
        task.cancel()
        await asyncio.to_thread(call.until, "the withdrawal", lambda: not call.bids("a"))

    async def test_cancelling_shards_ends_their_work_first(self) -> None:
        working, ended = asyncio.Event(), []

        async def work(shard: electd.Shard, _: Guard) -> None:
            try:
                working.set()
                await asyncio.sleep(PATIENCE)
            finally:
                await asyncio.sleep(0)
                ended.append(shard)

        task = asyncio.create_task(self.client.shards("g", 4, work))
        call = await asyncio.to_thread(self.node.call)
        await asyncio.to_thread(call.until, "it joins", lambda: call.bids("g"))
        call.answer(granted=[{"election": "g/1", "epoch": 1, "shards": 2}])
        await asyncio.wait_for(working.wait(), PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        self.assertEqual((task.cancelled(), ended), (True, [electd.Shard(1, 2)]))
        await asyncio.to_thread(call.until, "it resigns", call.stopped)
        self.assertFalse(call.bids("g"))
