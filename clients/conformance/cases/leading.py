"""Winning, handing over and draining, while nothing is wrong."""

import time

from processes import SECOND, Driver
from stage import LEASE, LONG_LEASE, Inconclusive, Stage

from . import case, require


@case(LONG_LEASE)
def lead_and_hand_over(stage: Stage) -> None:
    node = stage.node()
    first = stage.holder(stage.proxy(node))
    second, hold = stage.rival(), stage.works(first)
    next_hold = stage.takes_over_at_once(second, stage.reelect(hold))
    stage.stops(first, hold)
    require(hold in first.when("asked"), f"{first.name} was not asked to stop")
    stage.bids(node)
    stage.takes_over_at_once(first, stage.reelect(next_hold))


@case(LEASE)
def own_election(stage: Stage) -> None:
    voter = stage.own_voter(candidate="campaign")
    name = voter.settings["election"]
    first = stage.driver(voter, "lead", "")
    stage.works(first, name, lasting=LEASE)
    second = stage.driver(stage.node(election=name, candidate="campaign"), "lead", "")
    first.terminate()
    stage.exits(first, 0)
    stage.works(second, name)


@case(LONG_LEASE)
def several_names(stage: Stage) -> None:
    others = [f"{stage.name}/a", f"{stage.name}/b"]
    holder = stage.driver(stage.proxy(stage.node()), "lead", stage.name, *others)
    moved, *kept = (stage.works(holder, name) for name in [stage.name, *others])
    stage.takes_over_at_once(stage.rival(), stage.reelect(moved))
    for hold in kept:
        require(stage.works(holder, hold.name) == hold, f"{hold} ended with another name")


@case(LONG_LEASE)
def many_names(stage: Stage) -> None:
    names = {f"{stage.name}/{index}" for index in range(200)}
    holder = stage.driver(stage.node(), "hold", stage.name, len(names))
    stage.until("it holds them all", lambda: {hold.name for hold in holder.holds()} == names)
    holder.terminate()
    stage.exits(holder, 0)
    require(not holder.holds(), "it exited without stopping every hold")


@case(LONG_LEASE, also_with_two_names=True)
def sigterm_hands_over(stage: Stage) -> None:
    holder, rival = stage.holder(stage.node()), stage.rival()
    stage.takes_over_at_once(rival, holder.terminate())
    stage.exits(holder, 0)
    # One that is still waiting ends too.
    waiter = stage.rival()
    waiter.terminate()
    stage.exits(waiter, 0)


@case(LONG_LEASE)
def lock_won(stage: Stage) -> None:
    first = stage.driver(stage.node(), "lock", stage.name, 120)
    hold, node = stage.works(first), stage.node()
    second = stage.driver(node, "lock", stage.name, 120)
    stage.bids(node)
    stage.takes_over_at_once(second, stage.reelect(hold))
    stage.exits(first, 0)
    second.terminate()
    stage.exits(second, 0)


@case(LONG_LEASE)
def lock_timed_out(stage: Stage) -> None:
    holder, node = stage.holder(stage.node()), stage.node()
    started = time.time_ns()
    waiter = stage.driver(node, "lock", stage.name, 1)
    stage.exits(waiter, 75)
    require([line.word for line in waiter.lines] == ["timeout"], "it should only say `timeout`")
    require(waiter.lines[0].at >= started + SECOND, "it gave up before its time")
    stage.bids(node, expected=False)
    stage.takes_over_at_once(stage.rival(), holder.terminate())


@case(LEASE, also_with_two_names=True)
def drain_in_time(stage: Stage) -> None:
    """The drain is longer than any one grant, so the client must go on taking them."""
    holder = stage.holder(stage.proxy(stage.node(drain_timeout="30s")), drain=LEASE * 3 // 2)
    rival, hold = stage.rival(), stage.works(holder)
    asked = stage.reelect(hold)
    stage.stops(holder, hold)
    if hold not in holder.when("asked") or holder.work[hold][-1] < asked + LEASE:
        raise Inconclusive("the work was not let finish its drain")
    holder.kill()
    stage.works(rival)


@case(LONG_LEASE, also_with_two_names=True)
def drain_overrun(stage: Stage) -> None:
    """The last grant reaches far beyond the drain's end, so only the client can end the work."""
    holder = stage.holder(stage.proxy(stage.node(drain_timeout="500ms")), drain=5 * SECOND)
    rival, hold = stage.rival(), stage.works(holder)
    stage.reelect(hold)
    stopped = stage.stops(holder, hold)
    drained = holder.work[hold][-1] - holder.when("asked").get(hold, stopped)
    require(drained < 3 * SECOND, f"past the drain: it worked for {drained / SECOND:.1f} s of 0.5")
    stage.works(rival)


@case(LEASE)
def shards(stage: Stage) -> None:
    names = {f"{stage.name}/{index}" for index in range(6)}

    def share(*members: Driver) -> None:
        since = time.time_ns()

        def is_even() -> bool:
            shares = [
                {hold.name for hold in member.holds() if member.work.get(hold, [0])[-1] > since}
                for member in members
            ]
            sizes = {len(each) * len(members) for each in shares}
            return set().union(*shares) == names and sizes == {len(names)}

        stage.until(f"{len(members)} members work on even shares", is_even)

    first = stage.driver(stage.proxy(stage.node()), "shards", stage.name, len(names))
    share(first)
    second = stage.driver(stage.node(), "shards", stage.name, len(names), drain=SECOND // 5)
    share(first, second)
    first.kill()
    share(second)
    second.terminate()
    stage.exits(second, 0)
    require(not second.holds(), "it exited without stopping every shard")


@case(LONG_LEASE)
def reelect(stage: Stage) -> None:
    node, successor = stage.node(), stage.node()
    old = stage.works(stage.holder(node))
    # The one that has waited longer would win, were no successor named.
    stage.rival()
    named = stage.rival(successor)
    stage.fails(stage.driver(node, "reelect", stage.name, "nobody"))
    forcer = stage.driver(node, "reelect", stage.name, successor.name)
    stage.exits(forcer, 0)
    new = stage.works(named)
    expected = f"leader {new.epoch} {successor.name}"
    require(new.epoch > old.epoch and forcer.latest() == expected, f"it should say `{expected}`")
