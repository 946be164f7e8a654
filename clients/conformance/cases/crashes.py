"""Applications and nodes that freeze, die, or lose each other."""

import checks
from processes import Driver
from stage import LEASE, LONG_LEASE, Stage

from . import case
from .answers import STUBBORN


def comes_back(stage: Stage, driver: Driver, rival: Driver) -> None:
    rival.terminate()
    stage.exits(rival, 0)
    stage.works(driver)


def freeze(stage: Stage, lifeline: bool) -> None:
    proxy = stage.proxy(stage.node())
    holder = stage.holder(proxy, lifeline=lifeline, drain=STUBBORN)
    rival, hold = stage.rival(), stage.works(holder)
    holder.freeze()
    stage.works(rival)
    checks.nothing_ended_early(holder, proxy, rival)
    holder.thaw()
    stage.stops(holder, hold)
    comes_back(stage, holder, rival)


@case(LEASE)
def frozen_application(stage: Stage) -> None:
    freeze(stage, lifeline=False)


@case(LEASE, also_with_two_names=True)
def frozen_application_with_lifeline(stage: Stage) -> None:
    freeze(stage, lifeline=True)


@case(LEASE)
def killed_without_lifeline(stage: Stage) -> None:
    proxy = stage.proxy(stage.node())
    holder, rival = stage.holder(proxy), stage.rival()
    holder.kill()
    stage.works(rival)
    checks.nothing_ended_early(holder, proxy, rival)


@case(LONG_LEASE, also_with_two_names=True)
def killed_with_lifeline(stage: Stage) -> None:
    holder, rival = stage.holder(stage.node(), lifeline=True), stage.rival()
    stage.takes_over_at_once(rival, holder.kill())


@case(LEASE, also_with_two_names=True)
def cut_call_with_lifeline(stage: Stage) -> None:
    """A client that closed its lifeline with the call would let the rival in beside its work."""
    proxy = stage.proxy(stage.node())
    holder = stage.holder(proxy, lifeline=True, drain=STUBBORN)
    rival, hold = stage.rival(), stage.works(holder)
    proxy.cut()
    stage.works(rival)
    stage.stops(holder, hold)
    proxy.mend()
    comes_back(stage, holder, rival)


@case(LEASE, also_with_two_names=True)
def dead_node(stage: Stage) -> None:
    node = stage.node()
    holder = stage.holder(node, lifeline=True, drain=STUBBORN)
    rival, hold = stage.rival(), stage.works(holder)
    node.kill()
    stage.works(rival)
    stage.stops(holder, hold)
    node.start()
    comes_back(stage, holder, rival)


@case(LEASE)
def frozen_node(stage: Stage) -> None:
    node = stage.node()
    holder = stage.holder(node, drain=STUBBORN)
    rival, hold = stage.rival(), stage.works(holder)
    node.freeze()
    stage.works(rival)
    stage.stops(holder, hold)
    node.thaw()
    comes_back(stage, holder, rival)
