"""What one case starts, and how it waits."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import checks
import grpc
from processes import SECOND, Driver, Failure, Hold, Node, Port, Process
from proxy import Proxy
from service import Service

from api import messages

LEASE = 2 * SECOND
"""For cases that wait for a grant to end."""
LONG_LEASE = 20 * SECOND
"""For cases in which none may, and which tell a handover from a lease that ran out."""
PATIENCE = 60 * SECOND
ENSEMBLE = "conformance"

interrupted = threading.Event()

T = TypeVar("T")


class Inconclusive(Failure):
    """A stall of the machine can cause this too. It is a failure only if it happens each time."""


class Stage:
    def __init__(
        self, directory: Path, electd: str, command: Sequence[str], lease: int, voter: Node | None
    ) -> None:
        directory.mkdir()
        self.directory, self.electd, self.command = directory, electd, command
        self.lease, self.voter = lease, voter
        self.name = directory.name
        """An election that no other case uses, nor any name under it."""
        self.other_names: list[str] = []
        """What a holder leads beside it."""
        self.rules: list[Callable[[], None]] = []
        """The case's own checks, which run with the common ones."""
        self._processes: list[Process] = []
        self._proxied: list[tuple[Driver, Proxy]] = []
        self._stack = ExitStack()

    def close(self) -> None:
        self._stack.close()

    def _own(self, thing: T) -> T:
        self._stack.enter_context(closing(thing))
        if isinstance(thing, Process):
            self._processes.append(thing)
        return thing

    def _path(self, kind: str) -> Path:
        return self.directory / f"{kind}-{len(self._processes) + 1}"

    @property
    def drivers(self) -> list[Driver]:
        return [process for process in self._processes if isinstance(process, Driver)]

    def address(self) -> str:
        return self._own(Port()).address

    def own_voter(self, **settings: object) -> Node:
        """An ensemble for this case alone, in place of the shared one."""
        voters, data = f"1={self.address()}", self.directory / "data"
        own = {"election": ENSEMBLE, "voters": voters, "id": 1, "data_dir": data}
        self.voter = self._node(self._path("voter"), own | settings)
        return self.voter

    def node(self, **settings: object) -> Node:
        """A guest of the voter."""
        own = {"ensemble": ENSEMBLE, "election": f"{self.name}/own", "candidate": "never"}
        own["voters"] = self.voter.settings["voters"]
        return self._node(self._path(self.name), own | settings)

    def _node(self, path: Path, settings: dict[str, object]) -> Node:
        common = {"grpc": self.address(), "lease": f"{self.lease // SECOND}s"}
        node = self._own(Node(path, self.electd, common | settings))
        self.until(f"{node.name} has started", node.has_started)
        return node

    def proxy(self, node: Node) -> Proxy:
        return self._own(Proxy(node.endpoint))

    def service(self, target: Node | Proxy) -> Service:
        return self._own(Service(target.endpoint))

    def driver(
        self,
        target: Node | Proxy | Service | str,
        *words: object,
        lifeline: bool = False,
        drain: int = 0,
        **variables: object,
    ) -> Driver:
        variables = {f"DRIVER_{name.upper()}": str(value) for name, value in variables.items()}
        variables["ELECTD_ENDPOINT"] = target if isinstance(target, str) else target.endpoint
        if lifeline:
            variables["DRIVER_LIFELINE"] = "1"
        if drain:
            variables["DRIVER_DRAIN_MS"] = str(drain * 1000 // SECOND)
        command = [*self.command, *map(str, words)]
        driver = self._own(Driver(self._path(str(words[0])), command, variables))
        driver.may_exit = words[0] in ("lock", "reelect")
        if isinstance(target, Proxy):
            self._proxied.append((driver, target))
        return driver

    def holder(self, target: Node | Proxy, **options) -> Driver:
        """A driver that leads the case's election, and is working."""
        driver = self.driver(target, "lead", self.name, *self.other_names, **options)
        self.works(driver)
        return driver

    def rival(self, node: Node | None = None, **options) -> Driver:
        """A driver on another node, whose bid for the case's election has reached the voter."""
        node = node or self.node()
        driver = self.driver(node, "lead", self.name, **options)
        self.bids(node)
        return driver

    def until(self, what: str, condition: Callable[[], T]) -> T:
        limit = time.monotonic_ns() + PATIENCE
        while not interrupted.is_set():
            # Noted first, so that a stall of this thread cannot fail what has happened meanwhile.
            is_late = time.monotonic_ns() > limit
            gone = [each for each in self._processes if each.status is not None]
            self.check()
            if outcome := condition():
                return outcome
            for process in gone:
                if not process.may_exit:
                    raise Failure(f"{process.name} exited with {process.status} before {what}")
            if is_late:
                raise Failure(f"waited {PATIENCE // SECOND} s until {what}")
            time.sleep(0.03)
        raise Failure("interrupted")

    def check(self) -> None:
        for driver in self.drivers:
            driver.read()
            checks.each_epoch_once(driver)
        checks.fenced_store(self.drivers)
        for driver, proxy in self._proxied:
            checks.within_grants(driver, proxy)
        for rule in self.rules:
            rule()

    def works(self, driver: Driver, name: str | None = None, lasting: int = 0) -> Hold:
        """Waits for work from now on, under a hold that has lasted so long."""
        since, name = time.time_ns(), name or self.name

        def hold() -> Hold | None:
            for hold, times in reversed(driver.work.items()):
                if hold.name == name and times[-1] > max(since, times[0] + lasting):
                    return hold
            return None

        return self.until(f"{driver.name} works on {name}", hold)

    def stops(self, driver: Driver, hold: Hold) -> int:
        return self.until(f"{driver.name} stops {hold}", lambda: driver.when("stopped").get(hold))

    def exits(self, driver: Driver, status: int | None = None) -> int:
        driver.may_exit = True
        self.until(f"{driver.name} exits", lambda: driver.status is not None)
        driver.read()
        if status not in (None, driver.status):
            raise Failure(f"{driver.name} exited with {driver.status}, not {status}")
        return driver.status

    def fails(self, driver: Driver) -> None:
        self.exits(driver, 1)
        if [line.word for line in driver.lines] != ["error"]:
            raise Failure(f"{driver.name} should have printed `error`, and nothing else")

    def bids(self, node: Node, name: str | None = None, expected: bool = True) -> None:
        request = messages.ListMembersRequest(election=name or self.name)

        def is_as_expected() -> bool:
            try:
                members = self.voter.api.ListMembers(request, timeout=10).members
            except grpc.RpcError:
                return False
            return expected == any(
                each.node.name == node.name and each.eligible for each in members
            )

        self.until(f"{node.name} {'bids' if expected else 'no longer bids'}", is_as_expected)

    def reelect(self, hold: Hold) -> int:
        """Asks for a handover of that hold, and does not wait for it."""

        def is_known() -> bool:
            request = messages.CurrentVoteRequest(election=hold.name)
            try:
                return self.voter.api.CurrentVote(request, timeout=10).state.epoch >= hold.epoch
            except grpc.RpcError:
                return False

        self.until(f"the voter knows of {hold}", is_known)
        asked = time.time_ns()
        request = messages.ForceReelectionRequest(election=hold.name, if_epoch=hold.epoch)
        self._stack.callback(self.voter.api.ForceReelection.future(request, timeout=120).cancel)
        return asked

    def takes_over_at_once(self, driver: Driver, since: int) -> Hold:
        """Under the long lease, of which more than half is left whenever a holder goes."""
        hold = self.works(driver)
        waited = driver.when("won")[hold] - since
        if waited > LONG_LEASE // 2:
            raise Failure(f"no handover: {driver.name} waited for {waited / SECOND:.1f} s")
        return hold

    def logs(self) -> str:
        parts = [(f"{each.name}: {' '.join(each.command)}", each.log()) for each in self._processes]
        parts += [(f"the proxy of {driver.name}", proxy.log()) for driver, proxy in self._proxied]
        if self.voter and self.voter not in self._processes:
            parts.append(("the voter", [line for line in self.voter.log() if self.name in line]))
        return "".join(
            f"--- {title}\n" + "".join(f"    {line}\n" for line in lines[-80:])
            for title, lines in parts
        )
