"""The clock that grants are counted on, and the waits that every part agrees on."""

import time
from typing import Any

# How long a connect, or a call that needs no other node, may take.
PATIENCE = 3.0
RETRY = 0.1

# Each runs on through a suspend: the first on Linux, the second on macOS.
_CLOCK: int | None = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))


def now() -> float:
    return time.monotonic() if _CLOCK is None else time.clock_gettime(_CLOCK)


def until(instant: float) -> float:
    """A timeout that every way of waiting accepts. The caller looks again when it ends."""
    return min(max(instant - now(), 0), 3600)


def seconds(duration: Any) -> float:
    return float(duration.seconds + duration.nanos / 1e9)
