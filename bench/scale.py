"""electd alone: many watchers, many guests, many handovers, and too little CPU."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from processes import TOOL, Process, first_to_say
from systems import Electd


def cpu_percent(process: Process, seconds: float = 5) -> float:
    before = process.cpu_seconds()
    time.sleep(seconds)
    return (process.cpu_seconds() - before) / seconds * 100


def watchers(count: int, connections: int) -> str:
    with Electd() as system:
        node = system.nodes[(leader := system.leader())]
        tool = [TOOL, "fan-out", system.clients[leader], str(count), str(connections)]
        with closing(Process(tool)) as process:
            first_to_say([process], "^watching")
            before = node.cpu_seconds()
            first_to_say([process], r"^\[")
            cpu, memory = (node.cpu_seconds() - before) * 1e3, node.resident_mebibytes()
            times = json.loads(process.said(r"^\[")[0][1])
    return (
        f"| {count:,} watchers on {connections:,} connections | a handover reaches the last after "
        f"{median(times):.0f} / {max(times):.0f} ms | {cpu / len(times):.0f} ms of CPU per handover "
        f"| {memory:.0f} MiB |"
    )


def guests(count: int) -> str:
    with Electd(guests=count) as system:
        for node in system.nodes:
            first_to_say([node], f"{system.joined}|{system.leads}")
        cpu, memory, times = cpu_percent(system.nodes[0]), system.nodes[0].resident_mebibytes(), []
        for run in range(20):
            old = system.leader()
            time.sleep(0.5 + run * 0.005)
            since = system.nodes[old].signal(signal.SIGKILL)
            times.append((first_to_say(system.nodes, system.leads, since)[1] - since) * 1e3)
            system.restart(old)
    return (
        f"| {count} guests | a killed leader is replaced after {median(times):,.0f} / "
        f"{max(times):,.0f} ms | {cpu:.1f}% of a core per voter | {memory:.0f} MiB |"
    )


def many_guests(count: int) -> str:
    with Electd() as system:
        system.leader()
        with closing(Process([TOOL, "guests", str(count), *system.peers])) as crowd:
            first_to_say([crowd], "^ALL KNOW")
            time.sleep(2)
            settled = time.monotonic()
            cpu, leads, known = cpu_percent(system.nodes[0]), [], []
            for run in range(20):
                time.sleep(0.5 + run * 0.01)
                since = system.hand_over(system.leader())
                leads.append((first_to_say(system.nodes, system.leads, since)[1] - since) * 1e3)
                known.append((first_to_say([crowd], "^ALL KNOW", since)[1] - since) * 1e3)
            assert not crowd.said("^LOST", settled), crowd.lines[-3:]
            memory = system.nodes[0].resident_mebibytes()
    return (
        f"| {count:,} guests in one process | a handover takes {median(leads):.1f} / {max(leads):.1f} ms, "
        f"and reaches the last after {median(known):.0f} / {max(known):.0f} ms "
        f"| {cpu:.1f}% of a core per idle voter | {memory:.0f} MiB |"
    )


def handovers() -> str:
    with Electd("--log-level=warn") as system:
        memory = []
        for count in (1_000, 10_000):
            subprocess.run([TOOL, "hand-over", system.clients[0], str(count)], check=True)
            memory.append(max(node.resident_mebibytes() for node in system.nodes))
    return f"| 10,000 handovers | | | {memory[0]:.1f} MiB before, {memory[1]:.1f} MiB after |"


def scale(only: str) -> Iterator[str]:
    yield "| Load | Time, median / worst | CPU | Memory of one node |\n|---|---|---|---|"
    sizes = ((1_000, 10), (10_000, 100), (1_000, 1_000), (8_000, 8_000))
    loads = [
        *(partial(watchers, *size) for size in sizes),
        partial(guests, 20),
        partial(guests, 200),
        partial(many_guests, 2_000),
        partial(handovers),
    ]
    yield from (load() for load in loads if re.search(only, f"{load.func.__name__} {load.args}"))


@contextmanager
def throttled(process: Process) -> Iterator[None]:
    """Holds a process to 10 ms in every 100, as a Kubernetes limit of 100m does. Needs root."""
    version_2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    group = (
        Path("/sys/fs/cgroup" if version_2 else "/sys/fs/cgroup/cpu")
        / f"electd-bench-{process.child.pid}"
    )
    group.mkdir()
    try:
        file, quota = ("cpu.max", "10000 100000") if version_2 else ("cpu.cfs_quota_us", "10000")
        (group / file).write_text(quota)
        (group / "cgroup.procs").write_text(str(process.child.pid))
        yield
    finally:
        process.close()
        group.rmdir()


def steady(minutes: float) -> Iterator[str]:
    """Two ensembles at once, one of them throttled, while other work saturates every core."""
    with ExitStack() as stack:
        plain, limited = stack.enter_context(Electd()), stack.enter_context(Electd())
        for node in limited.nodes:
            stack.enter_context(throttled(node))
        plain.leader(), limited.leader()
        since = time.monotonic()
        for _ in range(2 * (os.cpu_count() or 1)):
            stack.enter_context(closing(Process(["sh", "-c", "while :; do :; done"])))
        time.sleep(minutes * 60)
        for label, system in (
            ("every core saturated", plain),
            ("and throttled to a tenth of a core", limited),
        ):
            assert all(node.child.poll() is None for node in system.nodes)
            changes = sum(len(node.said("leading", since)) for node in system.nodes)
            yield f"| {minutes:g} minutes, {label} | {changes} changes of leader |"
