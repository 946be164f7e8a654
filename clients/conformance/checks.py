"""What must hold in every case, however slow the machine is."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from processes import Driver, Failure, Hold, clock
from proxy import Proxy


def fenced_store(drivers: Sequence[Driver]) -> None:
    """Takes all work in the order of its clock readings, as one store for each name would."""
    spans = sorted(
        (hold, min(times), max(times), driver.name)
        for driver in drivers
        for hold, times in driver.work.items()
    )
    for (old, _, last, first_driver), (new, first, _, second_driver) in pairwise(spans):
        if old == new:
            raise Failure(f"overlap: {first_driver} and {second_driver} both worked on {old}")
        if old.name == new.name and first <= last:
            raise Failure(
                f"overlap: {first_driver} worked on {old} at {clock(last)}, "
                f"after {second_driver} began epoch {new.epoch} at {clock(first)}"
            )


def each_epoch_once(driver: Driver) -> None:
    for word in "won", "asked", "stopped":
        counts = Counter(Hold(line.rest[0], int(line.rest[1])) for line in driver.said(word))
        for hold, count in counts.items():
            if count > 1:
                raise Failure(
                    f"repeated epoch: {driver.name} said `{word}` {count} times of {hold}"
                )
    won, stopped = driver.when("won"), driver.when("stopped")
    for hold, times in driver.work.items():
        if hold not in won or times[-1] > stopped.get(hold, times[-1]):
            raise Failure(f"{driver.name} worked on {hold} before `won` or after `stopped`")


def within_grants(driver: Driver, proxy: Proxy) -> None:
    for hold, times in driver.work.items():
        deadline = proxy.deadline(hold, began=times[0])
        if not deadline:
            raise Failure(f"no grant: {driver.name} worked on {hold}")
        if times[-1] > deadline:
            raise Failure(
                f"past the deadline: {driver.name} worked on {hold} at {clock(times[-1])}, "
                f"and its grant ended at {clock(deadline)}"
            )


def nothing_ended_early(driver: Driver, proxy: Proxy, rival: Driver) -> None:
    """The rival waited for each grant under which the driver might still have been working."""
    for hold in set(driver.holds()) - proxy.stopped:
        deadline = proxy.deadline(hold, began=driver.when("won")[hold])
        for later, at in rival.when("won").items():
            if later.name == hold.name and later.epoch > hold.epoch and at < deadline:
                raise Failure(
                    f"ended early: {rival.name} won at {clock(at)}, "
                    f"and the grant of {hold} lasted until {clock(deadline)}"
                )
