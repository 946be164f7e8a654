"""Who in this process wants each name, and whose turn it is. There is no I/O here."""

import logging
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field

import grpc

from . import _messages
from ._errors import Closed, Error, Refused
from ._holds import Hold
from ._stream import Stream

log = logging.getLogger("electd")

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
# The node's own election takes one stream at a time, and the other may be about to end.
_OCCUPIED = ("ALREADY_EXISTS", "ABORTED")


@dataclass(eq=False, slots=True)
class Ticket:
    """One wait for an election, or one membership of a group of `shards`."""

    # Empty until the name of the node's own election is known.
    name: str
    shards: int
    # Called when `Turns.take` may have something to say.
    notify: Callable[[], object]
    error: Error | None = None
    # For an election, what it has taken.
    hold: Hold | None = None
    # For a group, the shards that may be ready to be taken.
    ready: deque[str] = field(default_factory=deque)


class Turns:
    """A hold is first offered, then taken for work, and then released."""

    def __init__(self) -> None:
        # The last is the present one, unless it is over.
        self.streams: list[Stream] = []
        self.waiting: dict[str, deque[Ticket]] = {}
        self.is_stopped = False
        self._offered: dict[str, Hold] = {}
        # A name stays here until its work has left, however long ago its grant ended.
        self._working: dict[str, Hold] = {}

    @property
    def stream(self) -> Stream | None:
        return self.streams[-1] if self.streams and not self.streams[-1].is_over else None

    def open_stream(self) -> Stream:
        self.streams.append(stream := Stream(self._changed))
        for name in self.waiting:
            self._tell_bid(name)
        return stream

    def wish(self, name: str) -> int | None:
        """The count of shards to bid for, 0 for an election, or `None` for no bid."""
        queue = self.waiting.get(name)
        if queue and queue[0].shards:
            return queue[0].shards
        if self.is_stopped:
            return None
        if hold := self._working.get(name):
            # To withdraw would end a live hold, and to bid would win what nobody can take yet.
            return 0 if self.stream and self.stream.holds.get(name) is hold else None
        return 0 if queue else None

    def enter(self, ticket: Ticket) -> None:
        queue = self.waiting.get(ticket.name)
        hold = self._working.get(ticket.name)
        if self.is_stopped:
            raise Closed("the client is closed")
        if (queue and (ticket.shards or queue[0].shards)) or (hold and ticket.shards):
            raise ValueError(
                f"this client already campaigns for {ticket.name!r}, "
                "and a group of shards cannot share its name"
            )
        self.waiting.setdefault(ticket.name, deque()).append(ticket)
        if not queue and not hold:
            self._tell_bid(ticket.name)

    def name_own_election(self, name: str) -> None:
        for ticket in self.waiting.pop("", ()):
            ticket.name = name
            try:
                self.enter(ticket)
            except ValueError as error:
                ticket.error = Refused("INVALID_ARGUMENT", str(error))
                ticket.notify()

    def take(self, ticket: Ticket) -> Hold | None:
        if ticket.error:
            raise copy(ticket.error)
        if ticket.shards:
            while ticket.ready:
                if hold := self._take(ticket.ready.popleft(), ticket):
                    return hold
        elif hold := self._take(ticket.name, ticket):
            ticket.hold = hold
            self._dequeue(ticket)
            return hold
        return None

    def leave(self, ticket: Ticket, now: float) -> None:
        """An election's work has ended, or will not begin. A group's is asked to stop."""
        if ticket in self.waiting.get(ticket.name, ()):
            self._dequeue(ticket)
            if ticket.name not in self._working:
                self._tell_bid(ticket.name)
            if ticket.shards:
                self._drain_group(ticket.name, now)
            self._pass_on(ticket.name)
        if ticket.hold:
            self.release(ticket.hold)

    def release(self, hold: Hold) -> None:
        if hold.is_released:
            return
        for table in (self._offered, self._working):
            if table.get(hold.election) is hold:
                del table[hold.election]
        # The bid goes first, or what has stopped would be won again.
        if not hold.shards or hold.election in self.waiting:
            self._tell_bid(hold.election)
        next(stream for stream in self.streams if hold in stream.unreleased).release(hold)
        self._pass_on(hold.election)

    def answered(self, stream: Stream, answer: _messages.CampaignManyResponse, now: float) -> None:
        for hold in stream.answered(answer, now):
            if hold.is_asked or not self._taker(hold):
                self.release(hold)
            else:
                self._offered[hold.election] = hold
                self._pass_on(hold.election)
        for refusal in answer.refused:
            name, code = refusal.election, _CODES.get(refusal.code, "UNKNOWN")
            if code in _OCCUPIED:
                stream.retry_bid(name)
            elif name in self.waiting:
                self.fail(name, Refused(code, f"{name}: {refusal.reason}"), now)
            else:
                # Such as a shard, for which the node bids again by itself.
                log.warning("%r was refused: %s", name, refusal.reason)

    def fail(self, name: str, error: Error, now: float) -> None:
        for ticket in list(self.waiting.get(name, ())):
            ticket.error = error
            self.leave(ticket, now)
            ticket.notify()

    def stop(self, now: float) -> None:
        self.is_stopped = True
        for name in list(self.waiting):
            self.fail(name, Closed("the client is closed"), now)
        if stream := self.stream:
            for hold in list(stream.holds.values()):
                if not hold.shards:
                    stream.tell_bid(hold.election)
                stream.drain(hold, now)

    def _changed(self, hold: Hold) -> None:
        name = hold.election
        if self._offered.get(name) is hold:
            self.release(hold)
        elif self._working.get(name) is hold and not hold.shards and self.wish(name) is None:
            self._tell_bid(name)
        hold.notify()

    def _taker(self, hold: Hold) -> Ticket | None:
        """`None` if nobody here wants the election that the node has named."""
        name = hold.election
        if hold.shards:
            name, _, index = name.rpartition("/")
            if not (index.isascii() and index.isdigit() and int(index[:11]) < hold.shards):
                return None
        queue = self.waiting.get(name) if name else None
        return queue[0] if queue and bool(queue[0].shards) == bool(hold.shards) else None

    def _pass_on(self, name: str) -> None:
        if not (hold := self._offered.get(name)):
            return
        if not (ticket := self._taker(hold)):
            self.release(hold)
        elif name not in self._working:
            if ticket.shards:
                ticket.ready.append(name)
            ticket.notify()

    def _take(self, name: str, ticket: Ticket) -> Hold | None:
        hold = self._offered.get(name)
        if not hold or name in self._working or self._taker(hold) is not ticket:
            return None
        self._working[name] = self._offered.pop(name)
        return hold

    def _dequeue(self, ticket: Ticket) -> None:
        self.waiting[ticket.name].remove(ticket)
        if not self.waiting[ticket.name]:
            del self.waiting[ticket.name]

    def _drain_group(self, group: str, now: float) -> None:
        if stream := self.stream:
            for hold in list(stream.holds.values()):
                if hold.shards and hold.election.rpartition("/")[0] == group:
                    stream.drain(hold, now)

    def _tell_bid(self, name: str) -> None:
        if name and self.stream:
            self.stream.tell_bid(name)
