"""What a guard is in both faces."""

from ._clock import now
from ._engine import Engine
from ._holds import Hold
from ._values import Shard

# A shard's work that ends by itself is started again no sooner than this after its last start.
PAUSE = 0.5


class BaseGuard:
    def __init__(self, engine: Engine, hold: Hold) -> None:
        self._engine, self._hold = engine, hold

    @property
    def election(self) -> str:
        """The election's full name."""
        return self._hold.election

    @property
    def epoch(self) -> int:
        """The fencing token. Send it with every write, to a store that rejects lower ones."""
        return self._hold.epoch

    @property
    def valid(self) -> bool:
        """Whether work may go on at this instant. It reads the clock. Once false, it stays so."""
        hold = self._hold
        if hold.is_lost or self._engine.is_inherited():
            return False
        if hold.deadline() > now():
            return True
        # An extension may be under way. One that begins after this will find the deadline passed.
        with self._engine.lock:
            return hold.deadline() > now()

    @property
    def stop_requested(self) -> bool:
        """Whether the work should wind up. Once true, it stays so.

        A handover is waiting, grants have stopped coming, or the client is closing.
        """
        hold = self._hold
        if self._engine.is_inherited():
            return True
        if hold.term.warning > now():
            return hold.is_asked
        with self._engine.lock:
            return hold.is_asked or now() >= hold.term.warning

    def __repr__(self) -> str:
        return f"<Guard of {self.election!r}, epoch {self.epoch}>"


def shard_of(hold: Hold) -> Shard:
    return Shard(int(hold.election.rpartition("/")[2]), hold.shards)
