"""Answers that are late, out of order, missing, or about something else.

These drivers go on working when they are asked to stop, so only the library's deadline ends them.
"""

from processes import Driver, Hold
from proxy import FOREIGN, Proxy
from stage import LEASE, Inconclusive, Stage

from . import case, require

STUBBORN = 2 * LEASE


def end_on_old_answers(stage: Stage, holder: Driver, proxy: Proxy, count: int) -> None:
    """The last answers arrive when the client has sent several heartbeats since."""
    hold = stage.works(holder)
    proxy.withholds = True
    stage.until("answers wait", lambda: proxy.withheld() >= 5 or hold not in holder.holds())
    proxy.let_through(count)
    stage.stops(holder, hold)


@case(LEASE, also_with_two_names=True)
def late_answers(stage: Stage) -> None:
    proxy = stage.proxy(stage.node())
    proxy.delay = LEASE // 6
    holder = stage.holder(proxy, drain=STUBBORN)
    stage.works(holder, lasting=LEASE)
    end_on_old_answers(stage, holder, proxy, 1)


@case(LEASE, also_with_two_names=True)
def reordered_answers(stage: Stage) -> None:
    proxy = stage.proxy(stage.node())
    holder = stage.holder(proxy, drain=STUBBORN)
    proxy.swaps = True
    stage.works(holder, lasting=LEASE * 3 // 2)
    end_on_old_answers(stage, holder, proxy, 2)


@case(LEASE, also_with_two_names=True)
def missing_answers(stage: Stage) -> None:
    """The node goes on granting the epoch that has lapsed, and then its answers get through."""
    proxy = stage.proxy(stage.node())
    holder = stage.holder(proxy, drain=STUBBORN)
    hold = stage.works(holder)
    proxy.withholds = proxy.hides_stops = True
    stage.stops(holder, hold)
    enough = proxy.delivered + proxy.withheld() + 4
    proxy.withholds = False
    stage.until("answers come again", lambda: proxy.delivered >= enough)
    proxy.hides_stops = False
    require(stage.works(holder).epoch > hold.epoch, f"{hold} was resumed")


@case(LEASE, also_with_two_names=True)
def revoked_hold(stage: Stage) -> None:
    proxy = stage.proxy(stage.node())
    holder = stage.holder(proxy, drain=STUBBORN)
    others = [stage.works(holder, name) for name in stage.other_names]
    revoked = stage.works(holder)
    proxy.revoked = {revoked}
    stage.stops(holder, revoked)
    ended = proxy.deadline(revoked, began=holder.work[revoked][0])

    def outlasts(hold: Hold) -> bool:
        return holder.work[hold][-1] > ended

    stage.until(
        "the other holds go on or stop",
        lambda: all(outlasts(hold) or hold not in holder.holds() for hold in others),
    )
    if not all(map(outlasts, others)):
        raise Inconclusive("another hold ended with the one that was revoked")
    stage.works(holder)


def never_believes(stage: Stage, *words: str) -> Driver:
    proxy = stage.proxy(stage.node())
    proxy.misnames = True
    driver = stage.driver(proxy, *words)
    driver.may_exit = True

    def has_had_its_chance() -> bool:
        before = proxy.delivered_before_misnaming
        return driver.status is not None or (before is not None and proxy.delivered > before + 3)

    stage.until(f"{driver.name} has had answers about {FOREIGN}", has_had_its_chance)
    driver.read()
    for line in driver.lines:
        is_belief = line.word in ("won", "leader", "none") or line.word == "leaders" and line.rest
        require(not is_belief, f"believed: {driver.name} said `{line.word}` of {FOREIGN}")
    require(proxy.delivered_before_misnaming is not None, f"{driver.name} exited unanswered")
    require(driver.status in (None, 1), f"{driver.name} exited with {driver.status}")
    return driver


@case(LEASE, also_with_two_names=True)
def misnamed_grant(stage: Stage) -> None:
    never_believes(stage, "lead", stage.name, *stage.other_names)


@case(LEASE)
def misnamed_watch(stage: Stage) -> None:
    stage.holder(stage.node())
    watcher = never_believes(stage, "watch", stage.name)
    stage.until("it says that it cannot know", lambda: watcher.lines)


@case(LEASE)
def misnamed_list(stage: Stage) -> None:
    stage.holder(stage.node())
    never_believes(stage, "list", stage.name)


@case(LEASE)
def misnamed_reelect(stage: Stage) -> None:
    node = stage.node()
    stage.holder(node)
    proxy = stage.proxy(node)
    proxy.misnames = True
    forcer = stage.driver(proxy, "reelect", stage.name)
    stage.exits(forcer)
    require(not forcer.said("leader"), f"believed: {forcer.name} said `leader` of {FOREIGN}")
    stage.fails(forcer)
    if proxy.delivered_before_misnaming is None:
        raise Inconclusive("it failed before it had an answer")
