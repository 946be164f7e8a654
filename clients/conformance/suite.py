"""Runs cases, a few at a time."""

import itertools
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from cases import Case
from processes import Failure, Node
from stage import Inconclusive, Stage, interrupted

ATTEMPTS = 5


class Outcome(NamedTuple):
    failure: Exception | None
    logs: str


class Suite:
    def __init__(self, directory: Path, electd: str, voters: dict[int, Node]) -> None:
        self._directory, self._electd, self._voters = directory, electd, voters
        self._numbers = itertools.count(100)

    def attempt(self, case: Case, command: Sequence[str]) -> Outcome:
        # Numbers of one length, so that no case's name is a prefix of another's.
        directory = self._directory / f"case{next(self._numbers)}"
        stage = Stage(directory, self._electd, command, case.lease, self._voters[case.lease])
        try:
            with closing(stage):
                stage.until("the voter can grant", lambda: can_grant(stage.voter))
                case.play(stage)
            stage.check()
        except Failure as failure:
            return Outcome(failure, stage.logs())
        except Exception as error:  # noqa: BLE001 - one broken case must not hide the rest.
            return Outcome(error, traceback.format_exc() + stage.logs())
        return Outcome(None, "")

    def run(self, case: Case, command: Sequence[str]) -> Outcome:
        for _ in range(ATTEMPTS):
            outcome = self.attempt(case, command)
            if not isinstance(outcome.failure, Inconclusive):
                break
            print(f"again  {case.name}: {outcome.failure}", flush=True)
        return outcome


def can_grant(voter: Node) -> bool:
    """It leads its own election once its start-up wait of one lease is over."""
    if voter.status is not None:
        raise Failure(f"the voter exited: {voter.log()[-5:]}")
    return any(" leading " in line for line in voter.log())


@contextmanager
def started(electd: str, leases: Iterable[int]) -> Iterator[Suite]:
    """With one voter for each lease, which the cases share."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: interrupted.set())
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="electd-")))
        voters = {}
        for lease in set(leases):
            stage = Stage(directory / f"voter-{lease}", electd, [], lease, None)
            voters[lease] = stack.enter_context(closing(stage)).own_voter()
        yield Suite(directory, electd, voters)


def report(tasks: dict[str, Callable[[], Outcome]], jobs: int) -> int:
    """Runs them, prints each outcome, and gives the exit code."""

    def timed(name: str) -> tuple[str, Outcome, float]:
        began = time.monotonic()
        return name, tasks[name](), time.monotonic() - began

    failed, began = [], time.monotonic()
    with ThreadPoolExecutor(jobs) as threads:
        for future in as_completed([threads.submit(timed, name) for name in tasks]):
            name, (failure, logs), seconds = future.result()
            if interrupted.is_set():
                print("interrupted", flush=True)
                return 130
            if failure:
                failed.append(name)
                print(f"FAILED {name} ({seconds:.1f} s): {failure}\n{logs}", flush=True)
            else:
                print(f"ok     {name} ({seconds:.1f} s)", flush=True)
    summary = (
        f"{len(tasks) - len(failed)} of {len(tasks)} passed in {time.monotonic() - began:.0f} s"
    )
    print(summary + (f"; failed: {', '.join(failed)}" if failed else ""))
    return 1 if failed else 0
