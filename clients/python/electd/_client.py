"""What a client is in both faces."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._arguments import check_integer, check_name
from ._calls import Calls
from ._engine import Engine
from ._route import TLS, Route
from ._turns import Ticket
from ._watches import Watch


class BaseClient:
    def __init__(
        self, endpoint: str = "127.0.0.1:4041", *, lifeline: bool = False, tls: TLS | None = None
    ) -> None:
        """`endpoint` is `host:port` or `unix:PATH`. It connects on first use, and again if needed.

        With `lifeline`, the death of this process tells the node that its work has stopped, so the
        next application starts at once. Ask for it only if no work outlives the process.
        """
        self._route = Route(endpoint, tls)
        self._calls = Calls(self._route)
        self._engine = Engine(self._route, self._calls, lifeline)
        self._watches: set[Watch[Any]] = set()
        self._is_stopped = False
        # The thread or task in each block. One that closes the client cannot wait for itself.
        self._workers: dict[object, object] = {}

    def stop(self) -> None:
        """Asks all work to stop, and ends every wait and watch. It returns at once.

        It may be called from any thread, or from a signal handler. A campaign that is waiting
        raises `Closed`; `shards` and watches just end.
        """
        if not self._engine.is_inherited():
            self._is_stopped = True
            self._engine.stop()
            for watch in self._watches.copy():
                watch.notify()

    def _close(self, worker: object) -> None:
        if not self._engine.is_inherited():
            self.stop()
            self._calls.close()
            if worker not in self._workers.copy().values():
                self._engine.join()

    def _open_calls(self) -> Calls:
        self._engine.check_open()
        return self._calls

    def _group_ticket(self, group: str, count: int, work: object) -> Ticket:
        check_name(group, "the group's name")
        check_integer(count, "the count of shards", 1, 2**32 - 1)
        if not callable(work):
            raise TypeError(f"the work must be callable, not {type(work).__name__}")
        self._engine.check_open()
        return Ticket(group, count, lambda: None)

    @contextmanager
    def _watching(self, watch: Watch[Any], notify: Callable[[], object]) -> Iterator[None]:
        self._engine.check_open()
        try:
            self._watches.add(watch)
            watch.start(notify)
            yield
        finally:
            self._watches.discard(watch)
            if not self._engine.is_inherited():
                watch.end()
