"""The same three systems with a cloud's distances and disks."""

import re
import subprocess
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice

import compare
import names
from compare import Results, Samples, record
from names import Make
from processes import ROOT, first_to_say
from systems import Electd, Etcd, System, ZooKeeper

ROUND_TRIPS = (1, 20)
FLUSH = 2
MANY = 10_000


def far_apart(make: Make, round_trip: int) -> System:
    system = names.with_slow_disk(make, FLUSH)
    system.round_trip = round_trip
    return system


def server_handover(make: Make, runs: int) -> Samples:
    with make() as system:
        yield from islice(compare.replace_leader(compare.HANDOVER, None, system), runs)


def win_many(make: Make, runs: int) -> Samples:
    with make() as system:
        # The first warms the servers.
        for run in range(runs + 1):
            with names.application(system, "hold", names.unique("held"), MANY) as (holder, _):
                first_to_say([holder], "^HOLDING")
                if run:
                    yield (
                        names.RATE.format(MANY),
                        MANY / float(holder.said("^HOLDING")[0][1].split()[1]),
                    )


def measure(runs: int, only: str) -> Results:
    subprocess.run([ROOT / "bench/peers/build"], check=True)
    systems: dict[str, Make] = {"electd": Electd, "etcd": Etcd, "ZooKeeper": ZooKeeper}
    scenarios: dict[str, Callable[[Make, int], Samples]] = {
        compare.HANDOVER: server_handover,
        names.WIN: partial(names.timed, names.WIN, "win", 20),
        names.HANDOVER: partial(names.timed, names.HANDOVER, "pass", 4),
        names.RATE.format(MANY): win_many,
    }
    results: Results = {}
    for round_trip in ROUND_TRIPS:
        for row, scenario in scenarios.items():
            for name, make in systems.items():
                label = f"{round_trip} ms apart: {row}"
                # A proxy accepts for a new leader that is not listening yet, which costs ZooKeeper 20 s.
                is_fair = (name, row) != ("ZooKeeper", compare.HANDOVER)
                if is_fair and re.search(only, f"{name}: {label}"):
                    with closing(scenario(partial(far_apart, make, round_trip), runs)) as samples:
                        for _, value in samples:
                            record(results, label, name, value)
    return results
