"""The calls that have one answer."""

import threading
from typing import Any

import grpc

from . import _messages
from ._arguments import check_integer, check_name
from ._clock import PATIENCE
from ._errors import Closed
from ._route import Route, method
from ._values import State, read_state


class Calls:
    """Each call borrows a connection. One that fails is dropped, so the next may find another pod."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._lock = threading.Lock()
        self._idle: list[Any] = []
        self._busy: set[Any] = set()
        self._is_closed = False

    def state(self, name: str) -> State:
        check_name(name)
        state = self._call("CurrentVote", _messages.CurrentVoteRequest(election=name)).state
        self._route.check_repeated(name, state.election)
        return read_state(state)

    def reelect(self, name: str, successor: str | None, if_epoch: int | None) -> State:
        check_name(name)
        # On the wire, blank and 0 mean "anyone" and "whichever". Who means that gives `None`.
        if successor is not None:
            check_name(successor, "the successor")
            if not successor.strip():
                raise ValueError("the successor is empty; give a node's name or id, or None")
        if if_epoch is not None:
            check_integer(if_epoch, "if_epoch", 1)
        request = _messages.ForceReelectionRequest(
            election=name, successor=successor, if_epoch=if_epoch
        )
        # The node bounds this by its `drain_timeout`, which may be long.
        state = self._call("ForceReelection", request, changes=name, timeout=None).state
        self._route.check_repeated(name, state.election)
        return read_state(state)

    def report_progress(self, name: str, zxid: int) -> None:
        check_name(name)
        check_integer(zxid, "the progress", 0)
        request = _messages.ReportProgressRequest(election=name, zxid=zxid)
        answer = self._call("ReportProgress", request, changes=name)
        self._route.check_repeated(name, answer.election)

    def close(self) -> None:
        with self._lock:
            channels, self._idle, self._is_closed = [*self._idle, *self._busy], [], True
        for channel in channels:
            channel.close()

    def _call(
        self, name: str, request: object, changes: str = "", timeout: float | None = PATIENCE
    ) -> Any:
        with self._lock:
            if self._is_closed:
                raise Closed("the client is closed")
            channel = self._idle.pop() if self._idle else self._route.connect(pings=True)
            self._busy.add(channel)
        answer = None
        try:
            # An old node would change its own election, so it is found out first.
            if changes and not _ask_own_name(channel):
                self._route.check_repeated(changes, "")
            answer = method(channel.unary_unary, name)(request, timeout=timeout)
            return answer
        except grpc.RpcError as failure:
            error = self._route.explain(failure, name, lambda: not timeout and _is_there(channel))
            raise Closed("the client is closed") if self._is_closed else error from None
        except ValueError as failure:
            # This is how gRPC refuses a call on a channel that was closed meanwhile.
            raise Closed("the client is closed") if self._is_closed else failure from None
        finally:
            with self._lock:
                self._busy.remove(channel)
                if answer is not None and not self._is_closed:
                    self._idle.append(channel)
                else:
                    channel.close()


def _ask_own_name(channel: Any) -> str:
    ask = method(channel.unary_unary, "CurrentVote")
    return str(ask(_messages.CurrentVoteRequest(), timeout=PATIENCE).state.election)


def _is_there(channel: Any) -> bool:
    try:
        _ask_own_name(channel)
    except (grpc.RpcError, ValueError):
        return False
    return True
