"""The threads that run a client's campaigns, for both of its faces.

One reads answers and reconnects, one of gRPC's draws the requests, and one keeps the time, since
either of the others can be stuck on a frozen node. All state is behind one lock.
"""

import atexit
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from . import _lifeline, _messages
from ._calls import Calls
from ._clock import PATIENCE, RETRY, now, until
from ._errors import Closed, Error, Refused, Timeout
from ._holds import Hold
from ._route import Route, method
from ._stream import Stream
from ._turns import Ticket, Turns

log = logging.getLogger("electd")

# A campaign would only be refused again.
_FINAL = {
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNIMPLEMENTED",
}


class Engine:
    def __init__(self, route: Route, calls: Calls, lifeline: bool) -> None:
        self._route, self._calls, self._wants_lifeline = route, calls, lifeline
        self._process = os.getpid()
        # Re-entrant, since a signal handler may look at a guard.
        self.lock = threading.RLock()
        self._sendable = threading.Condition(self.lock)
        self._flushed = threading.Condition(self.lock)
        self._turns = Turns()
        self._lifelines: dict[Stream, int | None] = {}
        self._call: Any = None
        self._own_name = ""
        self._trouble: Error | None = None
        self._running: set[str] = set()
        self._timekeeper: int | None = None
        self._alarm = inf
        # Wakes the timekeeper. Unlike a lock, it may be used from a signal handler.
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._must_stop = False
        self._gives_up = inf
        self._finished = threading.Event()

    def is_inherited(self) -> bool:
        """After a fork the threads are gone, the lock may be stuck, and the holds are the parent's."""
        return os.getpid() != self._process

    def check_open(self) -> None:
        if self.is_inherited():
            raise Closed("this client belongs to the parent process; make a new one after a fork")
        if self._must_stop:
            raise Closed("the client is closed")

    def enter(self, ticket: Ticket) -> None:
        self.check_open()
        with self.lock, self._step():
            ticket.name = ticket.name or self._own_name
            self._start(self._keep_time)
            self._turns.enter(ticket)
            self._start(self._keep_calling if ticket.name else self._find_own_name)

    def take(self, ticket: Ticket) -> Hold | None:
        self.check_open()
        with self.lock, self._step():
            return self._turns.take(ticket)

    def leave(self, ticket: Ticket) -> None:
        if not self.is_inherited():
            with self.lock, self._step():
                self._turns.leave(ticket, now())

    def release(self, hold: Hold) -> None:
        if not self.is_inherited():
            with self.lock, self._step():
                self._turns.release(hold)

    def expire(self) -> float:
        """Tells each hold whose time has come, and returns when that may next be so."""
        if self.is_inherited():
            return inf
        with self.lock, self._step():
            return self._next_expiry()

    def timeout(self, ticket: Ticket, seconds: float) -> Timeout:
        name = repr(ticket.name) if ticket.name else "the node's own election"
        cause = f": {self._trouble}" if self._trouble else ""
        return Timeout(f"did not win {name} within {seconds:g} s{cause}")

    def stop(self) -> None:
        self._must_stop = True
        self._bell.put(None)

    def join(self) -> None:
        """After `stop`, waits until the node has heard that all work has ended, or cannot."""
        with self.lock:
            if self._keep_time.__name__ not in self._running:
                return
        self._finished.wait()

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Every change is made in one: after what is overdue, and before waking whom it concerns.

        The caller takes the lock itself, since Ctrl-C could strand one inside a generator.
        """
        for stream in self._turns.streams:
            stream.expire(now())
        yield
        turns = self._turns
        for stream in [each for each in turns.streams if each.is_over and not each.unreleased]:
            turns.streams.remove(stream)
            # The only place that closes one: no work is left, and no grant can follow.
            if (lifeline := self._lifelines.pop(stream, None)) is not None:
                os.close(lifeline)
        if turns.stream and turns.stream.request_due() <= now():
            self._sendable.notify_all()
        if self._is_flushed():
            self._flushed.notify_all()
        is_urgent = self._must_stop or self._next_alarm() < self._alarm
        if is_urgent and threading.get_ident() != self._timekeeper and self._bell.empty():
            self._bell.put(None)

    def _start(self, job: Callable[[], None]) -> None:
        """Unless it is running. A job takes itself out of `_running`, under the lock."""
        if job.__name__ not in self._running:
            threading.Thread(target=job, name=f"electd{job.__name__}", daemon=True).start()
            self._running.add(job.__name__)

    def _is_flushed(self) -> bool:
        return not self._turns.stream or self._turns.stream.is_flushed()

    def _next_expiry(self) -> float:
        return min((stream.next_expiry() for stream in self._turns.streams), default=inf)

    def _next_alarm(self) -> float:
        stream = self._turns.stream
        hang_up = min(stream.silent_at(), self._gives_up) if stream else inf
        return min(self._next_expiry(), hang_up)

    def _keep_time(self) -> None:
        atexit.register(self._flush)
        self._timekeeper, turns = threading.get_ident(), self._turns
        while True:
            with self.lock, self._step():
                if self._must_stop and not turns.is_stopped:
                    turns.stop(now())
                if (stream := turns.stream) and now() >= stream.silent_at():
                    self._hang_up(stream, self._route.unreachable(f"no answer in {PATIENCE:g} s"))
                if turns.is_stopped and all(
                    hold.is_lost for stream in turns.streams for hold in stream.unreleased
                ):
                    self._gives_up = min(self._gives_up, now() + PATIENCE)
                    if self._is_flushed() or now() >= self._gives_up:
                        if turns.stream:
                            self._hang_up(turns.stream, None)
                        break
                self._alarm = alarm = self._next_alarm()
            with suppress(Empty):
                self._bell.get(timeout=until(alarm))
        atexit.unregister(self._flush)
        self._finished.set()

    def _flush(self) -> None:
        """Lets a resignation reach the node before a process exits without closing its client."""
        if not self.is_inherited():
            with self.lock:
                self._flushed.wait_for(self._is_flushed, 1)

    def _hang_up(self, stream: Stream, error: Error | None) -> None:
        if stream.is_over:
            return
        stream.end()
        self._own_name = ""
        self._sendable.notify_all()
        if self._call:
            self._call.cancel()
            self._call = None
        if error:
            self._report(error, [name for name in self._turns.waiting if name])

    def _report(self, error: Error, names: list[str]) -> None:
        if isinstance(error, Refused) and error.code in _FINAL:
            for name in names:
                self._turns.fail(name, error, now())
        elif not self._trouble and not self._must_stop:
            log.warning("not campaigning; retrying: %s", error)
        self._trouble = error

    def _find_own_name(self) -> None:
        """Answers carry the full name, and others here may be waiting under it."""
        while True:
            try:
                if not (name := self._calls.state("").election):
                    raise Refused(
                        "UNIMPLEMENTED", "the node is too old for CampaignMany; upgrade it"
                    )
                with self.lock, self._step():
                    self._own_name = name
                    self._turns.name_own_election(name)
                    self._start(self._keep_calling)
            except Error as error:
                with self.lock, self._step():
                    self._report(error, [""])
                self._finished.wait(RETRY)
            with self.lock:
                if "" not in self._turns.waiting:
                    return self._running.remove(self._find_own_name.__name__)

    def _keep_calling(self) -> None:
        while True:
            with self.lock, self._step():
                if not any(self._turns.waiting):
                    return self._running.remove(self._keep_calling.__name__)
                stream = self._turns.open_stream()
            error: Error = self._route.unreachable("the node is shutting down")
            try:
                with self._route.connect() as channel:
                    self._read(stream, channel)
            except grpc.RpcError as failure:
                error = self._route.explain(failure, "CampaignMany")
            except Error as failure:
                error = failure
            except Exception as failure:
                # Such as a lack of threads. Without this one, nobody would ever win again.
                log.exception("the campaigns' call failed")
                error = self._route.unreachable(repr(failure))
            with self.lock, self._step():
                self._hang_up(stream, error)
            self._finished.wait(RETRY)

    def _read(self, stream: Stream, channel: Any) -> None:
        call = method(channel.stream_stream, "CampaignMany")(self._requests(stream))
        with self.lock:
            if stream.is_over:
                return
            self._call = call
        for answer in call:
            with self.lock, self._step():
                if stream.is_over:
                    return
                is_offered = self._wants_lifeline and answer.HasField("lifeline")
                if is_offered and stream not in self._lifelines:
                    self._lifelines[stream] = _lifeline.attach(answer.lifeline)
                self._trouble, due = None, stream.request_due()
                self._turns.answered(stream, answer, now())
                if stream.request_due() < due:
                    self._sendable.notify_all()

    def _requests(self, stream: Stream) -> Iterator[_messages.CampaignManyRequest]:
        while True:
            with self.lock:
                while not stream.is_over and now() < stream.request_due():
                    self._sendable.wait(until(stream.request_due()))
                with self._step():
                    if stream.is_over:
                        return
                    request = stream.next_request(now(), self._turns.wish)
            yield request
