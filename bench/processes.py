"""Child processes whose output lines are stamped as they arrive. Nothing is polled."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

ROOT = Path(__file__).resolve().parent.parent
ELECTD = str(ROOT / "target/bench/image/electd")
TOOL = str(ROOT / "target/release/examples/bench-tool")

_arrived = threading.Condition()
_ports = iter(range(20_000, 32_000))


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not on PATH; see docs/benchmarks.md")


def free_address() -> str:
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            # Or a child that another thread is starting would keep the port taken for a moment.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"
    sys.exit("no free port")


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Process:
    def __init__(self, command: Sequence[str]) -> None:
        foreign = re.compile(r"(?i)electd_|etcd|.*_proxy$")
        self.lines: list[tuple[float, str]] = []
        self.child = subprocess.Popen(
            command,
            env={name: value for name, value in os.environ.items() if not foreign.match(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self.child.stdout or ():
            stamp = monotonic()
            with _arrived:
                self.lines.append((stamp, line))
                _arrived.notify_all()

    def said(self, pattern: str, since: float = 0) -> list[tuple[float, str]]:
        return [(at, line) for at, line in self.lines if at >= since and re.search(pattern, line)]

    def signal(self, number: int) -> float:
        sent = monotonic()
        self.child.send_signal(number)
        return sent

    def cpu_seconds(self) -> float:
        """From the process's own CPU clock, which is exact where /proc counts in ticks."""
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def resident_mebibytes(self) -> float:
        pages = int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def close(self) -> None:
        self.child.kill()
        self.child.wait()


def first_to_say(processes: Sequence[Process], pattern: str, since: float = 0) -> tuple[int, float]:
    """Which process first printed `pattern` after `since`, and when."""

    def hits() -> list[tuple[float, int]]:
        return [(at, n) for n, each in enumerate(processes) for at, _ in each.said(pattern, since)]

    with _arrived:
        if found := _arrived.wait_for(hits, timeout=120):
            at, index = min(found)
            return index, at
    last = "".join(line for each in processes for _, line in each.lines[-8:])
    raise TimeoutError(f"nothing printed {pattern!r}:\n{last}")
