"""The client for asyncio. It runs the same background threads as the one for threads."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Self

from ._arguments import check_name, check_seconds
from ._client import BaseClient
from ._clock import now, until
from ._engine import Engine
from ._errors import Closed, Lost
from ._guard import PAUSE, BaseGuard, shard_of
from ._holds import Hold
from ._turns import Ticket
from ._values import Leadership, Shard, State
from ._watches import PrefixWatch, StateWatch, View, Watch

log = logging.getLogger("electd")

__all__ = ["Campaign", "Client", "Guard"]


class _Inbox:
    """Carries the engine's news into an event loop."""

    def __init__(self, engine: Engine) -> None:
        self.loop = asyncio.get_running_loop()
        self._engine = engine
        self._callbacks: deque[Callable[[], object]] = deque()
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None

    def post(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        # The loop has a timer of its own for the engine's next expiry. After a freeze, that cancels
        # a task before its own timers can resume it; the engine's thread might come too late.
        self._is_due = False
        expiry = self._engine.expire()
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(until(expiry), self._deliver) if expiry < inf else None
        while self._callbacks:
            self._callbacks.popleft()()


class _Bell:
    """Wakes one task, from any thread."""

    def __init__(self, inbox: _Inbox) -> None:
        self._inbox, self._rung = inbox, asyncio.Event()

    def ring(self) -> None:
        self._inbox.post(self._rung.set)

    async def wait(self, deadline: float) -> None:
        await _wait(self._rung, deadline)
        self._rung.clear()


async def _wait(event: asyncio.Event, deadline: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(until(deadline) if deadline < inf else None):
            await event.wait()


class Guard(BaseGuard):
    """The exclusive right to work under one epoch. Its task is cancelled before the grant ends."""

    def __init__(self, engine: Engine, hold: Hold, inbox: _Inbox) -> None:
        super().__init__(engine, hold)
        task = asyncio.current_task()
        assert task
        self._task, self._cancelling = task, task.cancelling()
        self._has_cancelled = self._has_left = False
        self._asked = asyncio.Event()
        hold.notify = lambda: inbox.post(self._changed)
        hold.notify()

    async def sleep(self, seconds: float | None = None) -> bool:
        """Sleeps that long, or until a stop is requested. Returns whether to go on working."""
        wakes = now() + check_seconds(seconds, "the sleep")
        # It always yields, or a loop around it would keep its own cancellation from arriving.
        await asyncio.sleep(0)
        while not self.stop_requested and now() < wakes:
            await _wait(self._asked, wakes)
        return not self.stop_requested and self.valid

    def _changed(self) -> None:
        if self._hold.is_asked:
            self._asked.set()
        if self._hold.is_lost and not self._has_left and not self._has_cancelled:
            self._has_cancelled = True
            self._task.cancel()

    def _leave(self, error: BaseException | None) -> None:
        """Turns this guard's own cancellation into `Lost`, and lets anyone else's through."""
        self._has_left = True
        is_only_cause = self._has_cancelled and self._task.uncancel() <= self._cancelling
        if is_only_cause and isinstance(error, asyncio.CancelledError):
            raise Lost(f"lost {self.election!r} in epoch {self.epoch}") from error


class Campaign:
    """Entering waits to win, and leaving resigns."""

    def __init__(self, client: "Client", name: str, timeout: float | None) -> None:
        check_name(name)
        self._client, self._name = client, name
        self._timeout = check_seconds(timeout, "the timeout")
        self._ticket: Ticket | None = None

    async def __aenter__(self) -> Guard:
        if self._ticket:
            raise RuntimeError("this campaign is in use; call campaign() for each block")
        engine, inbox = self._client._engine, self._client._inbox()
        bell, gives_up = _Bell(inbox), now() + self._timeout
        self._ticket = ticket = Ticket(self._name, 0, bell.ring)
        try:
            engine.enter(ticket)
            while not (hold := engine.take(ticket)):
                if now() >= gives_up:
                    raise engine.timeout(ticket, self._timeout)
                await bell.wait(gives_up)
            self._client._workers[self] = asyncio.current_task()
            self._guard = Guard(engine, hold, inbox)
            return self._guard
        except BaseException:
            self._resign()
            raise

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._guard._leave(error)
        finally:
            self._resign()

    def _resign(self) -> None:
        ticket, self._ticket = self._ticket, None
        self._client._workers.pop(self, None)
        if ticket:
            self._client._engine.leave(ticket)


class Client(BaseClient):
    """A connection to one node, for any number of tasks. An empty name means its own election."""

    _last_inbox: _Inbox | None = None

    def campaign(self, name: str = "", *, timeout: float | None = None) -> Campaign:
        """For an `async with` block that runs only once this process has won `name`.

        It raises `Timeout` if that takes more than `timeout` seconds. Before the grant ends, the
        block is cancelled and raises `Lost`. Tasks that want the same name take turns, and it is
        not re-entrant. The node must run on this machine.
        """
        return Campaign(self, name, timeout)

    async def shards(
        self, group: str, count: int, work: Callable[[Shard, Guard], Awaitable[object]]
    ) -> None:
        """Takes a fair share of `count` shards, and runs `work` as a task for each that it holds.

        Work should return when its guard asks it to stop, and is cancelled before its grant ends.
        If it returns earlier, or raises, it is started again under a new epoch. This returns when
        the client is stopped, after all work. Cancelling it cancels the work.
        """
        ticket, inbox = self._group_ticket(group, count, work), self._inbox()
        bell = _Bell(inbox)
        ticket.notify = bell.ring
        tasks: dict[asyncio.Task[None], Hold] = {}

        async def run(hold: Hold) -> None:
            guard, restarts = Guard(self._engine, hold, inbox), now() + PAUSE
            try:
                # The loop may have been held up since the hold was taken.
                if guard.valid:
                    await work(shard_of(hold), guard)
            except Exception:
                log.exception("the work on %s failed", hold.election)
            await guard.sleep(until(restarts))

        def finish(task: asyncio.Task[None]) -> None:
            hold = tasks.pop(task)
            del self._workers[hold]
            self._engine.release(hold)

        try:
            try:
                self._engine.enter(ticket)
                while True:
                    while hold := self._engine.take(ticket):
                        task = asyncio.create_task(run(hold), name=hold.election)
                        tasks[task], self._workers[hold] = hold, task
                        task.add_done_callback(finish)
                    await bell.wait(inf)
            except Closed:
                pass
            finally:
                self._engine.leave(ticket)
            if tasks:
                await asyncio.wait(tasks)
        finally:
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks)

    async def state(self, name: str = "") -> State:
        """The node's view, true at the moment of its answer."""
        return await asyncio.to_thread(self._open_calls().state, name)

    def watch(self, name: str = "") -> AsyncGenerator[State | None, None]:
        """The state, then each change; `None` while it is unknown. A slow reader skips ahead."""
        return self._follow(StateWatch(self._route, name))

    def watch_prefix(self, prefix: str) -> AsyncGenerator[dict[str, Leadership] | None, None]:
        """As `watch`, with all the elections that have a leader and whose names begin so."""
        return self._follow(PrefixWatch(self._route, prefix))

    async def reelect(
        self, name: str = "", *, successor: str | None = None, if_epoch: int | None = None
    ) -> State:
        """Ends the present leadership, and returns the state once there is a new one.

        `successor` is a node's name or id. With `if_epoch` it acts only if that epoch still leads,
        which makes a retry safe.
        """
        return await asyncio.to_thread(self._open_calls().reelect, name, successor, if_epoch)

    async def report_progress(self, name: str, zxid: int) -> None:
        """Tells how up to date the application is. The next election prefers the furthest."""
        await asyncio.to_thread(self._open_calls().report_progress, name, zxid)

    async def close(self) -> None:
        """Calls `stop`, and waits until other tasks have left their blocks or lost their grants."""
        self.stop()
        await asyncio.to_thread(self._close, asyncio.current_task())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _inbox(self) -> _Inbox:
        inbox = self._last_inbox
        if not inbox or inbox.loop is not asyncio.get_running_loop():
            inbox = self._last_inbox = _Inbox(self._engine)
        return inbox

    async def _follow(self, watch: Watch[View]) -> AsyncGenerator[View | None, None]:
        bell = _Bell(self._inbox())
        with self._watching(watch, bell.ring):
            while not self._is_stopped and not self._engine.is_inherited():
                news, again = watch.poll()
                for view in news:
                    yield view
                await bell.wait(again)
