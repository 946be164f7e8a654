"""Watches that reconnect, and say so when they no longer know."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from math import inf
from typing import Any, Generic, TypeVar

import grpc

from . import _messages
from ._arguments import check_name
from ._clock import PATIENCE, now
from ._errors import Error, Refused
from ._route import Route, method
from ._values import Leadership, State, read_node, read_state

log = logging.getLogger("electd")

_KEEPALIVE = {"nanos": 250_000_000}
# Four keep-alives missed.
_SILENCE = 1.0
_RETRY = 0.2
# Another connection would be told the same.
_FINAL = ("INVALID_ARGUMENT", "PERMISSION_DENIED", "UNIMPLEMENTED")

View = TypeVar("View")


class Watch(ABC, Generic[View]):
    """A thread keeps the newest view. Its reader polls, and so also notices silence."""

    def __init__(self, route: Route, name: str, request: object) -> None:
        self._route, self._name, self._request = route, name, request
        self.notify: Callable[[], object] = lambda: None
        # Re-entrant, since the garbage collector may end a watch from any thread.
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._call: Any = None
        self._silent_at = inf
        self._is_known = self._has_changed = self._is_warned = False
        self._error: Error | None = None
        # Empty before the first view.
        self._given: list[View | None] = []
        # The first answer may wait for the voters. Until then, "unknown" is no news.
        self._quiet_until = inf

    @abstractmethod
    def _take(self, answer: Any, is_first: bool) -> None:
        """Sets `_is_known`, and `_has_changed` if the view may have."""

    @abstractmethod
    def _view(self) -> View: ...

    def start(self, notify: Callable[[], object]) -> None:
        self.notify, self._quiet_until = notify, now() + PATIENCE
        threading.Thread(target=self._run, name="electd_watch", daemon=True).start()

    def poll(self) -> tuple[list[View | None], float]:
        """The newest view if it is news, and when to poll again even without being notified."""
        with self._lock:
            if now() >= self._silent_at:
                self._lose(self._route.unreachable("it has fallen silent"))
            if self._error and not any(view is not None for view in self._given):
                raise self._error
            if not self._is_known and now() < self._quiet_until:
                return [], min(self._silent_at, self._quiet_until)
            if self._has_changed or not self._given:
                news = [self._view() if self._is_known else None]
                self._has_changed, self._quiet_until = False, -inf
                if news != self._given:
                    # A copy, since the reader may change what it is given.
                    self._given = [copy(news[0])]
                    return news, -inf
            return [], self._silent_at

    def end(self) -> None:
        with self._lock:
            self._ended.set()
            if self._call:
                self._call.cancel()

    def _lose(self, error: Error) -> None:
        if self._call:
            self._call.cancel()
        self._call, self._silent_at, self._quiet_until = None, inf, -inf
        self._is_known, self._has_changed = False, True
        if isinstance(error, Refused) and error.code in _FINAL:
            self._error = error
            self._ended.set()
        elif not self._is_warned and not self._ended.is_set():
            self._is_warned = True
            log.warning("not watching; retrying: %s", error)

    def _run(self) -> None:
        while not self._ended.is_set():
            error: Error = self._route.unreachable("the stream ended")
            try:
                with self._route.connect() as channel:
                    self._read(channel)
            except grpc.RpcError as failure:
                error = self._route.explain(failure, self._name)
            except Error as failure:
                error = failure
            with self._lock:
                self._lose(error)
            self.notify()
            self._ended.wait(_RETRY)

    def _read(self, channel: Any) -> None:
        call = method(channel.unary_stream, self._name)(self._request)
        with self._lock:
            if self._ended.is_set():
                return
            self._call, self._silent_at = call, now() + PATIENCE
        self.notify()
        for index, answer in enumerate(call):
            with self._lock:
                if self._call is not call:
                    return
                self._take(answer, index == 0)
                self._silent_at, self._is_warned = now() + _SILENCE, False
                is_news = self._has_changed or index == 0
            if is_news:
                self.notify()


class StateWatch(Watch[State]):
    def __init__(self, route: Route, name: str) -> None:
        check_name(name)
        request = _messages.WatchStateRequest(election=name, keepalive=_KEEPALIVE)
        super().__init__(route, "WatchState", request)
        self._election = name
        self._state = _messages.State()

    def _take(self, answer: _messages.WatchStateResponse, is_first: bool) -> None:
        self._route.check_repeated(self._election, answer.state.election)
        self._has_changed |= is_first or answer.state != self._state
        self._state, self._is_known = answer.state, True

    def _view(self) -> State:
        return read_state(self._state)


class PrefixWatch(Watch[dict[str, Leadership]]):
    def __init__(self, route: Route, prefix: str) -> None:
        check_name(prefix, "the prefix")
        request = _messages.WatchElectionsRequest(prefix=prefix, keepalive=_KEEPALIVE)
        super().__init__(route, "WatchElections", request)
        self._prefix = prefix
        self._leaders: dict[str, Leadership] = {}

    def _take(self, answer: _messages.WatchElectionsResponse, is_first: bool) -> None:
        was_known = self._is_known
        for entry in answer.leaderships:
            if not entry.election.startswith(self._prefix):
                problem = f"the node listed {entry.election!r} under {self._prefix!r}"
                raise Refused("UNIMPLEMENTED", problem)
        if is_first or answer.reset:
            self._leaders, self._is_known, self._has_changed = {}, False, True
        for entry in answer.leaderships:
            if entry.HasField("leader"):
                self._leaders[entry.election] = Leadership(read_node(entry.leader), entry.epoch)
            else:
                self._leaders.pop(entry.election, None)
        self._is_known |= answer.complete
        self._has_changed |= bool(answer.leaderships) or self._is_known != was_known

    def _view(self) -> dict[str, Leadership]:
        return dict(self._leaders)
