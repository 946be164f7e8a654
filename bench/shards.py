"""How long a group of shards takes to settle after a member joins, and after one is lost."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median

from compare import settle
from processes import ELECTD, TOOL, Process, first_to_say, free_address
from systems import Electd

SIZES = [(1_024, 10), (10_240, 10), (1_024, 100)]


def join_and_lose(system: Electd, group: list[Process], tool: Process) -> tuple[float, ...]:
    """The milliseconds of both, and those of CPU that the join cost all nodes together."""
    everyone = [*system.nodes, *group]
    first_to_say([tool], f"^EVEN {len(group) - 1}$")
    settle()
    used = sum(node.cpu_seconds() for node in everyone)
    since = tool.signal(signal.SIGUSR1)
    join = first_to_say([tool], f"^EVEN {len(group)}$", since)[1] - since
    used = sum(node.cpu_seconds() for node in everyone) - used
    settle()
    since = group[0].signal(signal.SIGSTOP)
    loss = first_to_say([tool], f"^EVEN {len(group) - 1}$", since)[1] - since
    return join * 1e3, used * 1e3, loss * 1e3


def run(shards: int, members: int) -> tuple[float, ...]:
    with Electd() as system, ExitStack() as stack:
        endpoints = [free_address() for _ in range(members)]
        words = [ELECTD, "serve", system.voters(), "--ensemble=default", "--election=bench"]
        words += ["--http=off", "--candidate=never"]
        commands = [[*words, f"--name={address}", f"--grpc={address}"] for address in endpoints]
        group = [stack.enter_context(closing(Process(command))) for command in commands]
        system.leader()
        tool = stack.enter_context(closing(Process([TOOL, "shards", str(shards), *endpoints])))
        return join_and_lose(system, group, tool)


def shards(runs: int) -> Iterator[str]:
    yield "| Shards | Members | A join settles (ms) | Its CPU (ms) | A member is frozen (ms) |"
    yield "|--:|--:|--:|--:|--:|"
    for count, members in SIZES:
        columns = zip(*(run(count, members) for _ in range(runs)), strict=True)
        cells = [f"{median(column):,.0f} / {max(column):,.0f}" for column in columns]
        yield f"| {count:,} | {members} | {' | '.join(cells)} |"
