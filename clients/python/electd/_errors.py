"""What can go wrong. A bad argument raises `ValueError` or `TypeError` instead."""


class Error(Exception):
    """The base of this library's errors."""


class Unreachable(Error):
    """No node answered."""


class Refused(Error):
    """The node answered with an error. `code` names gRPC's status, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class Timeout(Error, TimeoutError):
    """The election was not won in time."""


class Lost(Error):
    """The grant was about to end, so the `async with` block was cancelled."""


class Closed(Error):
    """The client was stopped or closed, or belongs to the parent of this process."""
