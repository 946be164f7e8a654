"""The cases. Each is a function of a stage; the checks of `checks.py` run all the while."""

from collections.abc import Callable
from typing import NamedTuple

from processes import Failure
from stage import Stage


class Case(NamedTuple):
    name: str
    lease: int
    play: Callable[[Stage], None]


CASES: list[Case] = []


def case(lease: int):
    def register(play: Callable[[Stage], None]) -> Callable[[Stage], None]:
        CASES.append(Case(play.__name__.replace("_", "-"), lease, play))
        return play

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


from . import answers, crashes, leading, reaching, watching  # noqa: F401
