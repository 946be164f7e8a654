"""Nodes and drivers as child processes. They write to files, so none ever waits for a reader."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from api import connect, services

SECOND = 10**9
"""Instants are the wall clock in nanoseconds, as in a driver's lines."""

LINE = re.compile(
    r"\d+ ((won|work|asked|stopped) \S+ \d+|leader \d+ \S+|leaders( \S+=\d+)* ?"
    r"|none|unknown|timeout|error( .*)?)"
)


class Failure(Exception):
    """The client broke a rule, or did not do what the case waited for."""


class Hold(NamedTuple):
    name: str
    epoch: int

    def __str__(self) -> str:
        return f"{self.name} in epoch {self.epoch}"


class Line(NamedTuple):
    at: int
    word: str
    rest: list[str]


class Port:
    """A free loopback port. It stays bound, so that nobody else gets it while its node is dead."""

    def __init__(self) -> None:
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"

    def close(self) -> None:
        self.socket.close()


class Process:
    def __init__(self, path: Path, command: Sequence[str], variables: Mapping[str, str]) -> None:
        foreign = re.compile(r"(?i)electd_|driver_|.*_proxy$")
        inherited = {name: value for name, value in os.environ.items() if not foreign.match(name)}
        self.name, self.command, self.variables = path.name, command, {**inherited, **variables}
        self.output, self.errors = Path(f"{path}.out"), Path(f"{path}.err")
        self.start()

    def start(self) -> None:
        self.may_exit = False
        with self.output.open("ab") as output, self.errors.open("ab") as errors:
            # A group of its own, so that signals reach a driver behind a wrapper script.
            self.child = subprocess.Popen(
                self.command,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )

    @property
    def status(self) -> int | None:
        return self.child.poll()

    def _signal(self, number: int) -> int:
        sent = time.time_ns()
        if self.status is None:
            os.killpg(self.child.pid, number)
        return sent

    def freeze(self) -> int:
        return self._signal(signal.SIGSTOP)

    def thaw(self) -> int:
        return self._signal(signal.SIGCONT)

    def terminate(self) -> int:
        self.may_exit = True
        return self._signal(signal.SIGTERM)

    def kill(self) -> int:
        self.may_exit = True
        sent = self._signal(signal.SIGKILL)
        self.child.wait()
        return sent

    def log(self) -> list[str]:
        return self.errors.read_text(errors="replace").splitlines()


class Node(Process):
    def __init__(self, path: Path, electd: str, settings: Mapping[str, object]) -> None:
        self.settings, self.endpoint = settings, str(settings["grpc"])
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        super().__init__(path, [electd, "serve", f"--name={path.name}", "--http=off", *flags], {})
        self.channel = connect(self.endpoint)

    @cached_property
    def api(self):
        return services.ElectionServiceStub(self.channel)

    def has_started(self) -> bool:
        return any(" started " in line for line in self.log())

    def close(self) -> None:
        self.kill()
        self.channel.close()


class Driver(Process):
    def __init__(self, path: Path, command: Sequence[str], variables: Mapping[str, str]) -> None:
        super().__init__(path, command, variables)
        self.lines: list[Line] = []
        """All but the `work` lines."""
        self.work: dict[Hold, list[int]] = {}
        self._offset = 0

    def read(self) -> None:
        with self.output.open("rb") as output:
            output.seek(self._offset)
            whole = output.read().rpartition(b"\n")
        self._offset += len(whole[0]) + len(whole[1])
        for text in whole[0].decode(errors="replace").splitlines():
            if not LINE.fullmatch(text):
                raise Failure(f"{self.name} printed {text!r}, which is not a driver's line")
            at, word, *rest = text.split()
            if word == "work":
                self.work.setdefault(Hold(rest[0], int(rest[1])), []).append(int(at))
            else:
                self.lines.append(Line(int(at), word, rest))

    def said(self, word: str) -> list[Line]:
        return [line for line in self.lines if line.word == word]

    def when(self, word: str) -> dict[Hold, int]:
        """For `won`, `asked` or `stopped`."""
        return {Hold(line.rest[0], int(line.rest[1])): line.at for line in self.said(word)}

    def holds(self) -> list[Hold]:
        """Those that it has won, and not stopped."""
        stopped = self.when("stopped")
        return [hold for hold in self.when("won") if hold not in stopped]

    def latest(self) -> str:
        """Its last line, without the time."""
        return " ".join([self.lines[-1].word, *self.lines[-1].rest]) if self.lines else ""

    def close(self) -> None:
        self.kill()

    def log(self) -> list[str]:
        """Of the work under each hold, only the first line and the last."""
        lines = [(line.at, " ".join([line.word, *line.rest])) for line in self.lines]
        for (name, epoch), times in self.work.items():
            lines.append((times[0], f"work {name} {epoch} (first)"))
            lines.append((times[-1], f"work {name} {epoch} (last of {len(times)})"))
        return [f"{clock(at)} {text}" for at, text in sorted(lines)] + super().log()


def clock(at: int) -> str:
    """As in a node's log."""
    return time.strftime("%H:%M:%S", time.gmtime(at // SECOND)) + f".{at % SECOND // 1000:06}"
