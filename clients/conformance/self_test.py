"""Shows that the checks can fail: each fault of `faulty.py` must be caught, for the right reason."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from cases import Case
from processes import Failure
from suite import ATTEMPTS, Outcome, Suite

FAULTY = [sys.executable, str(Path(__file__).with_name("faulty.py"))]

CAUGHT_BY = {
    "late-answers": ("counts-from-arrival", "past the deadline"),
    "reordered-answers": ("counts-from-latest-heartbeat", "past the deadline"),
    "missing-answers": ("resumes", "repeated epoch"),
    "revoked-hold-two-names": ("ignores-revocation", "past the deadline"),
    "misnamed-grant": ("believes-any-name", "believed"),
    "killed-without-lifeline": ("attaches-lifeline-unasked", "ended early"),
    "watch-silent-stream": ("keeps-its-connection", "same connection"),
    "frozen-node": ("has-no-timer", "overlap"),
    "cut-call-with-lifeline": ("closes-lifeline-with-call", "overlap"),
}
"""For each case, a fault and how the failure begins."""


def is_caught(suite: Suite, case: Case, fault: str, reason: str) -> Outcome:
    # A stall can hide a fault, by keeping the driver from working when it must not.
    for _ in range(ATTEMPTS):
        failure, logs = suite.attempt(case, [*FAULTY, fault])
        if str(failure).startswith(reason):
            return Outcome(None, "")
    return Outcome(Failure(f"expected `{reason}`, and got: {failure or 'a pass'}"), logs)


def tasks(suite: Suite, cases: Sequence[Case]) -> dict[str, Callable[[], Outcome]]:
    found = {}
    for case in cases:
        fault, reason = CAUGHT_BY[case.name]
        found[f"{case.name} catches {fault}"] = partial(is_caught, suite, case, fault, reason)
        found[f"{case.name} passes without it"] = partial(suite.run, case, [*FAULTY, "none"])
    return found
