"""electd, etcd, ZooKeeper and a Kubernetes Lease, each measured by the same code."""

import os
import random
import re
import signal
import subprocess
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial

from processes import ELECTD, Process, first_to_say, program, progress
from systems import Electd, Etcd, Lease, System, ZooKeeper

HANDOVER = "Planned handover, until the new leader leads (ms)"
RESIGN = "Application resigns, until the next is told (ms)"
FROZEN = "Leader frozen (ms)"
KILLED = "Leader killed (ms)"
APPLICATION_KILLED = "Application killed, at the shortest timeouts (ms)"
MEMORY = "Idle memory per node (MiB)"
CPU = "Idle CPU per node (% of a core)"
CALLS = "Status calls, 64 in flight (per second)"
CALL_CPU = "CPU per status call (µs)"

Samples = Generator[tuple[str, float], None, None]
"""Each with the row that it belongs to."""
Results = dict[str, dict[str, list[float]]]
"""By row, then by system."""


def record(results: Results, row: str, name: str, value: float) -> list[float]:
    """Gives that cell's values so far."""
    values = results.setdefault(row, {}).setdefault(name, [])
    values.append(value)
    progress(f"{name}: {row}: run {len(values)}: {value:.2f}")
    return values


def settle(leader_period: float = 0.5) -> None:
    """Lets the last run's work end, and picks a random phase of the heartbeat."""
    time.sleep(1.1 + random.uniform(0, leader_period))


def replace_leader(row: str, number: int | None, system: System) -> Samples:
    while True:
        old = system.leader()
        settle(2 if isinstance(system, Lease) else 0.5)
        since = system.hand_over(old) if number is None else system.nodes[old].signal(number)
        _, at = first_to_say(system.nodes, system.leads, since)
        yield row, (at - since) * 1e3
        if number is not None or not system.status_method:
            system.restart(old)


def replace_application(row: str, number: int, system: System, under_run: bool = False) -> Samples:
    def contender(node: int, run: int) -> Process:
        if under_run:
            words = ["run", "--endpoint", system.clients[node], "sh", "-c"]
            return Process([ELECTD, *words, "echo WON $$; exec sleep 600"])
        return Process(system.contender(node, f"{number}-{run}", number == signal.SIGKILL))

    time.sleep(2)
    for run in range(1_000):
        with closing(contender(run % 3, run)) as holder:
            first_to_say([holder], "^WON")
            with closing(contender((run + 1) % 3, run)) as rival:
                settle(1)
                assert not rival.said("^WON"), "two holders"
                victim = (
                    int(holder.said("^WON")[0][1].split()[1]) if under_run else holder.child.pid
                )
                since = time.monotonic()
                os.kill(victim, number)
                yield row, (first_to_say([rival], "^WON", since)[1] - since) * 1e3
                rival.signal(signal.SIGINT)
                rival.child.wait()


def status_calls(system: System) -> Samples:
    leader, count = system.leader(), 50_000
    (body := system.root / "request").write_bytes(bytes(5))
    url = f"http://{system.clients[leader]}{system.status_method}"
    headers = ["-Hcontent-type: application/grpc", "-Hte: trailers"]
    settle()
    while True:
        before = system.nodes[leader].cpu_seconds()
        command = [program("h2load"), f"-n{count}", "-c1", "-m64", f"-d{body}", *headers, url]
        report = subprocess.check_output(command, text=True, timeout=120)
        rate = re.search(r"([\d.]+) req/s", report)
        # A gRPC error is HTTP 200 too, but has no body.
        assert rate and f"{count} succeeded" in report and "(0) data" not in report, report
        yield CALLS, float(rate[1])
        yield CALL_CPU, (system.nodes[leader].cpu_seconds() - before) / count * 1e6


def idle(systems: dict[str, Callable[[], System]], runs: int, results: Results) -> None:
    """All at once, since none of them does anything. Each sample is the mean of three nodes."""
    with ExitStack() as stack:
        started = {name: stack.enter_context(make()) for name, make in systems.items()}
        for system in started.values():
            system.leader()
        time.sleep(10)
        for _ in range(runs):
            used = {name: sum(n.cpu_seconds() for n in s.nodes) for name, s in started.items()}
            time.sleep(2)
            for name, system in started.items():
                cpu = sum(node.cpu_seconds() for node in system.nodes) - used[name]
                memory = sum(node.resident_mebibytes() for node in system.nodes)
                results.setdefault(CPU, {}).setdefault(name, []).append(cpu / 3 / 2 * 100)
                results.setdefault(MEMORY, {}).setdefault(name, []).append(memory / 3)


def measure(runs: int, only: str) -> Results:
    handover = partial(replace_leader, HANDOVER, None)
    frozen = partial(replace_leader, FROZEN, signal.SIGSTOP)
    killed = partial(replace_leader, KILLED, signal.SIGKILL)
    resign = partial(replace_application, RESIGN, signal.SIGINT)
    application_killed = partial(replace_application, APPLICATION_KILLED, signal.SIGKILL)
    campaigning, with_tls = partial(Electd, "--candidate=campaign"), partial(Electd, tls=True)
    plan: list[tuple[str, Callable[[], System], list[Callable[[System], Samples]]]] = [
        ("electd", Electd, [handover, frozen, killed, status_calls]),
        ("electd", campaigning, [resign, application_killed]),
        ("electd, TLS", with_tls, [handover]),
        ("electd, lease=250ms", partial(Electd, "--lease=250ms"), [killed]),
        ("electd run", campaigning, [partial(application_killed, under_run=True)]),
        ("etcd", Etcd, [handover, frozen, killed, status_calls, resign, application_killed]),
        ("ZooKeeper", ZooKeeper, [handover, frozen, killed, resign, application_killed]),
        ("Kubernetes Lease", Lease, [handover, frozen, killed]),
    ]
    results: Results = {}
    for name, make, scenarios in plan:
        for scenario in scenarios:
            label = f"{name}: {scenario.args[0] if isinstance(scenario, partial) else CALLS}"
            if not re.search(only, label):
                continue
            with make() as system, closing(scenario(system)) as samples:
                for row, value in samples:
                    values = record(results, row, name, value)
                    slow = row.endswith("(ms)") and max(values) >= 10_000
                    if row != CALLS and len(values) >= (min(runs, 3) if slow else runs):
                        break
    if re.search(only, "idle"):
        progress("idle memory and CPU")
        systems: dict[str, Callable[[], System]] = {
            "electd": Electd,
            "electd, TLS": with_tls,
            "etcd": Etcd,
            "ZooKeeper": ZooKeeper,
        }
        idle(systems, runs, results)
    return results
