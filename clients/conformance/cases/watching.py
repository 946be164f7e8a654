"""Following one election, or a prefix."""

import time

from processes import SECOND, Driver, Node
from stage import LEASE, Stage

from . import case, require


def says(stage: Stage, watcher: Driver, text: str) -> None:
    stage.until(f"{watcher.name} says `{text}`", lambda: watcher.latest() == text)


def names_leader(stage: Stage, watcher: Driver, holder: Driver, node: Node) -> None:
    stage.until(
        f"{watcher.name} names {node.name}",
        lambda: any(
            watcher.latest() == f"leader {epoch} {node.name}" for _, epoch in holder.holds()
        ),
    )


def lists(stage: Stage, watcher: Driver, count: int, *holders: Driver) -> None:
    def is_right() -> bool:
        holds = sorted(hold for holder in holders for hold in holder.holds())
        words = [f"{name}={epoch}" for name, epoch in holds]
        return len(holds) == count and watcher.latest() == " ".join(["leaders", *words])

    stage.until(f"{watcher.name} lists {count} leaders", is_right)


def stays_quiet(stage: Stage, watcher: Driver) -> None:
    """A client that asks for no keep-alives takes a quiet election for a silent node."""
    stage.until(
        f"{watcher.name} stays quiet while nothing changes",
        lambda: (
            watcher.latest() != "unknown" and time.time_ns() > watcher.lines[-1].at + 2 * SECOND
        ),
    )


@case(LEASE)
def watch(stage: Stage) -> None:
    first, second = stage.node(), stage.node()
    watcher = stage.driver(stage.node(), "watch", stage.name)
    says(stage, watcher, "none")
    holder = stage.holder(first)
    names_leader(stage, watcher, holder, first)
    rival = stage.rival(second)
    stays_quiet(stage, watcher)
    holder.terminate()
    names_leader(stage, watcher, rival, second)
    rival.terminate()
    says(stage, watcher, "none")
    watcher.terminate()
    stage.exits(watcher, 0)


@case(LEASE)
def list_prefix(stage: Stage) -> None:
    node, prefix = stage.node(), f"{stage.name}/"
    stage.holder(node)
    watcher = stage.driver(stage.node(), "list", prefix)
    lists(stage, watcher, 0)
    first = stage.driver(node, "lead", f"{prefix}c", f"{prefix}a")
    second = stage.driver(node, "lead", f"{prefix}b")
    lists(stage, watcher, 3, first, second)
    stays_quiet(stage, watcher)
    first.terminate()
    lists(stage, watcher, 1, second)
    watcher.terminate()
    stage.exits(watcher, 0)


def moves_to_another_node(stage: Stage, command: str, only_the_stream: bool) -> None:
    """The old connection stays open, and only a new one reaches a node that answers."""
    old, new = stage.node(), stage.node()
    proxy = stage.proxy(old) if only_the_stream else None
    service = stage.service(proxy or old)

    def knows(holder: Driver) -> None:
        if command == "watch":
            names_leader(stage, watcher, holder, new)
        else:
            lists(stage, watcher, 1, holder)

    # A list must also forget the name that lost its leader meanwhile.
    names = [stage.name] * 2 if command == "watch" else [f"{stage.name}/a", f"{stage.name}/b"]
    first = stage.driver(new, "lead", names[0])
    watcher = stage.driver(service, command, stage.name)
    knows(first)
    service.target = None
    if proxy:
        proxy.withholds, most = True, proxy.opened + 4
        reason = "same connection: it keeps retrying where it gets no answer"
        stage.rules.append(lambda: require(proxy.opened <= most, reason))
    else:
        old.freeze()
    says(stage, watcher, "unknown")
    first.terminate()
    stage.exits(first, 0)
    service.target = new.endpoint
    knows(stage.driver(new, "lead", names[1]))


@case(LEASE)
def watch_frozen_node(stage: Stage) -> None:
    moves_to_another_node(stage, "watch", only_the_stream=False)


@case(LEASE)
def watch_silent_stream(stage: Stage) -> None:
    moves_to_another_node(stage, "watch", only_the_stream=True)


@case(LEASE)
def list_frozen_node(stage: Stage) -> None:
    moves_to_another_node(stage, "list", only_the_stream=False)


@case(LEASE)
def list_silent_stream(stage: Stage) -> None:
    moves_to_another_node(stage, "list", only_the_stream=True)
