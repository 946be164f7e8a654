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


def case(lease: int, also_with_two_names: bool = False):
    """A library may use `Campaign` for one name and `CampaignMany` for two, each with its own code."""

    def register(play: Callable[[Stage], None]) -> Callable[[Stage], None]:
        def with_two_names(stage: Stage) -> None:
            stage.other_names = [f"{stage.name}/other"]
            play(stage)

        name = play.__name__.replace("_", "-")
        CASES.append(Case(name, lease, play))
        if also_with_two_names:
            CASES.append(Case(f"{name}-two-names", lease, with_two_names))
        return play

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


from . import answers, crashes, leading, reaching, watching  # noqa: F401
