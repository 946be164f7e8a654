"""Named elections in electd, etcd and ZooKeeper, each measured by the same code."""

import json
import random
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from statistics import median

from compare import Results, Samples, record, settle
from processes import ELECTD, ROOT, TOOL, Process, first_to_say, free_address
from systems import ZOOKEEPER_JARS, Electd, Etcd, System, ZooKeeper

WIN = "Win a free name (ms)"
RATE = "Names won, {:,} in all (per second)"
MEMORY = "Memory of the largest server, {:,} names (MiB)"
SIDECAR_MEMORY = "Memory of the sidecar, {:,} names (MiB)"
CPU = "Idle CPU per server, {:,} names (% of a core)"
TRAFFIC = "Idle traffic per server, {:,} names (bytes a second)"
HANDOVER = "Planned handover of a name (ms)"
SLOW_HANDOVER = "Planned handover of a name, 50 ms flushes (ms)"
UNDISTURBED = "Longest wait for a name, no server killed (ms)"
KILLED = "Longest wait for a name, leader killed (ms)"
APPLICATION_FROZEN = "Application frozen, until its {:,} names have moved (ms)"
SIDECAR_FROZEN = "Sidecar frozen, until its {:,} names have moved (ms)"

PEERS = ROOT / "target/bench/peers"
APPLICATIONS: dict[type[System], list[str]] = {
    Electd: [TOOL],
    Etcd: [str(PEERS / "etcd")],
    ZooKeeper: ["java", "-cp", f"{ZOOKEEPER_JARS}:{PEERS}", "ZooKeeperNames"],
}

Make = Callable[[], System]
_numbers = iter(range(100_000))


def unique(word: str) -> str:
    return f"{word}-{next(_numbers)}"


@contextmanager
def application(
    system: System, command: str, *arguments: object
) -> Iterator[tuple[Process, list[Process]]]:
    """With its sidecars. A peer's application talks to the leader, where it is served soonest."""
    leader, count = system.leader(), 2 if command == "pass" else 1
    servers = system.clients[leader:] + system.clients[:leader]
    endpoints, sidecars = list(map(system.from_afar, servers)), []
    with ExitStack() as stack:
        if isinstance(system, Electd):
            endpoints = [free_address() for _ in range(count)]
            for address in endpoints:
                words = [ELECTD, "serve", system.voters(), "--ensemble=default", "--election=bench"]
                words += [f"--name={unique('side')}", f"--grpc={address}", "--http=off"]
                sidecar = Process([*words, "--candidate=never"])
                sidecars.append(stack.enter_context(closing(sidecar)))
        endpoints = [",".join(endpoints)] if command == "keep-winning" else endpoints[:count]
        words = [*APPLICATIONS[type(system)], command, *endpoints, *map(str, arguments)]
        yield stack.enter_context(closing(Process(words))), sidecars


def printed(process: Process, pattern: str) -> str:
    first_to_say([process], pattern)
    return process.said(pattern)[0][1]


def timed(row: str, command: str, count: int, make: Make, runs: int) -> Samples:
    """Each sample is the median of `count`."""
    with make() as system:
        # ZooKeeper's servers are slow until the JVM has compiled them.
        if isinstance(system, ZooKeeper):
            warming = "hold" if system.round_trip else "win"
            with application(system, warming, unique("warm"), 4_000) as (process, _):
                first_to_say([process], r"^\[\d|^HOLDING")
        for _run in range(runs):
            with application(system, command, unique(command), count) as (process, _):
                yield row, median(json.loads(printed(process, r"^\[\d")))


def traffic(servers: list[Process]) -> dict[str, int]:
    """The bytes that each of their TCP connections has sent and received."""
    listing = subprocess.check_output(["ss", "-tinpHO"], text=True, timeout=10)
    return {
        " ".join(line.split()[3:5]): sum(
            map(int, re.findall(r"bytes_(?:sent|received):(\d+)", line))
        )
        for line in listing.splitlines()
        if any(f"pid={server.child.pid}," in line for server in servers)
    }


def idle(system: System, count: int, runs: int) -> Samples:
    time.sleep(2)
    for _ in range(runs):
        before, started = traffic(system.nodes), time.monotonic()
        used = sum(node.cpu_seconds() for node in system.nodes)
        time.sleep(1)
        used = sum(node.cpu_seconds() for node in system.nodes) - used
        moved = sum(total - before.get(link, 0) for link, total in traffic(system.nodes).items())
        server_seconds = (time.monotonic() - started) * len(system.nodes)
        yield CPU.format(count), used / server_seconds * 100
        yield TRAFFIC.format(count), moved / server_seconds


def holding(count: int, make: Make, runs: int) -> Samples:
    """On new servers each time, so that memory is that of these names alone."""
    for run in range(min(runs, 3) if count else 1):
        with make() as system, application(system, "hold", "held", count) as (holder, sidecars):
            seconds = float(printed(holder, "^HOLDING").split()[1])
            if count:
                yield RATE.format(count), count / seconds
                yield MEMORY.format(count), max(node.resident_mebibytes() for node in system.nodes)
                for sidecar in sidecars:
                    yield SIDECAR_MEMORY.format(count), sidecar.resident_mebibytes()
            if run == 0:
                yield from idle(system, count, runs)
            assert holder.child.poll() is None, holder.lines[-8:]


def longest_wait(system: System, kill: bool) -> float:
    with application(system, "keep-winning", unique("kept")) as (process, _):
        first_to_say([process], "^WINNING")
        time.sleep(random.uniform(0.5, 0.7))
        if kill:
            since = system.nodes[system.leader()].signal(signal.SIGKILL)
            # A pause could also come with the next leader.
            first_to_say(system.nodes, system.leads, since)
        time.sleep(0.4)
        process.signal(signal.SIGINT)
        return float(printed(process, r"^[\d.]+$"))


def killed(make: Make, runs: int) -> Samples:
    with make() as system:
        for _ in range(runs):
            for node, process in enumerate(system.nodes):
                if process.child.poll() is not None:
                    system.restart(node)
            yield UNDISTURBED, longest_wait(system, kill=False)
            yield KILLED, longest_wait(system, kill=True)


def frozen(row: str, count: int, make: Make, runs: int) -> Samples:
    with make() as system:
        for _run in range(runs):
            hold = partial(application, system, "hold", unique("frozen"), count)
            with hold() as (holder, sidecars):
                first_to_say([holder], "^HOLDING")
                with hold() as (rival, _):
                    first_to_say([rival], "^BIDDING")
                    settle()
                    assert not rival.said("^HOLDING"), "two holders"
                    since = (sidecars[0] if row == SIDECAR_FROZEN else holder).signal(
                        signal.SIGSTOP
                    )
                    yield row.format(count), (first_to_say([rival], "^HOLDING")[1] - since) * 1e3


def with_slow_disk(make: Make, milliseconds: int) -> System:
    system = make()
    system.wrapper = [
        "strace",
        "-Dfo/dev/null",
        "--seccomp-bpf",
        # strace stops a new thread at every call until it makes a traced one. Each begins with one of the last two.
        "--trace=fsync,fdatasync,sigaltstack,set_robust_list",
        f"--inject=fsync,fdatasync:delay_exit={milliseconds * 1000}",
    ]
    return system


def measure(runs: int, only: str, count: int) -> Results:
    subprocess.run([ROOT / "bench/peers/build"], check=True)
    systems: dict[str, Make] = {"electd": Electd, "etcd": Etcd, "ZooKeeper": ZooKeeper}
    slow: dict[str, Make] = {n: partial(with_slow_disk, systems[n], 50) for n in ("electd", "etcd")}
    held = [row.format(count) for row in (RATE, MEMORY, SIDECAR_MEMORY, CPU, TRAFFIC)]
    plan: list[tuple[list[str], dict[str, Make], Callable[[Make, int], Samples]]] = [
        ([WIN], systems, partial(timed, WIN, "win", 1_000)),
        ([*held, "idle"], systems, partial(holding, count)),
        ([CPU.format(0), TRAFFIC.format(0), "idle"], systems, partial(holding, 0)),
        ([HANDOVER], systems, partial(timed, HANDOVER, "pass", 12)),
        ([SLOW_HANDOVER], slow, partial(timed, SLOW_HANDOVER, "pass", 6)),
        ([UNDISTURBED, KILLED], systems, killed),
    ]
    for row in APPLICATION_FROZEN, SIDECAR_FROZEN:
        plan.append(
            ([row.format(count // 10)], {"electd": Electd}, partial(frozen, row, count // 10))
        )
    results: Results = {}
    for rows, makers, scenario in plan:
        for name, make in makers.items():
            if any(re.search(only, f"{name}: {row}") for row in rows):
                with closing(scenario(make, runs)) as samples:
                    for row, value in samples:
                        record(results, row, name, value)
    return results
