"""Checks of what the application passes in."""

import re

_NAME_BYTES = 253
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def check_name(name: str, what: str = "the election's name") -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    if _UNPRINTABLE.search(name):
        raise ValueError(f"{what} {name!r} holds a control character")
    if len(name.encode()) > _NAME_BYTES:
        raise ValueError(f"{what} is longer than {_NAME_BYTES} bytes")


def check_integer(number: int, what: str, least: int, most: int = 2**63 - 1) -> None:
    if not isinstance(number, int) or isinstance(number, bool):
        raise TypeError(f"{what} must be an int, not {type(number).__name__}")
    if not least <= number <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {number}")


def check_seconds(seconds: float | None, what: str) -> float:
    """`None` means for ever."""
    if seconds is None:
        return float("inf")
    if not isinstance(seconds, int | float):
        raise TypeError(f"{what} must be a number of seconds, not {type(seconds).__name__}")
    if not seconds >= 0:
        raise ValueError(f"{what} must be zero or more seconds, not {seconds}")
    return seconds
