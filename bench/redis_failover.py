"""Redis under `electd supervise` beside Redis under Sentinel, as a writing client sees them."""

import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic

from compare import Results, settle
from processes import ELECTD, ROOT, Process, free_address, program, progress

KILLED = "Primary's Redis killed"
HOST_LOST = "Primary's host lost"
HANDOVER = "Planned handover"
TIME = "{}, until the next primary acknowledges a write (ms)"
LOST = "{}, acknowledged writes lost"
ROWS = [row.format(fault) for fault in (KILLED, HOST_LOST, HANDOVER) for row in (TIME, LOST)]

HOOK = shlex.quote(str(ROOT / "examples/redis/hook"))
PATIENCE = 60
NODES = range(3)


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        with socket.create_connection((host, int(port)), PATIENCE) as link:
            self.stream = link.makefile("rwb")

    def call(self, command: str) -> list[str]:
        """The reply, flattened. An error starts with a dash."""
        self.stream.write(f"{command}\r\n".encode())
        self.stream.flush()
        return self._receive()

    def _receive(self) -> list[str]:
        line = self.stream.readline().decode().strip()
        if not line:
            raise ConnectionError("closed")
        if line[0] == "*":
            return [word for _ in range(int(line[1:])) for word in self._receive()]
        if line[0] == "$" and line != "$-1":
            return [self.stream.read(int(line[1:]) + 2)[:-2].decode()]
        return [line.lstrip("+:")]

    def close(self) -> None:
        self.stream.close()


def call(address: str, command: str) -> list[str]:
    with closing(Connection(address)) as connection:
        return connection.call(command)


def until(condition: Callable[[], object]) -> None:
    deadline = monotonic() + PATIENCE
    while monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError


def family(process: int) -> list[int]:
    """A process and its descendants, parents first."""
    children: list[str] = []
    with suppress(OSError):
        for task in Path(f"/proc/{process}/task").iterdir():
            with suppress(OSError):
                children += (task / "children").read_text().split()
    return [process, *(one for child in children for one in family(int(child)))]


class Hosts(ABC):
    """Three, each with a Redis and whatever watches over it."""

    def __init__(self, timeout_milliseconds: int) -> None:
        self.timeout = timeout_milliseconds
        self._directory = tempfile.TemporaryDirectory(dir=ROOT / "target", prefix="bench-")
        self.root = Path(self._directory.name)
        self.servers = [free_address() for _ in NODES]
        self.watchers = [free_address() for _ in NODES]
        self.processes: list[list[Process]] = [[] for _ in NODES]

    @abstractmethod
    def start(self) -> None:
        """Returns once it is ready for a fault."""

    @abstractmethod
    def hand_over(self, old: int) -> None: ...

    def redis(self, node: int) -> list[str]:
        (directory := self.root / f"redis-{node}").mkdir()
        host, port = self.servers[node].split(":")
        own = ["--bind", host, "--port", port, "--dir", str(directory)]
        return [program("redis-server"), *own, "--save", "", "--repl-diskless-sync-delay", "0"]

    def is_replicating(self) -> bool:
        replies = (call(server, "INFO replication")[0] for server in self.servers)
        return any(reply.count("state=online") == 2 for reply in replies)

    def signal_host(self, node: int, number: int) -> None:
        for process in [one for each in self.processes[node] for one in family(each.child.pid)]:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    def close(self) -> None:
        for node in NODES:
            self.signal_host(node, signal.SIGKILL)
            for process in self.processes[node]:
                process.close()
        self._directory.cleanup()


class Supervised(Hosts):
    def start(self) -> None:
        voters = ",".join(f"{node + 1}={free_address()}" for node in NODES)
        hooks = [f"--{name}={HOOK} {name}" for name in ("promote", "demote", "follow", "progress")]
        for node, server in enumerate(self.servers):
            serve = [ELECTD, "serve", f"--voters={voters}", f"--id={node + 1}", "--http=off"]
            serve += [f"--grpc={self.watchers[node]}", f"--data-dir={self.root / str(node)}"]
            serve += [f"--address={server}", "--candidate=campaign", f"--lease={self.timeout}ms"]
            supervise = ["env", f"REDIS_LOCAL_PORT={server.split(':')[1]}", ELECTD, "supervise"]
            supervise += [f"--endpoint={self.watchers[node]}", *hooks, "--", *self.redis(node)]
            supervise += ["--replicaof", "127.0.0.1", "0"]
            self.processes[node] += [Process(serve), Process(supervise)]
        until(self.is_replicating)

    def hand_over(self, old: int) -> None:
        command = [ELECTD, "reelect", f"--endpoint={self.watchers[old]}"]
        subprocess.run(command, check=True, capture_output=True)


class Sentinels(Hosts):
    """`down-after-milliseconds` equals electd's lease: each is the silence that deposes a primary.

    `failover-timeout` sets how soon a split vote is tried again. It must also cover Sentinel's
    look at the promoted replica, which comes once a second.
    """

    def start(self) -> None:
        first = self.servers[0].split(":")
        for node in NODES:
            follow = ["--replicaof", *first] if node else []
            self.processes[node].append(Process([*self.redis(node), *follow]))
            until(partial(call, self.servers[node], "PING"))
        until(self.is_replicating)
        for node, watcher in enumerate(self.watchers):
            host, port = watcher.split(":")
            (path := self.root / f"sentinel-{node}.conf").write_text(
                f"bind {host}\nport {port}\ndir {self.root}\n"
                f"sentinel monitor bench {' '.join(first)} 2\n"
                f"sentinel down-after-milliseconds bench {self.timeout}\n"
                "sentinel failover-timeout bench 2000\n"
            )
            self.processes[node].append(Process([program("redis-server"), str(path), "--sentinel"]))
        until(lambda: all("slaves=2,sentinels=3" in call(one, "INFO")[0] for one in self.watchers))

    def hand_over(self, old: int) -> None:
        assert call(self.watchers[old], "SENTINEL FAILOVER bench") == ["OK"]


class Client:
    """Writes about once a millisecond to whichever Redis last became a primary.

    It asks the others for their role every 5 ms, so neither system's announcements can delay it.
    """

    def __init__(self, servers: list[str]) -> None:
        self.primary: int | None = None
        self.writes: list[tuple[float, int, str]] = []
        """When each was acknowledged, by which node, and what it added."""
        self._stopped = threading.Event()
        for node, server in enumerate(servers):
            threading.Thread(target=self._work, args=(node, server), daemon=True).start()

    def _work(self, node: int, server: str) -> None:
        numbers, was_primary = count(), False
        while not self._stopped.wait(0.005):
            with suppress(OSError), closing(Connection(server)) as connection:
                while not self._stopped.wait(0.001 if self.primary == node else 0.005):
                    if self.primary != node:
                        is_primary = connection.call("ROLE")[0] == "master"
                        if is_primary and not was_primary:
                            self.primary = node
                        was_primary = is_primary
                    if self.primary == node:
                        member = f"{node}/{next(numbers)}"
                        if connection.call(f"SADD writes {member}") == ["1"]:
                            self.writes.append((monotonic(), node, member))

    def close(self) -> None:
        self._stopped.set()


def sample(fault: str, hosts: Hosts) -> tuple[float, int]:
    """The milliseconds until another Redis acknowledges a write, and the writes that it lacks."""
    hosts.start()
    with closing(Client(hosts.servers)) as client:
        until(lambda: client.writes)
        settle(1)
        old = client.writes[-1][1]
        assert all(node == old for _, node, _ in client.writes), "a failover without a fault"
        process = re.findall(r"process_id:(\d+)", call(hosts.servers[old], "INFO server")[0])[0]
        since = monotonic()
        if fault == KILLED:
            os.kill(int(process), signal.SIGKILL)
        elif fault == HOST_LOST:
            hosts.signal_host(old, signal.SIGSTOP)
        else:
            hosts.hand_over(old)
        until(lambda: client.writes[-1][1] != old)
        writes = list(client.writes)
        at, new, _ = next(write for write in writes if write[1] != old)
        kept = set(call(hosts.servers[new], "SMEMBERS writes"))
        return (at - since) * 1e3, sum(member not in kept for _, _, member in writes)


SYSTEMS: dict[str, Callable[[], Hosts]] = {
    "electd": partial(Supervised, 1_000),
    "Sentinel, down after 1 s": partial(Sentinels, 1_000),
    "electd, lease=250ms": partial(Supervised, 250),
    "Sentinel, down after 250 ms": partial(Sentinels, 250),
}


def measure(runs: int, only: str) -> Results:
    results: Results = {}
    for fault in KILLED, HOST_LOST, HANDOVER:
        for name, make in SYSTEMS.items():
            if not re.search(only, f"{name}: {fault}", re.IGNORECASE):
                continue
            for run in range(1, runs + 1):
                with closing(make()) as hosts:
                    milliseconds, lost = sample(fault, hosts)
                for row, value in (TIME, milliseconds), (LOST, lost):
                    results.setdefault(row.format(fault), {}).setdefault(name, []).append(value)
                progress(f"{name}: {fault}: run {run}: {milliseconds:.0f} ms, {lost} lost")
    return results
