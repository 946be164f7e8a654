"""A grant, and when it ends. There is no I/O here, and the caller tells the time."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf


@dataclass(eq=False, slots=True)
class Term:
    """The one deadline that a stream's holds share, so that a heartbeat touches none of them."""

    # When the node may let another application start.
    ends: float = -inf
    # One heartbeat interval earlier: that time is set aside for stopping.
    deadline: float = -inf
    # Grants have stopped coming if this is reached, and there is still time to stop in good order.
    warning: float = -inf
    is_warned: bool = False

    def extend(self, ends: float, interval: float, now: float) -> None:
        self.ends = max(self.ends, ends)
        self.deadline = max(self.deadline, ends - interval)
        self.warning = max(self.warning, ends - 3 * interval)
        self.is_warned &= now >= self.warning


@dataclass(eq=False, slots=True)
class Hold:
    """One leadership of one election."""

    election: str
    epoch: int
    # For a shard, the count in use.
    shards: int
    term: Term
    # Set by a drain or a revocation. No extension of the term reaches past it.
    limit: float = inf
    is_asked: bool = False
    is_lost: bool = False
    is_released: bool = False
    # Called when one of the above has turned true.
    notify: Callable[[], object] = lambda: None

    def deadline(self) -> float:
        # A revocation sets the limit and then extends the term. Guards call this without the lock,
        # so it reads them in the opposite order.
        return min(self.term.deadline, self.limit)
