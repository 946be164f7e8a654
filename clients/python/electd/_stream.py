"""The rules of one `CampaignMany` call. There is no I/O here, and the caller tells the time."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import count
from math import inf

from . import _messages
from ._clock import PATIENCE, RETRY, seconds
from ._holds import Hold, Term

# So many changes in a request, and so many requests under way, keep no heartbeat waiting long.
_CHANGES = 512
_WINDOW = 4
# The most that a node allows. One that does not say its setting ends the drain by itself.
_LONGEST_DRAIN = 24 * 3600.0
# A node never grants an epoch twice. For so many of the latest names, that is also checked.
_REMEMBERED = 16_384


class Stream:
    """It outlives its call until its last hold is released."""

    def __init__(self, changed: Callable[[Hold], None]) -> None:
        self._changed = changed
        # Those that the node is extending.
        self.holds: dict[str, Hold] = {}
        self.unreleased: set[Hold] = set()
        self.is_over = False
        self._term = Term()
        self._epochs: OrderedDict[str, int] = OrderedDict()
        self._alarms: list[tuple[float, int, Callable[[Hold], None], Hold]] = []
        self._order = count()
        # A name with the epoch that has stopped, or with 0 if its bid has changed.
        self._unsent: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._retries: set[str] = set()
        self._sequence = self._answered = self._last_change = 0
        # When each request was sent, from the last one that was answered.
        self._sent: deque[float] = deque()
        self._interval = RETRY
        self._drain_timeout = _LONGEST_DRAIN

    def tell_bid(self, name: str) -> None:
        self._unsent[name, 0] = None

    def retry_bid(self, name: str) -> None:
        """With the next request, which this does not hasten."""
        self._retries.add(name)

    def is_flushed(self) -> bool:
        return self.is_over or (not self._unsent and self._answered >= self._last_change)

    def request_due(self) -> float:
        if not self._sent or (self._unsent and self._sequence - self._answered < _WINDOW):
            return -inf
        return self._sent[-1] + self._interval

    def next_request(
        self, now: float, wish: Callable[[str], int | None]
    ) -> _messages.CampaignManyRequest:
        """`wish` gives the count of shards to bid for, 0 for an election, or `None` to withdraw."""
        while self._retries:
            self.tell_bid(self._retries.pop())
        self._sequence += 1
        self._sent.append(now)
        request = _messages.CampaignManyRequest(sequence=self._sequence)
        for _ in range(min(len(self._unsent), _CHANGES)):
            self._last_change = self._sequence
            (name, epoch), _ = self._unsent.popitem(last=False)
            if epoch:
                request.stopped.add(election=name, epoch=epoch)
            elif (shards := wish(name)) is None:
                request.withdrawn.append(name)
            else:
                request.bids.add(election=name, shards=shards)
        return request

    def answered(self, answer: _messages.CampaignManyResponse, now: float) -> list[Hold]:
        """Returns the new holds. Each must be released, also if it has already been asked to stop."""
        # First, so that what anyone may have seen invalid is not extended.
        self.expire(now)
        sent = self._sent_at(answer.sequence)
        if sent is not None:
            self._interval = max(seconds(answer.heartbeat_interval), 0) or RETRY
            if answer.HasField("drain_timeout"):
                self._drain_timeout = min(seconds(answer.drain_timeout), _LONGEST_DRAIN)
        # A drain that is shorter than the last grant comes together with the revocation.
        for asked in answer.stop_requested:
            if hold := self._find(asked):
                self.drain(hold, now)
        for revoked in answer.revoked:
            if hold := self._find(revoked):
                self._cut_off(hold)
            elif self._is_new(revoked):
                self._unsent[revoked.election, revoked.epoch] = None
        if not self.holds:
            self._term = Term()
        if sent is not None:
            self._term.extend(sent + seconds(answer.valid_for), self._interval, now)
        new = []
        for granted in filter(self._is_new, answer.granted):
            if earlier := self.holds.get(granted.election):
                self._limit(earlier, now)
                self._cut_off(earlier)
            hold = Hold(granted.election, granted.epoch, granted.shards, self._term)
            hold.is_asked = sent is None or now >= self._term.warning
            self.holds[hold.election] = hold
            self.unreleased.add(hold)
            new.append(hold)
        return new

    def drain(self, hold: Hold, now: float) -> None:
        self._limit(hold, now + self._drain_timeout)
        self._ask(hold)

    def release(self, hold: Hold) -> None:
        """The work has stopped, or never began."""
        hold.is_released = True
        self.unreleased.remove(hold)
        if self.holds.get(hold.election) is hold:
            del self.holds[hold.election]
        self._lose(hold)
        self._report(hold)
        if not self.unreleased:
            self._alarms.clear()

    def end(self) -> None:
        """No grant can follow on another call, so the work must wind up."""
        self.is_over = True
        for hold in list(self.holds.values()):
            self._cut_off(hold)

    def expire(self, now: float) -> None:
        term = self._term
        if self.holds and now >= term.deadline:
            for hold in list(self.holds.values()):
                # The node cannot know of this lapse, and would go on extending the hold. But the
                # work may not have stopped, so it is told no sooner than it could assume that.
                self._set_alarm(term.ends, self._report, hold)
                self._cut_off(hold)
        elif self.holds and now >= term.warning and not term.is_warned:
            term.is_warned = True
            for hold in list(self.holds.values()):
                self._ask(hold)
        while self._alarms and now >= self._alarms[0][0]:
            _, _, action, hold = heapq.heappop(self._alarms)
            if not hold.is_released:
                action(hold)

    def next_expiry(self) -> float:
        term = self._term
        shared = inf if not self.holds else term.deadline if term.is_warned else term.warning
        return min(shared, self._alarms[0][0] if self._alarms else inf)

    def silent_at(self) -> float:
        """When to try another connection. While there is something to lose, never."""
        unanswered = self._sequence - self._answered
        return self._sent[-unanswered] + PATIENCE if unanswered and not self.holds else inf

    def _sent_at(self, sequence: int) -> float | None:
        """`None` if that request was never sent, or a later one has been answered."""
        if not max(self._answered, 1) <= sequence <= self._sequence:
            return None
        self._answered = sequence
        while len(self._sent) > self._sequence - sequence + 1:
            self._sent.popleft()
        return self._sent[0]

    def _find(self, named: _messages.Hold) -> Hold | None:
        hold = self.holds.get(named.election)
        return hold if hold and hold.epoch == named.epoch else None

    def _is_new(self, named: _messages.Hold) -> bool:
        """True once for each epoch, and only if it has risen."""
        held = self.holds.get(named.election)
        if named.epoch <= self._epochs.get(named.election, held.epoch if held else 0):
            return False
        self._epochs[named.election] = named.epoch
        self._epochs.move_to_end(named.election)
        if len(self._epochs) > _REMEMBERED:
            self._epochs.popitem(last=False)
        return True

    def _cut_off(self, hold: Hold) -> None:
        """It ends at the deadline that it has now."""
        self._limit(hold, hold.term.deadline)
        del self.holds[hold.election]
        hold.is_asked = True
        self._changed(hold)

    def _limit(self, hold: Hold, limit: float) -> None:
        if limit < hold.limit:
            hold.limit = limit
            self._set_alarm(limit, self._lose, hold)

    def _ask(self, hold: Hold) -> None:
        if not hold.is_asked:
            hold.is_asked = True
            self._changed(hold)

    def _lose(self, hold: Hold) -> None:
        hold.is_lost = hold.is_asked = True
        self._changed(hold)

    def _report(self, hold: Hold) -> None:
        self._unsent[hold.election, hold.epoch] = None

    def _set_alarm(self, when: float, action: Callable[[Hold], None], hold: Hold) -> None:
        heapq.heappush(self._alarms, (when, next(self._order), action, hold))
