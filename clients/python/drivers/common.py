"""What the two conformance drivers share: their settings, and the lines that they print."""

import os
import time
from typing import Self, TypedDict

import electd

STEP = 0.005
DRAIN = int(os.environ.get("DRIVER_DRAIN_MS") or 0) / 1000


class Settings(TypedDict):
    endpoint: str
    lifeline: bool
    tls: electd.TLS | None


def settings() -> Settings:
    get, tls = os.environ.get, None
    if ca := get("DRIVER_TLS_CA"):
        cert, key = get("DRIVER_TLS_CERT") or None, get("DRIVER_TLS_KEY") or None
        tls = electd.TLS(ca=ca, ensemble=get("DRIVER_ENSEMBLE", ""), cert=cert, key=key)
    lifeline = get("DRIVER_LIFELINE") == "1"
    return {"endpoint": os.environ["ELECTD_ENDPOINT"], "lifeline": lifeline, "tls": tls}


def say(line: str, when: int | None = None) -> None:
    os.write(1, f"{when or time.time_ns()} {line}\n".encode())


class Work:
    """Prints `won` on entry, and `stopped` on exit."""

    def __init__(self, guard: electd.Guard | electd.aio.Guard) -> None:
        self._guard, self._hold = guard, f"{guard.election} {guard.epoch}"
        self._drained: float | None = None

    def __enter__(self) -> Self:
        say(f"won {self._hold}")
        return self

    def __exit__(self, *_: object) -> None:
        say(f"stopped {self._hold}")

    def step(self) -> bool:
        """Whether to go on."""
        if self._drained is None and self._guard.stop_requested:
            say(f"asked {self._hold}")
            self._drained = time.monotonic() + DRAIN
        if self._drained is not None and time.monotonic() >= self._drained:
            return False
        when = time.time_ns()
        if not self._guard.valid:
            return False
        say(f"work {self._hold}", when)
        return True


class Changes:
    """Prints a view unless its line is the same as the last."""

    def __init__(self) -> None:
        self._last = ""

    def show(self, view: electd.State | dict[str, electd.Leadership] | None) -> None:
        if view is None:
            line = "unknown"
        elif isinstance(view, dict):
            line = " ".join(["leaders", *(f"{name}={view[name].epoch}" for name in sorted(view))])
        else:
            line = f"leader {view.epoch} {view.leader.name}" if view.leader else "none"
        if line != self._last:
            say(line)
        self._last = line
