"""The client for threads."""

import inspect
import logging
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Self

from ._arguments import check_name, check_seconds
from ._client import BaseClient
from ._clock import now, until
from ._engine import Engine
from ._errors import Closed
from ._guard import PAUSE, BaseGuard, shard_of
from ._holds import Hold
from ._turns import Ticket
from ._values import Leadership, Shard, State
from ._watches import PrefixWatch, StateWatch, View, Watch

log = logging.getLogger("electd")


def _timeout(deadline: float) -> float:
    """Python misses a signal that comes just as a wait begins, until the main thread runs again."""
    is_main = threading.current_thread() is threading.main_thread()
    return min(until(deadline), 0.1 if is_main else inf)


class _Bell:
    """Wakes one thread. It may be rung from a signal handler, and Ctrl-C interrupts the wait."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, deadline: float) -> None:
        with suppress(Empty):
            self._rings.get(timeout=_timeout(deadline))


class Guard(BaseGuard):
    """The exclusive right to work under one epoch. Nothing interrupts a thread, so look at it."""

    def __init__(self, engine: Engine, hold: Hold) -> None:
        super().__init__(engine, hold)
        self._asked = threading.Event()
        hold.notify = self._asked.set

    def sleep(self, seconds: float | None = None) -> bool:
        """Sleeps that long, or until a stop is requested. Returns whether to go on working."""
        wakes = now() + check_seconds(seconds, "the sleep")
        while not self.stop_requested and now() < wakes:
            self._asked.wait(_timeout(wakes))
        return not self.stop_requested and self.valid


class Campaign:
    """Entering waits to win, and leaving resigns."""

    # Not a generator: the garbage collector would finish that, and so resign, during the work.

    def __init__(self, client: "Client", name: str, timeout: float | None) -> None:
        check_name(name)
        self._client, self._name = client, name
        self._timeout = check_seconds(timeout, "the timeout")
        self._ticket: Ticket | None = None

    def __enter__(self) -> Guard:
        if self._ticket:
            raise RuntimeError("this campaign is in use; call campaign() for each block")
        engine, bell, gives_up = self._client._engine, _Bell(), now() + self._timeout
        self._ticket = ticket = Ticket(self._name, 0, bell.ring)
        try:
            engine.enter(ticket)
            while not (hold := engine.take(ticket)):
                if now() >= gives_up:
                    raise engine.timeout(ticket, self._timeout)
                bell.wait(gives_up)
            self._client._workers[self] = threading.current_thread()
            return Guard(engine, hold)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        ticket, self._ticket = self._ticket, None
        self._client._workers.pop(self, None)
        if ticket:
            self._client._engine.leave(ticket)


class Client(BaseClient):
    """A connection to one node, for any number of threads. An empty name means its own election."""

    def campaign(self, name: str = "", *, timeout: float | None = None) -> Campaign:
        """For a `with` block that runs only once this process has won `name`.

        It raises `Timeout` if that takes more than `timeout` seconds. Threads that want the same
        name take turns, and it is not re-entrant. The node must run on this machine.
        """
        return Campaign(self, name, timeout)

    def shards(self, group: str, count: int, work: Callable[[Shard, Guard], object]) -> None:
        """Takes a fair share of `count` shards, and calls `work` on a thread for each that it holds.

        Work should return when its guard asks it to stop. If it returns earlier, or raises, it is
        started again under a new epoch. This returns when the client is stopped, after all work.
        """
        ticket, bell = self._group_ticket(group, count, work), _Bell()
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work is a coroutine function; use electd.aio.Client")
        ticket.notify = bell.ring
        threads: set[threading.Thread] = set()

        def run(hold: Hold) -> None:
            guard, restarts = Guard(self._engine, hold), now() + PAUSE
            self._workers[hold] = threading.current_thread()
            try:
                try:
                    work(shard_of(hold), guard)
                except Exception:
                    log.exception("the work on %s failed", hold.election)
                guard.sleep(until(restarts))
            finally:
                del self._workers[hold]
                self._engine.release(hold)
                threads.discard(threading.current_thread())

        try:
            self._engine.enter(ticket)
            while True:
                while hold := self._engine.take(ticket):
                    thread = threading.Thread(None, run, hold.election, (hold,), daemon=True)
                    threads.add(thread)
                    try:
                        thread.start()
                    except RuntimeError:
                        self._engine.release(hold)
                        raise
                bell.wait(inf)
        except Closed:
            pass
        finally:
            self._engine.leave(ticket)
            for thread in threads.copy():
                if thread.is_alive():
                    thread.join()

    def state(self, name: str = "") -> State:
        """The node's view, true at the moment of its answer."""
        return self._open_calls().state(name)

    def watch(self, name: str = "") -> Generator[State | None, None, None]:
        """The state, then each change; `None` while it is unknown. A slow reader skips ahead."""
        return self._follow(StateWatch(self._route, name))

    def watch_prefix(self, prefix: str) -> Generator[dict[str, Leadership] | None, None, None]:
        """As `watch`, with all the elections that have a leader and whose names begin so."""
        return self._follow(PrefixWatch(self._route, prefix))

    def reelect(
        self, name: str = "", *, successor: str | None = None, if_epoch: int | None = None
    ) -> State:
        """Ends the present leadership, and returns the state once there is a new one.

        `successor` is a node's name or id. With `if_epoch` it acts only if that epoch still leads,
        which makes a retry safe.
        """
        return self._open_calls().reelect(name, successor, if_epoch)

    def report_progress(self, name: str, zxid: int) -> None:
        """Tells how up to date the application is. The next election prefers the furthest."""
        self._open_calls().report_progress(name, zxid)

    def close(self) -> None:
        """Calls `stop`, and waits until other threads have left their blocks or lost their grants."""
        self._close(threading.current_thread())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self, watch: Watch[View]) -> Generator[View | None, None, None]:
        bell = _Bell()
        with self._watching(watch, bell.ring):
            while not self._is_stopped and not self._engine.is_inherited():
                news, again = watch.poll()
                yield from news
                bell.wait(again)
