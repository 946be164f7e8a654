"""The client libraries, through their conformance drivers, beside `electd run`, etcd and ZooKeeper."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import count, islice

from compare import Results, Samples, record, replace_application, settle
from names import traffic, unique
from processes import ELECTD, ROOT, Process, first_to_say, program
from systems import Electd, Etcd, System, ZooKeeper

LIFELINE = "Application killed, with a lifeline (ms)"
ENSEMBLE_LIFELINE = "The same, on the ensemble's election (ms)"
NO_LIFELINE = "Application killed, without a lifeline (ms)"
LOCK = "A free lock, from the command's start to its exit (ms)"
CPU = "Idle CPU of a client, {} (% of a core)"
TRAFFIC = "Idle traffic of a client, {} (bytes a second)"
HELD = {1: "1 name", 1_000: "1,000 names"}
ROWS = [
    LIFELINE,
    ENSEMBLE_LIFELINE,
    NO_LIFELINE,
    LOCK,
    *(row.format(names) for row in (CPU, TRAFFIC) for names in HELD.values()),
]

BUILT = ROOT / "target/bench/clients"
PYTHON = ROOT / "clients/python"
IN_PYTHON = ["env", f"PYTHONPATH={PYTHON}", sys.executable]
DRIVERS = {
    "Rust": [str(ROOT / "target/release/examples/conformance-driver")],
    "Go": [str(BUILT / "go-driver")],
    "Python, threads": [*IN_PYTHON, str(PYTHON / "drivers/threads.py")],
    "Python, asyncio": [*IN_PYTHON, str(PYTHON / "drivers/tasks.py")],
}
COLUMNS = [*DRIVERS, "electd run", "etcd", "ZooKeeper"]

WORKS = r"^\d+ work "
Application = Callable[[str, str], Process]
"""Starts one on an endpoint, for an election. It says `WORKS` once it does."""
Scenario = Callable[[System], Samples]


def drive(driver: Sequence[str], endpoint: str, *words: str, lifeline: bool = False) -> Process:
    variables = [f"ELECTD_ENDPOINT={endpoint}", f"DRIVER_LIFELINE={lifeline:d}"]
    return Process(["env", *variables, *driver, *words])


def leader(driver: Sequence[str], lifeline: bool, endpoint: str, election: str) -> Process:
    return drive(driver, endpoint, "lead", election, lifeline=lifeline)


def under_run(endpoint: str, election: str) -> Process:
    words = [ELECTD, "run", f"--endpoint={endpoint}", f"--election={election}"]
    return Process([*words, "sh", "-c", "echo $$ work begins; exec sleep 600"])


def killed(row: str, application: Application, system: System) -> Samples:
    """From SIGKILL until an application on another node works."""
    for run in count():
        election = "default" if row == ENSEMBLE_LIFELINE else unique("killed")
        with closing(application(system.clients[run % 3], election)) as holder:
            first_to_say([holder], WORKS)
            with closing(application(system.clients[(run + 1) % 3], election)) as rival:
                settle(1)
                assert not rival.said(WORKS), "two holders"
                since = holder.signal(signal.SIGKILL)
                yield row, (first_to_say([rival], WORKS)[1] - since) * 1e3


def lock(command: Callable[[System], list[str]], system: System) -> Samples:
    """Runs `true` under a lock that nobody has."""
    system.leader()
    settle(1)
    subprocess.run([*command(system), unique("warm"), "true"], check=True, capture_output=True)
    while True:
        words, since = [*command(system), unique("lock"), "true"], time.monotonic()
        subprocess.run(words, check=True, capture_output=True)
        yield LOCK, (time.monotonic() - since) * 1e3


def electd_lock(system: System) -> list[str]:
    assert isinstance(system, Electd)
    return [str(ELECTD), "run", "--once", system.voters(), "--ensemble=default", "--election"]


def etcd_lock(system: System) -> list[str]:
    return [program("etcdctl"), f"--endpoints={system.clients[0]}", "lock"]


def idle(driver: Sequence[str], names: int, system: System) -> Samples:
    words = ["hold", unique("idle"), str(names)]
    with closing(drive(driver, system.clients[0], *words)) as holder:
        for index in range(names):
            first_to_say([holder], rf" won \S+/{index} ")
        time.sleep(2)
        while True:
            before, used, started = traffic([holder]), holder.cpu_seconds(), time.monotonic()
            time.sleep(2)
            used, after = holder.cpu_seconds() - used, traffic([holder])
            seconds = time.monotonic() - started
            moved = sum(total - before.get(link, 0) for link, total in after.items())
            assert len(holder.said(" won ")) == names and not holder.said(" stopped "), "not idle"
            yield CPU.format(HELD[names]), used / seconds * 100
            yield TRAFFIC.format(HELD[names]), moved / seconds


def measure(runs: int, only: str) -> Results:
    BUILT.mkdir(exist_ok=True)
    subprocess.run([ROOT / "clients/go/build", BUILT], check=True)
    electd = partial(Electd, "--candidate=campaign")
    plan: list[tuple[str, Callable[[], System], list[str], Scenario]] = []
    for name, driver in DRIVERS.items():
        for row in LIFELINE, ENSEMBLE_LIFELINE, NO_LIFELINE:
            application = partial(leader, driver, row != NO_LIFELINE)
            plan.append((name, electd, [row], partial(killed, row, application)))
        for names, text in HELD.items():
            rows = [CPU.format(text), TRAFFIC.format(text)]
            plan.append((name, electd, rows, partial(idle, driver, names)))
    for row in LIFELINE, ENSEMBLE_LIFELINE:
        plan.append(("electd run", electd, [row], partial(killed, row, under_run)))
    plan.append(("electd run", Electd, [LOCK], partial(lock, electd_lock)))
    plan.append(("etcd", Etcd, [LOCK], partial(lock, etcd_lock)))
    peer_killed = partial(replace_application, NO_LIFELINE, signal.SIGKILL)
    plan.append(("etcd", Etcd, [NO_LIFELINE], peer_killed))
    plan.append(("ZooKeeper", ZooKeeper, [NO_LIFELINE], peer_killed))

    results: Results = {}
    for name, make, rows, scenario in plan:
        if not any(re.search(only, f"{name}: {row}", re.IGNORECASE) for row in rows):
            continue
        # What idles varies little from one sample to the next.
        wanted = runs if len(rows) == 1 else min(runs, 5) * len(rows)
        with make() as system, closing(scenario(system)) as samples:
            for row, value in islice(samples, wanted):
                record(results, row, name, value)
    return results
